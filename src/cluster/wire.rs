//! Sending and receiving [`super::messages`]. After its [`opening`] and TLS, a connection has messages, each a length
//! and postcard. The first repeats the opening, and has a [`Hello`]. A peer that makes no progress is given up on.
//!
//! The payloads of entries and the chunks of a snapshot follow their message as *attachments*, each with a length
//! of its own. They are written from the bytes that the sender has, and read into the bytes that the receiver keeps.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::messages::{ConnectionPurpose, Hello, ProbeReply, Welcome};
use super::opening::{self, ConnectionOpening};
use super::peer::{ClusterId, NodeId, NodeStream};
use super::tls::ClusterTls;
use crate::store::Payload;
use crate::sys::net::TcpStream;

/// How long a peer may take over connecting, or over one slice of a message.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a node says that it is still working on a request.
pub const WORKING_INTERVAL: Duration = Duration::from_secs(1);
/// About how much is written or read at a time.
pub const SLICE: usize = 256 << 10;
/// Longer ones are neither sent nor read.
const MAX_MESSAGE: u64 = 16 << 20;
const MAX_ATTACHMENT: u64 = 4 << 30;

/// A connection, or one half of it.
pub type WireReader = dyn AsyncRead + Send + Unpin;
pub type WireWriter = dyn AsyncWrite + Send + Unpin;

/// Fails if `work` takes longer than `timeout`. It is a trait object so that this is not compiled for each caller.
pub async fn within<T>(
    timeout: Duration,
    work: Pin<&mut (dyn Future<Output = io::Result<T>> + Send + '_)>,
) -> io::Result<T> {
    crate::sys::clock::timeout(timeout, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

pub async fn send(stream: &mut WireWriter, message: &impl Serialize) -> io::Result<()> {
    send_with(stream, message, Vec::new()).await
}

/// Each attachment is dropped as soon as it is written.
pub async fn send_with(stream: &mut WireWriter, message: &impl Serialize, attachments: Vec<Payload>) -> io::Result<()> {
    let message = postcard::to_stdvec(message).map_err(io::Error::other)?;
    send_encoded(stream, &message, attachments).await
}

async fn send_encoded(stream: &mut WireWriter, message: &[u8], attachments: Vec<Payload>) -> io::Result<()> {
    let length_of = |size: usize, limit| check_length(size as u64, limit).map(|length| length.to_be_bytes().to_vec());
    let mut gathered = vec![Bytes::from([&length_of(message.len(), MAX_MESSAGE)?, message].concat())];
    let mut size = 0;
    for attachment in attachments {
        gathered.push(length_of(attachment.size(), MAX_ATTACHMENT)?.into());
        for part in attachment.parts() {
            let mut rest = part.clone();
            while !rest.is_empty() {
                let taken = rest.len().min(SLICE - size);
                gathered.push(rest.split_to(taken));
                size += taken;
                if size == SLICE {
                    write(stream, &std::mem::take(&mut gathered)).await?;
                    yield_after(std::mem::take(&mut size)).await;
                }
            }
        }
    }
    write(stream, &gathered).await?;
    within(STALL_TIMEOUT, pin!(stream.flush())).await
}

/// The parts share TLS records and system calls.
async fn write(stream: &mut WireWriter, parts: &[Bytes]) -> io::Result<()> {
    let mut slices: Vec<_> = parts.iter().map(|part| IoSlice::new(part)).collect();
    let mut slices = &mut slices[..];
    while !slices.is_empty() {
        match within(STALL_TIMEOUT, pin!(stream.write_vectored(slices))).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut slices, written),
        }
    }
    Ok(())
}

/// Lets heartbeats pass between the slices of a large entry, since they share Raft's thread with it.
async fn yield_after(bytes: usize) {
    if bytes == SLICE {
        tokio::task::yield_now().await;
    }
}

fn check_length(length: u64, limit: u64) -> io::Result<u64> {
    let too_long =
        || io::Error::new(io::ErrorKind::InvalidData, format!("{length} bytes are over the limit of {limit}"));
    (length <= limit).then_some(length).ok_or_else(too_long)
}

/// Waits up to `timeout` for a message to begin.
pub async fn receive<T: DeserializeOwned>(stream: &mut WireReader, timeout: Duration) -> io::Result<T> {
    postcard::from_bytes(&read(stream, timeout, MAX_MESSAGE).await?).map_err(io::Error::other)
}

pub async fn receive_attachment(stream: &mut WireReader) -> io::Result<Bytes> {
    read(stream, STALL_TIMEOUT, MAX_ATTACHMENT).await.map(Bytes::from)
}

async fn read(stream: &mut WireReader, timeout: Duration, limit: u64) -> io::Result<Vec<u8>> {
    let length = check_length(within(timeout, pin!(stream.read_u64())).await?, limit)?;
    let length = usize::try_from(length).map_err(io::Error::other)?;
    let mut bytes = Vec::with_capacity(length);
    while bytes.len() < length {
        let size = SLICE.min(length - bytes.len());
        let mut slice = (&mut bytes).limit(size);
        let fill = async {
            while slice.has_remaining_mut() {
                if stream.read_buf(&mut slice).await? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            Ok(())
        };
        within(STALL_TIMEOUT, pin!(fill)).await?;
        yield_after(size).await;
    }
    Ok(bytes)
}

/// Opens a connection that the node at `address` has welcomed.
pub async fn dial(tls: &ClusterTls, address: &str, hello: &Hello) -> io::Result<NodeStream> {
    let connect = async {
        let mut socket = TcpStream::connect(address).await?;
        let (opening, keys) = opening::call(&mut socket, hello.purpose.kind()).await?;
        Ok((NodeStream::new(tls.connect(opening.kind.buffered(socket), keys).await?, opening.version), opening))
    };
    let (mut stream, opening) = within(STALL_TIMEOUT, pin!(connect)).await?;
    send(&mut stream, &(opening, hello)).await?;
    receive::<Welcome>(&mut stream, STALL_TIMEOUT).await?.map(|()| stream).map_err(io::Error::other)
}

/// Takes a connection from its opening as far as its hello, which is still to be answered.
pub async fn greet(tls: &ClusterTls, socket: TcpStream, opening: ConnectionOpening) -> io::Result<(NodeStream, Hello)> {
    let accepted = within(STALL_TIMEOUT, pin!(tls.accept(opening.kind.buffered(socket)))).await?;
    let mut stream = NodeStream::new(accepted, opening.version);
    let (callers_opening, hello): (ConnectionOpening, Hello) = receive(&mut stream, STALL_TIMEOUT).await?;
    if callers_opening != opening || hello.purpose.kind() != opening.kind {
        return Err(refuse(&mut stream, "the opening of the connection was changed on its way".into()).await);
    }
    Ok((stream, hello))
}

pub async fn welcome(stream: &mut NodeStream) -> io::Result<()> {
    send(stream, &Welcome::Ok(())).await
}

pub async fn refuse(stream: &mut NodeStream, reason: String) -> io::Error {
    send(stream, &Welcome::Err(reason.clone())).await.err().unwrap_or_else(|| io::Error::other(reason))
}

/// Asks a node which cluster it is in, and which address it advertises.
pub async fn probe(
    tls: &ClusterTls,
    address: &str,
    to: Option<(ClusterId, NodeId)>,
    timeout: Duration,
) -> io::Result<ProbeReply> {
    let (cluster, to) = to.unzip();
    let hello = Hello { cluster, to, ..Hello::of_stranger(ConnectionPurpose::Probe) };
    let ask = async { receive::<ProbeReply>(&mut dial(tls, address, &hello).await?, STALL_TIMEOUT).await };
    within(timeout, pin!(ask)).await
}
