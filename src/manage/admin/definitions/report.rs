//! What an import has to say about its files.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::manage::admin::wording::counted;
use crate::manage::admin::{Error, Result};

/// Of each kind. A file can have a fault in every few bytes.
const MAX_LINES: usize = 10_000;
/// An entry's names are quoted in its line, and can have any length.
const MAX_LINE_BYTES: usize = 2000;
const MAX_LINES_IN_ERROR: usize = 100;

/// What an import does with one entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryOutcome {
    Added,
    Replaced,
    /// The broker has it already, just as the file gives it.
    Unchanged,
    /// It is left out, and a note says why.
    Skipped,
}

impl EntryOutcome {
    /// For an entry that takes the place of any `current` one.
    pub(super) fn of<T: PartialEq>(current: Option<&T>, new: &T) -> Self {
        match current {
            None => Self::Added,
            Some(current) if current == new => Self::Unchanged,
            Some(_) => Self::Replaced,
        }
    }
}

/// What one entry of a section is called.
fn entry_noun(section: &str) -> String {
    match section {
        "vhosts" => "virtual host".into(),
        "policies" => "policy".into(),
        _ => section.trim_end_matches('s').replace('_', " "),
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ImportReport {
    /// Any one of these refuses the whole import.
    pub faults: Vec<String>,
    /// What is left out, or will not have the effect that the file asks for.
    pub notes: Vec<String>,
    /// How many entries of each section have each outcome.
    #[serde(default)]
    pub entries: BTreeMap<EntryOutcome, BTreeMap<String, u64>>,
}

fn add(lines: &mut Vec<String>, mut line: String) {
    line.truncate(line.floor_char_boundary(MAX_LINE_BYTES));
    match lines.len() {
        ..MAX_LINES => lines.push(line),
        MAX_LINES => lines.push("and more".into()),
        _ => {}
    }
}

impl ImportReport {
    pub(super) fn fault(&mut self, line: String) {
        add(&mut self.faults, line);
    }

    pub(super) fn note(&mut self, line: String) {
        add(&mut self.notes, line);
    }

    pub(super) fn count(&mut self, outcome: EntryOutcome, section: &str) {
        *self.entries.entry(outcome).or_default().entry(section.into()).or_default() += 1;
    }

    /// For each section that has entries with `outcome`: their number, and that in words, as in "2 queues".
    pub(super) fn counted(&self, outcome: EntryOutcome) -> impl Iterator<Item = (u64, String)> {
        let sections = self.entries.get(&outcome).into_iter().flatten();
        sections.map(|(section, count)| (*count, counted(*count, &entry_noun(section))))
    }

    /// What the import did, in a sentence for each outcome.
    pub fn summary(&self) -> String {
        let outcomes = [
            (EntryOutcome::Added, "Added"),
            (EntryOutcome::Replaced, "Replaced"),
            (EntryOutcome::Unchanged, "Already there:"),
            (EntryOutcome::Skipped, "Skipped"),
        ];
        let mut sentences = Vec::new();
        if !self.has_changes() {
            sentences.push("Nothing was changed.".to_owned());
        }
        for (outcome, verb) in outcomes.into_iter().filter(|(outcome, _)| self.entries.contains_key(outcome)) {
            let entries: Vec<_> = self.counted(outcome).map(|(_, words)| words).collect();
            sentences.push(format!("{verb} {}.", entries.join(", ")));
        }
        sentences.join(" ")
    }

    pub fn has_changes(&self) -> bool {
        [EntryOutcome::Added, EntryOutcome::Replaced].iter().any(|outcome| self.entries.contains_key(outcome))
    }

    pub(super) fn is_full(&self) -> bool {
        self.faults.len() > MAX_LINES
    }

    pub(super) fn refuse_faults(&self) -> Result<()> {
        let (shown, rest) = self.faults.split_at(self.faults.len().min(MAX_LINES_IN_ERROR));
        let more = (!rest.is_empty()).then(|| "and more, which import_definitions --check lists".to_owned());
        let lines: Vec<_> = shown.iter().cloned().chain(more).collect();
        if lines.is_empty() { Ok(()) } else { Err(Error::Invalid(lines.join("\n"))) }
    }
}
