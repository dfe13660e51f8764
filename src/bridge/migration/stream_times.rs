//! Finding out when the messages of the old broker's stream were written.
//!
//! AMQP 0-9-1 does not deliver these times. But a consumer can begin at a given second, and the offset of its first
//! message then tells where that second begins. So the times are found by bisection, to the second.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::arguments::STREAM_OFFSET;
use crate::bridge::client::{AmqpClient, ConsumeRequest, Inbound};
use crate::bridge::error::{LinkError, Result};
use crate::message::{FieldTable, Value};
use crate::sys::clock::Instant;
use crate::time::WallTime;

const PROBES_AT_ONCE: usize = 32;
/// For one batch of messages. Those that are not placed by then get a later time than they had, never an earlier one.
const MAX_ROUNDS: usize = 256;
/// A consumer that begins past the end gets nothing. It counts as such once one at the last message has been served, and
/// this much longer has passed.
const PROBE_GRACE: Duration = Duration::from_millis(30);
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

pub fn offset_of(delivery: &Inbound) -> Result<u64> {
    let offset = delivery
        .message
        .properties()
        .header(STREAM_OFFSET.name())
        .and_then(|value| value.as_integer()?.try_into().ok());
    offset.ok_or_else(|| LinkError::new("the queue there is no stream"))
}

pub struct StreamTimes<'a> {
    pub client: AmqpClient,
    stream: &'a str,
    last_tag: u64,
    /// For some seconds since 1970, the offset of the first message from then on.
    starts: BTreeMap<u64, u64>,
    /// No message that has come so far is from this second or later.
    end: u64,
    latest_given: u64,
}

impl<'a> StreamTimes<'a> {
    pub fn new(mut client: AmqpClient, stream: &'a str) -> Self {
        client.set_prefetch(1);
        Self { client, stream, last_tag: 0, starts: [(0, 0)].into(), end: 0, latest_given: 0 }
    }

    /// Finds the times of these offsets, which follow those of earlier calls.
    pub async fn look_up(&mut self, offsets: RangeInclusive<u64>) -> Result<()> {
        while self.starts.values().nth(1).is_some_and(|next| next <= offsets.start()) {
            self.starts.pop_first();
        }
        self.end = WallTime::now().as_secs() + 1;
        for _ in 0..MAX_ROUNDS {
            let seconds = self.seconds_to_probe(&offsets);
            if seconds.is_empty() {
                break;
            }
            let last_known = self.starts.keys().next_back().copied().unwrap_or(0);
            let probes: Vec<_> =
                seconds.iter().map(|second| (Value::Timestamp(*second), *second < last_known)).collect();
            let found = self.first_offsets(&probes, PROBE_GRACE, PROBE_TIMEOUT).await?;
            self.starts.extend(seconds.iter().zip(&found).filter_map(|(second, offset)| Some((*second, (*offset)?))));
            let last_known = self.starts.keys().next_back().copied().unwrap_or(0);
            self.end = seconds.into_iter().filter(|second| *second > last_known).fold(self.end, u64::min);
        }
        Ok(())
    }

    /// The middles of the longest spans that have some of `offsets`.
    fn seconds_to_probe(&self, offsets: &RangeInclusive<u64>) -> Vec<u64> {
        let ends = self.starts.iter().skip(1).map(|(second, offset)| (*second, *offset)).chain([(self.end, u64::MAX)]);
        let mut spans = Vec::new();
        let mut seconds = Vec::new();
        for ((&from, &first), (until, next)) in self.starts.iter().zip(ends) {
            if until > from + 1 && first < next && first <= *offsets.end() && next > *offsets.start() {
                spans.push((std::cmp::Reverse(until - from), from.midpoint(until)));
                // A message at the end is most likely from the same second as the one before it, or from just now.
                seconds.extend([from + 1, until - 1].into_iter().filter(|_| next == u64::MAX));
            }
        }
        spans.sort_unstable();
        seconds.extend(spans.into_iter().take(PROBES_AT_ONCE).map(|(_, middle)| middle));
        seconds.sort_unstable();
        seconds.dedup();
        seconds
    }

    /// The middle of the last second that each of `offsets` can be from.
    pub fn times_of(&mut self, offsets: &[u64]) -> Vec<WallTime> {
        let mut later = self.starts.iter().peekable();
        let time_of = |offset: &u64| {
            while later.next_if(|(_, start)| *start <= offset).is_some() {}
            let next_second = later.peek().map_or(self.end, |(second, _)| **second);
            self.latest_given = self.latest_given.max(next_second.saturating_sub(1));
            WallTime::new(self.latest_given * 1000 + 500)
        };
        offsets.iter().map(time_of).collect()
    }

    /// Where a consumer begins for each value of `x-stream-offset`. A value with `true` is known to have a message.
    pub async fn first_offsets(
        &mut self,
        starts: &[(Value<'_>, bool)],
        grace: Duration,
        limit: Duration,
    ) -> Result<Vec<Option<u64>>> {
        let mut probes = starts.to_vec();
        if probes.iter().any(|(_, is_certain)| !is_certain) {
            probes.push((Value::text("last"), true));
        }
        let tags = self.last_tag + 1..=self.last_tag + probes.len() as u64;
        self.last_tag = *tags.end();
        for (tag, (start, _)) in tags.clone().zip(&probes) {
            let arguments = FieldTable::new().with(STREAM_OFFSET.name(), *start);
            self.client.consume(ConsumeRequest {
                queue: self.stream,
                tag: &tag.to_string(),
                no_ack: false,
                arguments: arguments.view(),
            });
        }
        let mut found = vec![None; probes.len()];
        let mut deadline = Instant::after(limit);
        let mut last_delivery = None;
        while found.contains(&None) && self.client.await_delivery(deadline - Instant::now()).await? {
            while let Some(delivery) = self.client.inbox.take_delivery() {
                last_delivery = Some(delivery.tag);
                if tags.contains(&delivery.consumer) {
                    found[(delivery.consumer - tags.start()) as usize].get_or_insert(offset_of(&delivery)?);
                }
            }
            if probes.iter().zip(&found).all(|((_, is_certain), offset)| !is_certain || offset.is_some()) {
                deadline = deadline.min(Instant::after(grace));
            }
        }
        for tag in tags {
            self.client.cancel(&tag.to_string());
        }
        if let Some(tag) = last_delivery {
            self.client.ack(tag, true);
        }
        found.truncate(starts.len());
        Ok(found)
    }
}
