//! Runs of ordinary publishes. The first of a batch is checked in full. Those that follow it to the same exchange need
//! only the checks of their own bytes. Runs of acks are gathered in the same way.

use super::SessionChannel;
use super::failover::InputPosition;
use crate::collections::reserve_for_batch;
use crate::message::{Message, Parts, Properties, Property};
use crate::queue::Settlement;
use crate::vhost::{Publication, REPLY_TO};

const LONG_RUN: usize = 16;
const MAX_EXPECTED: usize = 4096;

/// Adds whole messages to a channel's batch. See [`SessionChannel::publish_run`].
pub struct BatchFiller<'a> {
    pub(super) batch: &'a mut Vec<Publication>,
    pub(super) exchange: &'a [u8],
    /// Only a recorded session has these.
    pub(super) positions: Option<&'a mut Vec<u64>>,
    pub(super) input: &'a mut InputPosition,
    pub(super) max_body_size: usize,
}

impl BatchFiller<'_> {
    /// Once the run has proved long, makes room for as many messages like the last as `input_size` bytes may hold.
    #[inline]
    pub fn expect(&mut self, input_size: usize) {
        if self.batch.len() == LONG_RUN {
            let expected = input_size / self.batch[LONG_RUN - 1].message.bytes().len().max(1);
            reserve_for_batch(self.batch, expected.min(MAX_EXPECTED));
        }
    }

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
    /// Gathers single acks, each of which took `input_size` bytes of the input, and returns how many. The next has to
    /// go through [`Self::settle`].
    #[inline]
    pub fn ack_run(&mut self, ids: &[u64], input_size: usize) -> usize {
        let is_ordinary = self.context.recorder.is_none() && self.state.transaction.is_none();
        let Some(own) = self.state.deliveries.as_deref_mut().filter(|own| is_ordinary && own.overdue.is_empty()) else {
            return 0;
        };
        if own.unacked.first_key() != ids.first().copied() {
            // Out of order, each is likely to miss the cache. In a loop this short, the processor fetches many at once.
            let messages = ids.iter().filter_map(|id| own.unacked.get(*id)).map(|unacked| &unacked.lease.message);
            std::hint::black_box(messages.fold(0, |sum, message| sum ^ message.bytes().first().unwrap_or(&0)));
        }
        let before = own.settling.len();
        own.settling.extend(ids.iter().map_while(|id| Some((own.unacked.remove(*id)?, Settlement::Ack))));
        let count = own.settling.len() - before;
        if count > 0 {
            self.state.input.pass(count * input_size);
        }
        count
    }
}
