//! Carrying a session link between two nodes, over one stream after another.
//!
//! Each end counts the messages that it has received, and keeps those that it has sent until the other has counted
//! them. So a stream that breaks costs no client its connection. On a stream, a message is:
//!
//! | bytes | field |
//! |---|---|
//! | 8 | how many messages its sender has received |
//! | 8, 8 | the lengths of the next two fields, which are both 0 in a keepalive |
//! | any | the message in postcard |
//! | any | its payload |

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, mpsc};

use super::messages::{Carried, LinkSender};
use crate::net::Outbox;
use crate::sys::clock::sleep;

const HEAD_SIZE: usize = 24;
/// No message is longer, nor any payload.
const MAX_LENGTH: u64 = 4 << 30;
/// After this many bytes the sender is told at once, so that it can free them.
const COUNT_EVERY: usize = 1 << 20;
/// About how much is written at a time.
const BATCH_BYTES: usize = 256 << 10;
/// A smaller part is copied, so that it shares a system call with its neighbours.
const BY_REFERENCE: usize = 4096;
const KEEPALIVES_PER_SILENCE: u32 = 6;

struct SentMessage {
    encoded: Vec<u8>,
    payload: Vec<Bytes>,
}

/// One end of a link, which sends messages of the type `Out`.
pub struct Carrier<Out> {
    outgoing: mpsc::UnboundedReceiver<Out>,
    uncounted: VecDeque<SentMessage>,
    /// How many messages came before those.
    counted: u64,
    received: u64,
}

/// What the reading and the writing of one stream share.
#[derive(Default)]
struct StreamCounts {
    received: AtomicU64,
    counted: AtomicU64,
    has_heard: AtomicBool,
    count_is_due: Notify,
}

impl<Out: Carried + 'static> Carrier<Out> {
    pub fn new() -> (Self, LinkSender<Out>) {
        let (sender, outgoing) = mpsc::unbounded_channel();
        let carrier = Self { outgoing, uncounted: VecDeque::new(), counted: 0, received: 0 };
        (carrier, Arc::new(move |message| drop(sender.send(message))))
    }

    /// How many messages have been delivered. The other end needs this to begin a stream.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// Carries messages both ways until the stream fails, or is silent for `silence`. The other end has `counted`
    /// messages so far. The future may be dropped at any time.
    pub async fn run<In: Carried>(
        &mut self,
        stream: impl AsyncRead + AsyncWrite,
        counted: u64,
        silence: Duration,
        deliver: &(dyn Fn(In) + Send + Sync),
    ) -> io::Error {
        let (reader, writer) = tokio::io::split(stream);
        let counts =
            StreamCounts { received: self.received.into(), counted: counted.into(), ..StreamCounts::default() };
        let Self { outgoing, uncounted, counted, received } = self;
        let mut sending = Sending { outgoing, uncounted, counted, counts: &counts, outbox: Outbox::default() };
        let watch = async {
            let mut silent_ticks = 0;
            while silent_ticks < KEEPALIVES_PER_SILENCE {
                sleep(silence / KEEPALIVES_PER_SILENCE).await;
                silent_ticks = if counts.has_heard.swap(false, Relaxed) { 0 } else { silent_ticks + 1 };
                counts.count_is_due.notify_one();
            }
        };
        tokio::select! {
            Err(error) = receive(reader, received, &counts, deliver) => error,
            Err(error) = sending.run(writer) => error,
            () = watch => io::ErrorKind::TimedOut.into(),
        }
    }
}

async fn receive<In: Carried>(
    reader: impl AsyncRead,
    received: &mut u64,
    counts: &StreamCounts,
    deliver: &(dyn Fn(In) + Send + Sync),
) -> io::Result<()> {
    let mut reader = std::pin::pin!(reader);
    let mut uncounted_bytes = 0;
    loop {
        let mut head = [0; HEAD_SIZE];
        reader.read_exact(&mut head).await?;
        counts.has_heard.store(true, Relaxed);
        let mut head = &head[..];
        counts.counted.store(head.get_u64(), Relaxed);
        let encoded = read(&mut reader, head.get_u64(), counts).await?;
        let payload = read(&mut reader, head.get_u64(), counts).await?;
        if encoded.is_empty() {
            continue;
        }
        uncounted_bytes += encoded.len() + payload.len();
        let mut message: In = postcard::from_bytes(&encoded).map_err(io::Error::other)?;
        message.set_payload(payload.into());
        deliver(message);
        *received += 1;
        counts.received.store(*received, Relaxed);
        if uncounted_bytes >= COUNT_EVERY {
            uncounted_bytes = 0;
            counts.count_is_due.notify_one();
        }
    }
}

async fn read(reader: &mut (impl AsyncRead + Unpin), length: u64, counts: &StreamCounts) -> io::Result<Vec<u8>> {
    if length > MAX_LENGTH {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a message on a session link is too long"));
    }
    let length = length as usize;
    let mut bytes = Vec::with_capacity(length);
    while bytes.len() < length {
        let missing = length - bytes.len();
        if reader.read_buf(&mut (&mut bytes).limit(missing)).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        counts.has_heard.store(true, Relaxed);
    }
    Ok(bytes)
}

struct Sending<'a, Out> {
    outgoing: &'a mut mpsc::UnboundedReceiver<Out>,
    uncounted: &'a mut VecDeque<SentMessage>,
    counted: &'a mut u64,
    counts: &'a StreamCounts,
    outbox: Outbox,
}

impl<Out: Carried> Sending<'_, Out> {
    async fn run(&mut self, writer: impl AsyncWrite) -> io::Result<()> {
        let mut writer = std::pin::pin!(writer);
        self.forget_counted();
        for message in &*self.uncounted {
            write_message(&mut self.outbox, message, self.counts);
        }
        loop {
            while !self.outbox.is_empty() {
                let mut slices = [IoSlice::new(&[]); 64];
                let count = self.outbox.slices(&mut slices);
                match writer.write_vectored(&slices[..count]).await? {
                    0 => return Err(io::ErrorKind::WriteZero.into()),
                    written => self.outbox.advance(written),
                }
            }
            writer.flush().await?;
            self.forget_counted();
            tokio::select! {
                biased;
                Some(message) = self.outgoing.recv() => self.add(message)?,
                () = self.counts.count_is_due.notified() => {
                    write_message(&mut self.outbox, &SentMessage { encoded: Vec::new(), payload: Vec::new() }, self.counts);
                }
            }
            while self.outbox.len() < BATCH_BYTES
                && let Ok(message) = self.outgoing.try_recv()
            {
                self.add(message)?;
            }
        }
    }

    fn add(&mut self, mut message: Out) -> io::Result<()> {
        let payload = message.take_payload();
        let message = SentMessage { encoded: postcard::to_stdvec(&message).map_err(io::Error::other)?, payload };
        write_message(&mut self.outbox, &message, self.counts);
        self.uncounted.push_back(message);
        Ok(())
    }

    fn forget_counted(&mut self) {
        while *self.counted < self.counts.counted.load(Relaxed) && self.uncounted.pop_front().is_some() {
            *self.counted += 1;
        }
    }
}

fn write_message(outbox: &mut Outbox, message: &SentMessage, counts: &StreamCounts) {
    let buffer = outbox.buffer();
    buffer.put_u64(counts.received.load(Relaxed));
    buffer.put_u64(message.encoded.len() as u64);
    buffer.put_u64(message.payload.iter().map(|part| part.len() as u64).sum());
    buffer.extend_from_slice(&message.encoded);
    for part in &message.payload {
        if part.len() < BY_REFERENCE {
            outbox.buffer().extend_from_slice(part);
        } else {
            outbox.push_shared(part.clone());
        }
    }
}
