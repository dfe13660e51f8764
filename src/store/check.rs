//! Verifying a stopped data directory, without changing it.

use std::ops::Range;
use std::path::Path;

use super::directory::{self, TABLES};
use super::journal::Journal;
use super::lmdb::Durability;
use super::ops::{self, Op};
use super::structure::{self, Depth};
use super::tables::{self, Tables};
use super::{OwnerId, Result, Seq, Space, StoreError};

#[derive(Debug)]
pub struct Problem {
    /// The queue, exchange or virtual host that it is about, if that can be told.
    pub owner: Option<OwnerId>,
    pub text: String,
}

impl Problem {
    pub(super) fn messages(owner: OwnerId, range: &Range<Seq>) -> Self {
        Self {
            owner: Some(owner),
            text: format!("messages {}-{} fail their checksum", range.start, range.end.get() - 1),
        }
    }
}

#[derive(Debug, Default)]
pub struct Findings {
    /// How many messages the tables hold.
    pub messages: u64,
    /// How many entries have not been folded into the tables yet.
    pub journal_entries: u64,
    pub problems: Vec<Problem>,
}

impl Findings {
    pub(super) fn add(&mut self, owner: Option<OwnerId>, text: String) {
        self.problems.push(Problem { owner, text });
    }

    /// Notes damage that ended a step, and returns whether there was none.
    fn survived(&mut self, step: Result<()>) -> Result<bool> {
        match step {
            Err(StoreError::Damaged(text)) => self.add(None, text),
            step => return step.map(|()| true),
        }
        Ok(false)
    }
}

/// Reads all of `directory`, and shows `visit` each sound record.
pub fn check(directory: &Path, visit: &mut dyn FnMut(Space, &[u8])) -> Result<Findings> {
    let _lock = directory::lock_existing(directory)?;
    let mut findings = Findings::default();
    let path = directory.join(TABLES);
    if findings.survived(structure::verify(&path, Depth::Full))? {
        let tables = Tables::open(&path, Durability::Synced)?;
        let read = tables
            .verify(&mut findings, visit)
            .and_then(|()| check_journal(directory, tables.folded()? + 1, &mut findings, visit));
        findings.survived(read)?;
    }
    Ok(findings)
}

fn check_journal(
    directory: &Path,
    mut next: u64,
    findings: &mut Findings,
    visit: &mut dyn FnMut(Space, &[u8]),
) -> Result<()> {
    let journal = Journal::open(directory, Durability::Synced)?;
    while let Some((entry, intact)) = journal.inspect_from(next)? {
        if entry.index != next {
            findings.add(None, format!("journal entries {next} to {} are missing", entry.index - 1));
        }
        if intact {
            let show = |op| {
                if let Op::Record(key, Some(value)) = op
                    && let Ok(space) = tables::space_of(&key)
                {
                    visit(space, &value);
                }
            };
            // A cluster's own entries are not made of operations.
            ops::decode_entry(&entry.payload, show).ok();
        } else {
            findings.add(None, format!("journal entry {} fails its checksum", entry.index));
            let lost = ops::messages_of(&entry.payload).unwrap_or_default();
            findings.problems.extend(lost.iter().map(|(lane, damage)| Problem::messages(lane.owner, &damage.range)));
        }
        findings.journal_entries += 1;
        next = entry.index.saturating_add(1);
    }
    Ok(())
}
