//! What the broker keeps on disk: lanes of messages, and ordered records.
//!
//! A *record* is a key and its value. Every durable change, to a lane or to a record, is an *operation* ([`ops`]).
//!
//! The [`writer`] commits all the operations that are waiting as
//! one entry of the [`journal`], and only then lets their [`Ticket`] pass. The [`folder`] later
//! moves entries into the [`tables`], in LMDB, where the [`pager`] reads them back. A [`Disk`] is the data
//! directory, open for the life of the process; a [`Store`] is one broker's use of it.

mod backup;
mod check;
mod compact;
mod directory;
mod disk;
mod folder;
mod format;
mod gate;
mod journal;
mod latency;
mod lmdb;
mod local_log;
mod map_size;
mod ops;
mod overlay;
mod pager;
mod payload;
mod pressure;
mod replica;
mod reserve;
mod shelf;
mod spool;
mod structure;
mod tables;
#[cfg(test)]
mod tests;
mod tickets;
mod unfolded;
mod unmarked;
mod watchdog;
mod writer;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use crate::ids::{OwnerId, Seq, Ticket};
pub use backup::{Backup, BackupWriter};
pub use check::{Problem, check};
pub use compact::compact;
pub use directory::NEWEST_FORMAT;
pub use disk::Disk;
pub use gate::Gate;
pub use journal::{JournalEntry, usual_size as usual_journal_size};
pub use ops::Ops;
pub use payload::Payload;
pub use pressure::RETRY_PAUSE;
pub use replica::{FoldProgress, Import, Replica};
pub use shelf::{Held, Packed, Shelf, ShelfCursor, ShelfKey, ShelfReader, ShelfTime};
pub use spool::{Extent, Spool};
pub use tables::{Inventory, Summary};
pub use tickets::CommitReport;
pub use unmarked::WATERMARKS;
pub use watchdog::Watchdog;
pub use writer::CommitLog;

use overlay::Overlay;
use pager::Pager;
use writer::Writer;

/// A commit of more bytes than this holds publishers back until it is in the tables.
const HUGE: usize = 16 << 20;
/// About how much memory a message takes on its way to the tables, besides its bytes: in its queue, in the folder and in
/// the allocator.
/// The *weight* of operations is their size, and this for each message.
const MESSAGE_WEIGHT: usize = 512;

/// One sequence of messages: a priority level of a queue, or a window of deduplication keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LaneId {
    pub owner: OwnerId,
    pub lane: u16,
}

/// One owner's ordered records of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Space {
    pub owner: OwnerId,
    pub kind: u8,
}

/// A message in a lane, as it is written and read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    pub seq: Seq,
    /// When it was enqueued, in a unit of its owner's choosing.
    pub time: u64,
    /// What it adds to its lane's byte count.
    pub size: u32,
    /// How often it has been requeued.
    pub returns: u32,
    pub payload: Bytes,
}

/// The unsettled messages of a stretch of a lane, and perhaps some that were settled a moment ago.
#[derive(Debug, Default)]
pub struct Page {
    /// The stretch that was read. It ends at `Seq::MAX` when the lane holds nothing further.
    pub covers: Range<Seq>,
    pub durable: Vec<Item>,
    pub scratch: Vec<Item>,
    pub damaged: Vec<Damage>,
}

/// Stored messages that failed their checksum.
#[derive(Debug)]
pub struct Damage {
    pub range: Range<Seq>,
    /// Each message's sequence number and size, unless the list of them is itself damaged.
    pub lost: Vec<(Seq, u32)>,
    /// What could be read of them.
    pub bytes: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Lmdb(#[from] heed::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("its disk is full: free some space")]
    Full,
    #[error("another broker is using it")]
    InUse,
    #[error("it has format {found}, and this Leveret reads only up to {}: run a newer Leveret", NEWEST_FORMAT)]
    TooNew { found: u32 },
    #[error("it is damaged ({0}): restore it from a backup, or move it aside to start empty")]
    Damaged(String),
    #[error("it belongs to a node of a cluster")]
    Replicated,
    #[error("it is not a Leveret data directory")]
    Foreign,
    #[error("the store has stopped")]
    Stopped,
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// Runs blocking work of the store off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    crate::sys::failure::spawn_blocking(work).await.unwrap_or(Err(StoreError::Stopped))
}

pub struct Store {
    disk: Arc<Disk>,
    writer: Arc<Writer>,
    overlay: Arc<Overlay>,
    pager: Pager,
    next_owner: AtomicU64,
    allows_unmarked_deliveries: AtomicBool,
    large_write: crate::sys::sync::Mutex<()>,
}

impl Store {
    /// Folds what `disk` has committed, and starts writing to `log`. Returns what there is to recover.
    pub fn open(disk: Arc<Disk>, log: Box<dyn CommitLog>) -> Result<(Self, Inventory)> {
        disk.fold_now()?;
        let inventory = disk.tables.inventory()?;
        let store = Self {
            writer: Writer::start(log, inventory.folded, disk.pressure.clone(), &disk.failure)?,
            overlay: Arc::default(),
            large_write: Default::default(),
            allows_unmarked_deliveries: false.into(),
            pager: Pager::start(disk.clone())?,
            next_owner: AtomicU64::new(inventory.highest_owner.get() + 1),
            disk,
        };
        store.on_fold(|_, _| {});
        Ok((store, inventory))
    }

    pub fn disk(&self) -> &Arc<Disk> {
        &self.disk
    }

    /// Calls `listener` on the folder's thread when a lane's messages before a sequence number can be paged in.
    pub fn on_fold(&self, listener: impl Fn(LaneId, Seq) + Send + Sync + 'static) {
        let overlay = self.overlay.clone();
        self.disk.folder.listen(Arc::new(move |folded| {
            overlay.forget_through(folded.ticket);
            for &(lane, end) in &folded.lanes {
                listener(lane, end);
            }
        }));
    }

    pub fn new_owner(&self) -> OwnerId {
        OwnerId::new(self.next_owner.fetch_add(1, Relaxed))
    }

    /// Keeps [`Self::new_owner`] from giving out a number that a recovered definition has.
    pub fn reserve_owner(&self, owner: OwnerId) {
        self.next_owner.fetch_max(owner.get() + 1, Relaxed);
    }

    /// Holds the next commit back, so that all the operations submitted meanwhile land in the same one.
    /// Take it before any other lock, only once, and never across an await.
    pub fn gate(&self) -> Gate<'_> {
        self.writer.gate.hold()
    }

    /// As [`Self::gate`] for one turn, whose queue has to be locked first. It never waits, and stops no other change.
    pub fn join_entry(&self) -> Gate<'_> {
        self.writer.gate.join()
    }

    /// Moves `ops` to the journal's buffer.
    pub fn submit(&self, ops: &mut Ops) -> Ticket {
        self.writer.submit(|buffer| buffer.append(ops))
    }

    /// Removes everything that `owner` has. The space is freed in the background.
    pub fn drop_owner(&self, owner: OwnerId) -> Ticket {
        self.writer.submit(|buffer| buffer.drop_owner(owner))
    }

    /// Sets a record. Reads see it at once.
    pub fn put(&self, space: Space, key: &[u8], value: impl Into<Bytes>) -> Ticket {
        let key = tables::record_key(space, key);
        let value = value.into();
        let ticket = self.writer.submit(|buffer| buffer.put_shared(&key, &value));
        self.overlay.set(key, Some(value), ticket);
        ticket
    }

    pub fn delete(&self, space: Space, key: &[u8]) -> Ticket {
        let key = tables::record_key(space, key);
        let ticket = self.writer.submit(|buffer| buffer.delete(&key));
        self.overlay.set(key, None, ticket);
        ticket
    }

    /// Shows `visit` the keys and values of `space` in order from `from`, until it returns false.
    /// A damaged value is shown as `None`. `visit` must not use the store.
    pub fn scan(&self, space: Space, from: &[u8], visit: impl FnMut(&[u8], Option<Bytes>) -> bool) -> Result<()> {
        self.overlay.scan(&self.disk.tables, space, from, 0, visit)
    }

    /// As [`Self::scan`], for as long as the keys begin with the first `shared` bytes of `from`.
    pub fn scan_prefix_from(
        &self,
        space: Space,
        from: &[u8],
        shared: usize,
        visit: impl FnMut(&[u8], Option<Bytes>) -> bool,
    ) -> Result<()> {
        self.overlay.scan(&self.disk.tables, space, from, shared, visit)
    }

    /// One record's value. A damaged one is logged, and counts as missing.
    pub fn get(&self, space: Space, key: &[u8]) -> Result<Option<Bytes>> {
        let mut found = None;
        self.scan_prefix(space, key, |first, value| {
            found = (first == key).then_some(value);
            false
        })?;
        if found == Some(None) {
            tracing::error!(owner = space.owner.get(), kind = space.kind, "a record is damaged");
        }
        Ok(found.flatten())
    }

    /// As [`Self::scan`], but a value is read only if `visit` asks for it.
    fn scan_lazily(
        &self,
        space: Space,
        from: &[u8],
        visit: impl FnMut(&[u8], overlay::Read<'_>) -> Result<bool>,
    ) -> Result<()> {
        self.overlay.scan_lazily(&self.disk.tables, space, from, 0, visit)
    }

    /// As [`Self::scan`], for the keys that begin with `prefix`. It stops there, without reading later deletions.
    pub fn scan_prefix(
        &self,
        space: Space,
        prefix: &[u8],
        visit: impl FnMut(&[u8], Option<Bytes>) -> bool,
    ) -> Result<()> {
        self.scan_prefix_from(space, prefix, prefix.len(), visit)
    }

    /// What can be read of a record that [`Self::scan`] showed as damaged.
    fn remains(&self, space: Space, key: &[u8]) -> Result<Vec<u8>> {
        let key = tables::record_key(space, key);
        self.disk.tables.lmdb.read(|view| {
            Ok(tables::record_value(view, &key, view.get(&key)?.unwrap_or_default())?.err().unwrap_or_default())
        })
    }

    /// The latest ticket that has passed: its changes are synced.
    pub fn committed(&self) -> Ticket {
        self.writer.tickets.committed()
    }

    /// The ticket that an operation submitted now gets. It does not change while the gate is held.
    pub fn open_ticket(&self) -> Ticket {
        self.writer.gate.current()
    }

    /// A ticket that covers every operation submitted so far.
    pub fn latest(&self) -> Ticket {
        self.writer.latest()
    }

    /// Commits without delay, and wakes `waker` once `ticket` has passed or the store has stopped.
    pub fn wake_at(&self, ticket: Ticket, waker: std::task::Waker) {
        self.writer.wake_at(ticket, waker);
    }

    /// Waits until `ticket` has passed.
    pub async fn synced(&self, ticket: Ticket) -> Result<()> {
        std::future::poll_fn(|context| self.writer.poll_committed(ticket, context)).await
    }

    /// Writes transient messages to scratch, or settles them there. Later page reads see the result.
    pub fn write_scratch(&self, ops: Ops) {
        self.pager.write(ops);
    }

    /// Reads a page on the pager's thread, and calls `done` there.
    pub fn load(&self, lane: LaneId, from: Seq, max_bytes: usize, done: impl FnOnce(Page) + Send + 'static) {
        self.pager.read(lane, from, max_bytes, Box::new(done));
    }

    /// Reads a page of folded messages on this thread.
    pub fn read(&self, lane: LaneId, from: Seq, max_bytes: usize) -> Result<Page> {
        self.disk.tables.page(lane, from..Seq::MAX, max_bytes)
    }

    /// The folded messages at `seqs`, which are in order, without their payloads. Those that are gone are left out.
    pub fn describe(&self, lane: LaneId, seqs: &[Seq]) -> Result<Vec<Item>> {
        self.disk.tables.describe(lane, seqs)
    }

    /// A sequence number in `lane` before which every message is older than `time`, found by bisection.
    pub fn seek(&self, lane: LaneId, time: u64) -> Result<Seq> {
        self.disk.tables.seek(lane, time)
    }

    /// The time of the last folded message in `lane`, which ends at `end`.
    pub fn last_time(&self, lane: LaneId, end: Seq) -> Result<Option<u64>> {
        self.disk.tables.last_time(lane, end)
    }

    /// Keeps damaged bytes in a file for an operator, and counts them. Returns the file's path.
    pub fn set_aside(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        self.disk.set_aside(name, bytes)
    }

    /// Whether publishers are ahead of the disk, and should not be read from for now.
    pub fn is_congested(&self) -> bool {
        self.writer.is_congested() || self.disk.pressure.is_congested()
    }

    /// Whether free space on this node's disk is under the limit, or a write is failing.
    pub fn has_disk_alarm(&self) -> bool {
        self.disk.is_alarmed()
    }

    /// Whether the tables are so far behind that even publishers of a few small messages have to wait.
    pub fn is_overloaded(&self) -> bool {
        self.disk.folder.is_overloaded()
    }

    /// Blocks while the store is congested, between the slices of long work. It gives up after a moment, since a
    /// disk may stall for good, and then returns false.
    pub fn wait_while_congested(&self) -> bool {
        const STEP: std::time::Duration = std::time::Duration::from_millis(1);
        for _ in 0..200 {
            if !self.is_congested() {
                return true;
            }
            crate::sys::thread::sleep(STEP);
        }
        false
    }

    /// A permit to bring a large message or transaction into memory and submit it. There is only one, and nobody
    /// gets it while the store is catching up, so that many clients together cost no more memory than one.
    pub fn try_large_write(&self) -> Option<impl Drop + '_> {
        self.large_write.try_lock().filter(|_| !self.is_congested())
    }

    /// The longest that anyone has held the gate.
    pub fn longest_gate_hold(&self) -> std::time::Duration {
        self.writer.gate.longest_hold()
    }

    pub fn commit_latency(&self) -> &latency::Latency {
        &self.writer.tickets.latency
    }

    /// How many commits and pages have been waited for. `None` while anything waits for one.
    pub fn finished_waits(&self) -> Option<u64> {
        Some(self.writer.tickets.finished_waits()? + self.pager.finished_reads()?)
    }

    /// Commits nothing from now on, so that the next start finds what a crash at this moment would leave.
    pub fn crash(&self) {
        self.writer.gate.tear();
    }

    pub fn has_crashed(&self) -> bool {
        self.writer.gate.is_torn()
    }

    /// Commits what is waiting, with no retry, folds it, and stops the store's threads.
    pub fn close(&self) -> Result<()> {
        self.disk.folder.listen(Arc::new(|_| {}));
        self.pager.stop();
        self.writer.stop()?;
        // All is safe in the journal, but the tables are quicker to start from and confine damage better.
        self.disk.folder.fold_now().ok();
        Ok(())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.writer.request_stop();
    }
}
