//! The messages that wait in one message group, oldest first.
//!
//! They are kept as runs of consecutive places, so a flood from one group takes next to no memory. Each method that
//! changes the number of runs keeps `runs`, the count over all groups, up to date.

use std::collections::VecDeque;

use super::Place;
use crate::ids::Seq;

#[derive(Clone, Copy, Debug)]
pub struct WaitingMessage {
    pub place: Place,
    pub arrival: u64,
}

#[derive(Clone, Copy, Debug)]
struct WaitingRun {
    start: Seq,
    /// That of its first message.
    arrival: u64,
    length: u32,
    priority: u8,
}

impl WaitingRun {
    fn of(WaitingMessage { place: Place { priority, seq }, arrival }: WaitingMessage) -> Self {
        Self { start: seq, arrival, length: 1, priority }
    }

    fn first(self) -> Place {
        Place { priority: self.priority, seq: self.start }
    }

    fn end(self) -> Place {
        Place { priority: self.priority, seq: self.start + u64::from(self.length) }
    }

    fn contains(self, place: Place) -> bool {
        (self.first()..self.end()).contains(&place)
    }

    fn is_before(self, message: WaitingMessage) -> bool {
        if self.priority == message.place.priority {
            self.start < message.place.seq
        } else {
            self.arrival < message.arrival
        }
    }
}

#[derive(Debug, Default)]
pub struct GroupBacklog(VecDeque<WaitingRun>);

impl GroupBacklog {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The runs are in order unless their priorities differ.
    fn position(&self, place: Place) -> Option<usize> {
        let guess = self.0.partition_point(|run| run.end() <= place);
        let is_right = self.0.get(guess).is_some_and(|run| run.contains(place));
        if is_right { Some(guess) } else { self.0.iter().position(|run| run.contains(place)) }
    }

    pub fn contains(&self, place: Place) -> bool {
        self.position(place).is_some()
    }

    pub fn has_newer_than(&self, message: WaitingMessage) -> bool {
        self.0.back().is_some_and(|last| !last.is_before(message))
    }

    /// No message that arrived after `newest_inserted` is ever inserted behind a waiting one. Older messages keep
    /// their own arrivals, so that one of another priority can go between them.
    pub fn push_back(&mut self, message: WaitingMessage, newest_inserted: u64, runs: &mut usize) {
        match self.0.back_mut() {
            Some(last) if last.end() == message.place && last.arrival > newest_inserted && last.length < u32::MAX => {
                last.length += 1;
            }
            last => {
                let arrival = last.map_or(message.arrival, |last| last.arrival.max(message.arrival));
                self.reserve_first();
                self.0.push_back(WaitingRun::of(WaitingMessage { arrival, ..message }));
                *runs += 1;
            }
        }
    }

    pub fn push_front(&mut self, message: WaitingMessage, runs: &mut usize) {
        self.insert_at(0, WaitingRun::of(message), runs);
    }

    pub fn insert(&mut self, message: WaitingMessage, runs: &mut usize) {
        self.insert_at(self.0.partition_point(|run| run.is_before(message)), WaitingRun::of(message), runs);
    }

    fn insert_at(&mut self, index: usize, run: WaitingRun, runs: &mut usize) {
        self.reserve_first();
        self.0.insert(index, run);
        *runs += 1;
    }

    /// Of very many groups, most have one run.
    fn reserve_first(&mut self) {
        if self.0.capacity() == 0 {
            self.0.reserve_exact(1);
        }
    }

    pub fn pop_front(&mut self, runs: &mut usize) -> Option<WaitingMessage> {
        let first = self.0.front()?;
        let message = WaitingMessage { place: first.first(), arrival: first.arrival };
        self.remove_from(0, message.place, runs);
        Some(message)
    }

    pub fn remove(&mut self, place: Place, runs: &mut usize) {
        if let Some(index) = self.position(place) {
            self.remove_from(index, place, runs);
        }
    }

    fn remove_from(&mut self, index: usize, place: Place, runs: &mut usize) {
        let run = self.0[index];
        let before = WaitingRun { length: (place.seq - run.start) as u32, ..run };
        let after = WaitingRun { start: place.seq + 1, length: run.length - before.length - 1, ..run };
        match (before.length, after.length) {
            (0, 0) => {
                self.0.remove(index);
                *runs -= 1;
            }
            (0, _) => self.0[index] = after,
            (_, 0) => self.0[index] = before,
            _ => {
                self.0[index] = before;
                self.insert_at(index + 1, after, runs);
            }
        }
    }
}
