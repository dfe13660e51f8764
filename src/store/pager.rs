//! The pager: one thread that reads pages for queues and keeps scratch, the unsynced tables for
//! transient messages that do not fit in memory.
//!
//! Requests are served in order, so a page holds everything written to scratch before it was asked for.
//! Single settlements gather for a moment, or until the next request, so that each ack does not wake the pager.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::pressure::{RETRY_PAUSE, WriteTarget};
use super::tables::Tables;
use super::unfolded::Unfolded;
use super::{Disk, LaneId, Ops, Page, Result, Seq};
use crate::sys::channel::{self, Receiver, RecvTimeoutError, Sender};
use crate::sys::clock::Instant;
use crate::sys::fs::{self, File};
use crate::sys::sync::Mutex;
use crate::sys::thread::{self, Thread};

/// Scratch is written once this much waits, or at this age.
const WRITE_WEIGHT: usize = 3 << 20;
const WRITE_AGE: Duration = Duration::from_millis(100);
/// Settlements are sent on once they come to this size, or at that age.
const SETTLEMENTS_BYTES: usize = 64 << 10;
/// Mapped pages are released after about this many bytes have been read, and when idle.
const RELEASE_BYTES: usize = 2 << 20;

/// Scratch of up to this size is quick to copy, and too small to keep a disk alarm on.
const SMALL: u64 = 4 << 20;
/// How often idle scratch that could shrink looks for a disk alarm.
const ALARM_CHECK: Duration = Duration::from_secs(1);

/// Scratch has no journal, so all of its operations count as this entry's.
const WRITTEN: u64 = 1;

enum PagerRequest {
    Write(Ops),
    /// Settlements have begun to gather.
    Expect,
    Read {
        lane: LaneId,
        from: Seq,
        max_bytes: usize,
        done: Box<dyn FnOnce(Page) + Send>,
    },
    Stop,
}

/// The way to the pager's thread, which ends when this is dropped.
struct PagerInbox {
    disk: Arc<Disk>,
    requests: Sender<PagerRequest>,
    settlements: Mutex<Ops>,
}

impl PagerInbox {
    fn send(&self, ops: Ops) {
        let size = ops.size();
        self.disk.pressure.add_backlog(size);
        if self.requests.send(PagerRequest::Write(ops)).is_err() {
            self.disk.pressure.remove_backlog(size);
        }
    }

    fn send_settlements(&self) {
        let mut settlements = self.settlements.lock();
        if !settlements.is_empty() {
            self.send(std::mem::take(&mut settlements));
        }
    }
}

pub struct Pager {
    inbox: Arc<PagerInbox>,
    reads_asked: AtomicU64,
    reads_answered: Arc<AtomicU64>,
    thread: Mutex<Option<Thread<()>>>,
}

impl Pager {
    pub fn start(disk: Arc<Disk>) -> Result<Self> {
        disk.remove_scratch()?;
        let (requests, received) = channel::channel();
        let reads_answered = Arc::<AtomicU64>::default();
        let inbox = Arc::new(PagerInbox { disk: disk.clone(), requests, settlements: Mutex::default() });
        let worker = PagerThread {
            inbox: Arc::downgrade(&inbox),
            reads_answered: reads_answered.clone(),
            disk: disk.clone(),
            scratch: None,
            unwritten: Unfolded::default(),
            due: None,
            read: 0,
            could_shrink: false,
        };
        let thread = disk.failure.spawn_thread("pager", move || worker.run(&received))?;
        Ok(Self { inbox, reads_asked: 0.into(), reads_answered, thread: Mutex::new(Some(thread)) })
    }

    pub fn write(&self, mut ops: Ops) {
        if !ops.is_one_settlement() {
            self.inbox.send_settlements();
            return self.inbox.send(ops);
        }
        let mut settlements = self.inbox.settlements.lock();
        if settlements.is_empty() {
            self.inbox.requests.send(PagerRequest::Expect).ok();
        }
        settlements.append(&mut ops);
        if settlements.size() >= SETTLEMENTS_BYTES {
            self.inbox.send(std::mem::take(&mut settlements));
        }
    }

    /// Once the pager has stopped, `done` is dropped uncalled.
    pub fn read(&self, lane: LaneId, from: Seq, max_bytes: usize, done: Box<dyn FnOnce(Page) + Send>) {
        self.reads_asked.fetch_add(1, SeqCst);
        self.inbox.send_settlements();
        self.inbox.requests.send(PagerRequest::Read { lane, from, max_bytes, done }).ok();
    }

    /// How many reads it has answered, unless another is under way.
    pub fn finished_reads(&self) -> Option<u64> {
        Some(self.reads_answered.load(SeqCst)).filter(|answered| *answered == self.reads_asked.load(SeqCst))
    }

    pub fn stop(&self) {
        self.inbox.requests.send(PagerRequest::Stop).ok();
        let thread = self.thread.lock().take();
        if let Some(thread) = thread {
            thread.join().ok();
        }
    }
}

struct PagerThread {
    inbox: Weak<PagerInbox>,
    disk: Arc<Disk>,
    reads_answered: Arc<AtomicU64>,
    /// Created when it is first needed.
    scratch: Option<Tables>,
    unwritten: Unfolded,
    due: Option<Instant>,
    /// About how many bytes have been read since mapped pages were last released.
    read: usize,
    /// Whether the last write left scratch mostly empty. It is kept here because finding out takes a system call.
    could_shrink: bool,
}

impl PagerThread {
    fn run(mut self, requests: &Receiver<PagerRequest>) {
        loop {
            let due = self.due.or_else(|| self.could_shrink.then(|| Instant::now() + ALARM_CHECK));
            match crate::sys::channel::next_request(requests, due) {
                Ok(PagerRequest::Write(ops)) => self.absorb(ops),
                Ok(PagerRequest::Expect) => _ = self.due.get_or_insert_with(|| Instant::now() + WRITE_AGE),
                Ok(PagerRequest::Read { lane, from, max_bytes, done }) => {
                    done(self.page(lane, from, max_bytes).unwrap_or_else(|error| {
                        tracing::error!(%error, ?lane, from = from.get(), "cannot read a page: it will be asked for again");
                        thread::sleep(RETRY_PAUSE);
                        Page { covers: from..from, ..Page::default() }
                    }));
                    self.reads_answered.fetch_add(1, SeqCst);
                }
                Ok(PagerRequest::Stop) | Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) if self.due.is_some() => {}
                Err(RecvTimeoutError::Timeout) if self.disk.pressure.is_alarmed() => self.write(),
                Err(RecvTimeoutError::Timeout) => crate::sys::heap::trim(),
            }
            if self.due.is_some_and(|due| due <= Instant::now()) {
                self.write();
                self.release_pages();
            }
        }
        for request in requests.try_iter() {
            if let PagerRequest::Write(ops) = request {
                self.disk.pressure.remove_backlog(ops.size());
            }
        }
        self.scratch = None;
        self.disk.pressure.set_reusable(WriteTarget::Scratch, None);
        self.disk.pressure.report(WriteTarget::Scratch, &self.disk.remove_scratch());
    }

    fn absorb(&mut self, ops: Ops) {
        let size = ops.size();
        let before = self.unwritten.weight();
        if let Err(cause) = ops.replay(|op| self.unwritten.absorb(WRITTEN, op)) {
            tracing::error!(%cause, "operations for scratch do not decode");
        }
        self.due.get_or_insert_with(|| Instant::now() + WRITE_AGE);
        // Only the batch that passes the limit starts a write. If that fails, the timer retries it, not every later batch.
        if before < WRITE_WEIGHT && self.unwritten.weight() >= WRITE_WEIGHT {
            self.write();
        }
        self.disk.pressure.remove_backlog(size);
    }

    fn write(&mut self) {
        self.due = None;
        // They go to the end of the line, behind the messages that they settle.
        self.inbox.upgrade().inspect(|inbox| inbox.send_settlements());
        if self.scratch.is_none() && self.unwritten.lanes.is_empty() {
            self.unwritten.retire_through(WRITTEN);
            return;
        }
        let result = self.try_write();
        if let Err(error) = self.shrink() {
            tracing::warn!(%error, "cannot give back the space that scratch no longer needs");
        }
        self.could_shrink = self.is_mostly_empty();
        let large = self.scratch.as_ref().filter(|scratch| scratch.lmdb.used_bytes() > SMALL);
        self.disk.pressure.set_reusable(WriteTarget::Scratch, large.map(|scratch| scratch.lmdb.reusable_bytes()));
        self.disk.pressure.report(WriteTarget::Scratch, &result);
        self.disk.pressure.check_space();
        self.due = match result {
            Ok(false) => None,
            Ok(true) => Some(Instant::now()),
            Err(_) => Some(Instant::now() + RETRY_PAUSE),
        };
    }

    /// Returns whether there is more to sweep.
    fn try_write(&mut self) -> Result<bool> {
        let scratch = match &mut self.scratch {
            Some(scratch) => scratch,
            None if self.unwritten.weight() == 0 => {
                self.unwritten.retire_through(WRITTEN);
                return Ok(false);
            }
            none => none.insert(self.disk.create_scratch()?),
        };
        let folded = scratch.fold(&self.unwritten, WRITTEN);
        if folded.is_err() {
            // On a full disk, what has been settled has to go before there is room for what is new.
            scratch.fold(&self.unwritten, 0).ok();
        }
        let more = folded?;
        self.unwritten.retire_through(WRITTEN);
        if scratch.holds_messages()? {
            return Ok(more);
        }
        if self.disk.is_unlinked() {
            self.scratch = None;
            return Ok(false);
        }
        let file = File::open(self.disk.scratch_path())?;
        self.scratch = None;
        self.disk.remove_scratch()?;
        self.close_aside(file).map(|()| false)
    }

    fn is_mostly_empty(&self) -> bool {
        self.scratch
            .as_ref()
            .filter(|_| !self.disk.is_unlinked())
            .is_some_and(|Tables { lmdb, .. }| lmdb.reusable_bytes() > 3 * lmdb.used_bytes().max(SMALL))
    }

    /// Replaces a file that is mostly empty with a copy of what it holds. Pages wait meanwhile, so a large
    /// remainder is copied only to end a disk alarm.
    fn shrink(&self) -> Result<()> {
        let Some(Tables { lmdb, .. }) = &self.scratch else { return Ok(()) };
        let used = lmdb.used_bytes();
        let pressure = &self.disk.pressure;
        let is_due = self.is_mostly_empty() && (used <= SMALL || pressure.is_alarmed());
        if !is_due || pressure.free_space().is_some_and(|free| free < 2 * used) {
            return Ok(());
        }
        let path = self.disk.scratch_copy_path();
        let copy = || {
            lmdb.copier()?(&mut fs::create(&path)?)?;
            let large = File::open(self.disk.scratch_path())?;
            lmdb.replace(&path)?;
            self.close_aside(large)
        };
        let copied = copy();
        if copied.is_err() {
            fs::remove_file(&path).ok();
        }
        copied
    }

    /// Freeing a large file takes a while, and is done by whoever closes it last.
    fn close_aside(&self, file: File) -> Result<()> {
        self.disk.failure.spawn_thread("unlink", move || drop(file))?;
        Ok(())
    }

    /// Merges what the tables, scratch and the unwritten part of scratch hold from `from` on.
    fn page(&mut self, lane: LaneId, from: Seq, max_bytes: usize) -> Result<Page> {
        let mut spilled = match &self.scratch {
            Some(scratch) => scratch.page(lane, from..Seq::MAX, max_bytes)?,
            None => Page { covers: from..Seq::MAX, ..Page::default() },
        };
        let unwritten = self.unwritten.lanes.get(&lane).into_iter().flat_map(|changes| changes.items_through(WRITTEN));
        let mut room = max_bytes;
        for item in unwritten.skip_while(|item| item.seq < from) {
            if room == 0 || item.seq >= spilled.covers.end {
                spilled.covers.end = spilled.covers.end.min(item.seq);
                break;
            }
            room = room.saturating_sub(item.payload.len() + size_of_val(item));
            spilled.durable.push(item.clone());
        }

        let mut page = self.disk.tables.page(lane, spilled.covers, max_bytes)?;
        page.scratch = spilled.durable;
        page.scratch.retain(|item| item.seq < page.covers.end);
        page.damaged.append(&mut spilled.damaged);

        self.read += max_bytes;
        self.due.get_or_insert_with(|| Instant::now() + WRITE_AGE);
        if self.read >= RELEASE_BYTES {
            self.release_pages();
        }
        Ok(page)
    }

    fn release_pages(&mut self) {
        self.read = 0;
        self.disk.tables.lmdb.release_pages();
        if let Some(scratch) = &self.scratch {
            scratch.lmdb.release_pages();
        }
    }
}
