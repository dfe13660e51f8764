//! The folder: one thread that moves committed entries into the tables, out of the way of confirms.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use super::journal::JournalEntry;
use super::pressure::{Pressure, RETRY_PAUSE, WriteTarget};
use super::tables::Tables;
use super::unfolded::Unfolded;
use super::{HUGE, LaneId, MESSAGE_WEIGHT, Result, Seq, StoreError, Ticket, ops};
use crate::sys::channel::{self, Receiver, RecvTimeoutError, Sender};
use crate::sys::clock::Instant;
use crate::sys::failure::Failure;
use crate::sys::sync::Mutex;
use crate::sys::thread::{self, Thread};

/// A fold begins when this weight would be written, or this much journal has piled up, or at this age.
const WEIGHT_LIMIT: usize = 3 << 20;
const JOURNAL_LIMIT: usize = 12 << 20;
const AGE_LIMIT: Duration = Duration::from_millis(500);
/// While consumers keep up, a fold leaves this weight of the newest journal, whose messages are about to be acked.
/// That much more may then wait.
const GRACE_WEIGHT: usize = 3 << 20;
/// The folder is woken for small entries only once this weight of them is waiting. It has to be far less than holds
/// publishers back.
const WAKE_WEIGHT: usize = 256 << 10;

/// Publishers that add much stop long before this many bytes wait in the inbox. Here the others stop too.
const OVERLOAD_BYTES: usize = 32 << 20;

/// What one fold made readable.
pub struct Folded {
    /// The records that were written under this ticket or an earlier one are in the tables.
    pub ticket: Ticket,
    /// For each lane, the sequence number before which its messages are in the tables.
    pub lanes: Vec<(LaneId, Seq)>,
}

type FoldListener = Arc<dyn Fn(&Folded) + Send + Sync>;

enum FolderRequest {
    /// There are entries in the inbox.
    Look,
    FoldNow(Box<dyn FnOnce(Result<()>) + Send>),
    Replace(PathBuf, Sender<Result<()>>),
    Stop,
}

#[derive(Default)]
struct Inbox {
    entries: Vec<JournalEntry>,
    /// The weight of the entries that the folder has not been woken for.
    unannounced: usize,
    /// The size of all that are not huge.
    ordinary_bytes: usize,
    /// Whether the folder will empty the inbox without being woken, when its next fold is due.
    watched: bool,
}

#[derive(Default)]
struct FolderShared {
    inbox: Mutex<Inbox>,
    folded: AtomicU64,
    listener: Mutex<Option<FoldListener>>,
}

pub struct Folder {
    requests: Sender<FolderRequest>,
    shared: Arc<FolderShared>,
    pressure: Arc<Pressure>,
    thread: Mutex<Option<Thread<()>>>,
}

impl Folder {
    pub fn start(tables: Arc<Tables>, pressure: Arc<Pressure>, failure: &Failure) -> Result<Self> {
        let (requests, received) = channel::channel();
        let shared = Arc::new(FolderShared { folded: tables.folded()?.into(), ..FolderShared::default() });
        let worker = FolderThread {
            tables,
            pressure: pressure.clone(),
            shared: shared.clone(),
            unfolded: Unfolded::default(),
            entries: VecDeque::new(),
            ticket: Ticket::NONE,
            huge_bytes: 0,
            // A sweep may have been cut short by the last stop.
            due: Some(Instant::now() + AGE_LIMIT),
        };
        let thread = failure.spawn_thread("folder", move || worker.run(&received))?;
        Ok(Self { requests, shared, pressure, thread: Mutex::new(Some(thread)) })
    }

    /// Hands over the next committed entry.
    pub fn submit(&self, entry: JournalEntry) {
        let size = entry.payload.size();
        self.pressure.add_backlog(entry.payload.weight());
        let mut inbox = self.shared.inbox.lock();
        inbox.unannounced += entry.payload.weight();
        inbox.ordinary_bytes += if size > HUGE { 0 } else { size };
        inbox.entries.push(entry);
        if !std::mem::replace(&mut inbox.watched, true) || inbox.unannounced >= WAKE_WEIGHT {
            inbox.unannounced = 0;
            self.requests.send(FolderRequest::Look).ok();
        }
    }

    pub fn is_overloaded(&self) -> bool {
        self.shared.inbox.lock().ordinary_bytes > OVERLOAD_BYTES
    }

    /// Folds everything submitted so far.
    pub fn fold_now(&self) -> Result<()> {
        self.ask(|reply| FolderRequest::FoldNow(Box::new(move |result| drop(reply.send(result)))))
    }

    /// Makes the file at `source` the tables, and forgets everything submitted so far.
    pub fn replace_tables(&self, source: PathBuf) -> Result<()> {
        self.ask(|reply| FolderRequest::Replace(source, reply))
    }

    fn ask(&self, request: impl FnOnce(Sender<Result<()>>) -> FolderRequest) -> Result<()> {
        let (reply, replied) = channel::channel();
        self.requests.send(request(reply)).map_err(|_| StoreError::Stopped)?;
        replied.recv().unwrap_or(Err(StoreError::Stopped))
    }

    /// Folds everything submitted so far, and calls `then` before anything more is folded. Once the
    /// folder has stopped, `then` is dropped uncalled.
    pub fn fold_then(&self, then: impl FnOnce(Result<()>) + Send + 'static) {
        self.requests.send(FolderRequest::FoldNow(Box::new(then))).ok();
    }

    /// The last entry that the journal no longer needs to keep.
    pub fn folded(&self) -> u64 {
        self.shared.folded.load(SeqCst)
    }

    pub fn listen(&self, listener: FoldListener) {
        *self.shared.listener.lock() = Some(listener);
    }

    pub fn stop(&self) {
        self.requests.send(FolderRequest::Stop).ok();
        // A listener can be the last to let go of the disk, on the folder's own thread.
        if let Some(thread) = self.thread.lock().take().filter(|thread| !thread.is_current()) {
            thread.join().ok();
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.stop();
    }
}

struct FolderThread {
    tables: Arc<Tables>,
    pressure: Arc<Pressure>,
    shared: Arc<FolderShared>,
    unfolded: Unfolded,
    /// The index, size and weight of each entry that is absorbed but not folded.
    entries: VecDeque<(u64, usize, usize)>,
    ticket: Ticket,
    /// The size of the huge entries among them, which count as backlog until a fold has been tried.
    huge_bytes: usize,
    due: Option<Instant>,
}

impl FolderThread {
    fn run(mut self, requests: &Receiver<FolderRequest>) {
        let mut journal_bytes = 0;
        loop {
            let request = match crate::sys::channel::next_request(requests, self.due) {
                Ok(FolderRequest::Stop) | Err(RecvTimeoutError::Disconnected) => return,
                Ok(FolderRequest::Replace(source, reply)) => {
                    journal_bytes = 0;
                    reply.send(self.replace(&source)).ok();
                    continue;
                }
                request => request.ok(),
            };
            let overdue = self.due.is_some_and(|due| due <= Instant::now());
            let everything = overdue || matches!(request, Some(FolderRequest::FoldNow(_)));
            journal_bytes += match self.absorb(everything) {
                Ok(bytes) => bytes,
                Err(error) => return Failure::current().report(format_args!("cannot use the data directory: {error}")),
            };
            let has_grace = !everything && self.huge_bytes == 0 && self.unfolded.has_spared_messages;
            let grace = if has_grace { GRACE_WEIGHT } else { 0 };
            if !everything && self.unfolded.weight() < WEIGHT_LIMIT + grace && journal_bytes < JOURNAL_LIMIT {
                continue;
            }
            let result = self.fold_and_report(grace);
            journal_bytes = self.entries.iter().map(|(_, size, _)| size).sum();
            if let Some(FolderRequest::FoldNow(then)) = request {
                then(result);
            }
        }
    }

    /// Folds, and brings the disk's alarm and backlog up to date. After a failure it pauses, and makes a retry due.
    fn fold_and_report(&mut self, grace: usize) -> Result<()> {
        let result = self.fold(grace);
        if result.is_err() {
            // On a full disk, what has been settled has to go before there is room for what is new.
            self.fold(usize::MAX).ok();
        }
        self.pressure.set_reusable(WriteTarget::Tables, Some(self.tables.lmdb.reusable_bytes()));
        self.pressure.report(WriteTarget::Tables, &result);
        self.pressure.remove_backlog(std::mem::take(&mut self.huge_bytes));
        self.pressure.check_space();
        if result.is_err() {
            thread::sleep(RETRY_PAUSE);
            self.due = Some(Instant::now());
        }
        result
    }

    fn replace(&mut self, source: &Path) -> Result<()> {
        self.absorb(true)?;
        self.pressure.remove_backlog(std::mem::take(&mut self.huge_bytes));
        self.unfolded = Unfolded::default();
        self.entries = VecDeque::new();
        self.ticket = Ticket::default();
        self.due = None;
        self.tables.lmdb.replace(source)?;
        self.shared.folded.store(self.tables.folded()?, SeqCst);
        self.due = Some(Instant::now());
        Ok(())
    }

    /// Empties the inbox, and returns how many bytes it held. With `last_look`, the fold that follows leaves nothing
    /// due, so the next entry has to wake the folder.
    fn absorb(&mut self, last_look: bool) -> Result<usize> {
        let inbox =
            std::mem::replace(&mut *self.shared.inbox.lock(), Inbox { watched: !last_look, ..Inbox::default() });
        self.due.get_or_insert_with(|| Instant::now() + AGE_LIMIT);
        let mut bytes = 0;
        let mut huge_bytes = 0;
        let mut backlog = 0;
        for JournalEntry { index, payload, .. } in inbox.entries {
            let mut messages = 0;
            let absorb = |op| {
                messages += usize::from(matches!(op, ops::Op::Enqueue(..)));
                self.unfolded.absorb(index, op);
            };
            let ticket = ops::decode_entry(&payload, absorb)
                .map_err(|cause| StoreError::Damaged(format!("journal entry {index} does not decode: {cause}")))?;
            self.ticket = self.ticket.max(ticket);
            let size = payload.size();
            self.entries.push_back((index, size, size + messages * MESSAGE_WEIGHT));
            backlog += payload.weight();
            bytes += size;
            huge_bytes += if size > HUGE { size } else { 0 };
        }
        self.huge_bytes += huge_bytes;
        self.pressure.remove_backlog(backlog - huge_bytes);
        Ok(bytes)
    }

    /// Folds all but the newest entries, of up to the weight `grace`.
    fn fold(&mut self, grace: usize) -> Result<()> {
        let mut count = self.entries.len();
        let mut spared = 0;
        while count > 0 && spared + self.entries[count - 1].2 < grace {
            count -= 1;
            spared += self.entries[count].2;
        }
        let index = count.checked_sub(1).map_or(self.shared.folded.load(SeqCst), |last| self.entries[last].0);
        let more_to_sweep = self.tables.fold(&self.unfolded, index)?;
        self.entries.drain(..count);
        self.shared.folded.store(index, SeqCst);

        let folded = Folded { ticket: self.ticket, lanes: self.unfolded.retire_through(index) };
        let listener = self.shared.listener.lock().clone();
        if let Some(listener) = listener {
            listener(&folded);
        }
        self.tables.lmdb.release_pages();
        let watched = self.shared.inbox.lock().watched;
        self.due = if more_to_sweep { Some(Instant::now()) } else { watched.then(|| Instant::now() + AGE_LIMIT) };
        Ok(())
    }
}
