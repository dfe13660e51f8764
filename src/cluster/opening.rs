//! The first bytes of a connection between nodes, which come before TLS.
//!
//! | From | Bytes |
//! |---|---|
//! | The caller | [`MAGIC`], its version, and the connection's [`ConnectionKind`] |
//! | The listener | [`MAGIC`], its version, and the salt of its key |
//!
//! The first two fields never change, so that nodes of any two versions can say why they refuse each other.

use std::io::{self, ErrorKind};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::tls::Salt;
use super::wire::VERSION;
use crate::sys::net::TcpStream;

const MAGIC: &[u8; 7] = b"LEVERET";
/// The first byte of a TLS alert and of a TLS handshake. Version 1 of the protocol began with TLS.
const TLS_RECORDS: [u8; 2] = [0x15, 0x16];

/// Which of the listener's threads serve a connection, its handshake included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectionKind {
    Raft = 0,
    /// Forwarded clients and commands. Users decide how many there are, so they stay off Raft's thread.
    Clients = 1,
}

/// The other end is a node, and speaks another version of the protocol.
#[derive(Debug, thiserror::Error)]
#[error("it speaks {0}, and this node speaks {VERSION}: stop every node, and start them all with one version")]
pub struct OtherVersion(String);

/// Returns the listener's salt.
pub async fn call(socket: &mut TcpStream, kind: ConnectionKind) -> io::Result<Salt> {
    write(socket, &[kind as u8]).await?;
    check(read_version(socket).await?)?;
    let mut salt = Salt::default();
    socket.read_exact(&mut salt).await?;
    Ok(salt)
}

pub async fn answer(socket: &mut TcpStream, salt: &Salt) -> io::Result<ConnectionKind> {
    let version = read_version(socket).await?;
    write(socket, salt).await?;
    check(version)?;
    let kind = socket.read_u8().await?;
    [ConnectionKind::Raft, ConnectionKind::Clients]
        .into_iter()
        .find(|known| *known as u8 == kind)
        .ok_or_else(not_a_node)
}

async fn write(socket: &mut TcpStream, rest: &[u8]) -> io::Result<()> {
    socket.write_all(&[&MAGIC[..], &VERSION.to_be_bytes(), rest].concat()).await
}

async fn read_version(socket: &mut TcpStream) -> io::Result<u32> {
    let mut magic = [0; MAGIC.len()];
    socket.read_exact(&mut magic).await?;
    if TLS_RECORDS.contains(&magic[0]) {
        return Err(io::Error::other(OtherVersion("cluster protocol 1, or is some other user of TLS".into())));
    } else if magic != *MAGIC {
        return Err(not_a_node());
    }
    socket.read_u32().await
}

fn check(version: u32) -> io::Result<()> {
    if version == VERSION { Ok(()) } else { Err(io::Error::other(OtherVersion(format!("cluster protocol {version}")))) }
}

fn not_a_node() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "it does not speak the cluster protocol")
}
