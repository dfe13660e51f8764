//! `SUBSCRIBE` and `UNSUBSCRIBE`, and the `MESSAGE` frames of a subscription.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::arguments::{binding_arguments, consumer_arguments, is_durable, queue_request};
use super::connection::StompFrontEnd;
use super::destination::{
    MAX_NAME_BYTES, StompDestination, TEMP_QUEUE_PREFIX, durable_queue_name, put_destination, transient_queue_name,
};
use super::error::{StompError, StompResult, quoted};
use super::frame::{StompFrame, StompVersion};
use super::message::put_properties;
use super::output::{FRAME_END, end_headers, put_escaped, put_number};
use super::settle::ACK_ID_SEPARATOR;
use super::setup::SetupStep;
use crate::protocol::front_end::{ConsumerRequest, FrontEndContext, FrontEndDelivery};
use crate::session::DeliveryId;
use crate::vhost::{Binding, Endpoint};

const MAX_SUBSCRIPTIONS: usize = 65_536;
/// For the id of a subscription or of a transaction.
pub const MAX_ID_BYTES: usize = 1024;
/// A consumer's tag is one of these and the subscription's id, or without an id its destination.
const ID_TAG_PREFIX: &str = "T_";
const DESTINATION_TAG_PREFIX: &str = "Q_";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StompAckMode {
    Auto,
    /// An `ACK` or a `NACK` covers the subscription's earlier messages too.
    Cumulative,
    Individual,
}

/// It outlasts its `UNSUBSCRIBE` while it has messages to settle.
pub struct StompSubscription {
    pub queue: Arc<str>,
    pub mode: StompAckMode,
    is_active: bool,
    /// The key of its binding, if it is to a topic.
    topic: Option<Box<str>>,
    /// Its deliveries that the client has not settled, within a transaction or outside.
    pub unsettled: BTreeSet<DeliveryId>,
    /// What each of its frames begins with, up to the destination.
    frame_start: Box<[u8]>,
    /// What each of its messages' ids begins with, escaped.
    id_start: Box<[u8]>,
}

pub fn tag_of_id(id: &str) -> StompResult<Arc<str>> {
    if id.len() > MAX_ID_BYTES {
        return Err(StompError::new("Invalid id", format!("an id can have at most {MAX_ID_BYTES} bytes")));
    }
    Ok([ID_TAG_PREFIX, id].concat().into())
}

fn tag_of_frame(frame: &StompFrame<'_>) -> StompResult<Arc<str>> {
    let command = frame.command.name();
    match (frame.text("id")?, frame.text("destination")?) {
        (Some(id), _) if id.starts_with(TEMP_QUEUE_PREFIX) => {
            Err(StompError::new("Invalid id", format!("{command} 'id' may not start with {TEMP_QUEUE_PREFIX}")))
        }
        (Some(id), _) => tag_of_id(id),
        (None, _) if is_durable(frame) => {
            Err(StompError::new("Missing Header", "Header 'id' is required for durable subscriptions"))
        }
        (None, Some(destination)) => Ok([DESTINATION_TAG_PREFIX, destination].concat().into()),
        (None, None) => {
            let detail = format!("{command} must include a 'destination' or 'id' header");
            Err(StompError::new("Missing destination or id", detail))
        }
    }
}

/// The id or the destination that a tag was made from.
fn name_in_tag(tag: &str) -> &[u8] {
    &tag.as_bytes()[ID_TAG_PREFIX.len()..]
}

fn ack_mode(frame: &StompFrame<'_>) -> StompResult<StompAckMode> {
    match frame.header("ack") {
        None | Some(b"auto") => Ok(StompAckMode::Auto),
        Some(b"client") => Ok(StompAckMode::Cumulative),
        Some(b"client-individual") => Ok(StompAckMode::Individual),
        Some(other) => Err(StompError::invalid_header("ack", "auto, client or client-individual", other)),
    }
}

/// The queue of a subscription to a topic or an exchange, with this binding key.
fn subscription_queue(frame: &StompFrame<'_>, key: &str) -> StompResult<Arc<str>> {
    Ok(match (frame.text("x-queue-name")?, frame.text("id")?) {
        (Some(name), _) if name.len() > MAX_NAME_BYTES => {
            return Err(StompError::invalid_header("x-queue-name", "at most 255 bytes", name.as_bytes()));
        }
        (Some(name), _) if !name.is_empty() => name.into(),
        (_, Some(id)) if is_durable(frame) => durable_queue_name(key, id).into(),
        _ => transient_queue_name().into(),
    })
}

impl StompFrontEnd {
    pub(super) fn check_subscription_count(&self) -> StompResult {
        if self.subscriptions.len() < MAX_SUBSCRIPTIONS {
            return Ok(());
        }
        Err(StompError::new("Too many subscriptions", format!("a connection can have at most {MAX_SUBSCRIPTIONS}")))
    }

    pub(super) fn subscribe(&mut self, frame: &StompFrame<'_>, context: &mut FrontEndContext) -> StompResult {
        let destination = StompDestination::of_frame(frame)?;
        let (tag, mode) = (tag_of_frame(frame)?, ack_mode(frame)?);
        if self.subscriptions.get(&tag).is_some_and(|earlier| earlier.is_active) {
            let detail = format!("A subscription identified by {} already exists.", quoted(tag.as_bytes()));
            return Err(StompError::new("Duplicated subscription identifier", detail));
        }
        self.check_subscription_count()?;
        if let Some(count) = frame.number::<u64>("prefetch-count")? {
            self.prefetch = count.try_into().unwrap_or(u16::MAX);
        }

        let (exchange, key) = destination.route(&self.config.stomp_exchange);
        let has_binding = !exchange.is_empty();
        let queue = if has_binding { subscription_queue(frame, key)? } else { key.into() };
        let declaration = queue_request(frame, &destination, queue.clone());
        let mut steps = Vec::new();
        if has_binding {
            let binding = Binding {
                source: exchange.into(),
                destination: Endpoint::Queue(queue.clone()),
                key: key.as_bytes().into(),
                arguments: binding_arguments(frame),
            };
            steps.extend([SetupStep::DeclareSubscriptionQueue(declaration), SetupStep::Bind(binding.clone())]);
            // A queue that the client has named may be shared with subscriptions that have other filters.
            if is_durable(frame) && frame.header("x-queue-name").is_none() {
                steps.push(SetupStep::ReplaceFilters(binding));
            }
        } else if matches!(destination, StompDestination::Queue(_)) {
            steps.push(self.declared.step_to_ensure(declaration));
        }
        let request = ConsumerRequest {
            queue,
            tag,
            no_ack: mode == StompAckMode::Auto,
            prefetch: self.prefetch,
            arguments: consumer_arguments(frame, has_binding),
            ..ConsumerRequest::default()
        };
        let topic = matches!(destination, StompDestination::Topic(_)).then(|| key.into());
        steps.push(SetupStep::Consume { request, mode, topic });
        self.begin_setup(frame, steps, context);
        Ok(())
    }

    pub(super) fn add_subscription(&mut self, request: &ConsumerRequest, mode: StompAckMode, topic: Option<Box<str>>) {
        let ConsumerRequest { tag, queue, .. } = request.clone();
        let mut frame_start = b"MESSAGE\n".to_vec();
        if let Some(id) = tag.strip_prefix(ID_TAG_PREFIX) {
            frame_start.extend_from_slice(b"subscription:");
            put_escaped(&mut frame_start, id.as_bytes(), self.escapes_colon());
            frame_start.push(b'\n');
        }
        frame_start.extend_from_slice(b"destination:");
        let mut id_start = Vec::new();
        put_escaped(
            &mut id_start,
            [&tag, &*self.session_id, ""].join(ACK_ID_SEPARATOR).as_bytes(),
            self.escapes_colon(),
        );
        let unsettled = self.subscriptions.remove(&tag).map(|ended| ended.unsettled).unwrap_or_default();
        let (frame_start, id_start) = (frame_start.into(), id_start.into());
        self.subscriptions
            .insert(tag, StompSubscription { queue, mode, is_active: true, topic, unsettled, frame_start, id_start });
    }

    pub(super) fn unsubscribe(&mut self, frame: &StompFrame<'_>, context: &mut FrontEndContext) -> StompResult {
        let tag = tag_of_frame(frame)?;
        let Some(subscription) = self.subscriptions.get_mut(&tag).filter(|subscription| subscription.is_active) else {
            let name = quoted(name_in_tag(&tag));
            let detail = format!("UNSUBSCRIBE must refer to an existing subscription.\nSubscription {name} not found.");
            return Err(StompError::new("No subscription found", detail));
        };
        let topic = subscription.topic.as_deref().filter(|_| is_durable(frame));
        // A queue that the client has named is deleted only if it names it again.
        let deleted = topic.map(|key| subscription_queue(frame, key)).transpose()?;
        subscription.is_active = false;
        self.declared.doubt();
        self.begin_setup(
            frame,
            [SetupStep::Cancel(tag)].into_iter().chain(deleted.map(SetupStep::DeleteQueue)),
            context,
        );
        Ok(())
    }

    /// Forgets a subscription that has ended, once nothing of it is left to settle.
    pub(super) fn forget_if_settled(&mut self, tag: &str) {
        let has_ended = |subscription: &StompSubscription| !subscription.is_active && subscription.unsettled.is_empty();
        if self.subscriptions.get(tag).is_some_and(has_ended) && !self.transactions.has_settlements_of(tag) {
            self.subscriptions.remove(tag);
        }
    }

    pub(super) fn cancelled(&mut self, tag: &str, context: &mut FrontEndContext) {
        if let Some(subscription) = self.subscriptions.get(tag).filter(|subscription| subscription.is_active) {
            let queue = &subscription.queue;
            let detail =
                format!("The server has canceled a subscription: queue '{queue}' has gone, or may not be read.");
            let mut error = StompError::new("Server cancelled subscription", detail);
            error.header = Some(("subscription", name_in_tag(tag).into()));
            self.fail(error, context);
        }
    }

    #[inline]
    pub(super) fn deliver(&mut self, delivery: &FrontEndDelivery<'_>, context: &mut FrontEndContext) {
        let escapes_colon = self.escapes_colon();
        let Some(subscription) = self.subscriptions.get_mut(delivery.consumer) else { return };
        let parts = delivery.message.parts();
        let out = context.output();
        let put_id = |out: &mut Vec<u8>, header: &[u8]| {
            out.extend_from_slice(header);
            out.extend_from_slice(&subscription.id_start);
            put_number(out, delivery.id.0);
        };
        out.extend_from_slice(&subscription.frame_start);
        put_destination(out, parts.exchange, parts.routing_key, &self.config.stomp_exchange, escapes_colon);
        put_id(out, b"\nmessage-id:");
        if subscription.mode != StompAckMode::Auto {
            if self.version == Some(StompVersion::V12) {
                put_id(out, b"\nack:");
            }
            subscription.unsettled.insert(delivery.id);
        }
        out.extend_from_slice(if delivery.redelivered { b"\nredelivered:true\n" } else { b"\nredelivered:false\n" });
        put_properties(out, delivery.properties, escapes_colon);
        end_headers(out, parts.body.len());
        context.write_part(&delivery.message, parts.body);
        context.output().extend_from_slice(FRAME_END);
    }
}
