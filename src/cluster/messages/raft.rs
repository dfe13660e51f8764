//! Raft's part of the messages, and its translation to and from openraft's types. None of those is ever
//! sent, so an upgrade of openraft cannot change the protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, TransferLeaderError, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{EntryPayload, Membership};
use serde::{Deserialize, Serialize};

use crate::cluster::peer::{Contact, NodeId};
use crate::cluster::types::{LogId, Proposal, RaftEntry, Types, Vote, log_id};
use crate::store::{NEWEST_FORMAT, Payload, StoreError};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct WireLogId {
    pub term: u64,
    pub index: u64,
}

impl From<LogId> for WireLogId {
    fn from(id: LogId) -> Self {
        Self { term: id.leader_id.term, index: id.index }
    }
}

impl From<WireLogId> for LogId {
    fn from(id: WireLogId) -> Self {
        log_id(id.term, id.index)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct WireVote {
    pub term: u64,
    pub candidate: NodeId,
    /// A majority has granted it, so the candidate is the term's leader.
    pub is_elected: bool,
}

impl From<Vote> for WireVote {
    fn from(vote: Vote) -> Self {
        Self { term: vote.leader_id.term, candidate: vote.leader_id.voted_for, is_elected: vote.committed }
    }
}

impl From<WireVote> for Vote {
    fn from(vote: WireVote) -> Self {
        Self { committed: vote.is_elected, ..Self::new(vote.term, vote.candidate) }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct WireEntry {
    pub id: WireLogId,
    pub content: WireContent,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum WireContent {
    Blank,
    /// The operations follow the request as an attachment.
    Operations(#[serde(skip)] Payload),
    /// There are two sets of voters during a change. A node that is in neither is still joining.
    Members {
        voters: Vec<BTreeSet<NodeId>>,
        nodes: BTreeMap<NodeId, Contact>,
    },
    Format(u32),
}

impl From<RaftEntry> for WireEntry {
    fn from(entry: RaftEntry) -> Self {
        let content = match entry.payload {
            EntryPayload::Blank => WireContent::Blank,
            EntryPayload::Normal(Proposal::Operations(operations)) => WireContent::Operations(operations),
            EntryPayload::Normal(Proposal::Format(format)) => WireContent::Format(format),
            EntryPayload::Membership(members) => WireContent::Members {
                voters: members.get_joint_config().clone(),
                nodes: members.nodes().map(|(id, contact)| (*id, contact.clone())).collect(),
            },
        };
        Self { id: entry.log_id.into(), content }
    }
}

impl WireEntry {
    fn into_raft(self) -> io::Result<RaftEntry> {
        let payload = match self.content {
            WireContent::Blank => EntryPayload::Blank,
            WireContent::Operations(operations) => EntryPayload::Normal(Proposal::Operations(operations)),
            WireContent::Format(found) if found > NEWEST_FORMAT => {
                return Err(io::Error::other(StoreError::TooNew { found }));
            }
            WireContent::Format(format) => EntryPayload::Normal(Proposal::Format(format)),
            WireContent::Members { voters, nodes } => {
                EntryPayload::Membership(Membership::new(voters, nodes).map_err(io::Error::other)?)
            }
        };
        Ok(RaftEntry { log_id: self.id.into(), payload })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct WireAppend {
    pub leader: WireVote,
    pub previous: Option<WireLogId>,
    pub committed: Option<WireLogId>,
    pub entries: Vec<WireEntry>,
}

impl From<AppendEntriesRequest<Types>> for WireAppend {
    fn from(request: AppendEntriesRequest<Types>) -> Self {
        Self {
            leader: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            committed: request.leader_commit.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
        }
    }
}

impl TryFrom<WireAppend> for AppendEntriesRequest<Types> {
    type Error = io::Error;

    fn try_from(append: WireAppend) -> io::Result<Self> {
        Ok(Self {
            vote: append.leader.into(),
            prev_log_id: append.previous.map(Into::into),
            leader_commit: append.committed.map(Into::into),
            entries: append.entries.into_iter().map(WireEntry::into_raft).collect::<io::Result<_>>()?,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub enum Appended {
    Through(Option<WireLogId>),
    /// The follower lacks the entry `previous`. The hint is a sample of those that it has.
    Conflict {
        previous: WireLogId,
        hint: Option<Vec<WireLogId>>,
    },
    HigherVote(WireVote),
}

impl From<AppendResult<Types>> for Appended {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(last) => Self::Through(last.map(Into::into)),
            Err(AppendError::Conflict { log_id, hint }) => Self::Conflict {
                previous: log_id.into(),
                hint: hint.map(|hint| hint.log_ids.into_iter().map(Into::into).collect()),
            },
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote.into()),
        }
    }
}

impl From<Appended> for AppendResult<Types> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::Through(last) => Ok(last.map(Into::into)),
            Appended::Conflict { previous, hint } => Err(AppendError::Conflict {
                log_id: previous.into(),
                hint: hint.map(|ids| ConflictHint::new(ids.into_iter().map(Into::into).collect())),
            }),
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote.into())),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct WireVoteRequest {
    pub vote: WireVote,
    pub last_entry: Option<WireLogId>,
    /// The leader that has asked the candidate to take over.
    pub handed_over_by: Option<WireVote>,
}

impl From<VoteRequest<Types>> for WireVoteRequest {
    fn from(request: VoteRequest<Types>) -> Self {
        Self {
            vote: request.vote.into(),
            last_entry: request.last_log_id.map(Into::into),
            handed_over_by: request.leadership_transfer_from.map(Into::into),
        }
    }
}

impl From<WireVoteRequest> for VoteRequest<Types> {
    fn from(request: WireVoteRequest) -> Self {
        Self {
            vote: request.vote.into(),
            last_log_id: request.last_entry.map(Into::into),
            leadership_transfer_from: request.handed_over_by.map(Into::into),
        }
    }
}

/// The voter's own vote and last entry.
#[derive(Serialize, Deserialize)]
pub struct WireVoteResponse {
    pub vote: WireVote,
    pub last_entry: Option<WireLogId>,
    pub is_granted: bool,
}

impl From<VoteResponse<Types>> for WireVoteResponse {
    fn from(response: VoteResponse<Types>) -> Self {
        let last_entry = response.last_log_id.map(Into::into);
        Self { vote: response.vote.into(), last_entry, is_granted: response.vote_granted }
    }
}

impl From<WireVoteResponse> for VoteResponse<Types> {
    fn from(response: WireVoteResponse) -> Self {
        Self::new(Vote::from(response.vote), response.last_entry.map(Into::into), response.is_granted)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct WireTransfer {
    pub leader: WireVote,
    pub successor: NodeId,
    pub last_entry: Option<WireLogId>,
}

impl From<TransferLeaderRequest<Types>> for WireTransfer {
    fn from(request: TransferLeaderRequest<Types>) -> Self {
        Self {
            leader: (*request.from_leader()).into(),
            successor: *request.to_node_id(),
            last_entry: request.last_log_id().map(|id| (*id).into()),
        }
    }
}

impl From<WireTransfer> for TransferLeaderRequest<Types> {
    fn from(transfer: WireTransfer) -> Self {
        Self::new(transfer.leader.into(), transfer.successor, transfer.last_entry.map(Into::into))
    }
}

#[derive(Serialize, Deserialize)]
pub enum Transferred {
    Accepted,
    VoteChanged { expected: WireVote, actual: WireVote },
    Behind { expected: Option<WireLogId>, actual: Option<WireLogId> },
}

impl From<TransferLeaderResponse<Types>> for Transferred {
    fn from(response: TransferLeaderResponse<Types>) -> Self {
        match response {
            Ok(()) => Self::Accepted,
            Err(TransferLeaderError::VoteChanged { expected, actual }) => {
                Self::VoteChanged { expected: expected.into(), actual: actual.into() }
            }
            Err(TransferLeaderError::LogNotFlushed { expected, actual }) => {
                Self::Behind { expected: expected.map(Into::into), actual: actual.map(Into::into) }
            }
        }
    }
}

impl From<Transferred> for TransferLeaderResponse<Types> {
    fn from(transferred: Transferred) -> Self {
        match transferred {
            Transferred::Accepted => Ok(()),
            Transferred::VoteChanged { expected, actual } => {
                Err(TransferLeaderError::VoteChanged { expected: expected.into(), actual: actual.into() })
            }
            Transferred::Behind { expected, actual } => Err(TransferLeaderError::LogNotFlushed {
                expected: expected.map(Into::into),
                actual: actual.map(Into::into),
            }),
        }
    }
}
