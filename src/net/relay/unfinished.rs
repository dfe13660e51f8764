//! A client's input from when it is read until the leader says that it is done, so that it can be sent again.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use bytes::Bytes;

use crate::net::kept::{ClientRoom, KeptBytes, SharedRoom};
use crate::session::RepeatedInput;
use crate::sys::hash::HashMap;

/// Input is numbered upwards from here, and the publishes of open transactions downwards.
const FIRST_NUMBER: u64 = 1 << 62;

/// Frames of one channel that arrived together.
struct InputRun {
    kept: KeptBytes,
    /// How many of the bytes are done.
    done: usize,
}

impl InputRun {
    fn undone(&self) -> usize {
        self.kept.len() - self.done
    }
}

#[derive(Default)]
struct ChannelInput {
    /// The position of the first byte that is not done.
    position: u64,
    /// The highest that the position has been, before open transactions were sent again.
    accepted: u64,
    /// The numbers of its runs.
    runs: VecDeque<u64>,
    /// The publishes of its open transaction.
    uncommitted: Vec<InputRun>,
}

pub struct UnfinishedInput {
    room: ClientRoom,
    runs: BTreeMap<u64, InputRun>,
    channels: HashMap<u16, ChannelInput>,
    next_number: u64,
    lowest_number: u64,
    /// The runs from this number on have not been sent over the present link.
    unsent_from: u64,
}

impl UnfinishedInput {
    pub fn new(shared: Arc<SharedRoom>) -> Self {
        Self {
            room: ClientRoom::new(shared),
            runs: BTreeMap::new(),
            channels: HashMap::default(),
            next_number: FIRST_NUMBER,
            lowest_number: FIRST_NUMBER,
            unsent_from: FIRST_NUMBER,
        }
    }

    /// Adds frames of `channel`. If they have been sent, so has all before them.
    pub fn add(&mut self, channel: u16, bytes: Bytes, is_sent: bool) {
        let run = InputRun { kept: self.room.keep(bytes), done: 0 };
        self.runs.insert(self.next_number, run);
        self.channels.entry(channel).or_default().runs.push_back(self.next_number);
        self.next_number += 1;
        if is_sent {
            self.unsent_from = self.next_number;
        }
    }

    pub fn has_unsent(&self) -> bool {
        self.unsent_from < self.next_number
    }

    pub fn next_unsent(&mut self) -> io::Result<Option<Bytes>> {
        let Some((&number, run)) = self.runs.range(self.unsent_from..).next() else {
            self.unsent_from = self.next_number;
            return Ok(None);
        };
        let bytes = self.room.read(&run.kept)?.slice(run.done..);
        self.unsent_from = number + 1;
        Ok(Some(bytes))
    }

    /// Drops the input of `channel` before `position`.
    pub fn finish(&mut self, channel: u16, position: u64) {
        while let Some(input) = self.channels.get_mut(&channel).filter(|input| input.position < position)
            && let Some(&number) = input.runs.front()
            && let Some(run) = self.runs.get_mut(&number)
        {
            let count = run.undone().min((position - input.position) as usize);
            run.done += count;
            input.position += count as u64;
            if run.undone() == 0
                && let Some(run) = input.runs.pop_front().and_then(|number| self.runs.remove(&number))
            {
                self.room.free(run.kept);
            }
        }
    }

    /// As [`Self::finish`] up to `end`, but the input from `start` on is kept until [`Self::end_transaction`].
    pub fn keep_for_transaction(&mut self, channel: u16, start: u64, end: u64) -> io::Result<()> {
        self.finish(channel, start);
        while let Some(input) = self.channels.get(&channel).filter(|input| input.position < end)
            && let Some(run) = input.runs.front().and_then(|number| self.runs.get_mut(number))
        {
            let bytes = self.room.load(&mut run.kept)?.slice(run.done..);
            let count = bytes.len().min((end - input.position) as usize);
            self.finish(channel, input.position + count as u64);
            let kept = self.room.keep(Bytes::copy_from_slice(&bytes[..count]));
            self.channels.entry(channel).or_default().uncommitted.push(InputRun { kept, done: 0 });
        }
        Ok(())
    }

    pub fn end_transaction(&mut self, channel: u16) {
        let uncommitted = self.channels.get_mut(&channel).map(|input| std::mem::take(&mut input.uncommitted));
        for run in uncommitted.into_iter().flatten() {
            self.room.free(run.kept);
        }
    }

    /// Has all of it sent again, each open transaction's publishes first.
    pub fn rewind(&mut self) -> Vec<RepeatedInput> {
        let mut repeated = Vec::new();
        for (&channel, input) in &mut self.channels {
            input.accepted = input.accepted.max(input.position);
            let undone: usize =
                input.runs.iter().filter_map(|number| self.runs.get(number)).map(InputRun::undone).sum();
            let end = input.position + undone as u64;
            for run in std::mem::take(&mut input.uncommitted).into_iter().rev() {
                self.lowest_number -= 1;
                input.position -= run.undone() as u64;
                input.runs.push_front(self.lowest_number);
                self.runs.insert(self.lowest_number, run);
            }
            repeated.push(RepeatedInput { channel, start: input.position, accepted: input.accepted, end });
        }
        self.unsent_from = self.runs.keys().next().copied().unwrap_or(self.next_number);
        repeated
    }
}
