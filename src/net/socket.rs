//! The socket loop. Each round reads what the socket has, handles it, lets the protocol
//! do its other work, and writes once. The read buffer belongs to the thread, so an idle connection holds none.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Protocol;
use crate::sys::clock::{Instant, Sleep};

const READ_SIZE: usize = 256 * 1024;
/// A protocol can ask for up to this much at once. Only a few connections at a time get more than [`READ_SIZE`].
const LONG_READ_SIZE: usize = 1 << 20;
static LONG_READS: Semaphore = Semaphore::const_new(8);
/// A smaller unused end of the input is kept until the rest arrives.
const LONG_PARTIAL: usize = 16 * 1024;
/// After moving this much, a connection lets the others have the thread.
pub(super) const FAIR_SHARE: usize = 256 * 1024;
pub(super) const MAX_ROUNDS: usize = 16;
/// A busy connection makes the runtime look for other sockets' events after this many turns.
const TURNS_PER_IO_CHECK: u64 = 4;
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

thread_local! {
    static READ_BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Frees the buffers that this thread's connections read into and write from. The next to need one makes another.
pub fn drop_socket_buffers() {
    super::outbox::drop_spare();
    READ_BUFFER.take();
}

enum Pause {
    Yield,
    Finished,
}

struct Socket<S, P> {
    stream: S,
    connection: P,
    /// Input that has been read and not yet handled.
    leftover: Vec<u8>,
    /// Held until all the input of a long read has been handled.
    long_read: Option<SemaphorePermit<'static>>,
    /// The stream has been written to since it was last flushed.
    unflushed: bool,
    /// The stream has failed, and is no longer used.
    is_lost: bool,
    timer: Option<Sleep>,
}

/// Serves one client with the protocol that `begin` makes. It is made here so that the task has room for it only once.
pub fn serve<S: AsyncRead + AsyncWrite + Unpin, P: Protocol>(
    stream: S,
    begin: impl FnOnce(Instant) -> P,
) -> impl Future<Output = ()> {
    serve_until_lost(stream, begin).map(drop)
}

/// As [`serve`]. Returns the protocol if the socket fails, or the client closes it.
pub(super) async fn serve_until_lost<S: AsyncRead + AsyncWrite + Unpin, P: Protocol>(
    stream: S,
    begin: impl FnOnce(Instant) -> P,
) -> Option<P> {
    let connection = begin(Instant::now());
    let mut socket = Socket {
        stream,
        connection,
        leftover: Vec::new(),
        long_read: None,
        unflushed: false,
        is_lost: false,
        timer: None,
    };
    for turn in 0.. {
        match poll_fn(|context| socket.poll(context)).await {
            Ok(Pause::Yield) => take_turns(turn).await,
            Ok(Pause::Finished) => break,
            Err(error) => {
                socket.connection.lost(&error);
                socket.is_lost = socket.connection.go_on_alone();
                if !socket.is_lost {
                    return Some(socket.connection);
                }
            }
        }
    }
    Box::pin(crate::sys::clock::timeout(SHUTDOWN_TIMEOUT, socket.stream.shutdown())).await.ok();
    None
}

/// Lets other tasks have the thread, after a connection's `turn`.
pub(super) async fn take_turns(turn: u64) {
    if turn.is_multiple_of(TURNS_PER_IO_CHECK) { tokio::task::yield_now().await } else { requeue_task().await }
}

/// Goes to the back of the run queue. Unlike `yield_now`, this lets an idle thread take the task
/// over while this one serves the consumers that the task has woken.
async fn requeue_task() {
    let mut stepped = false;
    poll_fn(|context| {
        if std::mem::replace(&mut stepped, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

impl<S: AsyncRead + AsyncWrite + Unpin, P: Protocol> Socket<S, P> {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Pause>> {
        let mut moved = 0;
        for _ in 0..MAX_ROUNDS {
            let now = Instant::now();
            self.connection.begin_round(now);
            let read = self.read(context, now)?;
            self.connection.advance(now);
            let written = self.write(context)?;
            if self.connection.is_finished(now) {
                return Poll::Ready(Ok(Pause::Finished));
            }
            moved += read + written;
            if moved >= FAIR_SHARE || self.connection.has_had_its_share() {
                break;
            }
            let busy = read > 0 || self.connection.has_more_to_do(written > 0);
            if !busy && self.poll_timer(context).is_pending() && self.connection.register_waker(context.waker()) {
                return Poll::Pending;
            }
        }
        Poll::Ready(Ok(Pause::Yield))
    }

    /// Handles what has arrived, and returns how many bytes that was.
    fn read(&mut self, context: &mut Context<'_>, now: Instant) -> io::Result<usize> {
        if !self.connection.wants_input() || self.is_lost {
            return Ok(0);
        }
        let kept = self.leftover.len();
        if self.connection.take_interruption() && kept > 0 {
            let used = self.connection.input(&self.leftover, now);
            self.leftover = self.leftover.split_off(used);
            return Ok(used.max(1));
        }
        let wanted = self.connection.batch_size().min(LONG_READ_SIZE);
        self.long_read = None;
        let permit = if wanted > READ_SIZE { LONG_READS.try_acquire().ok() } else { None };
        let size = if permit.is_some() { wanted } else { READ_SIZE };
        READ_BUFFER.with_borrow_mut(|buffer| {
            if buffer.len() <= kept + size {
                *buffer = vec![0; kept + size.next_power_of_two() + LONG_PARTIAL];
            }
            let mut space = ReadBuf::new(&mut buffer[kept..kept + size]);
            if Pin::new(&mut self.stream).poll_read(context, &mut space)?.is_pending() {
                return Ok(0);
            }
            // TLS gives a record at a time. The end of the stream, or an error, is met again by the next round's read.
            let mut read = 0;
            while std::mem::replace(&mut read, space.filled().len()) < read
                && space.remaining() > 0
                && let Poll::Ready(Ok(())) = Pin::new(&mut self.stream).poll_read(context, &mut space)
            {}
            self.long_read = permit.filter(|_| space.filled().len() > READ_SIZE);
            if read == 0 {
                return if self.connection.end_input() { Ok(0) } else { Err(io::ErrorKind::UnexpectedEof.into()) };
            }
            buffer[..kept].copy_from_slice(&self.leftover);
            self.connection.received(read);
            let end = kept + read;
            let used = self.connection.input(&buffer[..end], now);
            let replacement = if end - used > LONG_PARTIAL {
                self.connection.input_partial(&mut buffer[used..=end], now)
            } else {
                None
            };
            self.leftover = replacement.unwrap_or_else(|| buffer[used..end].to_vec());
            Ok(read)
        })
    }

    /// Writes until the outbox is empty or the socket is full, and returns how many bytes went.
    fn write(&mut self, context: &mut Context<'_>) -> io::Result<usize> {
        let outbox = self.connection.outbox();
        if self.is_lost {
            return Ok(outbox.take().iter().map(|part| part.len()).sum());
        }
        let mut total = 0;
        while !outbox.is_empty() {
            let mut slices = [IoSlice::new(&[]); 64];
            let written = match outbox.slices(&mut slices) {
                1 => Pin::new(&mut self.stream).poll_write(context, &slices[0]),
                count => Pin::new(&mut self.stream).poll_write_vectored(context, &slices[..count]),
            };
            match written? {
                Poll::Pending => {
                    outbox.shrink();
                    break;
                }
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(written) => {
                    outbox.advance(written);
                    total += written;
                }
            }
        }
        if total > 0 || self.unflushed {
            self.unflushed = Pin::new(&mut self.stream).poll_flush(context)?.is_pending();
            self.connection.sent(total);
            if !self.connection.is_in_lockstep() {
                crate::sys::net::expect_no_answer();
            }
        }
        Ok(total)
    }

    fn poll_timer(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let Some(deadline) = self.connection.deadline() else {
            self.timer = None;
            return Poll::Pending;
        };
        let timer = self.timer.get_or_insert_with(|| crate::sys::clock::sleep_until(deadline));
        if deadline != timer.deadline() {
            timer.reset(deadline);
        }
        Pin::new(timer).poll(context)
    }
}
