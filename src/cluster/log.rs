//! The journal as Raft's log.
//!
//! One thread does the writes, in order. Entries stay in memory until a little after they are synced and
//! applied, so replication and applying share one copy, and seldom read the disk.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};

use super::blocking;
use super::identity::Identity;
use super::retry::Retrying;
use super::types::{Blob, Entry, LogId, Types, Vote, log_id};
use crate::store::{JournalEntry, Replica, Result, StoreError};
use crate::sys::channel;
use crate::sys::sync::Mutex;

/// How much of the synced journal stays in memory, and how much one request to a follower carries.
const RECENT_BYTES: u64 = 2 << 20;
const REQUEST_BYTES: u64 = 2 << 20;
/// The smallest entry takes this much on the disk, and every other a multiple of it.
const LEAST_WEIGHT: u64 = 4096;
/// A broker's entry opens with its ticket, which is never 0. Raft's own open with this, and go on in
/// JSON, whose names outlast a change to openraft's types or to a member's.
const RAFTS_OWN: [u8; 8] = [0; 8];

/// The journal counts from 1, and Raft from 0.
pub fn to_journal(entry: &Entry) -> JournalEntry {
    let payload = match &entry.payload {
        EntryPayload::Normal(Blob(operations)) => operations.clone(),
        own => [&RAFTS_OWN[..], &serde_json::to_vec(own).expect("members are keyed by numbers")].concat().into(),
    };
    JournalEntry { index: entry.log_id.index + 1, term: entry.log_id.leader_id.term, payload: payload.into() }
}

pub fn from_journal(JournalEntry { index, term, payload }: JournalEntry) -> Result<Entry> {
    let damaged = |error| StoreError::Damaged(format!("journal entry {index} does not decode: {error}"));
    let payload = payload.joined();
    let payload = match payload.strip_prefix(&RAFTS_OWN) {
        Some(own) => serde_json::from_slice(own).map_err(damaged)?,
        None => EntryPayload::Normal(Blob(payload)),
    };
    Ok(Entry { log_id: log_id(term, index - 1), payload })
}

fn weight(entry: &Entry) -> u64 {
    if let EntryPayload::Normal(Blob(bytes)) = &entry.payload {
        (bytes.len() as u64).max(1).next_multiple_of(LEAST_WEIGHT)
    } else {
        LEAST_WEIGHT
    }
}

enum Job {
    Append(Vec<JournalEntry>, IOFlushed<Types>),
    Truncate(u64),
    Save(Identity),
    Shrink,
    Tell(oneshot::Sender<()>),
}

#[derive(Default)]
struct State {
    identity: Identity,
    /// Every entry's id, and the total weight up to and with it.
    outline: VecDeque<(LogId, u64)>,
    /// The total weight before the first of those.
    weight_before: u64,
    /// The newest entries, which include all that are not synced.
    recent: VecDeque<Entry>,
    recent_weight: u64,
    /// The indexes after the last entry that is synced, and after the last that was read to be applied.
    synced_end: u64,
    applied_end: u64,
}

impl State {
    fn push(&mut self, entry: &Entry) {
        let total = self.weight_up_to(self.outline.len());
        self.outline.push_back((entry.log_id, total + weight(entry)));
    }

    fn place(&self, index: u64) -> usize {
        self.outline.partition_point(|(id, _)| id.index < index)
    }

    /// The total weight before the entry at `place` in the outline.
    fn weight_up_to(&self, place: usize) -> u64 {
        place.checked_sub(1).map_or(self.weight_before, |before| self.outline[before].1)
    }

    fn weight_of(&self, indexes: &Range<u64>) -> u64 {
        self.weight_up_to(self.place(indexes.end)).saturating_sub(self.weight_up_to(self.place(indexes.start)))
    }

    fn forget_recent(&mut self) {
        let unneeded_end = self.synced_end.min(self.applied_end);
        while self.recent_weight > RECENT_BYTES
            && let Some(entry) = self.recent.pop_front_if(|entry| entry.log_id.index < unneeded_end)
        {
            self.recent_weight -= weight(&entry);
        }
    }
}

#[derive(Clone)]
pub struct RaftLog {
    disk: Retrying,
    state: Arc<Mutex<State>>,
    jobs: channel::Sender<Job>,
    /// The bytes that wait to be synced.
    unsynced: watch::Sender<usize>,
    /// Held by the one large entry at a time that has been read back for a follower.
    large_read: Arc<Semaphore>,
}

/// The payload of such an entry.
struct LargeRead {
    payload: Bytes,
    _turn: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for LargeRead {
    fn as_ref(&self) -> &[u8] {
        &self.payload
    }
}

impl RaftLog {
    /// This blocks.
    pub fn open(disk: Retrying, identity: Identity) -> Result<Self> {
        disk.replica.resume()?;
        let spent = identity.purged.next_index();
        let mut state = State { identity, ..State::default() };
        disk.replica.read(spent + 1, |entry| from_journal(entry).map(|entry| state.push(&entry)).map(|()| true))?;
        let (jobs, received) = channel::channel();
        let large_read = Arc::new(Semaphore::new(1));
        let log = Self { disk, state: Arc::new(state.into()), jobs, unsynced: watch::Sender::new(0), large_read };
        // The thread ends with the last handle, so its own must not count.
        let writer = Self { jobs: channel::channel().0, ..log.clone() };
        log.disk.replica.failure().spawn_thread("raft-log", move || writer.write_all(&received, spent))?;
        Ok(log)
    }

    /// After an error, Raft fails at its next write.
    fn write_all(&self, jobs: &channel::Receiver<Job>, mut spent: u64) -> Result<()> {
        while let Ok(job) = jobs.recv() {
            match job {
                Job::Append(entries, flushed) => {
                    let size = size_of_all(&entries);
                    self.disk.write(size, |replica| replica.append(&entries, spent))?;
                    flushed.io_completed(Ok(()));
                    self.unsynced.send_modify(|bytes| *bytes -= size);
                    let mut state = self.state.lock();
                    state.synced_end = entries.last().map_or(state.synced_end, |last| last.index);
                    state.forget_recent();
                }
                Job::Truncate(from) => {
                    self.disk.write(0, |replica| replica.truncate(from + 1))?;
                    let mut state = self.state.lock();
                    state.synced_end = state.synced_end.min(from);
                }
                Job::Save(identity) => {
                    self.disk.write(0, |replica| identity.save(replica))?;
                    spent = identity.purged.next_index();
                }
                Job::Shrink => self.disk.write(0, |replica| replica.shrink_journal(spent))?,
                Job::Tell(done) => done.send(()).unwrap_or(()),
            }
        }
        Ok(())
    }

    fn submit(&self, job: Job) -> io::Result<()> {
        self.jobs.send(job).map_err(|_| io::Error::other(StoreError::Stopped))
    }

    /// Waits for every write so far.
    pub async fn flush(&self) -> io::Result<()> {
        let (done, told) = oneshot::channel();
        self.submit(Job::Tell(done))?;
        told.await.map_err(|_| io::Error::other(StoreError::Stopped))
    }

    /// Waits until no more than `bytes` are still to be synced.
    pub async fn drained_to(&self, bytes: usize) {
        self.unsynced.subscribe().wait_for(|unsynced| *unsynced <= bytes).await.ok();
    }

    pub fn identity(&self) -> Identity {
        self.state.lock().identity.clone()
    }

    /// Changes the identity, and saves it in the background.
    pub fn amend(&self, change: impl FnOnce(&mut Identity)) -> io::Result<()> {
        let mut state = self.state.lock();
        change(&mut state.identity);
        self.submit(Job::Save(state.identity.clone()))
    }

    /// Gives back the room of spent entries, in the background.
    pub fn shrink(&self) -> io::Result<()> {
        self.submit(Job::Shrink)
    }

    /// About how many bytes of the journal these entries take.
    pub fn weight_of(&self, indexes: Range<u64>) -> u64 {
        self.state.lock().weight_of(&indexes)
    }

    /// The last entry that has at least `bytes` of journal after it.
    pub fn last_before(&self, bytes: u64) -> Option<u64> {
        let outline = &self.state.lock().outline;
        let limit = outline.back()?.1.checked_sub(bytes)?;
        Some(outline[outline.partition_point(|(_, total)| *total <= limit).checked_sub(1)?].0.index)
    }

    /// Which of the `wanted` entries are only on the disk, and those after them.
    fn find(&self, wanted: Range<u64>) -> (Range<u64>, Vec<Entry>) {
        let state = self.state.lock();
        let Some(((first, _), (last, _))) = state.outline.front().zip(state.outline.back()) else {
            return (0..0, Vec::new());
        };
        let wanted = wanted.start.max(first.index)..wanted.end.min(last.index + 1);
        let skipped = state.recent.partition_point(|entry| entry.log_id.index < wanted.start);
        let recent = state.recent.range(skipped..).take_while(|entry| entry.log_id.index < wanted.end);
        let recent: Vec<_> = recent.cloned().collect();
        (wanted.start..recent.first().map_or(wanted.end, |entry| entry.log_id.index), recent)
    }

    async fn read_disk(&self, wanted: Range<u64>) -> io::Result<Vec<Entry>> {
        let size = usize::try_from(self.weight_of(wanted.clone())).map_err(io::Error::other)?;
        let read = move |replica: &Replica| {
            let mut entries = Vec::new();
            replica.read(wanted.start + 1, |entry| {
                let index = entry.index;
                entries.extend((index <= wanted.end).then(|| from_journal(entry)).transpose()?);
                Ok(index < wanted.end)
            })?;
            Ok(entries)
        };
        let disk = self.disk.clone();
        blocking(move || disk.read(size, read)).await.map_err(io::Error::other)
    }

    /// Reads one entry, once the last that was read this way has been sent and dropped.
    async fn read_large(&self, index: u64) -> io::Result<Vec<Entry>> {
        let turn = self.large_read.clone().acquire_owned().await.map_err(io::Error::other)?;
        let mut entries = self.read_disk(index..index + 1).await?;
        if let Some(Entry { payload: EntryPayload::Normal(Blob(payload)), .. }) = entries.first_mut() {
            *payload = Bytes::from_owner(LargeRead { payload: payload.clone(), _turn: turn });
        }
        Ok(entries)
    }

    async fn read(&self, wanted: Range<u64>) -> io::Result<Vec<Entry>> {
        let (on_disk, mut recent) = self.find(wanted);
        if on_disk.is_empty() {
            return Ok(recent);
        }
        let mut entries = self.read_disk(on_disk).await?;
        entries.append(&mut recent);
        Ok(entries)
    }
}

fn size_of_all(entries: &[JournalEntry]) -> usize {
    entries.iter().map(|entry| entry.payload.size()).sum()
}

impl RaftLogReader<Types> for RaftLog {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end).await
    }

    /// openraft reads through this what it is about to apply, and nothing else.
    async fn entries_stream<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<Entry>> + Send {
        let entries = match self.try_get_log_entries(range).await {
            Ok(entries) => entries,
            Err(error) => return stream::iter(vec![Err(error)]),
        };
        let mut state = self.state.lock();
        state.applied_end = entries.last().map_or(state.applied_end, |last| last.log_id.index + 1);
        state.forget_recent();
        stream::iter(entries.into_iter().map(Ok).collect::<Vec<_>>())
    }

    /// What one request to a follower carries: the first entry, whatever its size, and a bounded amount after it.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let first = start..end.min(start + 1);
        if self.weight_of(first.clone()) > REQUEST_BYTES && !self.find(first).0.is_empty() {
            return self.read_large(start).await;
        }
        let limit = {
            let state = self.state.lock();
            let room = state.outline.get(state.place(start)).map_or(0, |(_, total)| total + REQUEST_BYTES);
            state
                .outline
                .get(state.outline.partition_point(|(_, total)| *total <= room))
                .map_or(end, |(id, _)| id.index)
        };
        self.read(start..end.min(limit)).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.state.lock().identity.vote)
    }
}

impl RaftLogStorage<Types> for RaftLog {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = self.state.lock();
        let last_log_id = state.outline.back().map(|(id, _)| *id).or(state.identity.purged);
        Ok(LogState { last_purged_log_id: state.identity.purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.amend(|identity| identity.vote = Some(*vote))?;
        self.flush().await
    }

    async fn append<I: IntoIterator<Item = Entry> + Send>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        let (mut state, mut stored) = (self.state.lock(), Vec::new());
        for entry in entries {
            stored.push(to_journal(&entry));
            state.push(&entry);
            state.recent_weight += weight(&entry);
            state.recent.push_back(entry);
        }
        self.unsynced.send_modify(|bytes| *bytes += size_of_all(&stored));
        self.submit(Job::Append(stored, flushed))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.next_index();
        {
            let state = &mut *self.state.lock();
            state.outline.truncate(state.place(from));
            state.recent.retain(|entry| entry.log_id.index < from);
            state.recent_weight = state.recent.iter().map(weight).sum();
        }
        self.submit(Job::Truncate(from))?;
        self.flush().await
    }

    /// Later appends write over the entries.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.amend(|identity| identity.purged = Some(last))?;
        let state = &mut *self.state.lock();
        let count = state.place(last.index + 1);
        state.weight_before = state.weight_up_to(count);
        state.outline.drain(..count);
        state.recent.retain(|entry| entry.log_id.index > last.index);
        state.recent_weight = state.recent.iter().map(weight).sum();
        Ok(())
    }
}
