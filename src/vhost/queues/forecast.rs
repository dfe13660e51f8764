//! What would leave a queue if its settings changed or its deliveries were requeued, and where it would go. Nothing
//! changes.

use std::sync::Arc;

use super::dead_letter_forecast::{Fate, Forecaster};
use super::hosted::HostedQueue;
use crate::arguments::QueueType;
use crate::message::Message;
use crate::queue::dead_letter::Reason;
use crate::queue::{BrowseChoice, Browsed, BytesExcess, Excess, LeaseSummary, LimitPassed, Queue, Settings, Tally};
use crate::store::LaneId;
use crate::time::Millis;
use crate::vhost::{Result, Vhost};

/// How many bytes of messages one [`ReadAllowance`] covers.
const MAX_READ_BYTES: u64 = 256 << 20;

/// How much one dry run may still read, over all of its queues. Past that, its counts are estimates.
pub struct ReadAllowance(u64);

impl Default for ReadAllowance {
    fn default() -> Self {
        Self(MAX_READ_BYTES)
    }
}

impl ReadAllowance {
    pub fn is_spent(&self) -> bool {
        self.0 == 0
    }

    /// Returns whether any is left.
    pub(in crate::vhost) fn read(&mut self, message: &Message) -> bool {
        self.spend(message.bytes().len() as u64);
        !self.is_spent()
    }

    pub(super) fn spend(&mut self, bytes: u64) {
        self.0 = self.0.saturating_sub(bytes);
    }
}

/// What takes messages past a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// They are ready, and past it already.
    AtOnce,
    /// Those that wait for a retry become ready.
    RetriesEnd,
    /// The operation requeues deliveries.
    Requeue,
    /// The same, but consumers may take them first.
    RequeueAmongConsumers,
    /// A consumer may yet requeue its deliveries.
    PossibleRequeue,
}

#[derive(Clone, Debug)]
pub struct Departure {
    pub occasion: Occasion,
    /// Of the limits that are passed, the one that drops the most.
    pub limit: LimitPassed,
    pub count: u64,
    pub is_estimate: bool,
    /// Empty if they may not leave at all.
    pub fates: Vec<(Fate, u64)>,
}

impl Occasion {
    /// Whether the messages leave in the ordinary course.
    pub fn is_expected(self) -> bool {
        matches!(self, Self::AtOnce | Self::RetriesEnd | Self::Requeue)
    }
}

/// The unacknowledged messages of one queue that an operation bears on.
#[derive(Clone, Copy, Default)]
pub struct Unsettled<'a> {
    pub known: &'a [LeaseSummary],
    /// How many more there may be, with connections that have not answered.
    pub unknown: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Forecast {
    pub departures: Vec<Departure>,
    /// How many deliveries would be requeued at once.
    pub requeued: u64,
    /// How many deliveries a limit may drop, of which too little is known.
    pub unknown: u64,
    /// The dead letters that `at-least-once` keeps now. They would be lost, unless a queue took them at the next try.
    pub released_dead_letters: u64,
    /// If the queue has no consumer and its own expiry would come sooner: how long it could stay unused.
    pub expires_in: Option<Millis>,
    /// How many messages none of the above would take from the queue.
    pub remaining: u64,
}

impl Forecast {
    /// How many messages would leave the queue in the ordinary course, dead-lettered or lost.
    pub fn leaving(&self) -> u64 {
        let expected = self.departures.iter().filter(|departure| departure.occasion.is_expected());
        expected.map(|departure| departure.count).sum::<u64>() + self.released_dead_letters
    }

    /// How many messages would leave the queue, or might.
    pub fn affected(&self) -> u64 {
        self.departures.iter().map(|departure| departure.count).sum::<u64>() + self.released_dead_letters + self.unknown
    }
}

/// Follows one queue's messages as they become ready, one state after another.
struct QueueTrial<'a> {
    queue: &'a Arc<HostedQueue>,
    settings: &'a Settings,
    ready: Tally,
    leaving: Vec<(Occasion, LimitPassed, Tally)>,
}

impl QueueTrial<'_> {
    fn make_ready(&mut self, occasion: Occasion, messages: Tally) {
        self.ready = self.ready.plus(messages);
        let (limit, dropped) = self.settings.trim(&mut self.ready);
        self.leaving.push((occasion, limit, dropped));
    }

    /// `consumers` is how many the queue would have then.
    fn requeue(&mut self, vhost: &Vhost, leases: &[&LeaseSummary], consumers: usize) {
        let now = vhost.services.clock.now();
        let [mut exhausted, mut expired, mut others] = [Tally::default(); 3];
        self.queue.inspect(|queue| {
            for lease in leases {
                let tally = match lease {
                    _ if lease.is_last_delivery(self.settings) => &mut exhausted,
                    _ if queue.expires_if_requeued(lease, now) => &mut expired,
                    _ => &mut others,
                };
                *tally = tally.plus(lease.tally());
            }
        });
        // A classic queue applies its limits before it delivers a requeued message again.
        let drops_first = self.settings.kind == QueueType::Classic && self.settings.retry.is_none();
        let occasion = if drops_first || consumers == 0 { Occasion::Requeue } else { Occasion::RequeueAmongConsumers };
        self.leaving.push((Occasion::Requeue, LimitPassed::Deliveries, exhausted));
        self.leaving.push((occasion, LimitPassed::TimeToLive, expired));
        self.make_ready(occasion, others);
    }
}

fn tally_of<'a>(leases: impl IntoIterator<Item = &'a LeaseSummary>) -> Tally {
    leases.into_iter().map(LeaseSummary::tally).fold(Tally::default(), Tally::plus)
}

impl Forecaster<'_> {
    /// What `queue` would drop under `settings`. `unsettled` matters only if they lower the ack timeout or the delivery limit.
    pub async fn of_settings(
        &mut self,
        queue: &Arc<HostedQueue>,
        settings: &Settings,
        unsettled: Unsettled<'_>,
    ) -> Result<Forecast> {
        let now = self.vhost.services.clock.now();
        let (excess, old, [ready, delayed, unacked, unsent], consumers) = queue.inspect(|queue| {
            let tallies = [queue.ready, queue.delayed, queue.unacked, queue.unsent()];
            (queue.excess_under(settings, now), queue.settings().clone(), tallies, queue.consumer_count())
        });
        let (limit, count, is_exact) = self.vhost.count_excess(queue, &excess, self.allowance).await?;
        let at_once = ready.part(count);
        let mut staying = ready.minus(at_once);
        staying.bytes = staying.bytes.min(settings.max_bytes.filter(|_| count > 0).unwrap_or(u64::MAX));
        let mut trial =
            QueueTrial { queue, settings, ready: staying, leaving: vec![(Occasion::AtOnce, limit, at_once)] };
        let mut forecast = Forecast {
            released_dead_letters: excess.released_dead_letters,
            expires_in: excess.expires_in,
            ..Forecast::default()
        };
        if settings.kind != QueueType::Stream {
            let (drops_sooner, times_out_sooner) =
                (settings.drops_sooner_than(&old), settings.times_out_sooner_than(&old));
            if drops_sooner {
                trial.make_ready(Occasion::RetriesEnd, delayed);
            } else {
                // What the old limits would drop is no effect of the change.
                trial.ready = trial.ready.plus(delayed);
                settings.trim(&mut trial.ready);
            }
            let timeout = settings.ack_timeout.filter(|_| times_out_sooner);
            let (overdue, in_time): (Vec<_>, Vec<_>) = unsettled
                .known
                .iter()
                .partition(|lease| timeout.is_some_and(|timeout| lease.held_since + timeout <= now));
            forecast.requeued = overdue.len() as u64;
            trial.requeue(self.vhost, &overdue, consumers);
            let last = tally_of(in_time.into_iter().filter(|lease| lease.is_last_delivery(settings)));
            trial.leaving.push((Occasion::PossibleRequeue, LimitPassed::Deliveries, last));
            if drops_sooner || times_out_sooner {
                trial.make_ready(Occasion::PossibleRequeue, unacked.minus(tally_of(overdue)).minus(last));
            }
            forecast.unknown = if settings.delivery_limit.is_some() { unsettled.unknown } else { 0 };
        }
        self.add_departures(&mut forecast, trial, is_exact).await?;
        let unacked = if settings.kind == QueueType::Stream { 0 } else { unacked.count };
        forecast.remaining = (ready.count + delayed.count + unacked + unsent.count).saturating_sub(forecast.affected());
        Ok(forecast)
    }

    /// What `queue` would drop if these deliveries were requeued, and it were left with so many `consumers`.
    pub async fn of_requeue(
        &mut self,
        queue: &Arc<HostedQueue>,
        unsettled: Unsettled<'_>,
        consumers: usize,
    ) -> Result<Forecast> {
        let (settings, mut ready) = queue.inspect(|queue| (queue.settings().clone(), queue.ready.plus(queue.delayed)));
        // What is past the limit already would leave anyway.
        settings.trim(&mut ready);
        let mut trial = QueueTrial { queue, settings: &settings, ready, leaving: Vec::new() };
        trial.requeue(self.vhost, &unsettled.known.iter().collect::<Vec<_>>(), consumers);
        let may_drop = settings.delivery_limit.is_some()
            || settings.message_ttl.is_some()
            || settings.drops_sooner_than(&Settings::default());
        let mut forecast = Forecast {
            requeued: unsettled.known.len() as u64 + unsettled.unknown,
            unknown: if may_drop { unsettled.unknown } else { 0 },
            ..Forecast::default()
        };
        self.add_departures(&mut forecast, trial, true).await?;
        forecast.remaining = forecast.requeued.saturating_sub(forecast.affected());
        Ok(forecast)
    }

    async fn add_departures(&mut self, forecast: &mut Forecast, trial: QueueTrial<'_>, is_exact: bool) -> Result<()> {
        for (occasion, limit, messages) in trial.leaving.into_iter().filter(|(.., messages)| messages.count > 0) {
            let is_ready = occasion == Occasion::AtOnce;
            let mut is_estimate = if is_ready { !is_exact } else { limit == LimitPassed::Bytes };
            let mut fates = Vec::new();
            if occasion.is_expected() {
                let found = self.fates(trial.queue, trial.settings, Reason::MaxLength, messages, is_ready).await?;
                is_estimate |= found.is_estimate;
                fates = found.counts;
            }
            forecast.departures.push(Departure { occasion, limit, count: messages.count, is_estimate, fates });
        }
        Ok(())
    }
}

impl Vhost {
    /// How many ready messages leave at once, by which limit, and whether the count is exact.
    async fn count_excess(
        &self,
        queue: &Arc<HostedQueue>,
        excess: &Excess,
        allowance: &mut ReadAllowance,
    ) -> Result<(LimitPassed, u64, bool)> {
        let (by_age, is_age_exact) = self.count_too_old(queue, excess, allowance).await?;
        let (by_bytes, are_bytes_exact) = match excess.by_bytes {
            Some(bytes) => self.count_past_bytes(queue, bytes, allowance).await?,
            None => (0, true),
        };
        let mut most = (LimitPassed::Length, excess.by_length);
        for other in [(LimitPassed::Bytes, by_bytes), (LimitPassed::Age, by_age)] {
            if other.1 > most.1 {
                most = other;
            }
        }
        Ok((most.0, most.1.min(excess.droppable), is_age_exact && are_bytes_exact))
    }

    /// Also returns whether the count is exact.
    async fn count_past_bytes(
        &self,
        queue: &Arc<HostedQueue>,
        mut excess: BytesExcess,
        allowance: &mut ReadAllowance,
    ) -> Result<(u64, bool)> {
        if !allowance.is_spent() {
            let mut choose = |next: Browsed| goes_on(excess.take(&next) && allowance.read(&next.message));
            self.look_through(queue, queue.inspect(Queue::start_browsing), None, &mut choose).await?;
        }
        Ok((excess.count(), excess.fits()))
    }

    /// Also returns whether the count is exact.
    async fn count_too_old(
        &self,
        queue: &Arc<HostedQueue>,
        excess: &Excess,
        allowance: &mut ReadAllowance,
    ) -> Result<(u64, bool)> {
        let Some((too_old_at, arrival)) = excess.too_old_at.zip(excess.first_young_arrival()) else {
            return Ok((0, true));
        };
        let places = &excess.places;
        let found = self.services.store.seek(LaneId { owner: queue.id, lane: 0 }, arrival)?;
        let start = found.clamp(places.start, places.end);
        let mut count = start - places.start;
        let mut choose = |next: Browsed| {
            let is_old = next.enqueued_at <= too_old_at;
            count += u64::from(is_old);
            goes_on(is_old && allowance.read(&next.message))
        };
        self.look_through(queue, queue.inspect(Queue::start_browsing).skipping_to(start), None, &mut choose).await?;
        Ok((count, !allowance.is_spent()))
    }
}

pub(super) fn goes_on(wants_more: bool) -> BrowseChoice {
    if wants_more { BrowseChoice::Leave } else { BrowseChoice::Stop }
}
