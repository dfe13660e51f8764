//! A session's output and updates, held until the changes before them are committed. So a client never sees anything
//! that the next leader could lack.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use crate::session::{Checkpoint, RecordUpdate};
use crate::store::Ticket;
use crate::sys::clock::Instant;

/// Updates that no output waits for are sent this late, so that they need no commit and few messages of their own.
const PROGRESS_DELAY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Batch {
    ticket: Ticket,
    pub bytes: Vec<Bytes>,
    pub updates: Vec<RecordUpdate>,
    /// How much input had been consumed, if the updates say so.
    pub consumed: u64,
}

impl Batch {
    fn append(&mut self, mut later: Self) {
        self.bytes.append(&mut later.bytes);
        self.updates.append(&mut later.updates);
        self.consumed = self.consumed.max(later.consumed);
    }
}

#[derive(Default)]
pub struct HeldOutput {
    output: VecDeque<Batch>,
    /// These have no bytes. They follow all of `output`, so a later delivery overtakes them.
    progress: VecDeque<Batch>,
    progress_due: Option<Instant>,
    consumed: u64,
}

fn push(batches: &mut VecDeque<Batch>, batch: Batch) {
    match batches.back_mut() {
        Some(last) if last.ticket >= batch.ticket => last.append(batch),
        _ => batches.push_back(batch),
    }
}

impl HeldOutput {
    /// `latest` gives the ticket that covers every change so far.
    pub fn add(&mut self, checkpoint: Checkpoint, bytes: Vec<Bytes>, consumed: u64, latest: impl FnOnce() -> Ticket) {
        let Checkpoint { mut updates, output_awaits_commit } = checkpoint;
        let has_consumed = std::mem::replace(&mut self.consumed, consumed) != consumed;
        if output_awaits_commit {
            let mut batch = Batch { ticket: latest(), ..Batch::default() };
            for progress in self.progress.drain(..) {
                batch.append(progress);
            }
            batch.append(Batch { bytes, updates, consumed, ..Batch::default() });
            self.progress_due = None;
            return push(&mut self.output, batch);
        }
        if !bytes.is_empty() {
            let updates = updates.extract_if(.., |update| matches!(update, RecordUpdate::Delivered { .. })).collect();
            push(&mut self.output, Batch { bytes, updates, ..Batch::default() });
        }
        if has_consumed || !updates.is_empty() {
            push(&mut self.progress, Batch { ticket: latest(), bytes: Vec::new(), updates, consumed });
            self.progress_due.get_or_insert_with(|| Instant::after(PROGRESS_DELAY));
        }
    }

    /// Takes what may be sent now. Progress alone is taken only when it is due, or `is_sending` anyway.
    pub fn release(&mut self, committed: Ticket, now: Instant, is_sending: bool) -> Option<Batch> {
        let mut released = None::<Batch>;
        while let Some(batch) = self.output.pop_front_if(|batch| batch.ticket <= committed) {
            released.get_or_insert_default().append(batch);
        }
        let takes_progress = is_sending || released.is_some() || self.progress_due.is_some_and(|due| due <= now);
        while takes_progress
            && self.output.is_empty()
            && let Some(batch) = self.progress.pop_front_if(|batch| batch.ticket <= committed)
        {
            released.get_or_insert_default().append(batch);
            self.progress_due = (!self.progress.is_empty()).then(|| now + PROGRESS_DELAY);
        }
        released
    }

    /// The commit to wait for, or else the time.
    pub fn awaited(&self, now: Instant) -> (Option<Ticket>, Option<Instant>) {
        match (self.output.front(), self.progress_due) {
            (Some(batch), _) => (Some(batch.ticket), None),
            (None, Some(due)) if due <= now => (self.progress.front().map(|batch| batch.ticket), None),
            (None, due) => (None, due),
        }
    }

    pub fn has_output(&self) -> bool {
        !self.output.is_empty()
    }
}
