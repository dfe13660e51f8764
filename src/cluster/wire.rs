//! What nodes say to each other. After its [`opening`] and TLS, a connection has a [`Hello`] that gives its purpose,
//! and then messages of a length and postcard. A peer that makes no progress is given up on.
//!
//! The payloads of entries and the chunks of a snapshot follow their message as *attachments*, each with a length
//! of its own. They are written from the bytes that the sender has, and read into the bytes that the receiver keeps.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use openraft::EntryPayload;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::commands::ClusterCommand;
use super::opening::{self, Kind};
use super::status::NodeStats;
use super::tls::{ClusterTls, NodeStream};
use super::types::{Blob, ClusterId, LogId, NodeId, Types, Vote};
use crate::sys::net::TcpStream;

/// Rises with any change to the messages.
pub const VERSION: u32 = 2;
/// How long a peer may take over connecting, or over one slice of a message.
pub const STALL: Duration = Duration::from_secs(5);
/// How often a node says that it is still working on a request.
pub const WORKING_INTERVAL: Duration = Duration::from_secs(1);
const SLICE: usize = 256 << 10;
/// Longer ones are neither sent nor read.
const MAX_MESSAGE: u64 = 16 << 20;
const MAX_ATTACHMENT: u64 = 4 << 30;

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub from: NodeId,
    /// Whom the caller takes the node to be. `None` is for a caller that is not yet a member.
    pub to: Option<(ClusterId, NodeId)>,
    pub purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
pub enum Purpose {
    /// Answered with a [`ProbeReply`].
    Probe,
    /// [`Request`]s and [`Response`]s follow, in turn.
    Raft,
    /// With about how many bytes it takes.
    Snapshot(u64),
    /// Answered with an [`super::commands::Outcome`].
    Command(ClusterCommand),
    /// The rest of the connection is a client's, whom the bytes describe.
    Client(Blob),
}

impl Purpose {
    fn kind(&self) -> Kind {
        match self {
            Self::Probe | Self::Raft | Self::Snapshot(_) => Kind::Raft,
            Self::Command(_) | Self::Client(_) => Kind::Clients,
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
pub enum Request {
    /// The payloads of its entries are attached.
    Append(AppendEntriesRequest<Types>),
    Heartbeat(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
}

#[derive(Serialize, Deserialize)]
pub enum Response {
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

impl Request {
    fn payloads(&mut self) -> impl Iterator<Item = &mut Bytes> {
        let entries = if let Self::Append(request) = self { &mut request.entries[..] } else { &mut [] };
        entries.iter_mut().filter_map(|entry| match &mut entry.payload {
            EntryPayload::Normal(Blob(payload)) => Some(payload),
            _ => None,
        })
    }

    pub async fn send(mut self, stream: &mut NodeStream) -> io::Result<()> {
        let payloads = self.payloads().map(std::mem::take).collect();
        send_with(stream, &self, payloads).await
    }

    pub async fn receive(stream: &mut NodeStream, timeout: Duration) -> io::Result<Self> {
        let mut request: Self = receive(stream, timeout).await?;
        for payload in request.payloads() {
            *payload = receive_attachment(stream).await?;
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

pub async fn within<T>(timeout: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    crate::sys::clock::timeout(timeout, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

pub async fn send(stream: &mut NodeStream, message: &impl Serialize) -> io::Result<()> {
    send_with(stream, message, Vec::new()).await
}

/// Each attachment is dropped as soon as it is written.
pub async fn send_with(stream: &mut NodeStream, message: &impl Serialize, attachments: Vec<Bytes>) -> io::Result<()> {
    let message = postcard::to_stdvec(message).map_err(io::Error::other)?;
    // Small parts are gathered, so that they share a TLS record and a system call.
    let mut gathered = Vec::new();
    gathered.extend_from_slice(&check_length(message.len() as u64, MAX_MESSAGE)?.to_be_bytes());
    gathered.extend_from_slice(&message);
    for attachment in attachments {
        gathered.extend_from_slice(&check_length(attachment.len() as u64, MAX_ATTACHMENT)?.to_be_bytes());
        if gathered.len() + attachment.len() <= SLICE {
            gathered.extend_from_slice(&attachment);
        } else {
            write(stream, &gathered).await?;
            gathered.clear();
            write(stream, &attachment).await?;
        }
    }
    write(stream, &gathered).await?;
    within(STALL, stream.flush()).await
}

async fn write(stream: &mut NodeStream, bytes: &[u8]) -> io::Result<()> {
    for slice in bytes.chunks(SLICE) {
        within(STALL, stream.write_all(slice)).await?;
        give_way(slice).await;
    }
    Ok(())
}

/// Lets heartbeats pass between the slices of a large entry, since they share Raft's thread with it.
async fn give_way(slice: &[u8]) {
    if slice.len() == SLICE {
        tokio::task::yield_now().await;
    }
}

fn check_length(length: u64, limit: u64) -> io::Result<u64> {
    let too_long =
        || io::Error::new(io::ErrorKind::InvalidData, format!("{length} bytes are over the limit of {limit}"));
    (length <= limit).then_some(length).ok_or_else(too_long)
}

/// Waits up to `patience` for a message to begin.
pub async fn receive<T: DeserializeOwned>(stream: &mut NodeStream, timeout: Duration) -> io::Result<T> {
    postcard::from_bytes(&read(stream, timeout, MAX_MESSAGE).await?).map_err(io::Error::other)
}

pub async fn receive_attachment(stream: &mut NodeStream) -> io::Result<Bytes> {
    read(stream, STALL, MAX_ATTACHMENT).await.map(Bytes::from)
}

async fn read(stream: &mut NodeStream, timeout: Duration, limit: u64) -> io::Result<Vec<u8>> {
    let length = check_length(within(timeout, stream.read_u64()).await?, limit)?;
    let mut bytes = vec![0; usize::try_from(length).map_err(io::Error::other)?];
    for slice in bytes.chunks_mut(SLICE) {
        within(STALL, stream.read_exact(slice)).await?;
        give_way(slice).await;
    }
    Ok(bytes)
}

/// Opens a connection that the node at `address` has welcomed.
pub async fn dial(tls: &ClusterTls, address: &str, hello: &Hello) -> io::Result<NodeStream> {
    let connect = async {
        let mut socket = TcpStream::connect(address).await?;

        let salt = opening::call(&mut socket, hello.purpose.kind()).await?;
        tls.connect(socket, salt).await
    };
    let mut stream = within(STALL, connect).await?;
    send(&mut stream, hello).await?;
    receive::<Welcome>(&mut stream, STALL).await?.map(|()| stream).map_err(io::Error::other)
}

/// Takes a connection from its opening as far as its hello, which is still to be answered.
pub async fn greet(tls: &ClusterTls, socket: TcpStream, kind: Kind) -> io::Result<(NodeStream, Hello)> {
    let mut stream = within(STALL, tls.accept(socket)).await?;
    let hello: Hello = receive(&mut stream, STALL).await?;
    // Anyone on the way could have changed the opening.
    if hello.purpose.kind() != kind {
        return Err(refuse(&mut stream, "the opening of the connection does not fit its purpose".into()).await);
    }
    Ok((stream, hello))
}

pub async fn welcome(stream: &mut NodeStream) -> io::Result<()> {
    send(stream, &Welcome::Ok(())).await
}

pub async fn refuse(stream: &mut NodeStream, reason: String) -> io::Error {
    send(stream, &Welcome::Err(reason.clone())).await.err().unwrap_or_else(|| io::Error::other(reason))
}

/// Asks a node how it stands.
pub async fn probe(
    tls: &ClusterTls,
    address: &str,
    to: Option<(ClusterId, NodeId)>,
    timeout: Duration,
) -> io::Result<ProbeReply> {
    let hello = Hello { from: NodeId::NONE, to, purpose: Purpose::Probe };
    within(timeout, async { receive(&mut dial(tls, address, &hello).await?, STALL).await }).await
}
