//! A client's input from when it is read until the leader says that it is done, so that it can be sent again.
//!
//! All the clients of a node share a bounded room in memory for this. What does not fit goes to a spool file, as the
//! parts of a large message or of an open transaction may.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

use crate::store::{Disk, Extent, Spool};
use crate::sys::blocking::in_place;
use crate::sys::hash::HashMap;

/// Each client may keep this much in memory, and more while all together keep less than the second.
const OWN_ROOM: usize = 256 << 10;
const SHARED_ROOM: usize = 64 << 20;
/// Input is numbered upwards from here, and the publishes of open transactions downwards.
const FIRST_NUMBER: u64 = 1 << 62;

/// What the clients of one node share.
pub struct InputRoom {
    disk: Arc<Disk>,
    in_memory: AtomicUsize,
}

impl InputRoom {
    pub fn new(disk: Arc<Disk>) -> Self {
        Self { disk, in_memory: 0.into() }
    }
}

enum Stored {
    InMemory(Bytes),
    Spooled(Extent),
}

/// Frames of one channel that arrived together.
struct InputRun {
    stored: Stored,
    /// How many of the stored bytes are done, and how many there are.
    done: usize,
    length: usize,
}

#[derive(Default)]
struct ChannelInput {
    /// The position of the first byte that is not done.
    position: u64,
    /// The numbers of its runs.
    runs: VecDeque<u64>,
    /// The publishes of its open transaction.
    uncommitted: Vec<InputRun>,
}

pub struct UnfinishedInput {
    room: Arc<InputRoom>,
    in_memory: usize,
    spool: Option<Spool>,
    runs: BTreeMap<u64, InputRun>,
    channels: HashMap<u16, ChannelInput>,
    next_number: u64,
    lowest_number: u64,
    /// The runs from this number on have not been sent over the present link.
    unsent_from: u64,
}

impl UnfinishedInput {
    pub fn new(room: Arc<InputRoom>) -> Self {
        Self {
            room,
            in_memory: 0,
            spool: None,
            runs: BTreeMap::new(),
            channels: HashMap::default(),
            next_number: FIRST_NUMBER,
            lowest_number: FIRST_NUMBER,
            unsent_from: FIRST_NUMBER,
        }
    }

    /// Adds frames of `channel`. If they have been sent, so has all before them.
    pub fn add(&mut self, channel: u16, bytes: Bytes, is_sent: bool) {
        let run = self.store(bytes);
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
        let bytes = self.read(run)?;
        self.unsent_from = number + 1;
        Ok(Some(bytes))
    }

    /// Drops the input of `channel` before `position`.
    pub fn finish(&mut self, channel: u16, position: u64) {
        while let Some(input) = self.channels.get_mut(&channel).filter(|input| input.position < position)
            && let Some(&number) = input.runs.front()
            && let Some(run) = self.runs.get_mut(&number)
        {
            let count = (run.length - run.done).min((position - input.position) as usize);
            run.done += count;
            input.position += count as u64;
            if run.done == run.length
                && let Some(run) = input.runs.pop_front().and_then(|number| self.runs.remove(&number))
            {
                self.free(run);
            }
        }
    }

    /// As [`Self::finish`] up to `end`, but the input from `start` on is kept until [`Self::end_transaction`].
    pub fn keep_for_transaction(&mut self, channel: u16, start: u64, end: u64) -> io::Result<()> {
        self.finish(channel, start);
        while let Some(input) = self.channels.get(&channel).filter(|input| input.position < end)
            && let Some(run) = input.runs.front().and_then(|number| self.runs.get(number))
        {
            let bytes = self.read(run)?;
            let count = bytes.len().min((end - input.position) as usize);
            self.finish(channel, input.position + count as u64);
            let kept = self.store(Bytes::copy_from_slice(&bytes[..count]));
            self.channels.entry(channel).or_default().uncommitted.push(kept);
        }
        Ok(())
    }

    pub fn end_transaction(&mut self, channel: u16) {
        let uncommitted = self.channels.get_mut(&channel).map(|input| std::mem::take(&mut input.uncommitted));
        for run in uncommitted.into_iter().flatten() {
            self.free(run);
        }
    }

    /// Has all of it sent again, each open transaction's publishes first. Returns the position at which each channel's
    /// input then begins.
    pub fn rewind(&mut self) -> Vec<(u16, u64)> {
        for input in self.channels.values_mut() {
            for run in std::mem::take(&mut input.uncommitted).into_iter().rev() {
                self.lowest_number -= 1;
                input.position -= run.length as u64;
                input.runs.push_front(self.lowest_number);
                self.runs.insert(self.lowest_number, run);
            }
        }
        self.unsent_from = self.runs.keys().next().copied().unwrap_or(self.next_number);
        self.channels.iter().map(|(channel, input)| (*channel, input.position)).collect()
    }

    fn store(&mut self, bytes: Bytes) -> InputRun {
        let length = bytes.len();
        let fits = self.in_memory + length <= OWN_ROOM || self.room.in_memory.load(Relaxed) + length <= SHARED_ROOM;
        // If the disk takes nothing, the leader's own limits on unfinished input bound what stays in memory.
        let stored = if !fits && let Ok(extent) = in_place(|| self.write_to_spool(&bytes)) {
            Stored::Spooled(extent)
        } else {
            self.in_memory += length;
            self.room.in_memory.fetch_add(length, Relaxed);
            Stored::InMemory(bytes)
        };
        InputRun { stored, done: 0, length }
    }

    fn write_to_spool(&mut self, bytes: &[u8]) -> io::Result<Extent> {
        let spool = match &mut self.spool {
            Some(spool) => spool,
            none => none.insert(self.room.disk.spool()?),
        };
        let extent = spool.allocate(bytes.len());
        if let Err(error) = spool.write(&extent, 0, bytes) {
            spool.free(extent);
            return Err(error);
        }
        Ok(extent)
    }

    fn read(&self, run: &InputRun) -> io::Result<Bytes> {
        match (&run.stored, &self.spool) {
            (Stored::InMemory(bytes), _) => Ok(bytes.slice(run.done..)),
            (Stored::Spooled(extent), Some(spool)) => {
                Ok(Bytes::from(in_place(|| spool.read(extent))?).slice(run.done..))
            }
            (Stored::Spooled(_), None) => Err(io::ErrorKind::NotFound.into()),
        }
    }

    fn free(&mut self, run: InputRun) {
        match (run.stored, &mut self.spool) {
            (Stored::Spooled(extent), Some(spool)) => in_place(|| {
                spool.free(extent);
            }),
            _ => {
                self.in_memory -= run.length;
                self.room.in_memory.fetch_sub(run.length, Relaxed);
            }
        }
        self.spool.take_if(|spool| spool.is_empty());
    }
}

impl Drop for UnfinishedInput {
    fn drop(&mut self) {
        self.room.in_memory.fetch_sub(self.in_memory, Relaxed);
    }
}
