//! Publishes, encoded once. Sending them again rewrites only the few bytes that differ.

use std::time::SystemTime;

use anyhow::Result;

use super::options::LoadOptions;
use super::template::{NumberField, Template};
use crate::message::{FieldTable, Properties, Property, Value};
use crate::protocol::amqp091::codec::frame;
use crate::protocol::amqp091::codec::method::BasicPublish;

/// Nanoseconds since 1970: the clock that the broker schedules by.
pub type Nanos = u64;

const NANOS_PER_MILLI: Nanos = 1_000_000;
/// How much a producer writes before it lets the other connections run.
pub const BATCH_BYTES: usize = 128 << 10;

pub fn now() -> Nanos {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as Nanos
}

/// The start of every body.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    pub producer: u16,
    /// Unique in a run, rising for each producer, and below 2^48.
    pub number: u64,
    /// When the message was sent, or is due.
    pub time: Nanos,
}

impl Stamp {
    pub const SIZE: usize = 16;

    #[inline]
    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        (u128::from(self.number << 16 | u64::from(self.producer)) << 64 | u128::from(self.time)).to_le_bytes()
    }

    #[inline]
    pub fn read(body: &[u8]) -> Option<Self> {
        let bits = u128::from_le_bytes(*body.first_chunk()?);
        Some(Self { producer: (bits >> 64) as u16, number: (bits >> 80) as u64, time: bits as u64 })
    }
}

/// One producer's batch of publishes. Offsets count from the start of each publish.
pub struct Envelopes {
    batch: Vec<u8>,
    size: usize,
    producer: u16,
    /// The number of producers, which is the step between one producer's message numbers.
    stride: u64,
    stamp_offset: usize,
    fields: Vec<NumberField>,
    /// The delay, and the offset of the time of delivery.
    schedule: Option<(Nanos, usize)>,
}

impl Envelopes {
    pub fn new(options: &LoadOptions, producer: u16, channel: u16, frame_max: usize) -> Result<Self> {
        let first_number = u64::from(producer);
        let stride = u64::from(options.producers);
        let mut bytes = Vec::new();
        let mut fields = Vec::new();
        let mut note_fields = |template: &Template, end: usize| {
            let start = end - template.render(0).len();
            let changing = template.fields.iter().filter(|field| stride % field.modulus != 0);
            fields.extend(changing.map(|field| field.moved_by(start)));
        };

        let key = options.routing_key()?;
        let routing_key = &key.render(first_number);
        BasicPublish { exchange: options.exchange(), routing_key, ..Default::default() }.write(channel, &mut bytes);
        // A byte of flags and the end of the frame follow the key.
        note_fields(&key, bytes.len() - 2);

        let texts: Vec<_> = options.property.iter().map(|each| (each.property, Some(each.text.as_bytes()))).collect();
        let mut ahead = texts.clone();
        ahead.retain(|(property, _)| (*property as u8) < Property::Headers as u8);
        // Before the headers are 12 bytes of content header, the flags and earlier properties, and 4 bytes of length.
        let headers_start = bytes.len() + frame::HEAD_SIZE + 12 + Properties::default().with(&ahead).len() + 4;
        let mut headers = FieldTable::new();
        let end_of = |headers: &FieldTable| headers_start + headers.view().as_bytes().len();
        for header in &options.header {
            header.push_to(&mut headers, first_number);
            if !header.text.fields.is_empty() {
                note_fields(&header.text, end_of(&headers));
            }
        }
        let schedule = options.delay.map(|delay| {
            headers.push("x-deliver-at", Value::I64(0));
            (delay.as_nanos() as Nanos, end_of(&headers) - 8)
        });
        let reply_queue = options.reply_queue(producer);
        let properties = Properties::trusted(&Properties::default().with(&texts)).with(&[
            (Property::Headers, Some(headers.view().as_bytes()).filter(|headers| !headers.is_empty())),
            (Property::DeliveryMode, options.persistent.then_some(&[2])),
            (Property::ReplyTo, options.request_reply.then_some(reply_queue.as_bytes())),
        ]);

        let stamp_offset = bytes.len() + frame::OVERHEAD + 12 + properties.len() + frame::HEAD_SIZE;
        let mut body = vec![0; options.size.0 as usize];
        fastrand::Rng::with_seed(first_number).fill(&mut body);
        frame::write_content(&mut bytes, channel, &properties, &body, frame_max);
        let size = bytes.len();
        let batch = bytes.repeat(BATCH_BYTES.div_ceil(bytes.len()));
        Ok(Self { batch, size, producer, stride, stamp_offset, fields, schedule })
    }

    /// The most publishes in one batch.
    pub fn capacity(&self) -> u64 {
        (self.batch.len() / self.size) as u64
    }

    /// The frames of the `count` messages that follow the `sent` so far.
    pub fn next_batch(&mut self, sent: u64, count: u64, now: Nanos) -> &[u8] {
        let batch = &mut self.batch[..count as usize * self.size];
        let time = self.schedule.map_or(now, |(delay, _)| (now + delay).next_multiple_of(NANOS_PER_MILLI));
        for (sequence, publish) in (sent..).zip(batch.chunks_exact_mut(self.size)) {
            let number = sequence * self.stride + u64::from(self.producer);
            let stamp = Stamp { producer: self.producer, number, time };
            publish[self.stamp_offset..][..Stamp::SIZE].copy_from_slice(&stamp.to_bytes());
            for field in &self.fields {
                field.write(publish, number);
            }
            if let Some((_, offset)) = self.schedule {
                publish[offset..][..8].copy_from_slice(&(time / NANOS_PER_MILLI).to_be_bytes());
            }
        }
        batch
    }
}
