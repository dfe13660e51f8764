//! A client's connection to a node that is not the leader: its bytes go on to the leader unread.
//!
//! Only whole frames come back, so that this node can always close the client properly itself.

use std::time::Duration;

use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::RelayFraming;
use crate::broker::CloseReason;
use crate::sys::clock::timeout;

/// A buffer starts small, and doubles up to the largest while reads fill it.
const SMALLEST_READ: usize = 2 << 10;
const LARGEST_READ: usize = 128 << 10;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

/// Bytes on their way from one stream to another. Its methods can be cancelled and called again.
#[derive(Default)]
struct RelayBuffer {
    bytes: Vec<u8>,
    /// The bytes before `ready` are to be written, and those before `written` have been.
    written: usize,
    ready: usize,
    room: usize,
}

impl RelayBuffer {
    /// Returns false at the end of the stream.
    async fn fill(&mut self, source: &mut (impl AsyncRead + Unpin)) -> io::Result<bool> {
        self.bytes.reserve(self.room.max(SMALLEST_READ));
        let read = source.read_buf(&mut self.bytes).await?;
        self.room = (2 * read).max(self.room / 2).min(LARGEST_READ);
        Ok(read > 0)
    }

    async fn drain(&mut self, sink: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        while self.written < self.ready {
            match sink.write(&self.bytes[self.written..self.ready]).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => self.written += written,
            }
        }
        self.bytes.drain(..self.ready);
        self.written = 0;
        self.ready = 0;
        if self.bytes.is_empty() && self.bytes.capacity() > 8 * self.room.max(SMALLEST_READ) {
            self.bytes = Vec::new();
        }
        sink.flush().await
    }
}

/// Carries bytes both ways until either end goes, or until `interrupted` gives a reason to close the client.
pub async fn relay<F: RelayFraming>(
    client: impl AsyncRead + AsyncWrite,
    leader: impl AsyncRead + AsyncWrite,
    interrupted: impl Future<Output = CloseReason>,
) {
    let (mut from_client, mut to_client) = io::split(client);
    let (mut from_leader, mut to_leader) = io::split(leader);
    let mut up = RelayBuffer::default();
    let mut down = RelayBuffer::default();
    let mut closed = false;
    let upstream = async {
        while let Ok(true) = up.fill(&mut from_client).await {
            up.ready = up.bytes.len();
            if up.drain(&mut to_leader).await.is_err() {
                return std::future::pending().await;
            }
        }
        // The leader hangs up in turn, after what it still has to say.
        to_leader.shutdown().await.ok();
        crate::sys::clock::sleep(CLOSE_TIMEOUT).await;
    };
    // TLS tells a leader that meant to hang up from one that died, which is an error.
    let downstream = async {
        while down.fill(&mut from_leader).await? {
            let (length, closes) = F::whole_frames(&down.bytes[down.ready..]);
            down.ready += length;
            closed |= closes;
            if down.drain(&mut to_client).await.is_err() {
                break;
            }
        }
        io::Result::Ok(())
    };
    let reason = tokio::select! {
        () = upstream => return,
        ended = downstream => ended.err().map(|_| CloseReason::LeaderChanged),
        reason = interrupted => Some(reason),
    };
    drop((from_leader, to_leader));
    let close_client = async {
        if let Some(reason) = reason.filter(|_| !closed) {
            down.bytes.truncate(down.ready);
            F::write_close(reason, &mut down.bytes);
            down.ready = down.bytes.len();
            // A client that is stuck writing may not read until it has finished.
            tokio::try_join!(down.drain(&mut to_client), await_answer(&mut from_client, F::close_answer()))?;
        }
        down.drain(&mut to_client).await?;
        to_client.shutdown().await
    };
    timeout(CLOSE_TIMEOUT, close_client).await.ok();
}

/// Hanging up on unread input would reset the socket, and the client might never see why it was closed.
async fn await_answer(client: &mut (impl AsyncRead + Unpin), answer: Vec<u8>) -> io::Result<()> {
    let mut input = RelayBuffer::default();
    while !input.bytes.ends_with(&answer) {
        input.bytes.drain(..input.bytes.len().saturating_sub(answer.len()));
        if !input.fill(client).await? {
            break;
        }
    }
    Ok(())
}
