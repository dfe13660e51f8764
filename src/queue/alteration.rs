//! What a queue has to remember about the messages that it held when its type or its priorities were altered.
//!
//! No message is rewritten, so each stays in its lane, and stays as durable as it was.

use super::dispatch::NextMessage;
use super::{Place, Queue, Settings, Turn};
use crate::arguments::QueueType;
use crate::message::Message;
use crate::time::Timestamp;

#[derive(Debug, Default)]
pub(super) struct Alterations {
    /// Where each lane ended whenever the type changed. Two changes at one place cancel each other.
    type_changes: Vec<Place>,
    /// The messages that arrived before this go first, whatever their lanes. It is 0 if no such message is left.
    first_before: u64,
}

impl Settings {
    /// Whether `message` would go to a higher lane under `other`.
    pub fn ranks_lower(&self, other: &Self, message: &Message) -> bool {
        self.lane_of(message) < other.lane_of(message)
    }

    /// Whether [`Self::ranks_lower`] can be true of any message.
    pub fn may_rank_lower(&self, other: &Self) -> bool {
        (0..=u8::MAX).any(|priority| self.lane_for(priority) < other.lane_for(priority))
    }
}

impl Queue {
    pub(super) fn note_type_change(&mut self) {
        let changes = &mut self.alterations.get_or_insert_default().type_changes;
        for end in self.lanes.iter().map(|lane| lane.place(lane.end)) {
            match changes.iter().position(|change| *change == end) {
                Some(index) => drop(changes.swap_remove(index)),
                None => changes.push(end),
            }
        }
    }

    /// Whether the queue was a quorum queue or a stream when the message at `place` came.
    pub(super) fn stored_every_message_at(&self, place: Place) -> bool {
        let changes = self.alterations.iter().flat_map(|alterations| &alterations.type_changes);
        let later = changes.filter(|change| change.priority == place.priority && change.seq > place.seq).count();
        (self.settings.kind != QueueType::Classic) != (later % 2 == 1)
    }

    /// Has the messages that it holds now go before all later ones, which could otherwise overtake older messages of
    /// their own priority.
    pub fn serve_present_messages_first(&mut self, now: Timestamp) {
        let arrival = self.arrivals.begin_after(now);
        self.serve_first_before(arrival);
    }

    /// Has the messages that came before `arrival` go first. 0 ends that.
    pub fn serve_first_before(&mut self, arrival: u64) {
        self.arrivals.begin_at(arrival);
        self.alterations.get_or_insert_default().first_before = arrival;
    }

    #[inline(always)]
    pub fn serves_first_before(&self) -> u64 {
        self.alterations.as_ref().map_or(0, |alterations| alterations.first_before)
    }

    /// What `next` finds in the highest lane where it finds a message that has to go first, if there is such a lane.
    #[cold]
    pub(super) fn next_to_serve_first(
        &mut self,
        turn: &mut Turn,
        next: &mut dyn FnMut(&mut Self, usize, &mut Turn) -> NextMessage,
    ) -> NextMessage {
        let before = self.serves_first_before();
        let mut may_have_more = self.unacked.count + self.delayed.count > 0;
        for index in 0..self.lanes.len() {
            let first = self.lanes[index].ready.first();
            match next(self, index, turn) {
                NextMessage::Found(index, seq) => match self.peek_or_request(index, seq, turn) {
                    Some(peeked) if peeked.arrival < before => return NextMessage::Found(index, seq),
                    Some(_) => may_have_more |= first != Some(seq),
                    None => return NextMessage::Later,
                },
                NextMessage::Nothing => may_have_more |= first.is_some(),
                NextMessage::Later => return NextMessage::Later,
            }
        }
        if !may_have_more {
            self.serve_first_before(0);
        }
        NextMessage::Nothing
    }
}
