//! The journal as the commit log of a node that is in no cluster, and its replay at a start.

use std::sync::Arc;

use super::journal::JournalEntry;
use super::replica::MEMBER_FILE;
use super::{CommitLog, CommitReport, Damage, Disk, LaneId, NEWEST_FORMAT, Payload, Result, StoreError, Ticket, ops};
use crate::sys::fs;

impl Disk {
    /// Replays the unfolded journal, and returns the log of a node that is in no cluster.
    pub fn local_log(self: &Arc<Self>) -> Result<Box<dyn CommitLog>> {
        if fs::exists(&self.directory().join(MEMBER_FILE))? {
            return Err(StoreError::Replicated);
        }
        self.mark_format(NEWEST_FORMAT)?;
        self.use_format(NEWEST_FORMAT);
        self.journal.resume()?;
        self.fold_now()?;
        let mut next = self.folder.folded() + 1;
        while let Some((entry, intact)) = self.journal.inspect_from(next)? {
            if entry.index != next {
                return Err(StoreError::Damaged(format!("journal entries {next} to {} are missing", entry.index - 1)));
            }
            self.folder.submit(if intact { entry } else { self.replace_damaged_entry(entry)? });
            next += 1;
        }
        Ok(Box::new(LocalLog { disk: self.clone(), next }))
    }

    /// Sets a damaged entry aside, and returns an empty one to take its place. That loses the messages
    /// that it added, and brings back those that it settled. It fails if the entry may hold more than messages.
    fn replace_damaged_entry(&self, entry: JournalEntry) -> Result<JournalEntry> {
        let index = entry.index;
        let unusable = || StoreError::Damaged(format!("journal entry {index} fails its checksum"));
        let lost = ops::messages_of(&entry.payload).ok_or_else(unusable)?;
        let set_aside = self.set_aside(&format!("journal-{index}"), &entry.payload.joined())?;
        tracing::error!(index, ?set_aside, "a journal entry is damaged, and is left out");
        self.unreported.lock().extend(lost);
        Ok(JournalEntry { payload: ops::Ops::for_entry(0).seal(Ticket::NONE), ..entry })
    }

    /// The messages that were lost with damaged journal entries.
    pub fn take_unreported(&self) -> Vec<(LaneId, Damage)> {
        std::mem::take(&mut self.unreported.lock())
    }
}

/// The log of a node that is in no cluster: an entry is committed once it is synced here.
struct LocalLog {
    disk: Arc<Disk>,
    next: u64,
}

impl CommitLog for LocalLog {
    fn commit(&mut self, entry: &Payload, report: &CommitReport) -> Result<()> {
        // What a failed broker holds in memory cannot be trusted, so it ends as a crash would.
        if self.disk.failure.has_happened() {
            return Err(StoreError::Stopped);
        }
        let entry = JournalEntry { index: self.next, term: 0, payload: entry.clone() };
        self.disk.journal.append(std::slice::from_ref(&entry), self.disk.folder.folded())?;
        self.next += 1;
        self.disk.folder.submit(entry);
        report.committed();
        Ok(())
    }
}
