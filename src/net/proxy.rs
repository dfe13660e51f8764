//! The PROXY protocol, versions 1 and 2, by which a load balancer says whose connection it passes on.

use std::io;

use ppp::{v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::broker::Peer;
use crate::config::Config;
use crate::sys::clock::timeout;

const V1_START: &[u8] = b"PROXY ";
const V1_MAX_BYTES: usize = 107;
/// Its last two bytes are the length of the rest.
const V2_FIXED_BYTES: usize = 16;

/// The library has a type for each family of addresses, with the same fields.
macro_rules! between {
    ($ends:expr) => {
        Peer::new(
            ($ends.source_address, $ends.source_port).into(),
            ($ends.destination_address, $ends.destination_port).into(),
        )
    };
}

fn malformed(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

/// Reads the header and nothing after it, and gives `peer` its addresses. `None` if the connection has to be closed,
/// which is logged.
pub async fn accept_header(stream: &mut (impl AsyncRead + Unpin), peer: &mut Peer, config: &Config) -> Option<()> {
    if !config.trusts_proxy(peer.remote.ip()) {
        tracing::warn!(connection = %peer, "refusing a connection: the PROXY protocol is on, and proxy_trusted does not list its address");
        return None;
    }
    match timeout(config.handshake_timeout.to_duration(), read_header(stream, peer)).await {
        Ok(Ok(described)) => {
            *peer = described;
            return Some(());
        }
        // Load balancers check a port by connecting and hanging up.
        Ok(Err(error)) if error.kind() != io::ErrorKind::InvalidData => {}
        Ok(Err(error)) => {
            tracing::warn!(connection = %peer, error = &*crate::log::clip(&error.to_string()), "no valid PROXY header")
        }
        Err(_) => tracing::warn!(connection = %peer, "the PROXY header has timed out"),
    }
    None
}

async fn read_header(stream: &mut (impl AsyncRead + Unpin), socket: &Peer) -> io::Result<Peer> {
    let mut header = vec![0; V1_START.len()];
    stream.read_exact(&mut header).await?;
    let unknown = || {
        let mut peer = socket.clone();
        peer.is_origin_unknown = true;
        peer
    };
    if header == V1_START {
        while !header.ends_with(b"\n") && header.len() < V1_MAX_BYTES {
            header.push(stream.read_u8().await?);
        }
        return match v1::Header::try_from(&header[..]).map_err(malformed)?.addresses {
            v1::Addresses::Tcp4(ends) => Ok(between!(ends)),
            v1::Addresses::Tcp6(ends) => Ok(between!(ends)),
            v1::Addresses::Unknown => Ok(unknown()),
        };
    }
    if !v2::PROTOCOL_PREFIX.starts_with(&header) {
        return Err(malformed("the connection begins with something else"));
    }
    read_more(stream, &mut header, V2_FIXED_BYTES - V1_START.len()).await?;
    let length = u16::from_be_bytes([header[V2_FIXED_BYTES - 2], header[V2_FIXED_BYTES - 1]]);
    read_more(stream, &mut header, length.into()).await?;
    let header = v2::Header::try_from(&header[..]).map_err(malformed)?;
    match header.addresses {
        // HAProxy says this of its health checks, and also of a client whose address it cannot give.
        _ if header.command == v2::Command::Local => Ok(unknown()),
        v2::Addresses::IPv4(ends) => Ok(between!(ends)),
        v2::Addresses::IPv6(ends) => Ok(between!(ends)),
        v2::Addresses::Unspecified | v2::Addresses::Unix(_) => Ok(unknown()),
    }
}

async fn read_more(stream: &mut (impl AsyncRead + Unpin), bytes: &mut Vec<u8>, count: usize) -> io::Result<()> {
    let start = bytes.len();
    bytes.resize(start + count, 0);
    stream.read_exact(&mut bytes[start..]).await.map(drop)
}
