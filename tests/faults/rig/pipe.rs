//! A client with one channel, fast enough to fill a disk, that keeps count of confirms.
//!
//! Its messages are numbered, and a body spells out its number and size, so any change to it shows.

use std::collections::VecDeque;
use std::ops::Range;

use amq_protocol::frame::WriteContext;
use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use lapin::BasicProperties;
use tokio::io::AsyncReadExt;

use crate::method;
use crate::support::wire::{BODY, HEADER, METHOD, NO_PROPERTIES, frame, header_frame};
use crate::support::{TestResult, Wire, within};

pub const PERSISTENT: &[u8] = &[0x10, 0, 2];
pub const TRANSIENT: &[u8] = NO_PROPERTIES;
const LABEL_SIZE: usize = 20;
/// Bulk work goes in batches of about this many bytes.
const BATCH_BYTES: usize = 1 << 20;

pub fn body(number: u64, size: usize) -> Vec<u8> {
    let mut body = format!("<{number:010}/{size:07}>").into_bytes().repeat(size.div_ceil(LABEL_SIZE));
    body.truncate(size);
    body
}

pub fn encode(properties: &BasicProperties) -> Vec<u8> {
    amq_protocol::protocol::basic::gen_properties(properties)(WriteContext::from(Vec::new())).unwrap().write
}

#[derive(Clone, Copy, Debug)]
pub struct Received {
    pub number: u64,
    pub size: usize,
    pub tag: u64,
    pub redelivered: bool,
}

pub struct Pipe {
    pub wire: Wire,
    input: BytesMut,
    output: Vec<u8>,
    pub published: u64,
    pub confirmed: u64,
    pub blocked: bool,
    replies: u64,
    /// The delivery whose content is arriving.
    arriving: Option<(Received, Vec<u8>)>,
    inbox: VecDeque<Received>,
}

impl Pipe {
    pub async fn open(url: &str) -> Result<Self> {
        Ok(Self {
            wire: Wire::open(url).await?,
            input: BytesMut::new(),
            output: Vec::new(),
            published: 0,
            confirmed: 0,
            blocked: false,
            replies: 0,
            arriving: None,
            inbox: VecDeque::new(),
        })
    }

    pub async fn confirming(url: &str) -> Result<Self> {
        let mut pipe = Self::open(url).await?;
        pipe.call(&method!(1, Confirm confirm::Select {})).await.map(|()| pipe)
    }

    pub async fn consuming(url: &str, queue: &str, prefetch: u16) -> Result<Self> {
        let mut pipe = Self::open(url).await?;
        pipe.consume(queue, prefetch).await.map(|()| pipe)
    }

    pub async fn consume(&mut self, queue: &str, prefetch: u16) -> TestResult {
        self.call(&method!(1, Basic basic::Qos { prefetch_count: prefetch })).await?;
        self.call(&method!(1, Basic basic::Consume { queue: queue.into(), consumer_tag: "c".into() })).await
    }

    /// Adds frames to those that go out before the next wait.
    pub fn push(&mut self, frames: &[u8]) {
        self.output.extend_from_slice(frames);
    }

    pub fn publish(&mut self, exchange: &str, key: &str, properties: &[u8], number: u64, size: usize) {
        let exchange = exchange.as_bytes();
        let key = key.as_bytes();
        let method = [&[0, 60, 0, 40, 0, 0, exchange.len() as u8], exchange, &[key.len() as u8], key, &[0]].concat();
        self.push(&frame(METHOD, 1, &method));
        self.push(&header_frame(1, size as u64, properties));
        body(number, size).chunks(100_000).for_each(|part| self.push(&frame(BODY, 1, part)));
        self.published += 1;
    }

    pub fn ack(&mut self, tag: u64, multiple: bool) {
        self.push(&frame(METHOD, 1, &[&[0, 60, 0, 80][..], &tag.to_be_bytes(), &[multiple.into()]].concat()));
    }

    pub async fn flush(&mut self) -> TestResult {
        self.wire.write(&std::mem::take(&mut self.output)).await
    }

    /// Sends what is waiting, and reads until `done`.
    pub async fn until(&mut self, done: impl Fn(&Self) -> bool) -> TestResult {
        self.flush().await?;
        while !done(self) {
            self.input.reserve(128 * 1024);
            let read = within("the broker to answer", self.wire.socket.read_buf(&mut self.input)).await??;
            ensure!(read > 0, "the broker hung up");
            while let Some(&[kind, _, _, ref size @ ..]) = self.input.first_chunk::<7>()
                && let size = u32::from_be_bytes(*size) as usize
                && self.input.len() >= size + 8
            {
                let payload = self.input.split_to(size + 8).freeze().slice(7..size + 7);
                self.take_frame(kind, payload)?;
            }
        }
        Ok(())
    }

    fn take_frame(&mut self, kind: u8, mut payload: Bytes) -> TestResult {
        if kind == METHOD {
            match (payload.get_u16(), payload.get_u16()) {
                (60, 80) => self.confirmed = payload.get_u64(),
                (60, 60) => {
                    payload.advance(1 + usize::from(payload[0]));
                    let tag = payload.get_u64();
                    let redelivered = payload.get_u8() == 1;
                    self.arriving = Some((Received { number: 0, size: 0, tag, redelivered }, Vec::new()));
                }
                (10, 60) => self.blocked = true,
                (10, 61) => self.blocked = false,
                (10, 50) | (20, 40) => bail!("closed with {}: {}", payload.get_u16(), payload.escape_ascii()),
                (60, 120) => panic!("a message was nacked"),
                _ => self.replies += 1,
            }
            return Ok(());
        }
        let (received, bytes) = self.arriving.as_mut().context("content without a delivery")?;
        if kind == HEADER {
            received.size = payload.slice(4..).get_u64() as usize;
            return Ok(());
        }
        bytes.extend_from_slice(&payload);
        if let Some((received, bytes)) = self.arriving.take_if(|(received, bytes)| bytes.len() >= received.size) {
            let number = bytes.get(1..11).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()).unwrap_or(0);
            assert!(bytes == body(number, received.size), "message {number} was altered");
            self.inbox.push_back(Received { number, ..received });
        }
        Ok(())
    }

    /// Sends a method, and waits for its reply.
    pub async fn call(&mut self, frames: &[u8]) -> TestResult {
        let before = self.replies;
        self.push(frames);
        self.until(|pipe| pipe.replies > before).await
    }

    pub async fn round_trip(&mut self) -> TestResult {
        self.call(&method!(1, Channel channel::Flow { active: true })).await
    }

    /// Sends the frames that `make` gives for each number, which have no reply, and waits until they are handled.
    pub async fn send_each(&mut self, numbers: Range<u64>, make: impl Fn(u64) -> Vec<u8>) -> TestResult {
        for number in numbers {
            self.push(&make(number));
            if number % 1000 == 999 {
                self.round_trip().await?;
            }
        }
        self.round_trip().await
    }

    /// Receives at least `count` deliveries, and leaves them unacknowledged.
    pub async fn hold(&mut self, count: u64) -> Result<Vec<Received>> {
        self.until(|pipe| pipe.inbox.len() as u64 >= count).await?;
        Ok(self.inbox.drain(..).collect())
    }

    pub async fn all_confirmed(&mut self) -> TestResult {
        self.until(|pipe| pipe.confirmed == pipe.published).await
    }

    /// Waits for deliveries, and takes all that have arrived.
    pub async fn receive(&mut self) -> Result<Vec<Received>> {
        self.until(|pipe| !pipe.inbox.is_empty()).await?;
        Ok(self.inbox.drain(..).collect())
    }

    /// Publishes to `queue` with each of `properties` in turn, and waits for the confirms.
    pub async fn fill(&mut self, queue: &str, properties: &[&[u8]], numbers: Range<u64>, size: usize) -> TestResult {
        for number in numbers {
            self.publish("", queue, properties[number as usize % properties.len()], number, size);
            if self.output.len() >= BATCH_BYTES {
                let window = (4 * BATCH_BYTES / size) as u64;
                self.until(|pipe| pipe.confirmed + window >= pipe.published).await?;
            }
        }
        self.all_confirmed().await
    }

    /// Receives and acknowledges exactly these messages, in order.
    pub async fn expect(&mut self, numbers: Range<u64>) -> TestResult {
        for expected in numbers.clone() {
            if self.inbox.is_empty() {
                self.until(|pipe| !pipe.inbox.is_empty())
                    .await
                    .with_context(|| format!("before message {expected}"))?;
            }
            let Received { number, tag, .. } = self.inbox.pop_front().context("the inbox is empty")?;
            ensure!(number == expected, "expected message {expected}, got {number}");
            if self.inbox.is_empty() || expected + 1 == numbers.end {
                self.ack(tag, true);
            }
        }
        self.round_trip().await
    }

    /// The numbers of all the messages in `queue`, which are left unacknowledged.
    pub async fn contents(url: &str, queue: &str) -> Result<Vec<u64>> {
        const END: u64 = 9_999_999_999;
        let mut pipe = Self::consuming(url, queue, 0).await?;
        let mut numbers = Vec::new();
        pipe.publish("", queue, TRANSIENT, END, LABEL_SIZE);
        while numbers.pop_if(|number| *number == END).is_none() {
            numbers.extend(pipe.receive().await?.iter().map(|received| received.number));
        }
        Ok(numbers)
    }
}
