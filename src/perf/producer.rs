//! A connection that publishes, as fast as the rate, the confirm window and the broker allow.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::yield_now;
use tokio::time::{Instant, timeout_at};

use super::client::{CHANNEL, Client, Event};
use super::envelope::{Envelopes, Nanos, now};
use super::options::Options;
use super::tally::Tally;
use crate::protocol::amqp091::codec::method::*;

pub struct Producer {
    client: Client,
    envelopes: Envelopes,
    number: u16,
}

/// The answers that a producer waits for.
#[derive(Default)]
struct Awaited {
    /// When each publish after the first `settled` was sent, until it is confirmed.
    sent_at: VecDeque<Option<Nanos>>,
    settled: u64,
    confirms: u64,
    replies: u64,
    blocked: bool,
}

impl Producer {
    pub async fn connect(options: &Options, number: u16) -> Result<Self> {
        let mut client = Client::connect(options.address(number.into()), options.timeout).await?;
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
    pub async fn run(mut self, options: Rc<Options>, tally: Rc<RefCell<Tally>>, start: Instant) -> Result<()> {
        let producers = u64::from(options.producers);
        let share = options.messages.map_or(u64::MAX, |all| all.saturating_sub(self.number.into()).div_ceil(producers));
        let rate = options.rate.map(|rate| rate.get() as f64 / producers as f64);
        let (mut sent, mut awaited) = (0, Awaited::default());
        loop {
            let elapsed = start.elapsed();
            if sent == share || options.time.is_some_and(|time| elapsed >= time) {
                break;
            }
            let due = rate.map_or(u64::MAX, |rate| (elapsed.as_secs_f64() * rate) as u64 + 1).saturating_sub(sent);
            let count = awaited.room(&options).min(due).min(share - sent).min(self.envelopes.capacity());
            if count == 0 {
                let turn = awaited.turn(&mut self.client, &[], &tally);
                match rate.filter(|_| due == 0) {
                    Some(rate) => {
                        let next =
                            Duration::from_secs_f64(sent as f64 / rate).min(options.time.unwrap_or(Duration::MAX));
                        timeout_at(start + next, turn).await.unwrap_or(Ok(()))?;
                    }
                    None => turn.await?,
                }
                continue;
            }
            let time = now();
            awaited.expect(&options, count, time);
            tally.borrow_mut().counts.published += count;
            awaited.turn(&mut self.client, self.envelopes.address(sent, count, time), &tally).await?;
            sent += count;
            // A socket that always has room would otherwise keep the consumers from their turn.
            if awaited.room(&options) > 0 {
                yield_now().await;
            }
        }
        while awaited.confirms + awaited.replies > 0 {
            awaited.turn(&mut self.client, &[], &tally).await?;
        }
        self.client.close().await?;
        tally.borrow_mut().published_at = now();
        Ok(())
    }
}

impl Awaited {
    /// How many more messages may be published now.
    fn room(&self, options: &Options) -> u64 {
        let by_confirms = options.confirm.map_or(u64::MAX, |window| window.get() - self.confirms);
        let by_replies = if options.request_reply { 1 - self.replies } else { u64::MAX };
        if self.blocked { 0 } else { by_confirms.min(by_replies) }
    }

    fn expect(&mut self, options: &Options, count: u64, time: Nanos) {
        if options.confirm.is_some() {
            self.sent_at.extend(std::iter::repeat_n(Some(time), count as usize));
            self.confirms += count;
        }
        self.replies += if options.request_reply { count } else { 0 };
    }

    /// Sends all of `batch` while taking in answers. With an empty batch, waits until the broker sends something.
    async fn turn(&mut self, client: &mut Client, mut batch: &[u8], tally: &RefCell<Tally>) -> Result<()> {
        loop {
            client.turn(&mut batch).await?;
            let (tally, time) = (&mut *tally.borrow_mut(), now());
            client.receive(|event, _| match event {
                Event::Method(Method::BasicAck(BasicAck { delivery_tag, multiple })) => {
                    tally.counts.confirmed += self.settle(delivery_tag, multiple, tally, time);
                }
                Event::Method(Method::BasicNack(BasicNack { delivery_tag, multiple, .. })) => {
                    tally.counts.nacked += self.settle(delivery_tag, multiple, tally, time);
                }
                Event::Delivery(reply) => {
                    self.replies = 0;
                    reply.stamp.into_iter().for_each(|stamp| tally.latency.record(stamp.time, time));
                }
                Event::Method(_) => {}
            })?;
            tally.blocked_producers = tally.blocked_producers + usize::from(client.blocked) - usize::from(self.blocked);
            self.blocked = client.blocked;
            if batch.is_empty() {
                return Ok(());
            }
        }
    }

    /// Returns how many publishes this answer is the first for.
    fn settle(&mut self, tag: u64, multiple: bool, tally: &mut Tally, time: Nanos) -> u64 {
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
