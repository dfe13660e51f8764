//! A connection that publishes, as fast as the rate, the confirm window and the broker allow.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::yield_now;
use tokio::time::{Instant, timeout_at};

use super::client::{CHANNEL, LoadClient, LoadEvent};
use super::envelope::{Envelopes, Nanos, now};
use super::options::LoadOptions;
use super::tally::LoadTally;
use super::topology;
use crate::protocol::amqp091::codec::method::*;

pub struct LoadProducer {
    client: LoadClient,
    envelopes: Envelopes,
    number: u16,
}

/// The answers that a producer waits for.
#[derive(Default)]
struct PendingAnswers {
    /// When each publish after the first `settled` was sent, until it is confirmed.
    sent_at: VecDeque<Option<Nanos>>,
    settled: u64,
    confirms: u64,
    replies: u64,
    blocked: bool,
}

impl LoadProducer {
    pub async fn connect(options: &LoadOptions, number: u16) -> Result<Self> {
        let mut client = LoadClient::connect(options, number.into()).await?;
        if options.confirm.is_some() {
            client.call(Method::ConfirmSelect(ConfirmSelect::default())).await?;
        }
        if options.request_reply {
            let queue = &options.reply_queue(number).into_bytes();
            client.call(Method::QueueDeclare(QueueDeclare { queue, exclusive: true, ..Default::default() })).await?;
            let consume = BasicConsume { queue, consumer_tag: b"0", no_ack: true, ..Default::default() };
            client.call(Method::BasicConsume(consume)).await?;
        }
        Ok(Self { envelopes: Envelopes::new(options, number, CHANNEL, client.frame_max)?, client, number })
    }

    /// Returns when the broker has taken this producer's share of the messages.
    pub async fn run(mut self, options: Rc<LoadOptions>, tally: Rc<RefCell<LoadTally>>, start: Instant) -> Result<()> {
        let producers = u64::from(options.producers);
        let share = options.messages.map_or(u64::MAX, |all| all.saturating_sub(self.number.into()).div_ceil(producers));
        let rate = options.rate.map(|rate| rate.get() as f64 / producers as f64);
        let mut sent = 0;
        let mut awaited = PendingAnswers::default();
        loop {
            let elapsed = start.elapsed();
            if sent == share || options.time.is_some_and(|time| elapsed >= time) {
                break;
            }
            let due = rate.map_or(u64::MAX, |rate| (elapsed.as_secs_f64() * rate) as u64 + 1).saturating_sub(sent);
            let count = awaited.room(&options).min(due).min(share - sent).min(self.envelopes.capacity());
            if count == 0 {
                let transfer = awaited.transfer(&mut self.client, &[], &tally);
                match rate.filter(|_| due == 0) {
                    Some(rate) => {
                        let next =
                            Duration::from_secs_f64(sent as f64 / rate).min(options.time.unwrap_or(Duration::MAX));
                        timeout_at(start + next, transfer).await.unwrap_or(Ok(()))?;
                    }
                    None => transfer.await?,
                }
                continue;
            }
            if options.redeclare {
                topology::declare(&mut self.client, &options).await?;
            }
            let time = now();
            awaited.expect(&options, count, time);
            tally.borrow_mut().counts.published += count;
            awaited.transfer(&mut self.client, self.envelopes.next_batch(sent, count, time), &tally).await?;
            sent += count;
            // A socket that always has room would otherwise keep the consumers from running.
            if awaited.room(&options) > 0 {
                yield_now().await;
            }
        }
        while awaited.confirms + awaited.replies > 0 {
            awaited.transfer(&mut self.client, &[], &tally).await?;
        }
        self.client.close().await?;
        tally.borrow_mut().published_at = now();
        Ok(())
    }
}

impl PendingAnswers {
    /// How many more messages may be published now.
    fn room(&self, options: &LoadOptions) -> u64 {
        let by_confirms = options.confirm.map_or(u64::MAX, |window| window.get() - self.confirms);
        let by_replies = if options.request_reply { 1 - self.replies } else { u64::MAX };
        let by_declares = if options.redeclare { 1 } else { u64::MAX };
        if self.blocked { 0 } else { by_confirms.min(by_replies).min(by_declares) }
    }

    fn expect(&mut self, options: &LoadOptions, count: u64, time: Nanos) {
        if options.confirm.is_some() {
            self.sent_at.extend(std::iter::repeat_n(Some(time), count as usize));
            self.confirms += count;
        }
        self.replies += if options.request_reply { count } else { 0 };
    }

    /// Sends all of `batch` while taking in answers. With an empty batch, waits until the broker sends something.
    async fn transfer(&mut self, client: &mut LoadClient, mut batch: &[u8], tally: &RefCell<LoadTally>) -> Result<()> {
        loop {
            client.transfer(&mut batch).await?;
            let tally = &mut *tally.borrow_mut();
            let time = now();
            client.receive(|event, _| match event {
                LoadEvent::Method(Method::BasicAck(BasicAck { delivery_tag, multiple })) => {
                    tally.counts.confirmed += self.settle(delivery_tag, multiple, tally, time);
                }
                LoadEvent::Method(Method::BasicNack(BasicNack { delivery_tag, multiple, .. })) => {
                    tally.counts.nacked += self.settle(delivery_tag, multiple, tally, time);
                }
                LoadEvent::Delivery(reply) => {
                    self.replies = 0;
                    if let Some(stamp) = reply.stamp {
                        tally.latency.record(stamp.time, time);
                    }
                }
                LoadEvent::Method(_) => {}
            })?;
            tally.blocked_producers = tally.blocked_producers + usize::from(client.blocked) - usize::from(self.blocked);
            self.blocked = client.blocked;
            if batch.is_empty() {
                return Ok(());
            }
        }
    }

    /// Returns how many publishes this answer is the first for.
    fn settle(&mut self, tag: u64, multiple: bool, tally: &mut LoadTally, time: Nanos) -> u64 {
        let end = (tag.saturating_sub(self.settled) as usize).min(self.sent_at.len());
        let covered = self.sent_at.range_mut(if multiple { 0 } else { end.saturating_sub(1) }..end);
        let mut count = 0;
        for sent_at in covered.filter_map(Option::take) {
            tally.confirm_latency.record(sent_at, time);
            count += 1;
        }
        while self.sent_at.pop_front_if(|sent_at| sent_at.is_none()).is_some() {
            self.settled += 1;
        }
        self.confirms -= count;
        count
    }
}
