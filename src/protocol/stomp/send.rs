//! `SEND`, the queues that it declares, and its receipt.

use std::sync::Arc;

use super::arguments::queue_request;
use super::connection::{FrameUse, StompFrontEnd};
use super::destination::{StompDestination, TEMP_QUEUE_PREFIX};
use super::error::{StompError, StompResult};
use super::frame::{StompFrame, header_text};
use super::setup::SetupStep;
use super::subscribe::tag_of_id;
use crate::protocol::front_end::{FrontEndContext, PublishFlags, PublishVerdict, RequestErrorKind};
use crate::session::{DELIVERY_EXCHANGE, QueueRequest};
use crate::sys::hash::HashMap;

/// With more, a connection forgets them all, and declares each again when it is next used.
const MAX_DECLARED_QUEUES: usize = 16_384;

/// The queues that a connection has declared. As in RabbitMQ, later frames need not repeat their arguments.
#[derive(Default)]
pub struct DeclaredQueues {
    /// With the value that `doubts` had when each was last seen to exist.
    names: HashMap<Arc<str>, u64>,
    doubts: u64,
}

impl DeclaredQueues {
    #[inline]
    fn is_known_to_exist(&self, name: &str) -> bool {
        self.names.get(name) == Some(&self.doubts)
    }

    pub fn insert(&mut self, name: Arc<str>) {
        if self.names.len() == MAX_DECLARED_QUEUES {
            self.names.clear();
        }
        self.names.insert(name, self.doubts);
    }

    /// One of them may have gone, so each is looked for before its next use.
    pub fn doubt(&mut self) {
        self.doubts += 1;
    }

    pub fn step_to_ensure(&self, request: QueueRequest) -> SetupStep {
        if self.names.contains_key(&request.name) {
            SetupStep::FindQueue(request)
        } else {
            SetupStep::DeclareQueue(request)
        }
    }
}

impl StompFrontEnd {
    #[inline]
    pub(super) fn send(&mut self, frame: &StompFrame<'_>, context: &mut FrontEndContext) -> StompResult<FrameUse> {
        let destination = StompDestination::of_frame(frame)?;
        if let StompDestination::Queue(name) = &destination
            && !self.declared.is_known_to_exist(name)
        {
            let step = self.declared.step_to_ensure(queue_request(frame, &destination, name.as_ref().into()));
            self.begin_setup(frame, [step], context);
            return Ok(FrameUse::Again);
        }

        let mut reply_queue = None;
        if let Some(id) = frame.header("reply-to").filter(|id| id.starts_with(TEMP_QUEUE_PREFIX.as_bytes())) {
            let tag = tag_of_id(header_text("reply-to", id)?)?;
            let Some(subscription) = self.subscriptions.get(&tag) else {
                self.check_subscription_count()?;
                self.begin_setup(frame, [SetupStep::DeclareReplyQueue(tag)], context);
                return Ok(FrameUse::Again);
            };
            reply_queue = Some(&*subscription.queue);
        }

        let (exchange, key) = destination.route(&self.config.stomp_exchange);
        let message = self.builder.build(frame, (exchange, key), reply_queue)?;
        // What a consumer says about a delivery takes effect at once.
        if let Some(name) = frame.header("transaction").filter(|_| exchange != DELIVERY_EXCHANGE) {
            self.transactions.publish(name, &message, frame.receipt(), context)?;
        } else {
            let is_to_queue = matches!(destination, StompDestination::Queue(_));
            context.publish(message, PublishFlags { reports_unroutable: is_to_queue, ..PublishFlags::default() });
            self.awaited.push_publish(is_to_queue, frame.receipt());
        }
        Ok(FrameUse::Done)
    }

    #[inline]
    pub(super) fn published(&mut self, mut count: u64, verdict: &PublishVerdict, context: &mut FrontEndContext) {
        while let Some((is_to_queue, receipt)) = self.awaited.pop_publishes(&mut count) {
            // As with a publish that is not confirmed, a client that asks for no receipt does not hear of a drop.
            let refusal = match verdict {
                PublishVerdict::Unroutable if is_to_queue => {
                    self.declared.doubt();
                    let text = "the queue has been deleted since this connection declared it";
                    receipt.is_some().then(|| RequestErrorKind::NotFound.because(text).into())
                }
                PublishVerdict::Accepted | PublishVerdict::Unroutable => None,
                PublishVerdict::Refused => {
                    receipt.is_some().then(|| StompError::new("Message rejected", "a queue is full, and refuses more"))
                }
                PublishVerdict::Failed(error) => Some((**error).clone().into()),
            };
            match refusal {
                Some(error) => self.refuse(error.answering(receipt.as_deref()), context),
                None => self.write_receipt(receipt, context),
            }
            self.write_due_receipts(context);
        }
    }
}
