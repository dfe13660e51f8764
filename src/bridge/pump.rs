//! Carrying messages from a link's source to its destination, with a bound on what is in flight.
//!
//! A message that the destination refuses is kept and published again, before any that has not been sent yet. It is not
//! requeued, since each requeue would count against the source queue's delivery limit.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::client::{AmqpClient, ConsumeRequest, Inbound, PeerConfirm};
use super::error::Result;
use super::link::{Link, LinkState};
use super::unconfirmed::Unconfirmed;
use crate::message::{FieldTable, Value};
use crate::sys::clock::{Instant, Sleep, sleep, timeout};

const MAX_UNCONFIRMED_BYTES: usize = 8 << 20;
/// After publishing this much, a link lets other tasks have the thread.
const FAIR_SHARE: usize = 256 << 10;
/// The pause after a refusal doubles from the first to the last.
const REFUSAL_PAUSES: [Duration; 2] = [Duration::from_millis(10), Duration::from_secs(1)];
/// How often the source is asked how many messages wait there.
const BACKLOG_INTERVAL: Duration = Duration::from_secs(5);
/// A source that is not read from cannot answer, and is not asked again and again.
const MAX_UNANSWERED: usize = 8;
/// How long a link that stops waits for what is in flight.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkAckMode {
    OnConfirm,
    OnPublish,
    NoAck,
}

/// Publishes a delivery as the link has it arrive. Returns false to drop it instead.
pub type Forward<'a> = Box<dyn Fn(&Inbound, &mut AmqpClient) -> bool + Send + Sync + 'a>;

/// For the headers of a message that is sent to one queue by name, which `CC` would route to more.
pub fn rename_cc<'a>((name, value): (&'a [u8], Value<'a>)) -> (&'a [u8], Value<'a>) {
    (if name == b"CC" { b"x-original-cc" } else { name }, value)
}

/// How a link consumes from its source.
pub struct SourceConsumer {
    pub tag: String,
    pub prefetch: u16,
    pub arguments: FieldTable,
}

pub struct Pump<'a> {
    pub source: AmqpClient,
    consumer: SourceConsumer,
    /// The prefetch that it consumes with, if it does.
    prefetch: Option<u16>,
    destination: AmqpClient,
    link: &'a Link,
    queue: String,
    ack_mode: LinkAckMode,
    forward: Forward<'a>,
    /// How many more messages it may move.
    pub remaining: u64,
    /// What waits at the source is for this link to move.
    pub owes_backlog: bool,
    unconfirmed: Unconfirmed<Inbound>,
    unconfirmed_bytes: usize,
    /// The delivery tags to acknowledge, each with whether that covers all before it.
    acks: Vec<(u64, bool)>,
    last_acked: u64,
    is_from_stream: bool,
    refused: Vec<Inbound>,
    /// How many may be unconfirmed. It is 1 after a refusal, and grows with each message that is accepted.
    window: usize,
    refusal_pause: Duration,
    retry: Option<Sleep>,
    backlog_timer: Sleep,
    bytes_since_yield: usize,
}

impl<'a> Pump<'a> {
    pub async fn new(
        link: &'a Link,
        (source, queue, consumer): (AmqpClient, &str, SourceConsumer),
        mut destination: AmqpClient,
        ack_mode: LinkAckMode,
        forward: Forward<'a>,
    ) -> Result<Self> {
        if ack_mode == LinkAckMode::OnConfirm {
            destination.enable_confirms().await?;
        }
        link.update(|status| {
            (status.source_uri, status.destination_uri) = (source.uri().into(), destination.uri().into())
        });
        Ok(Self {
            source,
            consumer,
            prefetch: None,
            destination,
            link,
            queue: queue.into(),
            ack_mode,
            forward,
            remaining: u64::MAX,
            owes_backlog: true,
            unconfirmed: Unconfirmed::default(),
            unconfirmed_bytes: 0,
            acks: Vec::new(),
            last_acked: 0,
            is_from_stream: false,
            refused: Vec::new(),
            window: usize::MAX,
            refusal_pause: REFUSAL_PAUSES[0],
            retry: None,
            backlog_timer: sleep(Duration::ZERO),
            bytes_since_yield: 0,
        })
    }

    /// Starts or cancels its consumer, or renews it if it is to have another prefetch.
    pub fn set_consuming(&mut self, is_wanted: bool) {
        let SourceConsumer { tag, prefetch, arguments } = &self.consumer;
        let wanted = is_wanted.then(|| if self.link.returns.lock().must_go_singly() { 1 } else { *prefetch });
        if wanted == self.prefetch {
            return;
        } else if self.prefetch.is_some() {
            self.source.cancel(tag);
        }
        if let Some(prefetch) = wanted {
            let no_ack = self.ack_mode == LinkAckMode::NoAck;
            self.source.set_prefetch(prefetch);
            self.source.consume(ConsumeRequest { queue: &self.queue, tag, no_ack, arguments: arguments.view() });
        }
        self.prefetch = wanted;
    }

    /// Does one round of work, and waits if there is none. It can be cancelled. The acks that a round has earned go out
    /// in the next, so a consumer that is cancelled in between gets no more messages for them.
    pub async fn step(&mut self) -> Result<()> {
        if self.bytes_since_yield >= FAIR_SHARE {
            self.bytes_since_yield = 0;
            tokio::task::yield_now().await;
        }
        poll_fn(|task| self.poll_round(task)).await.inspect_err(|_| self.note_failure())?;
        self.report();
        Ok(())
    }

    /// A stream takes nothing back, and a consumer that is renewed would lose its place in it.
    fn note_failure(&mut self) {
        if self.ack_mode != LinkAckMode::NoAck && !self.is_from_stream && self.source.inbox.last_tag > self.last_acked {
            self.link.returns.lock().note_return(self.consumer.prefetch.into());
        }
    }

    fn poll_round(&mut self, task: &mut Context<'_>) -> Poll<Result<()>> {
        self.set_consuming(self.prefetch.is_some());
        self.send_acks();
        if Pin::new(&mut self.backlog_timer).poll(task).is_ready() {
            self.backlog_timer.reset(Instant::after(BACKLOG_INTERVAL));
            if self.source.inbox.awaited_replies < MAX_UNANSWERED {
                self.source.ask_about_queue(&self.queue);
            }
            task.waker().wake_by_ref();
        }
        let mut is_busy = self.source.exchange_bytes(task)?;
        is_busy |= self.retry_refused(task);
        is_busy |= self.publish();
        is_busy |= self.destination.exchange_bytes(task)?;
        is_busy |= self.take_confirmations();
        if is_busy { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn send_acks(&mut self) {
        for (tag, multiple) in self.acks.drain(..).filter(|_| self.ack_mode != LinkAckMode::NoAck) {
            self.source.ack(tag, multiple);
            self.last_acked = tag;
        }
    }

    fn retry_refused(&mut self, task: &mut Context<'_>) -> bool {
        if self.refused.is_empty() || !self.unconfirmed.is_empty() {
            return false;
        }
        let pause = self.refusal_pause;
        if Pin::new(self.retry.get_or_insert_with(|| sleep(pause))).poll(task).is_pending() {
            return false;
        }
        self.retry = None;
        self.refusal_pause = (2 * pause).min(REFUSAL_PAUSES[1]);
        self.window = 1;
        self.source.inbox.put_back(self.refused.drain(..));
        true
    }

    fn publish(&mut self) -> bool {
        let mut has_taken = false;
        while self.refused.is_empty()
            && self.unconfirmed.len() < self.window
            && (self.unconfirmed.len() as u64) < self.remaining
            && self.unconfirmed_bytes < MAX_UNCONFIRMED_BYTES
            && self.destination.has_room()
            && let Some(delivery) = self.source.inbox.take_delivery()
        {
            has_taken = true;
            self.is_from_stream |=
                delivery.tag == 1 && delivery.message.properties().header("x-stream-offset").is_some();
            self.bytes_since_yield += delivery.weight();
            if (self.forward)(&delivery, &mut self.destination) {
                self.unconfirmed_bytes += delivery.weight();
                self.unconfirmed.push(delivery);
            } else {
                self.acks.push((delivery.tag, false));
            }
        }
        has_taken
    }

    fn take_confirmations(&mut self) -> bool {
        if self.ack_mode != LinkAckMode::OnConfirm && self.destination.has_sent_all() {
            self.unconfirmed.note(PeerConfirm { last: 0, multiple: true, is_accepted: true });
        }
        let before = self.unconfirmed.len();
        let (mut moved, mut has_first_delivery) = (0, false);
        loop {
            while let Some((delivery, is_accepted)) = self.unconfirmed.take_answered() {
                self.unconfirmed_bytes -= delivery.weight();
                if is_accepted {
                    self.add_ack(delivery.tag);
                    moved += 1;
                    has_first_delivery |= !delivery.redelivered;
                } else {
                    self.refused.push(delivery);
                }
            }
            let Some(confirmation) = self.destination.inbox.confirmations.pop_front() else { break };
            self.unconfirmed.note(confirmation);
        }
        if moved > 0 {
            self.remaining = self.remaining.saturating_sub(moved);
            self.window = self.window.saturating_add(moved as usize);
            self.refusal_pause = REFUSAL_PAUSES[0];
            self.link.count_forwarded(moved);
            self.link.returns.lock().note_moved(moved, has_first_delivery);
        }
        self.unconfirmed.len() < before
    }

    /// Deliveries are published in the order of their tags, so only a refused one can be unsettled before this.
    fn add_ack(&mut self, tag: u64) {
        match self.acks.last_mut() {
            _ if !self.refused.is_empty() => self.acks.push((tag, false)),
            Some((last, true)) => *last = tag,
            _ => self.acks.push((tag, true)),
        }
    }

    fn report(&mut self) {
        let is_blocked = self.destination.inbox.is_blocked || self.refusal_pause > REFUSAL_PAUSES[0];
        let pending = self.source.inbox.delivery_count() + self.unconfirmed.len() + self.refused.len();
        let backlog = self.source.inbox.declared.take().map(|queue| queue.messages);
        self.link.update(|status| {
            status.pending = pending as u64;
            status.backlog = if self.owes_backlog { backlog.unwrap_or(status.backlog) } else { 0 };
            // A link that is about to be refused as a consumer does not count as running meanwhile.
            if self.source.inbox.awaited_replies == 0 || pending > 0 {
                status.enter(if is_blocked { LinkState::Blocked } else { LinkState::Running });
            }
        });
    }

    /// Settles what is in flight, so that nothing is moved twice, and closes both ends.
    pub async fn close(mut self) -> Result<()> {
        self.set_consuming(false);
        let drained = async {
            while self.source.inbox.awaited_replies > 0
                || !self.unconfirmed.is_empty()
                || (self.source.inbox.delivery_count() > 0 && self.remaining > 0 && self.refused.is_empty())
            {
                self.step().await?;
            }
            Result::<()>::Ok(())
        };
        timeout(DRAIN_TIMEOUT, drained).await.ok();
        self.send_acks();
        tokio::join!(self.source.close(), self.destination.close()).0
    }
}
