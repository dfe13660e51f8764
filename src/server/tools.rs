//! `leveret check` and `leveret compact`, which work on a stopped data directory.

use std::io::{Write, stdout};
use std::path::Path;

use anyhow::{Context, ensure};
use bytesize::ByteSize;

use crate::broker::OwnerNames;
use crate::store;

#[derive(Clone, Copy, clap::Subcommand)]
pub enum Tool {
    /// Verify a stopped data directory, without changing it
    Check,
    /// Shrink the files of a stopped data directory
    Compact,
}

impl Tool {
    pub fn run(self, directory: &Path) -> anyhow::Result<()> {
        match self {
            Self::Check => check(directory),
            Self::Compact => compact(directory),
        }
    }
}

fn check(directory: &Path) -> anyhow::Result<()> {
    let mut names = OwnerNames::default();
    let shown = directory.display();
    let findings = store::check(directory, &mut |space, record| names.learn(space, record))
        .with_context(|| format!("cannot check the data directory {shown}"))?;
    for problem in &findings.problems {
        writeln!(stdout(), "{}", names.explain(problem))?;
    }
    ensure!(
        findings.problems.is_empty(),
        "the data directory {shown} is damaged. A broker sets damaged messages aside and serves the rest; if it refuses \
         to start, restore the directory from a backup"
    );
    let messages = findings.messages;
    let entries = findings.journal_entries;
    Ok(writeln!(stdout(), "{shown} is sound: {messages} messages in the tables, {entries} journal entries to replay")?)
}

fn compact(directory: &Path) -> anyhow::Result<()> {
    let shown = directory.display();
    let (before, after) =
        store::compact(directory).with_context(|| format!("cannot compact the data directory {shown}"))?;
    Ok(writeln!(stdout(), "{shown} went from {} to {}", ByteSize(before), ByteSize(after))?)
}
