//! What a queue does for a cluster, whose next leader takes it over from the store with all of its messages.

use super::{Lease, Place, Queue};
use crate::arguments::QueueType;
use crate::message::Message;
use crate::store::{Item, Ops};

/// Whether a queue stores the messages that a restart would drop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TransientMessages {
    InMemory,
    Stored,
    /// It has stored one, and its owner has noted that for the next restart.
    StoredAndNoted,
}

impl Queue {
    /// Has the queue store its transient messages too.
    pub fn store_every_message(&mut self) {
        self.transient_messages = TransientMessages::Stored;
    }

    /// Whether `message` is the first that a restart has to drop from the store.
    #[inline]
    pub(super) fn is_first_stored_transient(&mut self, message: &Message) -> bool {
        let is_first = self.transient_messages == TransientMessages::Stored
            && self.settings.kind == QueueType::Classic
            && !message.properties().is_persistent();
        if is_first {
            self.transient_messages = TransientMessages::StoredAndNoted;
        }
        is_first
    }

    /// Removes a recovered message if it is transient. The queue has not had a turn yet.
    pub fn drop_if_transient(&mut self, priority: u8, item: Item, journal: &mut Ops) {
        let Ok(index) = self.lane_index(priority) else { return };
        let lane = &mut self.lanes[index];
        if !Message::from_bytes(item.payload).properties().is_persistent() && lane.ready.remove(item.seq) {
            self.ready.subtract(item.size);
            journal.settle(lane.id, item.seq..item.seq + 1);
        }
    }

    /// Leases a recovered message to the client that held it under the last leader. `item` needs no payload. The
    /// queue has not had a turn yet.
    pub fn recover_lease(&mut self, priority: u8, item: &Item) -> Option<Lease> {
        let index = self.lane_index(priority).ok()?;
        let lane = &mut self.lanes[index];
        let Item { seq, time: arrival, size, returns, .. } = *item;
        if !lane.ready.remove(seq) {
            return None;
        }
        let redelivered = returns > 0 || seq < lane.redelivered_below;
        self.ready.subtract(size);
        self.unacked.add(size);
        self.consumers.held_by_others.add(1, self.last_used);
        if let Some(groups) = &mut self.groups {
            groups.outstanding.add_unread(Place { priority, seq });
        }
        // Its group has not been read, as if it were from before the groups changed.
        let grouping = self.grouping.wrapping_sub(1);
        let stored = Lease { persistent: true, detached: true, grouping, ..Lease::default() };
        Some(Lease { seq, arrival, size, returns, priority, redelivered, ..stored })
    }
}
