//! What the clients of the fault test did and saw, and the promises that it is checked against.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};

use crate::support::TestResult;

/// One publish. A message that is sent again keeps its number, and is a new attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Send {
    pub publisher: u32,
    pub number: u32,
    pub attempt: u32,
}

impl Send {
    pub fn body(self) -> Vec<u8> {
        [self.publisher, self.number, self.attempt].map(u32::to_be_bytes).concat().repeat(20)
    }

    pub fn from_body(body: &[u8]) -> Result<Self> {
        let word =
            |at: usize| body.get(4 * at..).and_then(<[u8]>::first_chunk).map_or(0, |word| u32::from_be_bytes(*word));
        let send = Self { publisher: word(0), number: word(1), attempt: word(2) };
        ensure!(send.body() == body, "a body is damaged: {body:?}");
        Ok(send)
    }

    fn message(self) -> (u32, u32) {
        (self.publisher, self.number)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Queue {
    pub name: &'static str,
    pub deduplicates: bool,
    /// Consumed during the faults, so that a delivery can be repeated. Consuming would hide a loss,
    /// so the other queues are read only at the end.
    pub live: bool,
}

#[derive(Default)]
pub struct History {
    pub sent: HashSet<Send>,
    pub confirmed: HashSet<Send>,
    pub delivered: HashMap<&'static str, Vec<Send>>,
}

impl History {
    pub fn check(&self, queue: Queue) -> TestResult {
        let name = queue.name;
        let delivered = self.delivered.get(queue.name).map_or(&[][..], Vec::as_slice);
        let mut seen = HashSet::new();
        let mut messages = HashSet::new();
        let mut latest = HashMap::new();
        for send in delivered {
            ensure!(self.sent.contains(send), "{name}: {send:?} was never sent");
            if !seen.insert(*send) {
                ensure!(queue.live, "{name}: {send:?} is there twice");
                continue;
            }
            let is_new = messages.insert(send.message());
            ensure!(is_new || !queue.deduplicates, "{name}: {send:?} is a duplicate");
            // An attempt that was not confirmed may have been held up on its way.
            if queue.deduplicates || self.confirmed.contains(send) {
                let before = latest.insert(send.publisher, send.number);
                ensure!(before < Some(send.number), "{name}: {send:?} is out of order, after {before:?}");
            }
        }
        for send in &self.confirmed {
            let kept = if queue.deduplicates { messages.contains(&send.message()) } else { seen.contains(send) };
            ensure!(kept, "{name}: {send:?} was confirmed, and is lost");
        }
        Ok(())
    }
}

#[test]
fn the_check_finds_each_kind_of_broken_promise() {
    let send = |(number, attempt)| Send { publisher: 0, number, attempt };
    let verdict = |deduplicates, live, delivered: &[(u32, u32)]| {
        let history = History {
            sent: [(0, 0), (0, 1), (1, 2)].map(send).into(),
            confirmed: [(0, 1), (1, 2)].map(send).into(),
            delivered: [("q", delivered.iter().copied().map(send).collect())].into(),
        };
        history
            .check(Queue { name: "q", deduplicates, live })
            .map_or_else(|error| error.to_string(), |()| "sound".into())
    };
    assert_eq!(verdict(false, true, &[(0, 0), (0, 1), (0, 1), (1, 2)]), "sound");
    assert_eq!(verdict(true, false, &[(0, 0), (1, 2)]), "sound");
    assert!(verdict(false, false, &[(0, 0), (1, 2)]).ends_with("is lost"));
    assert!(verdict(false, false, &[(0, 1), (1, 2), (2, 3)]).ends_with("never sent"));
    assert!(verdict(false, false, &[(0, 1), (0, 1), (1, 2)]).ends_with("twice"));
    assert!(verdict(false, true, &[(1, 2), (0, 1)]).contains("out of order"));
    assert!(verdict(true, true, &[(0, 0), (0, 1), (1, 2)]).ends_with("duplicate"));
}
