//! What nodes say to each other. A change to any of these types has to raise [`super::wire::VERSION`].

use std::io;
use std::time::Duration;

use openraft::EntryPayload;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use serde::{Deserialize, Serialize};

use super::commands::ClusterCommand;
use super::opening::ConnectionKind;
use super::peer::{ClusterId, NodeId};
use super::status::NodeStats;
use super::types::{Blob, LogId, Proposal, Types, Vote};
use super::wire::{WireReader, WireWriter, receive, receive_attachment, send_with};
use crate::store::Payload;

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub from: NodeId,
    /// Whom the caller takes the node to be. `None` is for a caller that is not yet a member.
    pub to: Option<(ClusterId, NodeId)>,
    pub purpose: ConnectionPurpose,
}

#[derive(Serialize, Deserialize)]
pub enum ConnectionPurpose {
    /// Answered with a [`ProbeReply`].
    Probe,
    /// [`RaftRequest`]s and [`RaftResponse`]s follow, alternating.
    Raft,
    /// A snapshot follows, of about this many bytes.
    Snapshot(u64),
    /// Answered with an [`super::commands::CommandOutcome`].
    Command(ClusterCommand),
    /// The rest of the connection is a client's, whom the bytes describe.
    Client(Blob),
}

impl ConnectionPurpose {
    pub fn kind(&self) -> ConnectionKind {
        match self {
            Self::Probe | Self::Raft | Self::Snapshot(_) => ConnectionKind::Raft,
            Self::Command(_) | Self::Client(_) => ConnectionKind::Clients,
        }
    }
}

/// The answer to a [`Hello`]: nothing, or why the connection is refused.
pub type Welcome = Result<(), String>;

#[derive(Serialize, Deserialize)]
pub struct ProbeReply {
    /// `None` while the node looks for its peers.
    pub cluster: Option<ClusterId>,
    pub address: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum RaftRequest {
    /// The payloads of its entries are attached.
    Append(AppendEntriesRequest<Types>),
    Heartbeat(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    /// It has no response, and makes the connection a [`super::pipeline`].
    Pipeline,
}

#[derive(Serialize, Deserialize)]
pub enum RaftResponse {
    Append(Appended),
    /// With no result if Raft has not answered in time.
    Heartbeat(Option<Appended>, NodeStats),
    Vote(VoteResponse<Types>),
    Transfer(TransferLeaderResponse<Types>),
    /// The response is still to come. How long a sync takes depends on the disk, so the caller sets it no deadline.
    Working,
    /// The node's disk takes no entries now.
    Refused,
}

impl RaftResponse {
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Append(Appended::Through(_)))
    }
}

impl RaftRequest {
    fn payloads(&mut self) -> impl Iterator<Item = &mut Payload> {
        let entries = if let Self::Append(request) = self { &mut request.entries[..] } else { &mut [] };
        entries.iter_mut().filter_map(|entry| match &mut entry.payload {
            EntryPayload::Normal(Proposal::Operations(payload)) => Some(payload),
            _ => None,
        })
    }

    pub async fn send(mut self, stream: &mut WireWriter) -> io::Result<()> {
        let payloads = self.payloads().map(std::mem::take).collect();
        send_with(stream, &self, payloads).await
    }

    pub async fn receive(stream: &mut WireReader, timeout: Duration) -> io::Result<Self> {
        let mut request: Self = receive(stream, timeout).await?;
        for payload in request.payloads() {
            *payload = receive_attachment(stream).await?.into();
        }
        Ok(request)
    }
}

/// openraft's [`AppendResult`], which does not serialize.
#[derive(Serialize, Deserialize)]
pub enum Appended {
    Through(Option<LogId>),
    Conflict { log_id: LogId, hint: Option<Vec<LogId>> },
    HigherVote(Vote),
}

impl From<AppendResult<Types>> for Appended {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(last) => Self::Through(last),
            Err(AppendError::Conflict { log_id, hint }) => Self::Conflict { log_id, hint: hint.map(|it| it.log_ids) },
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote),
        }
    }
}

impl From<Appended> for AppendResult<Types> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::Through(last) => Ok(last),
            Appended::Conflict { log_id, hint } => {
                Err(AppendError::Conflict { log_id, hint: hint.map(ConflictHint::new) })
            }
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        }
    }
}
