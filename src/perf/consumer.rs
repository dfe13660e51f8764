//! A connection that consumes, checks and acknowledges, and replies if asked to.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::{Result, ensure};
use tokio::sync::watch;

use super::client::{CHANNEL, LoadClient, LoadEvent, ReceivedMessage};
use super::envelope::{Stamp, now};
use super::options::{Ack, LoadOptions, TableArgument};
use super::tally::{DeliveryOrigin, LoadTally};
use crate::message::Properties;
use crate::protocol::amqp091::codec::frame;
use crate::protocol::amqp091::codec::method::*;

pub struct LoadConsumer {
    client: LoadClient,
    /// By consumer tag.
    sources: Vec<DeliveryOrigin>,
    unacked: VecDeque<u64>,
    random: fastrand::Rng,
}

impl LoadConsumer {
    /// Nothing is consumed until [`Self::run`], so that a backlog does not start to drain before the clock does.
    pub async fn connect(options: &LoadOptions, number: usize) -> Result<Self> {
        // Counting on from the producers puts a message's two ends on different nodes of a cluster.
        let mut client = LoadClient::connect(options, usize::from(options.producers) + number).await?;
        if options.prefetch > 0 {
            client.call(Method::BasicQos(BasicQos { prefetch_count: options.prefetch, ..Default::default() })).await?;
        }
        let names = options.queue_names()?;
        let arguments = TableArgument::table(&options.consumer_arg, number as u64);
        let mut sources = Vec::new();
        for subscription in (number as u64..Self::subscriptions(options)).step_by(options.consumers) {
            let queue = &names.render(subscription);
            let consumer_tag = &sources.len().to_string().into_bytes();
            let no_ack = options.ack == Ack::Auto;
            BasicConsume { queue, consumer_tag, no_ack, arguments: arguments.view(), ..Default::default() }
                .write(CHANNEL, &mut client.output);
            let copy = if options.copies() > 1 { subscription % options.queues() } else { 0 };
            sources.push(DeliveryOrigin { copy, order: subscription });
        }
        Ok(Self { client, sources, unacked: VecDeque::new(), random: fastrand::Rng::with_seed(number as u64) })
    }

    /// Enough for every queue to have a consumer, and every consumer a queue.
    pub fn subscriptions(options: &LoadOptions) -> u64 {
        if options.consumers == 0 { 0 } else { options.queues().max(options.consumers as u64) }
    }

    /// Adds to `subscribed` as the broker accepts each subscription, and returns once `stop` changes.
    pub async fn run(
        mut self,
        options: Rc<LoadOptions>,
        tally: Rc<RefCell<LoadTally>>,
        subscribed: watch::Sender<u64>,
        mut stop: watch::Receiver<()>,
    ) -> Result<()> {
        tokio::select! {
            biased;
            _ = stop.changed() => {}
            failure = self.consume(&options, &tally, &subscribed) => return failure,
        }
        self.acknowledge(options.ack, 0);
        self.client.close().await
    }

    async fn consume(
        &mut self,
        options: &LoadOptions,
        tally: &RefCell<LoadTally>,
        subscribed: &watch::Sender<u64>,
    ) -> Result<()> {
        loop {
            self.client.transfer(&mut &[][..]).await?;
            let tally = &mut *tally.borrow_mut();
            let time = now();
            let frame_max = self.client.frame_max;
            let mut tags_are_known = true;
            self.client.receive(|event, output| match event {
                LoadEvent::Delivery(delivery) => {
                    let Some(source) = self.sources.get(delivery.subscription) else {
                        tags_are_known = false;
                        return;
                    };
                    tally.check(options, delivery, *source, time);
                    if options.ack != Ack::Auto {
                        self.unacked.push_back(delivery.tag);
                    }
                    if options.request_reply {
                        write_reply(options, delivery, output, frame_max);
                    }
                }
                LoadEvent::Method(Method::BasicConsumeOk(_)) => subscribed.send_modify(|count| *count += 1),
                LoadEvent::Method(_) => {}
            })?;
            ensure!(tags_are_known, "the broker has delivered to an unknown consumer tag");
            self.acknowledge(options.ack, options.unacked);
        }
    }

    fn acknowledge(&mut self, mode: Ack, leave: usize) {
        let output = &mut self.client.output;
        let count = self.unacked.len().saturating_sub(leave);
        let mut write =
            |delivery_tag| BasicAck { delivery_tag, multiple: mode == Ack::Multiple }.write(CHANNEL, output);
        match mode {
            Ack::Auto => {}
            Ack::Each => {
                for tag in self.unacked.drain(..count) {
                    write(tag);
                }
            }
            Ack::Multiple => {
                if let Some(last) = self.unacked.drain(..count).next_back() {
                    write(last);
                }
            }
            Ack::Random => {
                for _ in 0..count {
                    if let Some(tag) = self.unacked.swap_remove_back(self.random.usize(..self.unacked.len())) {
                        write(tag);
                    }
                }
            }
        }
    }
}

/// The reply is as large as the request, and carries its stamp.
fn write_reply(options: &LoadOptions, request: &ReceivedMessage, output: &mut Vec<u8>, frame_max: usize) {
    let Some(stamp) = request.stamp else { return };
    let mut body = vec![0; options.size.0 as usize];
    body[..Stamp::SIZE].copy_from_slice(&stamp.to_bytes());
    let routing_key = &options.reply_queue(stamp.producer).into_bytes();
    BasicPublish { routing_key, ..Default::default() }.write(CHANNEL, output);
    frame::write_content(output, CHANNEL, Properties::default().as_bytes(), &body, frame_max);
}
