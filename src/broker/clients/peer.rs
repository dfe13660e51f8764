//! Where a client connects from, and what its TLS handshake showed.

use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::audit::{Actor, Interface};

/// The two ends of a client's socket. Its clones share their memory, since a connection keeps several.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Peer(Arc<SocketEnds>);

impl Deref for Peer {
    type Target = SocketEnds;

    fn deref(&self) -> &SocketEnds {
        &self.0
    }
}

impl DerefMut for Peer {
    fn deref_mut(&mut self) -> &mut SocketEnds {
        Arc::make_mut(&mut self.0)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SocketEnds {
    pub remote: SocketAddr,
    pub local: SocketAddr,
    pub tls: Option<Arc<TlsSession>>,
    /// A proxy has passed the client on without saying where it is, so `remote` is the proxy's.
    pub is_origin_unknown: bool,
    /// For the local end of a link, which has no socket: a number that no other has.
    #[serde(skip)]
    pub link: Option<u64>,
}

/// What a TLS handshake settled.
#[derive(Debug, Serialize, Deserialize)]
pub struct TlsSession {
    /// Such as `tlsv1.3`.
    pub protocol: String,
    pub cipher: String,
    /// The client's, if it showed one. It has been verified.
    pub certificate: Option<PeerCertificate>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PeerCertificate {
    pub subject: String,
    pub issuer: String,
    pub validity: String,
    /// Whom it logs in as, if it has the name that `tls_login_from` asks for.
    pub user: Option<String>,
}

impl Peer {
    /// An IPv4 address counts as itself, even if it has reached an IPv6 socket.
    pub fn new(remote: SocketAddr, local: SocketAddr) -> Self {
        let [remote, local] = [remote, local].map(|address| (address.ip().to_canonical(), address.port()).into());
        Self(Arc::new(SocketEnds { remote, local, tls: None, is_origin_unknown: false, link: None }))
    }

    pub fn of_link(number: u64) -> Self {
        let nowhere = (std::net::Ipv4Addr::UNSPECIFIED, 0).into();
        let mut peer = Self::new(nowhere, nowhere);
        peer.link = Some(number);
        peer
    }

    pub fn is_loopback(&self) -> bool {
        self.remote.ip().is_loopback() && !self.is_origin_unknown
    }

    pub fn actor<'a>(&self, user: &'a str, via: Interface) -> Actor<'a> {
        Actor { user, address: self.link.is_none().then_some(self.remote), via }
    }

    pub fn certificate(&self) -> Option<&PeerCertificate> {
        self.tls.as_ref()?.certificate.as_ref()
    }
}

/// The connection's name, as RabbitMQ writes it.
impl std::fmt::Display for Peer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.link {
            Some(number) => write!(f, "<link.{number}>"),
            None => write!(f, "{} -> {}", self.remote, self.local),
        }
    }
}
