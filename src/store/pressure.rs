//! Whether the disk keeps up: the signals that hold publishers back.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::task::Waker;
use std::time::Duration;

use super::lmdb::Durability;
use super::reserve::Reserve;
use super::{Disk, StoreError};
use crate::ids::ConnectionId;
use crate::sys::fs;
use crate::sys::hash::HashMap;
use crate::sys::sync::Mutex;

/// What weight of operations may wait for the folder and for scratch before publishers wait too.
const BACKLOG_LIMIT: usize = 4 << 20;
/// The pause before a failed write is tried again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// The writers whose failures are tracked apart.
#[derive(Clone, Copy, Debug)]
pub enum WriteTarget {
    Journal,
    Tables,
    Scratch,
    /// The journal of a cluster's node, which Raft writes.
    Replica,
}

#[derive(Default)]
pub struct Pressure {
    directory: PathBuf,
    backlog: AtomicUsize,
    failing: [AtomicBool; 4],
    free_limit: AtomicU64,
    low_on_space: AtomicBool,
    /// Free space would be under the limit even with no alarm raised by hand.
    short_of_space: AtomicBool,
    forced_low: AtomicBool,
    others_full: AtomicBool,
    reserve: Mutex<Reserve>,
    /// The room inside each part's file, if it has one that grows with the backlog.
    reusable: Mutex<[Option<u64>; 4]>,
    waiting: Mutex<HashMap<ConnectionId, Waker>>,
}

impl Pressure {
    pub(super) fn new(directory: PathBuf, durability: Durability) -> Self {
        let reserve = if durability == Durability::Synced { Reserve::new(&directory) } else { Reserve::default() };
        Self { directory, reserve: reserve.into(), ..Self::default() }
    }

    pub(super) fn add_backlog(&self, bytes: usize) {
        self.backlog.fetch_add(bytes, SeqCst);
    }

    pub(super) fn remove_backlog(&self, bytes: usize) {
        if self.backlog.fetch_sub(bytes, SeqCst) > BACKLOG_LIMIT {
            self.changed();
        }
    }

    pub(super) fn is_congested(&self) -> bool {
        self.backlog.load(SeqCst) > BACKLOG_LIMIT
    }

    /// Notes how a write went, logging only the first failure and the recovery.
    pub(super) fn report<T>(&self, part: WriteTarget, result: &Result<T, StoreError>) {
        if self.failing[part as usize].swap(result.is_err(), SeqCst) != result.is_err() {
            if result.is_err() {
                self.reserve.lock().spend();
            }
            // If the reserve lets the retry succeed, the alarm has to stay.
            self.check_space();
            match result {
                Err(error) => tracing::error!(?part, %error, "a write failed: blocking publishers and retrying"),
                Ok(_) => tracing::info!(?part, "writes succeed again"),
            }
            self.changed();
        }
    }

    /// Whether free space is under the limit, or a write is failing.
    pub(super) fn is_alarmed(&self) -> bool {
        self.low_on_space.load(SeqCst) || self.has_failing_part()
    }

    fn has_failing_part(&self) -> bool {
        self.failing.iter().any(|failing| failing.load(SeqCst))
    }

    pub(super) fn is_failing(&self, part: WriteTarget) -> bool {
        self.failing[part as usize].load(SeqCst)
    }

    fn free_limit(&self) -> u64 {
        self.free_limit.load(SeqCst)
    }

    /// The bytes free on the data directory's disk.
    pub(super) fn free_space(&self) -> Option<u64> {
        fs::space(&self.directory).ok().map(|space| space.free)
    }

    pub(super) fn set_reusable(&self, part: WriteTarget, bytes: Option<u64>) {
        self.reusable.lock()[part as usize] = bytes;
    }

    /// Raises or clears the alarm for free space.
    ///
    /// Files do not shrink, so the room inside them counts as free. Otherwise a backlog that had
    /// filled the disk would keep publishers blocked after it had drained.
    pub(super) fn check_space(&self) {
        let mut reserve = self.reserve.lock();
        let Some(mut free) = self.free_space() else { return };
        let limit = if self.forced_low.load(SeqCst) { u64::MAX } else { self.free_limit() };
        if !self.has_failing_part() {
            free -= reserve.replenish(free.saturating_sub(limit));
        }
        let reusable = *self.reusable.lock();
        let wanted = self.free_limit().saturating_add(reserve.owed());
        let room = free + reusable[WriteTarget::Tables as usize].unwrap_or(0);
        self.short_of_space.store(room < wanted, SeqCst);

        let free = free + reusable.into_iter().flatten().min().unwrap_or(0);
        let limit = limit.saturating_add(reserve.owed());
        self.update_space_alarm(free, limit);
    }

    fn update_space_alarm(&self, free: u64, limit: u64) {
        let is_low = free < limit;
        if self.low_on_space.swap(is_low, SeqCst) != is_low {
            if is_low {
                tracing::warn!(free, limit, "free disk space is under the limit: blocking publishers");
            } else {
                tracing::info!(free, limit, "free disk space is over the limit again");
            }
            self.changed();
        }
    }

    /// Wakes everyone who waits for the pressure to change.
    pub(super) fn changed(&self) {
        let waiting = std::mem::take(&mut *self.waiting.lock());
        for waker in waiting.into_values() {
            waker.wake();
        }
    }
}

impl Disk {
    /// Whether free space is under the limit, or a write is failing.
    pub fn is_alarmed(&self) -> bool {
        self.pressure.is_alarmed()
    }

    pub fn is_failing_to_write(&self) -> bool {
        self.pressure.has_failing_part()
    }

    /// Whether this disk is alarmed, or too many of its cluster's are.
    pub fn blocks_publishers(&self) -> bool {
        self.is_alarmed() || self.pressure.others_full.load(SeqCst)
    }

    /// Whether free space is under the limit. An alarm that was raised by hand does not count.
    pub fn is_short_of_space(&self) -> bool {
        self.pressure.short_of_space.load(SeqCst)
    }

    /// Notes whether a cluster's other nodes have too little room for a commit, and returns whether that has changed.
    pub fn set_others_full(&self, full: bool) -> bool {
        let is_news = self.pressure.others_full.swap(full, SeqCst) != full;
        if is_news {
            self.pressure.changed();
        }
        is_news
    }

    /// The bytes that are free on it.
    pub fn free_space(&self) -> Option<u64> {
        self.pressure.free_space()
    }

    pub fn free_limit(&self) -> u64 {
        self.pressure.free_limit()
    }

    pub fn set_free_limit(&self, bytes: u64) {
        self.pressure.free_limit.store(bytes, SeqCst);
        self.check_space();
    }

    /// Raises the alarm for free space by hand, however much is free, or ends such an alarm.
    pub fn force_low_space(&self, forced: bool) {
        self.pressure.forced_low.store(forced, SeqCst);
        self.check_space();
    }

    /// Raises or clears the alarm for free space.
    pub fn check_space(&self) {
        self.pressure.check_space();
    }

    /// Has `waker` woken when the alarm or the congestion next changes. It replaces any that `publisher` left before.
    pub fn add_waiting_publisher(&self, publisher: ConnectionId, waker: Waker) {
        self.pressure.waiting.lock().insert(publisher, waker);
    }

    pub fn remove_waiting_publisher(&self, publisher: ConnectionId) {
        self.pressure.waiting.lock().remove(&publisher);
    }

    /// Has every waiting publisher look again at whether it may go on.
    pub fn wake_publishers(&self) {
        self.pressure.changed();
    }
}
