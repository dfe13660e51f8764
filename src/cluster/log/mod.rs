//! The journal as Raft's log.
//!
//! One thread does the writes, in order, and syncs together the appends that have queued up. Entries stay in memory
//! until a little after they are synced and applied, so replication and applying share one copy, and seldom read the
//! disk.

mod encoding;
mod index;

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};

pub use encoding::from_journal;

use super::blocking;
use super::identity::MemberIdentity;
use super::retry::Retrying;
use super::types::{LogId, Proposal, RaftEntry, Types, Vote};
use crate::store::{JournalEntry, Replica, Result, StoreError, Ticket};
use crate::sys::channel;
use crate::sys::sync::Mutex;
use encoding::{ticket_of, to_journal};
use index::{LogIndex, weight};

/// About how much one request to a follower carries.
const REQUEST_BYTES: u64 = 2 << 20;
/// No further append joins a write of this size, so that the first does not wait long for its sync.
const WRITE_BYTES: usize = 8 << 20;

enum LogJob {
    Append(Vec<JournalEntry>, IOFlushed<Types>),
    Truncate(u64),
    Save(MemberIdentity),
    MarkFormat(u32),
    Shrink,
    /// Answered once every job before it is done.
    Flush(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct RaftLog {
    disk: Retrying,
    state: Arc<Mutex<LogIndex>>,
    jobs: channel::Sender<LogJob>,
    /// The bytes that wait to be synced.
    unsynced: watch::Sender<usize>,
    /// The term and the ticket of the last entry of a broker that has been synced.
    last_synced: watch::Sender<Option<(u64, Ticket)>>,
    /// Held by the one large entry at a time that has been read back for a follower.
    large_read: Arc<Semaphore>,
}

/// The payload of a large entry that was read back for a follower. Dropping it lets the next be read.
struct LargeRead {
    payload: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for LargeRead {
    fn as_ref(&self) -> &[u8] {
        &self.payload
    }
}

impl RaftLog {
    /// This blocks.
    pub fn open(disk: Retrying, identity: MemberIdentity) -> Result<Self> {
        disk.replica.resume()?;
        let spent = identity.purged.next_index();
        let mut state = LogIndex { identity, ..LogIndex::default() };
        disk.replica.read(spent + 1, |entry| {
            state.push(&from_journal(entry)?);
            Ok(true)
        })?;
        let (jobs, received) = channel::channel();
        let large_read = Arc::new(Semaphore::new(1));
        let log = Self {
            disk,
            state: Arc::new(state.into()),
            jobs,
            unsynced: watch::Sender::new(0),
            last_synced: watch::Sender::new(None),
            large_read,
        };
        // The thread ends when the last sender of jobs is dropped, so its own copy must not hold one.
        let writer = Self { jobs: channel::channel().0, ..log.clone() };
        log.disk.replica.failure().spawn_thread("raft-log", move || writer.write_all(&received, spent))?;
        Ok(log)
    }

    /// Runs the jobs in order. An error ends the thread, and Raft then fails at its next write.
    fn write_all(&self, jobs: &channel::Receiver<LogJob>, mut spent: u64) -> Result<()> {
        let mut next = None;
        while let Some(job) = next.take().or_else(|| jobs.recv().ok()) {
            match job {
                LogJob::Append(mut entries, flushed) => {
                    let mut callbacks = vec![flushed];
                    while next.is_none() && size_of_all(&entries) < WRITE_BYTES {
                        match jobs.try_iter().next() {
                            Some(LogJob::Append(more, flushed)) => {
                                entries.extend(more);
                                callbacks.push(flushed);
                            }
                            Some(other) => next = Some(other),
                            None => break,
                        }
                    }
                    self.write_entries(&entries, callbacks, spent)?;
                }
                LogJob::Truncate(from) => {
                    self.disk.write(0, |replica| replica.truncate(from + 1))?;
                    let mut state = self.state.lock();
                    state.synced_end = state.synced_end.min(from);
                }
                LogJob::Save(identity) => {
                    self.disk.write(0, |replica| identity.save(replica))?;
                    spent = identity.purged.next_index();
                }
                LogJob::MarkFormat(format) => self.disk.write(0, |replica| replica.disk().mark_format(format))?,
                LogJob::Shrink => self.disk.write(0, |replica| replica.shrink_journal(spent))?,
                LogJob::Flush(done) => done.send(()).unwrap_or(()),
            }
        }
        Ok(())
    }

    fn write_entries(&self, entries: &[JournalEntry], callbacks: Vec<IOFlushed<Types>>, spent: u64) -> Result<()> {
        let size = size_of_all(entries);
        self.disk.write(size, |replica| replica.append(entries, spent))?;
        for flushed in callbacks {
            flushed.io_completed(Ok(()));
        }
        self.unsynced.send_modify(|bytes| *bytes -= size);
        if let Some(last) = entries.iter().rev().find_map(|entry| Some((entry.term, ticket_of(entry)?))) {
            self.last_synced.send_replace(Some(last));
        }
        let mut state = self.state.lock();
        state.synced_end = entries.last().map_or(state.synced_end, |last| last.index);
        state.forget_recent();
        Ok(())
    }

    fn submit(&self, job: LogJob) -> io::Result<()> {
        self.jobs.send(job).map_err(|_| io::Error::other(StoreError::Stopped))
    }

    /// Waits for every write so far.
    pub async fn flush(&self) -> io::Result<()> {
        let (done, told) = oneshot::channel();
        self.submit(LogJob::Flush(done))?;
        told.await.map_err(|_| io::Error::other(StoreError::Stopped))
    }

    /// Waits until no more than `bytes` are still to be synced.
    pub async fn drained_to(&self, bytes: usize) {
        self.unsynced.subscribe().wait_for(|unsynced| *unsynced <= bytes).await.ok();
    }

    /// Waits until the broker's newest entry, which has this term and this ticket, is synced here.
    pub async fn until_synced(&self, term: u64, ticket: Ticket) {
        self.last_synced.subscribe().wait_for(|last| *last == Some((term, ticket))).await.ok();
    }

    pub fn identity(&self) -> MemberIdentity {
        self.state.lock().identity.clone()
    }

    /// Changes the identity, and saves it in the background.
    pub fn amend(&self, change: impl FnOnce(&mut MemberIdentity)) -> io::Result<()> {
        let mut state = self.state.lock();
        change(&mut state.identity);
        self.submit(LogJob::Save(state.identity.clone()))
    }

    /// Gives back the room of spent entries, in the background.
    pub fn shrink(&self) -> io::Result<()> {
        self.submit(LogJob::Shrink)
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
    fn find(&self, wanted: Range<u64>) -> (Range<u64>, Vec<RaftEntry>) {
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

    async fn read_disk(&self, wanted: Range<u64>) -> io::Result<Vec<RaftEntry>> {
        let size = usize::try_from(self.weight_of(wanted.clone())).map_err(io::Error::other)?;
        let read = move |replica: &Replica| {
            let mut entries = Vec::new();
            replica.read(wanted.start + 1, |entry| {
                let index = entry.index;
                if index <= wanted.end {
                    entries.push(from_journal(entry)?);
                }
                Ok(index < wanted.end)
            })?;
            Ok(entries)
        };
        let disk = self.disk.clone();
        blocking(move || disk.read(size, read)).await.map_err(io::Error::other)
    }

    /// Reads one entry, once the last that was read this way has been sent and dropped.
    async fn read_large(&self, index: u64) -> io::Result<Vec<RaftEntry>> {
        let permit = self.large_read.clone().acquire_owned().await.map_err(io::Error::other)?;
        let mut entries = self.read_disk(index..index + 1).await?;
        if let Some(RaftEntry { payload: EntryPayload::Normal(Proposal::Operations(payload)), .. }) =
            entries.first_mut()
        {
            *payload = Bytes::from_owner(LargeRead { payload: payload.joined(), _permit: permit }).into();
        }
        Ok(entries)
    }

    async fn read(&self, wanted: Range<u64>) -> io::Result<Vec<RaftEntry>> {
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
    ) -> io::Result<Vec<RaftEntry>> {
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
    ) -> impl Stream<Item = io::Result<RaftEntry>> + Send {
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
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<RaftEntry>> {
        let first = start..end.min(start + 1);
        if self.weight_of(first.clone()) > REQUEST_BYTES && !self.find(first).0.is_empty() {
            return self.read_large(start).await;
        }
        let limit = self.state.lock().end_of_request(start).unwrap_or(end);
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

    async fn append<I: IntoIterator<Item = RaftEntry> + Send>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        let mut state = self.state.lock();
        let mut stored = Vec::new();
        for entry in entries {
            if let EntryPayload::Normal(Proposal::Format(format)) = entry.payload {
                self.submit(LogJob::MarkFormat(format))?;
            }
            stored.push(to_journal(&entry));
            state.push(&entry);
            state.recent_weight += weight(&entry);
            state.recent.push_back(entry);
        }
        self.unsynced.send_modify(|bytes| *bytes += size_of_all(&stored));
        self.submit(LogJob::Append(stored, flushed))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.next_index();
        {
            let state = &mut *self.state.lock();
            state.outline.truncate(state.position(from));
            state.recent.retain(|entry| entry.log_id.index < from);
            state.recent_weight = state.recent.iter().map(weight).sum();
        }
        self.submit(LogJob::Truncate(from))?;
        self.flush().await
    }

    /// This deletes nothing from the disk. It only lets later appends write over the entries.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.amend(|identity| identity.purged = Some(last))?;
        let state = &mut *self.state.lock();
        let count = state.position(last.index + 1);
        state.weight_before = state.weight_up_to(count);
        state.outline.drain(..count);
        state.recent.retain(|entry| entry.log_id.index > last.index);
        state.recent_weight = state.recent.iter().map(weight).sum();
        Ok(())
    }
}
