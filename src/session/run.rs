//! Runs of ordinary publishes. The first of a batch is checked in full. Those that follow it to the same exchange need
//! only the checks of their own bytes.

use super::SessionChannel;
use super::failover::InputPosition;
use crate::message::{Message, Parts, Properties, Property};
use crate::vhost::{Publication, REPLY_TO};

/// Adds whole messages to a channel's batch. See [`SessionChannel::publish_run`].
pub struct PublishRun<'a> {
    pub(super) batch: &'a mut Vec<Publication>,
    pub(super) exchange: &'a [u8],
    /// Only a recorded session has these.
    pub(super) positions: Option<&'a mut Vec<u64>>,
    pub(super) input: &'a mut InputPosition,
    pub(super) max_body_size: usize,
}

impl PublishRun<'_> {
    /// Adds a message that took `input_size` bytes of the input. `properties` are not checked yet. Returns false, with
    /// nothing changed, if it has to go through [`SessionChannel::begin_publish`], which also reports any fault.
    #[inline(always)]
    pub fn add(
        &mut self,
        [exchange, routing_key, properties, body]: [&[u8]; 4],
        mandatory: bool,
        input_size: usize,
    ) -> bool {
        // The default exchange is tested apart: memcmp is slow on an empty string that has no allocation.
        let is_same_exchange =
            exchange.len() == self.exchange.len() && (exchange.is_empty() || exchange == self.exchange);
        if !is_same_exchange || body.len() > self.max_body_size {
            return false;
        }
        let Some(properties) = ordinary(properties) else { return false };
        self.input.pass(input_size);
        if let Some(positions) = &mut self.positions {
            positions.push(self.input.end);
        }
        let message = Message::of(Parts { exchange, routing_key, properties, body });
        self.batch.push(Publication::sized(message, body.len() as u32, mandatory));
        true
    }
}

/// The properties, if they are well formed and none means anything to the broker.
#[inline(always)]
fn ordinary(bytes: &[u8]) -> Option<Properties<'_>> {
    let mut has_copies = false;
    let properties = Properties::parse_and(bytes, |header| has_copies |= matches!(header, b"CC" | b"BCC")).ok()?;
    let is_special = has_copies
        || properties.has_any(&[Property::Expiration, Property::UserId])
        || properties.get(Property::ReplyTo) == Some(REPLY_TO.as_bytes());
    (!is_special).then_some(properties)
}

impl SessionChannel<'_> {
    /// Counts `input_size` bytes of input that hold one ack, and gathers it. Returns false, with nothing changed, if it
    /// has to go through [`Self::settle`].
    #[inline(always)]
    pub fn try_ack(&mut self, id: super::DeliveryId, input_size: usize) -> bool {
        let is_ordinary = self.context.recorder.is_none() && self.state.transaction.is_none();
        let Some(deliveries) = self.state.deliveries.as_deref_mut().filter(|own| is_ordinary && own.overdue.is_empty())
        else {
            return false;
        };
        let Some(delivery) = deliveries.unacked.remove(id.0) else { return false };
        deliveries.settling.push_back((delivery, crate::queue::Settlement::Ack));
        self.state.input.pass(input_size);
        true
    }
}
