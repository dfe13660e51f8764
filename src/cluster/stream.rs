//! A connection between two nodes, once both have proved the secret.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio_rustls::TlsStream;

use crate::sys::net::TcpStream;

/// TLS reads a few KiB at a time, so a buffer below it saves most system calls.
pub type BufferedSocket = BufReader<TcpStream>;

pub struct NodeStream {
    tls: TlsStream<BufferedSocket>,
    version: u32,
}

impl NodeStream {
    pub(super) fn new(mut tls: TlsStream<BufferedSocket>, version: u32) -> Self {
        // By default, TLS would make four system calls of a slice.
        let limit = Some(super::wire::SLICE + (4 << 10));
        match &mut tls {
            TlsStream::Client(tls) => tls.get_mut().1.set_buffer_limit(limit),
            TlsStream::Server(tls) => tls.get_mut().1.set_buffer_limit(limit),
        }
        Self { tls, version }
    }

    /// The version of the cluster protocol that the two ends have agreed on.
    pub fn version(&self) -> u32 {
        self.version
    }
}

impl AsyncRead for NodeStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tls).poll_read(context, buffer)
    }
}

impl AsyncWrite for NodeStream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tls).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tls).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.tls.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tls).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tls).poll_shutdown(context)
    }
}
