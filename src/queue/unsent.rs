//! Dead letters that have left the queue's order and have not been sent on yet.
//!
//! Such a message stays in its lane, and in the store, until the change that hands it to other queues erases it. If
//! that cannot be the change that it died in, the queue's owner keeps a [`DeadLetterPointer`] to it on a shelf. So a settlement
//! never waits for a page, and a dead letter that has to wait is not copied.

use serde::{Deserialize, Serialize};

use super::dead_letter::Reason;
use super::lane::CachedMessage;
use super::paging::PagePurpose;
use super::{Dropped, Lease, Place, Queue, Tally, Turn};
use crate::ids::Seq;
use crate::message::Message;

/// A message that has just died.
#[derive(Debug)]
pub struct DeadLetter {
    lease: Lease,
    /// False for one that the queue refused, which has no place.
    in_lane: bool,
    pub reason: Reason,
}

impl DeadLetter {
    /// `None` if it has to be read back first.
    pub fn message(&self) -> Option<&Message> {
        Some(&self.lease.message).filter(|message| !message.bytes().is_empty())
    }
}

/// Where a dead letter on a shelf is in its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetterPointer {
    priority: u8,
    seq: Seq,
    pub size: u32,
    persistent: bool,
}

pub enum FetchedDeadLetter {
    Message(Message),
    /// Its page is on its way. The turn that takes it in sets [`Turn::has_loaded_dead_letters`].
    Later,
    /// It was damaged.
    Gone,
}

#[derive(Debug, Default)]
pub struct UnsentDeadLetters {
    /// Those that have been neither sent nor shelved yet.
    new: Vec<DeadLetter>,
    /// Counts both the new ones and the shelved ones.
    pub tally: Tally,
    pub shelved: u64,
}

impl Queue {
    /// The dead letters that have not been sent on.
    pub fn unsent(&self) -> Tally {
        self.unsent.as_ref().map(|unsent| unsent.tally).unwrap_or_default()
    }

    /// Makes a dead letter of a message that has left the ready and the unacknowledged ones.
    pub(super) fn die(&mut self, lease: Lease, reason: Reason, turn: &mut Turn) {
        turn.count(Dropped::Died(reason), 1);
        if self.settings.dead_letter.is_none() {
            return self.retire(&lease, turn);
        }
        self.release_place(&lease, turn);
        self.add_dead_letter(DeadLetter { lease, in_lane: true, reason }, turn);
    }

    /// Makes a dead letter of a message that the length limit keeps out.
    pub(super) fn die_on_arrival(&mut self, message: Message, turn: &mut Turn) {
        turn.count(Dropped::Died(Reason::MaxLength), 1);
        if self.settings.dead_letter.is_some() {
            let lease = self.lease_without_place(message);
            self.add_dead_letter(DeadLetter { lease, in_lane: false, reason: Reason::MaxLength }, turn);
        }
    }

    fn lease_without_place(&self, message: Message) -> Lease {
        let size = message.body().len() as u32;
        Lease { size, persistent: self.is_persistent(&message), ..Lease::unqueued(message) }
    }

    fn add_dead_letter(&mut self, dead_letter: DeadLetter, turn: &mut Turn) {
        let unsent = self.unsent.get_or_insert_default();
        unsent.tally.add(dead_letter.lease.size);
        unsent.new.push(dead_letter);
        turn.note_death();
    }

    /// The dead letters that have been made since the last call. Each has to be erased or shelved.
    pub fn take_new_dead_letters(&mut self) -> Vec<DeadLetter> {
        self.unsent.as_mut().map(|unsent| std::mem::take(&mut unsent.new)).unwrap_or_default()
    }

    pub fn erase_dead_letter(&mut self, dead_letter: &DeadLetter, turn: &mut Turn) {
        self.unsent.get_or_insert_default().tally.subtract(dead_letter.lease.size);
        if dead_letter.in_lane {
            self.erase(&dead_letter.lease, turn);
        }
    }

    /// Keeps a dead letter in its lane, and returns the pointer for the caller to put on a shelf.
    pub fn shelve_dead_letter(&mut self, dead_letter: DeadLetter, turn: &mut Turn) -> DeadLetterPointer {
        let DeadLetter { lease, in_lane, .. } = dead_letter;
        let Lease { size, persistent, .. } = lease;
        let place = if in_lane {
            let place = lease.place();
            self.put_back(lease);
            place
        } else {
            let (index, seq) = self.append(CachedMessage { arrival: 0, ..lease.into_entry() }, turn);
            self.lanes[index].ready.remove(seq);
            self.ready.subtract(size);
            self.lanes[index].place(seq)
        };
        let index = self.lane_for(place.priority);
        self.lanes[index].dead.insert(place.seq..place.seq + 1);
        self.unsent.get_or_insert_default().shelved += 1;
        DeadLetterPointer { priority: place.priority, seq: place.seq, size, persistent }
    }

    /// Takes in a dead letter that data format 1 kept as a copy.
    pub fn adopt_dead_letter(&mut self, message: Message, turn: &mut Turn) -> DeadLetterPointer {
        let lease = self.lease_without_place(message);
        self.unsent.get_or_insert_default().tally.add(lease.size);
        self.shelve_dead_letter(DeadLetter { lease, in_lane: false, reason: Reason::Expired }, turn)
    }

    /// Sets a recovered message aside again. Returns false if the message did not survive.
    pub fn recover_dead_letter(&mut self, pointer: DeadLetterPointer) -> bool {
        let Ok(index) = self.lane_index(pointer.priority) else { return false };
        let lane = &mut self.lanes[index];
        if !pointer.persistent || !lane.ready.remove(pointer.seq) {
            return false;
        }
        lane.dead.insert(pointer.seq..pointer.seq + 1);
        self.ready.subtract(pointer.size);
        let unsent = self.unsent.get_or_insert_default();
        unsent.tally.add(pointer.size);
        unsent.shelved += 1;
        true
    }

    /// A shelved dead letter. It stays shelved until it is erased.
    pub fn fetch_dead_letter(&mut self, pointer: DeadLetterPointer, turn: &mut Turn) -> FetchedDeadLetter {
        let index = self.lane_for(pointer.priority);
        let lane = &self.lanes[index];
        if !lane.dead.contains(pointer.seq) {
            return FetchedDeadLetter::Gone;
        }
        let found = lane.cache.get(pointer.seq).map(|entry| entry.message.clone());
        self.paging.awaits_dead_letter = found.is_none();
        match found {
            Some(message) => FetchedDeadLetter::Message(message),
            None => {
                self.request_page(index, pointer.seq, PagePurpose::Scan, turn);
                FetchedDeadLetter::Later
            }
        }
    }

    /// Removes a shelved dead letter for good, whether it was sent or is gone.
    pub fn erase_shelved(&mut self, pointer: DeadLetterPointer, turn: &mut Turn) {
        let DeadLetterPointer { priority, seq, size, persistent } = pointer;
        let unsent = self.unsent.get_or_insert_default();
        unsent.tally.subtract(size);
        unsent.shelved = unsent.shelved.saturating_sub(1);
        let index = self.lane_for(priority);
        self.lanes[index].dead.remove(seq);
        self.erase_place(Place { priority, seq }, persistent, turn);
    }
}
