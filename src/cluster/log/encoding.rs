//! Raft's entries as the journal stores them.

use openraft::EntryPayload;

use crate::cluster::types::{Proposal, RaftEntry, log_id};
use crate::store::{JournalEntry, Result, StoreError, Ticket};

/// A broker's entry opens with its ticket, which is never 0. Raft's own open with this, and go on in
/// JSON, whose names outlast a change to openraft's types or to a member's.
const RAFT_ENTRY_PREFIX: [u8; 8] = [0; 8];

/// The journal counts from 1, and Raft from 0.
pub fn to_journal(entry: &RaftEntry) -> JournalEntry {
    let payload = match &entry.payload {
        EntryPayload::Normal(Proposal::Operations(operations)) => operations.clone(),
        own => {
            [&RAFT_ENTRY_PREFIX[..], &serde_json::to_vec(own).expect("members are keyed by numbers")].concat().into()
        }
    };
    JournalEntry { index: entry.log_id.index + 1, term: entry.log_id.leader_id.term, payload }
}

/// `None` unless it is an entry of the broker's.
pub fn ticket_of(entry: &JournalEntry) -> Option<Ticket> {
    entry.payload.ticket().filter(|ticket| *ticket != Ticket::NONE)
}

pub fn from_journal(JournalEntry { index, term, payload }: JournalEntry) -> Result<RaftEntry> {
    let damaged = |error| StoreError::Damaged(format!("journal entry {index} does not decode: {error}"));
    let payload = payload.joined();
    let payload = match payload.strip_prefix(&RAFT_ENTRY_PREFIX) {
        Some(own) => serde_json::from_slice(own).map_err(damaged)?,
        None => EntryPayload::Normal(Proposal::Operations(payload.into())),
    };
    Ok(RaftEntry { log_id: log_id(term, index - 1), payload })
}
