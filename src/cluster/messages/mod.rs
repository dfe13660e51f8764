//! What nodes say to each other, in postcard.
//!
//! `tests.rs` pins the bytes. A change to a released message has to raise [`super::opening::PROTOCOLS`], and may be sent
//! only where [`super::NodeStream::version`] allows it.

mod raft;
#[cfg(test)]
mod tests;

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::commands::ClusterCommand;
use super::opening::ConnectionKind;
use super::peer::{ClusterId, NodeId};
use super::status::NodeStats;
use super::types::Blob;
use super::wire::{WireReader, WireWriter, receive, receive_attachment, send_with};
use crate::store::{NEWEST_FORMAT, Payload};
pub use raft::WireVote;
use raft::{Appended, Transferred, WireAppend, WireContent, WireTransfer, WireVoteRequest, WireVoteResponse};

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub from: NodeId,
    /// `None` for a caller that is not yet a member.
    pub cluster: Option<ClusterId>,
    /// Whom the caller takes the node to be. `None` if any member will do.
    pub to: Option<NodeId>,
    /// The data format that the caller knows to be in force, and the newest that it reads.
    pub format: Option<u32>,
    pub newest_format: u32,
    pub purpose: ConnectionPurpose,
}

impl Hello {
    /// From a caller that is not a member.
    pub fn of_stranger(purpose: ConnectionPurpose) -> Self {
        Self { from: NodeId::NONE, cluster: None, to: None, format: None, newest_format: NEWEST_FORMAT, purpose }
    }
}

#[derive(Serialize, Deserialize)]
pub enum ConnectionPurpose {
    /// Answered with a [`ProbeReply`].
    Probe,
    /// [`RaftRequest`]s and [`RaftResponse`]s follow, alternating.
    Raft,
    /// The [`SnapshotPart`]s of about this many bytes follow. They are answered with the receiver's [`WireVote`].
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

#[derive(Serialize, Deserialize)]
pub enum SnapshotPart {
    /// The chunk's bytes follow as an attachment.
    Chunk,
    End(WireVote),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum RaftRequest {
    /// The operations of its entries are attached.
    Append(WireAppend),
    Heartbeat(WireAppend),
    Vote(WireVoteRequest),
    PreVote(WireVoteRequest),
    Transfer(WireTransfer),
    /// It has no response, and makes the connection a [`super::pipeline`].
    Pipeline,
}

#[derive(Serialize, Deserialize)]
pub enum RaftResponse {
    Append(Appended),
    /// With no result if Raft has not answered in time.
    Heartbeat(Option<Appended>, NodeStats),
    Vote(WireVoteResponse),
    Transfer(Transferred),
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
    /// The index of the first entry that it carries.
    pub fn first_index(&self) -> Option<u64> {
        if let Self::Append(append) = self { append.entries.first().map(|entry| entry.id.index) } else { None }
    }

    fn payloads(&mut self) -> impl Iterator<Item = &mut Payload> {
        let entries = if let Self::Append(append) = self { &mut append.entries[..] } else { &mut [] };
        entries.iter_mut().filter_map(|entry| match &mut entry.content {
            WireContent::Operations(payload) => Some(payload),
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
