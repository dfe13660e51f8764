//! The first bytes of a connection between nodes, which come before TLS and choose the protocol's version.
//!
//! | From | Bytes |
//! |---|---|
//! | The caller | [`MAGIC`], the oldest and the newest version that it speaks, and the connection's [`ConnectionKind`] |
//! | The listener | [`MAGIC`], its own two versions, and its [`KeyOffer`] |
//!
//! Both use the highest version that they share. The magic and the versions never change their form, so that any two
//! nodes can say why they refuse each other.

use std::fmt;
use std::io::{self, ErrorKind};

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::admission::PeerRefusal;
use super::stream::BufferedSocket;
use super::tls::KeyOffer;
use crate::sys::net::TcpStream;

/// The newest version rises with any change to the messages. A release also speaks the version of the one before it.
pub const PROTOCOLS: ProtocolRange = ProtocolRange { oldest: 2, newest: 2 + cfg!(feature = "next-version") as u32 };
const MAGIC: &[u8; 7] = b"LEVERET";
const READ_BUFFER: usize = 128 << 10;

/// The versions of the cluster protocol that a node speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProtocolRange {
    pub oldest: u32,
    pub newest: u32,
}

impl ProtocolRange {
    fn highest_shared_with(self, other: Self) -> Option<u32> {
        Some(self.newest.min(other.newest)).filter(|version| *version >= self.oldest.max(other.oldest))
    }
}

impl fmt::Display for ProtocolRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { oldest, newest } = self;
        if oldest == newest { write!(f, "{oldest}") } else { write!(f, "{oldest} to {newest}") }
    }
}

/// Which of the listener's threads serve a connection, its handshake included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConnectionKind {
    Raft = 0,
    /// Forwarded clients and commands. Users decide how many there are, so they stay off Raft's thread.
    Clients = 1,
}

impl ConnectionKind {
    /// Raft's connections get the larger buffer, since there are few of them.
    pub fn buffered(self, socket: TcpStream) -> BufferedSocket {
        BufferedSocket::with_capacity(if self == Self::Raft { READ_BUFFER } else { READ_BUFFER / 4 }, socket)
    }
}

/// The opening as one end has seen it. Anyone on the way could have changed it, so the ends compare theirs inside TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConnectionOpening {
    pub caller: ProtocolRange,
    pub listener: ProtocolRange,
    pub version: u32,
    pub kind: ConnectionKind,
}

pub async fn call(socket: &mut TcpStream, kind: ConnectionKind) -> io::Result<(ConnectionOpening, KeyOffer)> {
    write(socket, &[kind as u8]).await?;
    let listener = read_versions(socket).await?;
    let version = agree_with(listener)?;
    let mut keys = KeyOffer::default();
    socket.read_exact(&mut keys.salt).await?;
    socket.read_exact(keys.fingerprints.as_flattened_mut()).await?;
    Ok((ConnectionOpening { caller: PROTOCOLS, listener, version, kind }, keys))
}

pub async fn answer(socket: &mut TcpStream, keys: &KeyOffer) -> io::Result<ConnectionOpening> {
    let caller = read_versions(socket).await?;
    write(socket, &[&keys.salt, keys.fingerprints.as_flattened()].concat()).await?;
    let version = agree_with(caller)?;
    let kind = socket.read_u8().await?;
    let kind = [ConnectionKind::Raft, ConnectionKind::Clients].into_iter().find(|known| *known as u8 == kind);
    Ok(ConnectionOpening { caller, listener: PROTOCOLS, version, kind: kind.ok_or_else(not_a_node)? })
}

async fn write(socket: &mut TcpStream, rest: &[u8]) -> io::Result<()> {
    let versions = [PROTOCOLS.oldest, PROTOCOLS.newest].map(u32::to_be_bytes);
    socket.write_all(&[MAGIC, versions.as_flattened(), rest].concat()).await
}

async fn read_versions(socket: &mut TcpStream) -> io::Result<ProtocolRange> {
    let mut magic = [0; MAGIC.len()];
    socket.read_exact(&mut magic).await?;
    if magic != *MAGIC {
        return Err(not_a_node());
    }
    Ok(ProtocolRange { oldest: socket.read_u32().await?, newest: socket.read_u32().await? })
}

fn agree_with(other: ProtocolRange) -> io::Result<u32> {
    PROTOCOLS.highest_shared_with(other).ok_or_else(|| io::Error::other(PeerRefusal::OtherVersion(other)))
}

fn not_a_node() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "it does not speak the cluster protocol")
}

#[cfg(test)]
mod tests {
    use super::ProtocolRange;

    #[test]
    fn two_nodes_use_the_highest_version_that_both_speak() {
        let range = |(oldest, newest)| ProtocolRange { oldest, newest };
        for (one, other, shared) in [((2, 2), (2, 3), Some(2)), ((2, 4), (3, 5), Some(4)), ((2, 3), (4, 5), None)] {
            assert_eq!(range(one).highest_shared_with(range(other)), shared);
            assert_eq!(range(other).highest_shared_with(range(one)), shared);
        }
    }
}
