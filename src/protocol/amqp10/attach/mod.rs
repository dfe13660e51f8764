//! Attaching links. An attach is planned from its frame, carried out one call at a time, and then answered.

mod filters;
mod reply;
mod source;
mod steps;
mod subscriptions;
mod target;

use std::collections::VecDeque;
use std::sync::Arc;

use filters::SourceFilters;
use steps::AttachStep;
pub use subscriptions::digest_of;

use super::address::{MANAGEMENT_ADDRESS, MAX_NAME_LENGTH};
use super::codec::{AttachFields, LinkRole, Performative, SenderSettleMode};
use super::connection::{Amqp10Connection, CallPurpose, CallResult, LinkNumber};
use super::detach::OwnedQueue;
use super::error::{AmqpError, ErrorCondition, FrameFault};
use super::incoming::{IncomingLink, IncomingNode};
use super::outgoing::{LinkBrowser, OutgoingLink, OutgoingSupply};
use super::session::HandleUse;
use super::settling::FailureCounting;
use crate::arguments::QueueType;
use crate::message::amqp10::AmqpValue;
use crate::protocol::front_end::{FrontEndContext, SessionCall};
use crate::vhost::{Binding, unique_name};

/// For one connection.
const MAX_LINKS: usize = 16_384;

/// What the broker's end of a link is to be.
#[derive(Default)]
enum PlannedEnd {
    Incoming(IncomingNode),
    #[default]
    Consumer,
    Browser,
    ManagementResponses,
}

#[derive(Default)]
struct AttachPlan {
    end: PlannedEnd,
    /// What is still to be done, beginning with the call that has been made.
    steps: VecDeque<AttachStep>,
    queue: Arc<str>,
    queue_type: QueueType,
    /// How many consumers the queue had, and whether this attach has made it.
    consumers: u64,
    has_made_queue: bool,
    owned: Option<OwnedQueue>,
    /// What leads a topic's messages to the queue of a subscription.
    binding: Option<Binding>,
    filters: SourceFilters,
    is_jms: bool,
    /// The address of a node that the client has not named, and the capability that says what it is.
    chosen: Option<(String, &'static str)>,
}

pub struct PendingAttach {
    channel: u16,
    link: LinkNumber,
    /// The client's performative.
    frame: Box<[u8]>,
    plan: AttachPlan,
}

impl AttachPlan {
    /// Plans an exclusive queue that goes with the link.
    fn with_temporary_queue(name: String) -> Self {
        let queue = Arc::<str>::from(name);
        let owned = Some(OwnedQueue::Temporary(queue.clone()));
        Self { steps: [AttachStep::DeclareTemporary].into(), queue, owned, ..Self::default() }
    }
}

/// The name that RabbitMQ gives the queue of a dynamic node.
fn dynamic_name(container_id: &str, link_name: &str) -> String {
    const LONGEST_NAMES: usize = 150;
    let is_plain = |name: &str| !name.contains(char::is_control);
    if container_id.len() + link_name.len() < LONGEST_NAMES && is_plain(container_id) && is_plain(link_name) {
        unique_name(&format!("amq.dyn-{container_id}-{link_name}-"))
    } else {
        unique_name("amq.dyn.gen-")
    }
}

fn bad_address(address: Option<&str>) -> AmqpError {
    ErrorCondition::InvalidField.because(match address {
        Some(address) => format!("Attach refused: bad address '{address}'"),
        None => "Attach refused: the source has no address".into(),
    })
}

/// Whether the link is one of a pair for management.
fn is_for_management(address: Option<&str>, attach: &AttachFields<'_>) -> Result<bool, AmqpError> {
    if address != Some(MANAGEMENT_ADDRESS) {
        Ok(false)
    } else if attach.properties.get("paired") != Some(AmqpValue::Bool(true)) {
        Err(ErrorCondition::InvalidField.because("Link property 'paired' is not set to boolean value 'true'"))
    } else if attach.name.len() > MAX_NAME_LENGTH {
        Err(ErrorCondition::InvalidField
            .because(format!("a management link's name has at most {MAX_NAME_LENGTH} bytes")))
    } else {
        Ok(true)
    }
}

impl Amqp10Connection {
    /// `frame` is the encoded `attach`.
    pub fn attach(
        &mut self,
        channel: u16,
        attach: &AttachFields<'_>,
        frame: &[u8],
        context: &mut FrontEndContext,
    ) -> Result<(), FrameFault> {
        let Some(session) = self.sessions.get_mut(&channel) else { return Ok(()) };
        let handle = attach.handle;
        let refuse = |condition: ErrorCondition, text: String| Err(FrameFault::Session(condition.because(text)));
        if handle > session.handle_max {
            let text =
                format!("link handle value ({handle}) exceeds maximum link handle value ({})", session.handle_max);
            return refuse(ErrorCondition::FramingError, text);
        } else if session.handles.contains_key(&handle) {
            return refuse(ErrorCondition::HandleInUse, format!("link handle {handle} is in use"));
        } else if self.handle_count >= MAX_LINKS {
            return refuse(ErrorCondition::ResourceLimitExceeded, format!("this connection has {MAX_LINKS} links"));
        }
        session.handles.insert(handle, HandleUse::Detached);
        self.handle_count += 1;
        self.last_link.0 += 1;
        let planned = match attach.role {
            _ if attach.resumes_deliveries => {
                Err(ErrorCondition::NotImplemented.because("Link recovery not supported"))
            }
            LinkRole::Sender => self.plan_target(attach),
            LinkRole::Receiver => self.plan_source(channel, attach),
        };
        match planned {
            Ok(plan) => self
                .take_step(PendingAttach { channel, link: self.last_link, frame: frame.into(), plan }.into(), context),
            Err(error) => reply::write_refusal(channel, attach, &error, context.output()),
        }
        Ok(())
    }

    fn take_step(&mut self, mut pending: Box<PendingAttach>, context: &mut FrontEndContext) {
        match pending.plan.next_call(pending.link) {
            Some(call) => self.calls.make(call, CallPurpose::Attach(pending), context),
            None => self.complete_attach(*pending, context),
        }
    }

    pub fn continue_attach(
        &mut self,
        mut pending: Box<PendingAttach>,
        result: CallResult,
        context: &mut FrontEndContext,
    ) {
        let Err(error) = pending.plan.take_reply(result) else { return self.take_step(pending, context) };
        let PendingAttach { channel, frame, plan, .. } = *pending;
        if plan.has_made_queue {
            let deletion = SessionCall::DeleteQueue { name: plan.queue, if_unused: true, if_empty: false };
            self.calls.make(deletion, CallPurpose::Unheeded, context);
        }
        if let Ok(Performative::Attach(attach)) = Performative::parse(&frame) {
            self.calls.answer_when_synced(true, |out| reply::write_refusal(channel, &attach, &error, out), context);
        }
    }

    fn complete_attach(&mut self, pending: PendingAttach, context: &mut FrontEndContext) {
        let PendingAttach { channel, link: number, frame, plan } = pending;
        let Ok(Performative::Attach(attach)) = Performative::parse(&frame) else { return };
        let Some(session) = self.sessions.get_mut(&channel) else { return };
        let place = (channel, attach.handle);
        reply::write_acceptance(channel, &attach, &plan, self.terms.config.max_message_size, context.output());
        let counting = plan.failure_counting();
        let sends_settled = plan.sends_settled(&attach);
        let supply = match plan.end {
            PlannedEnd::Incoming(node) => {
                let mut link = IncomingLink::new(place, node, attach.sender_settle_mode, attach.initial_delivery_count);
                link.owned = plan.owned;
                link.renew_credit(session, context.output());
                session.handles.insert(attach.handle, HandleUse::Incoming(number));
                self.incoming.insert(number, link);
                return;
            }
            PlannedEnd::Consumer => OutgoingSupply::consumer(number.consumer_tag(), counting),
            PlannedEnd::Browser => {
                OutgoingSupply::Browser(LinkBrowser { filters: plan.filters.expressions, position: None }.into())
            }
            PlannedEnd::ManagementResponses => {
                session.management.insert(attach.name.into(), number);
                OutgoingSupply::Management
            }
        };
        let mut link = OutgoingLink::new(place, plan.queue, supply, sends_settled, attach.max_message_size);
        link.owned = plan.owned;
        session.handles.insert(attach.handle, HandleUse::Outgoing(number));
        self.outgoing.insert(number, link);
    }
}

impl AttachPlan {
    fn failure_counting(&self) -> FailureCounting {
        match self.queue_type {
            _ if self.is_jms => FailureCounting::Jms,
            QueueType::Quorum => FailureCounting::AllButReleases,
            QueueType::Classic | QueueType::Stream => FailureCounting::Reported,
        }
    }

    fn sends_settled(&self, attach: &AttachFields<'_>) -> bool {
        attach.sender_settle_mode == SenderSettleMode::Settled || matches!(self.end, PlannedEnd::ManagementResponses)
    }
}
