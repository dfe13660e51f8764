//! A client's connection to a node that is not the leader: its bytes go on to the leader unread.
//!
//! Only whole frames come back, so that this node can always close the client properly itself.

use std::time::Duration;

use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::broker::CloseReason;
use crate::protocol::amqp091::codec::ProtocolError;
use crate::protocol::amqp091::codec::frame::{Frame, FrameKind};
use crate::protocol::amqp091::codec::method::{self, ConnectionClose, ConnectionCloseOk};
use crate::sys::clock::timeout;

/// A buffer starts small, and doubles up to the largest while reads fill it.
const SMALLEST_READ: usize = 2 << 10;
const LARGEST_READ: usize = 128 << 10;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

/// Bytes on their way from one stream to another. Its methods can be cancelled and called again.
#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    /// The bytes before `ready` are to be written, and those before `written` have been.
    written: usize,
    ready: usize,
    room: usize,
}

impl Buffer {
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
        (self.written, self.ready) = (0, 0);
        if self.bytes.is_empty() && self.bytes.capacity() > 8 * self.room.max(SMALLEST_READ) {
            self.bytes = Vec::new();
        }
        sink.flush().await
    }

    /// Makes the whole frames ready. Returns whether the broker has said its last with them.
    fn take_frames(&mut self) -> bool {
        let mut last = false;
        while let Some(frame) = Frame::parse(&self.bytes[self.ready..], u32::MAX as usize).transpose() {
            // The one thing that a broker sends outside a frame is its protocol header, before it hangs up.
            let Ok(frame) = frame else {
                self.ready = self.bytes.len();
                return true;
            };
            last |= (frame.kind, frame.channel) == (FrameKind::Method, 0)
                && [ConnectionClose::ID, ConnectionCloseOk::ID].contains(&method::id_of(frame.payload));
            self.ready += frame.size();
        }
        last
    }
}

/// Carries bytes both ways until either end goes, or until `interrupted` gives a reason to close the client.
pub async fn relay(
    client: impl AsyncRead + AsyncWrite,
    leader: impl AsyncRead + AsyncWrite,
    interrupted: impl Future<Output = CloseReason>,
) {
    let ((mut from_client, mut to_client), (mut from_leader, mut to_leader)) = (io::split(client), io::split(leader));
    let (mut up, mut down, mut closed) = (Buffer::default(), Buffer::default(), false);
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
            closed |= down.take_frames();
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
    let farewell = async {
        if let Some(reason) = reason.filter(|_| !closed) {
            down.bytes.truncate(down.ready);
            let reason = ProtocolError::from(reason);
            let text = reason.reply_text();
            ConnectionClose { code: reason.code as u16, text: text.as_bytes(), class: 0, method: 0 }
                .write(0, &mut down.bytes);
            down.ready = down.bytes.len();
            // A client that is stuck writing may not read until it has finished.
            tokio::try_join!(down.drain(&mut to_client), await_close_ok(&mut from_client))?;
        }
        down.drain(&mut to_client).await?;
        to_client.shutdown().await
    };
    timeout(CLOSE_TIMEOUT, farewell).await.ok();
}

/// Hanging up on unread input would reset the socket, and the client might never see why it was closed.
async fn await_close_ok(client: &mut (impl AsyncRead + Unpin)) -> io::Result<()> {
    let (mut answer, mut input) = (Vec::new(), Buffer::default());
    ConnectionCloseOk {}.write(0, &mut answer);
    while !input.bytes.ends_with(&answer) {
        input.bytes.drain(..input.bytes.len().saturating_sub(answer.len()));
        if !input.fill(client).await? {
            break;
        }
    }
    Ok(())
}
