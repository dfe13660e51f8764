//! Copying a stream of the old broker, with its offsets and times.
//!
//! The stream here gets nothing else until the migration ends. So its own end says where to go on, and a restart neither
//! loses nor repeats a message.

use std::sync::Arc;
use std::time::Duration;

use super::Migration;
use super::pair::QueuePair;
use super::pull::{await_room, restored, take_batch};
use super::stream_times::{StreamTimes, offset_of};
use crate::arguments::STREAM_OFFSET;
use crate::bridge::client::{AmqpClient, ConsumeRequest};
use crate::bridge::error::{LinkError, Result};
use crate::message::{FieldTable, Value};
use crate::queue::Queue;
use crate::vhost::{HostedQueue, StreamEntry};

const PREFETCH: u16 = 4000;
const SILENCE: Duration = Duration::from_millis(200);
/// For making sure that no message is left: how long to wait for one beyond the copy's end, and for any at all.
const END_GRACE: Duration = Duration::from_millis(500);
const END_TIMEOUTS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];

pub struct StreamCopy<'a> {
    migration: &'a Migration,
    pair: &'a QueuePair,
    stream: &'a Arc<HostedQueue>,
    client: AmqpClient,
    times: StreamTimes<'a>,
}

impl<'a> StreamCopy<'a> {
    pub async fn open(migration: &'a Migration, pair: &'a QueuePair, stream: &'a Arc<HostedQueue>) -> Result<Self> {
        let open = || migration.old.open(&pair.vhost.name, &pair.there);
        let times = StreamTimes::new(open().await?, &pair.there);
        let mut copy = Self { migration, pair, stream, client: open().await?, times };
        let arguments = FieldTable::new().with(STREAM_OFFSET.name(), Value::I64(copy.end() as i64));
        copy.client.set_prefetch(PREFETCH);
        copy.client.consume(ConsumeRequest {
            queue: &pair.there,
            tag: "copy",
            no_ack: false,
            arguments: arguments.view(),
        });
        Ok(copy)
    }

    fn end(&self) -> u64 {
        self.stream.inspect(Queue::next_offset).get()
    }

    /// Copies the next messages, and returns how many. That is 0 if none has come for a moment.
    pub async fn copy_some(&mut self) -> Result<u64> {
        self.times.client.serve_during(self.client.await_delivery(SILENCE)).await??;
        let batch = take_batch(&mut self.client);
        let offsets = batch.iter().map(offset_of).collect::<Result<Vec<_>>>()?;
        let (Some(&first), Some(&last), Some(latest)) = (offsets.first(), offsets.last(), batch.last()) else {
            return Ok(0);
        };
        if first < self.end() {
            return Err(LinkError::new("the stream there has been replaced by a shorter one: delete the one here"));
        }
        self.client.serve_during(self.times.look_up(first..=last)).await??;
        self.client.serve_during(await_room(&self.migration.connector.broker)).await??;
        let places = offsets.iter().zip(self.times.times_of(&offsets));
        let entry = |(delivery, (&offset, time)): (&crate::bridge::client::Inbound, _)| StreamEntry {
            message: restored(&delivery.message.without_header(STREAM_OFFSET.name())),
            offset,
            time,
        };
        let vhost = &self.pair.vhost;
        let ticket = vhost.import_entries(self.stream, batch.iter().zip(places).map(entry).collect())?;
        self.client.ack(latest.tag, true);
        self.client.serve_during(vhost.services.store.synced(ticket)).await??;
        self.pair.link.count_forwarded(batch.len() as u64);
        self.migration.link.count_forwarded(batch.len() as u64);
        Ok(batch.len() as u64)
    }

    /// Copies all that a stream has which nobody writes to. Returns how many messages that was.
    pub async fn copy_rest(&mut self) -> Result<u64> {
        let mut total = 0;
        loop {
            let copied = self.copy_some().await?;
            total += copied;
            if copied == 0 && self.is_complete().await? {
                return Ok(total);
            }
        }
    }

    async fn is_complete(&mut self) -> Result<bool> {
        let end = self.end();
        let has_messages = self.times.client.require_queue(&self.pair.there).await?.messages > 0;
        let starts = [(Value::I64(end as i64), false), (Value::text("last"), true)];
        let probe = self.times.first_offsets(&starts, END_GRACE, END_TIMEOUTS[usize::from(has_messages)]);
        match self.client.serve_during(probe).await??[..] {
            [None, Some(last)] => Ok(last < end),
            [None, None] if has_messages => Err(LinkError::new("the stream there does not deliver its last message")),
            [next, _] => Ok(next.is_none()),
            _ => Ok(false),
        }
    }

    pub async fn close(self) {
        let (_, _) = tokio::join!(self.client.close(), self.times.client.close());
    }
}
