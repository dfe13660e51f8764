//! What the clients know about one flow of numbered messages, across all the crashes.

use std::collections::BTreeSet;
use std::ops::Range;

/// Mostly small, and sometimes large enough to be stored on its own.
pub fn size_of(number: u64) -> usize {
    (if number % 61 == 7 { 16_000 + number % 9000 } else { 20 + number * 37 % 400 }) as usize
}

/// What a publisher knows.
#[derive(Default)]
pub struct Sent {
    /// The numbers before this have been used. None is sent twice.
    pub end: u64,
    /// The broker has promised to deliver these.
    pub promised: BTreeSet<u64>,
    /// It must never deliver these.
    pub withdrawn: BTreeSet<u64>,
}

impl Sent {
    pub fn take(&mut self, count: u64) -> Range<u64> {
        self.end += count;
        self.end - count..self.end
    }
}

/// What the consumer of one queue knows.
#[derive(Default)]
pub struct Seen {
    pub delivered: BTreeSet<u64>,
    /// It has sent an ack for these, so they may be gone.
    pub released: BTreeSet<u64>,
    /// The last delivery since the broker started.
    pub latest: Option<u64>,
    pub repeats: u64,
}

impl Seen {
    pub fn note(&mut self, queue: &str, sent: &Sent, number: u64, size: usize, redelivered: bool) {
        assert!(number < sent.end && size == size_of(number), "{queue}: message {number} was never sent");
        assert!(!sent.withdrawn.contains(&number), "{queue}: message {number} was rolled back");
        let before = self.latest.replace(number);
        assert!(before < Some(number), "{queue}: message {number} came after {before:?}");
        if !self.delivered.insert(number) {
            assert!(redelivered, "{queue}: message {number} came again, and was not marked redelivered");
            self.repeats += 1;
        }
    }

    /// For a queue that has been drained.
    pub fn assert_nothing_lost(&self, queue: &str, sent: &Sent) {
        let lost: Vec<_> = sent.promised.difference(&self.released).take(20).collect();
        assert!(lost.is_empty(), "{queue}: confirmed messages were lost: {lost:?}");
    }
}
