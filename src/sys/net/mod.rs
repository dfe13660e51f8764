//! TCP sockets, and the control socket. Every TCP stream sends without delay.

mod busy_poll;
mod control;

use std::io::{self, IoSlice};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::pin::Pin;
use std::task::{Context, Poll};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpSocket;

pub use busy_poll::{await_quick_answer, expect_no_answer};
pub use control::ControlSocket;

#[cfg(feature = "simulator")]
use super::simulated::network;

const BACKLOG: u32 = 4096;
/// Clients may not take the last descriptors, which the store and the operator need.
const SPARE_DESCRIPTORS: u64 = 32;

/// Evaluates `$action` for the socket inside, whether it is real or simulated.
macro_rules! with_socket {
    ($wrapper:expr, $socket:ident => $action:expr) => {
        match $wrapper {
            Self::Real($socket) => $action,
            #[cfg(feature = "simulator")]
            Self::Simulated($socket) => $action,
        }
    };
}

/// With this many descriptors open, clients are refused.
pub fn descriptors_for_clients() -> u64 {
    let limit = super::process::descriptor_limit();
    limit - SPARE_DESCRIPTORS.min(limit / 4)
}

/// Management may have half of the spare ones, so that a node that is full still answers its probes and its monitors.
pub fn descriptors_for_management() -> u64 {
    descriptors_for_clients().midpoint(super::process::descriptor_limit())
}

/// `::` stands for every address that the machine has, even if it has no IPv6.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    if_simulated!(host => network::bind(&host, address.port()).map(TcpListener::Simulated));
    let socket = match address.ip() {
        IpAddr::V4(_) => TcpSocket::new_v4()?,
        IpAddr::V6(ip) => match TcpSocket::new_v6() {
            Err(_) if ip.is_unspecified() => return bind((Ipv4Addr::UNSPECIFIED, address.port()).into()),
            Err(error) => return Err(error),
            Ok(socket) => {
                SockRef::from(&socket).set_only_v6(false)?;
                socket
            }
        },
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG).map(TcpListener::Real)
}

pub enum TcpListener {
    Real(tokio::net::TcpListener),
    #[cfg(feature = "simulator")]
    Simulated(network::SimulatedListener),
}

impl TcpListener {
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        with_socket!(self, listener => listener.local_addr())
    }

    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        match self {
            Self::Real(listener) => loop {
                let (stream, remote) = listener.accept().await?;
                // A socket that fails this is closed already.
                if stream.set_nodelay(true).is_ok() {
                    return Ok((TcpStream::Real(stream), remote));
                }
            },
            #[cfg(feature = "simulator")]
            Self::Simulated(listener) => {
                let stream = listener.accept().await;
                let remote = stream.peer_addr()?;
                Ok((TcpStream::Simulated(stream), remote))
            }
        }
    }

    /// Has the caller's runtime poll it from now on. See [`TcpStream::move_to_this_runtime`].
    pub fn move_to_this_runtime(self) -> io::Result<Self> {
        match self {
            Self::Real(listener) => tokio::net::TcpListener::from_std(listener.into_std()?).map(Self::Real),
            #[cfg(feature = "simulator")]
            simulated => Ok(simulated),
        }
    }
}

#[derive(Debug)]
pub enum TcpStream {
    Real(tokio::net::TcpStream),
    #[cfg(feature = "simulator")]
    Simulated(network::SimulatedStream),
}

impl TcpStream {
    /// `address` is `HOST:PORT`.
    pub async fn connect(address: &str) -> io::Result<Self> {
        if_simulated!(host => network::connect(&host, address).await.map(Self::Simulated));
        let stream = tokio::net::TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self::Real(stream))
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        with_socket!(self, stream => stream.local_addr())
    }

    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        with_socket!(self, stream => stream.peer_addr())
    }

    /// Descriptors are given out lowest first, so a socket's number tells how many are in use.
    pub fn is_within(&self, descriptors: u64) -> bool {
        match self {
            Self::Real(stream) => (stream.as_raw_fd() as u64) < descriptors,
            #[cfg(feature = "simulator")]
            Self::Simulated(_) => true,
        }
    }

    /// Calls `note` if a read or a write has been done.
    #[inline]
    fn noted<T>(&self, outcome: Poll<T>, note: fn(RawFd)) -> Poll<T> {
        if let (Self::Real(stream), true) = (self, outcome.is_ready()) {
            note(stream.as_raw_fd());
        }
        outcome
    }

    /// A socket is polled by the runtime that it is registered with, whichever task reads it. This registers it
    /// with the caller's.
    pub fn move_to_this_runtime(self) -> io::Result<Self> {
        match self {
            Self::Real(stream) => tokio::net::TcpStream::from_std(stream.into_std()?).map(Self::Real),
            #[cfg(feature = "simulator")]
            simulated => Ok(simulated),
        }
    }
}

impl AsyncRead for TcpStream {
    #[inline]
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let own = self.get_mut();
        let read = with_socket!(own, stream => Pin::new(stream).poll_read(context, buffer));
        own.noted(read, busy_poll::note_read)
    }
}

impl AsyncWrite for TcpStream {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let own = self.get_mut();
        let written = with_socket!(own, stream => Pin::new(stream).poll_write(context, bytes));
        own.noted(written, busy_poll::note_write)
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let own = self.get_mut();
        let written = with_socket!(own, stream => Pin::new(stream).poll_write_vectored(context, parts));
        own.noted(written, busy_poll::note_write)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        with_socket!(self.get_mut(), stream => Pin::new(stream).poll_flush(context))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        with_socket!(self.get_mut(), stream => Pin::new(stream).poll_shutdown(context))
    }
}
