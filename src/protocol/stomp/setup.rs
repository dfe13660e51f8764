//! The calls that a frame makes one after another, each only if the one before has succeeded. No frame is read meanwhile.

use std::collections::VecDeque;
use std::sync::Arc;

use super::answers::{ReceiptId, StompAnswer};
use super::connection::StompFrontEnd;
use super::destination::is_generated;
use super::error::StompError;
use super::frame::{StompCommand, StompFrame};
use super::subscribe::StompAckMode;
use crate::protocol::front_end::{
    CallReply, ConsumerRequest, FrontEndContext, RequestError, RequestErrorKind, SessionCall,
};
use crate::session::QueueRequest;
use crate::vhost::Binding;

pub enum SetupStep {
    /// Declares the queue only if it has gone.
    FindQueue(QueueRequest),
    DeclareQueue(QueueRequest),
    DeclareSubscriptionQueue(QueueRequest),
    /// Declares the queue behind a `/temp-queue/`, and consumes it with this tag.
    DeclareReplyQueue(Arc<str>),
    Bind(Binding),
    /// Removes the bindings that differ from this one only in their filters.
    ReplaceFilters(Binding),
    Unbind(Binding),
    Consume {
        request: ConsumerRequest,
        mode: StompAckMode,
        topic: Option<Box<str>>,
    },
    Cancel(Arc<str>),
    DeleteQueue(Arc<str>),
}

pub struct FrameSetup {
    /// The first has made its call.
    steps: VecDeque<SetupStep>,
    receipt: Option<ReceiptId>,
    /// The frame will be offered again, and gets its receipt then.
    is_preparation: bool,
    /// A subscription's queue that this setup has created, and that nothing consumes yet.
    unused_queue: Option<Arc<str>>,
}

fn delete_queue(name: Arc<str>, if_unused: bool) -> SessionCall {
    SessionCall::DeleteQueue { name, if_unused, if_empty: false }
}

impl StompFrontEnd {
    /// `frame` gets its receipt after the last step, unless it is a `SEND`, for which the steps only prepare.
    pub(super) fn begin_setup(
        &mut self,
        frame: &StompFrame<'_>,
        steps: impl IntoIterator<Item = SetupStep>,
        context: &mut FrontEndContext,
    ) {
        let (receipt, is_preparation) = (frame.receipt().map(Into::into), frame.command == StompCommand::Send);
        let setup = FrameSetup { steps: steps.into_iter().collect(), receipt, is_preparation, unused_queue: None };
        self.continue_setup(setup.into(), context);
    }

    fn continue_setup(&mut self, setup: Box<FrameSetup>, context: &mut FrontEndContext) {
        if let Some(step) = setup.steps.front() {
            self.start_step(step, context);
            self.setup = Some(setup);
        } else if !setup.is_preparation {
            self.write_receipt(setup.receipt, context);
        }
    }

    fn start_step(&mut self, step: &SetupStep, context: &mut FrontEndContext) {
        context.call(match step {
            SetupStep::FindQueue(request) => {
                SessionCall::DeclareQueue(QueueRequest { passive: true, ..request.clone() })
            }
            SetupStep::DeclareQueue(request) | SetupStep::DeclareSubscriptionQueue(request) => {
                SessionCall::DeclareQueue(request.clone())
            }
            SetupStep::DeclareReplyQueue(_) => SessionCall::DeclareQueue(QueueRequest {
                exclusive: true,
                auto_delete: true,
                ..QueueRequest::default()
            }),
            SetupStep::Bind(binding) => SessionCall::Bind(binding.clone()),
            SetupStep::ReplaceFilters(binding) => SessionCall::ListBindings(binding.destination.clone()),
            SetupStep::Unbind(binding) => SessionCall::Unbind(binding.clone()),
            SetupStep::Consume { request, mode, topic } => {
                self.add_subscription(request, *mode, topic.clone());
                SessionCall::Subscribe(request.clone())
            }
            SetupStep::Cancel(tag) => SessionCall::Cancel(tag.clone()),
            SetupStep::DeleteQueue(name) => delete_queue(name.clone(), false),
        });
        self.awaited.push(StompAnswer::Setup, None);
    }

    pub(super) fn setup_replied(&mut self, reply: Result<CallReply, RequestError>, context: &mut FrontEndContext) {
        let Some(mut setup) = self.setup.take() else { return };
        let Some(step) = setup.steps.pop_front() else { return };
        match (step, reply) {
            (SetupStep::FindQueue(request), Err(error)) if error.kind == RequestErrorKind::NotFound => {
                setup.steps.push_front(SetupStep::DeclareQueue(request));
            }
            (_, Err(error)) => {
                let error = Box::<StompError>::from(error).answering(setup.receipt.as_deref());
                self.setup = Some(setup);
                return self.refuse(error, context);
            }
            (SetupStep::FindQueue(request) | SetupStep::DeclareQueue(request), _) => self.declared.insert(request.name),
            (SetupStep::DeclareSubscriptionQueue(_), Ok(CallReply::Queue(queue))) if queue.is_new => {
                setup.steps.retain(|step| !matches!(step, SetupStep::ReplaceFilters(_)));
                setup.unused_queue = Some(queue.name);
            }
            (SetupStep::DeclareReplyQueue(tag), Ok(CallReply::Queue(queue))) => {
                let request = ConsumerRequest { queue: queue.name, tag, no_ack: true, ..ConsumerRequest::default() };
                setup.steps.push_front(SetupStep::Consume { request, mode: StompAckMode::Auto, topic: None });
            }
            (SetupStep::ReplaceFilters(own), Ok(CallReply::Bindings(bindings))) => {
                let filters = own.arguments.view().sorted();
                for other in bindings {
                    if (&other.source, &other.key) == (&own.source, &own.key)
                        && other.arguments.view().sorted() != filters
                    {
                        setup.steps.push_front(SetupStep::Unbind(other));
                    }
                }
            }
            (SetupStep::Cancel(tag), _) => self.forget_if_settled(&tag),
            _ => {}
        }
        self.continue_setup(setup, context);
    }

    /// The connection is closing. A queue that has never had a consumer would not delete itself.
    pub(super) fn abandon_setup(&mut self, context: &mut FrontEndContext) {
        let Some(setup) = self.setup.take() else { return };
        let unanswered = match setup.steps.front() {
            Some(SetupStep::DeclareSubscriptionQueue(request)) if request.auto_delete && !request.durable => {
                Some(&request.name).filter(|name| is_generated(name)).cloned()
            }
            _ => None,
        };
        if let Some(name) = setup.unused_queue.or(unanswered) {
            context.call(delete_queue(name, true));
            self.awaited.push(StompAnswer::Setup, None);
        }
    }
}
