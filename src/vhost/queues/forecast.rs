//! What would leave a queue if its settings changed, and where it would go. Nothing changes.

use std::sync::Arc;

use super::hosted::HostedQueue;
use crate::message::{Lineage, Message};
use crate::queue::dead_letter::{DeadLetterTarget, Reason, record_death};
use crate::queue::{BrowseChoice, Browsed, BytesExcess, Excess, LimitPassed, Queue, Settings};
use crate::store::LaneId;
use crate::sys::blocking::in_place;
use crate::time::Millis;
use crate::vhost::{Result, Vhost};

/// How many bytes of messages one [`ReadAllowance`] covers.
const MAX_READ_BYTES: u64 = 256 << 20;
/// What one step of explaining a route takes from a [`ReadAllowance`].
const ROUTE_STEP_BYTES: u64 = 512;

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
        self.0 = self.0.saturating_sub(message.bytes().len() as u64);
        !self.is_spent()
    }
}

/// Where the messages that leave a queue go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The queue has no dead-letter exchange.
    Lost,
    /// They are lost, because the dead-letter exchange of this name does not exist.
    ExchangeMissing(Box<str>),
    /// This dead-letter exchange routes the first of them to no queue. All that it does not route are lost.
    Unrouted(Box<str>),
    DeadLettered(Box<str>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Departure {
    /// Of the limits that are passed, the one that drops the most.
    pub limit: LimitPassed,
    pub count: u64,
    /// The allowance ran out before the count was known exactly.
    pub is_estimate: bool,
    pub fate: Fate,
    /// If no queue that gets the dead letters has room for them all: the one with the most, and how many it takes.
    pub bottleneck: Option<(Arc<str>, u64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Forecast {
    /// The ready messages that would leave at once.
    pub departure: Option<Departure>,
    /// The dead letters that `at-least-once` keeps now. They would be lost, unless a queue took them at the next try.
    pub released_dead_letters: u64,
    /// If the queue has no consumer and its own expiry would come sooner: how long it could stay unused.
    pub expires_in: Option<Millis>,
}

impl Forecast {
    /// How many messages would leave the queue at once, dead-lettered or lost.
    pub fn leaving(&self) -> u64 {
        self.departure.as_ref().map_or(0, |departure| departure.count) + self.released_dead_letters
    }
}

impl Vhost {
    /// What `queue` would drop under `settings`. Messages are read a slice at a time, and only for a limit of bytes or age.
    pub async fn forecast(
        &self,
        queue: &Arc<HostedQueue>,
        settings: &Settings,
        allowance: &mut ReadAllowance,
    ) -> Result<Forecast> {
        let excess = queue.inspect(|queue| queue.excess_under(settings, self.services.clock.now()));
        let (by_age, is_age_exact) = self.count_too_old(queue, &excess, allowance).await?;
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
        let (limit, count) = (most.0, most.1.min(excess.droppable));
        let mut departure = None;
        if count > 0 {
            let (fate, targets) = self.fate(queue, settings.dead_letter.as_deref(), allowance).await?;
            let rooms = targets.iter().map(|target| (target.name.clone(), target.inspect(Queue::room).count));
            let bottleneck = rooms.max_by_key(|(_, room)| *room).filter(|(_, room)| *room < count);
            departure =
                Some(Departure { limit, count, is_estimate: !(is_age_exact && are_bytes_exact), fate, bottleneck });
        }
        Ok(Forecast { departure, released_dead_letters: excess.released_dead_letters, expires_in: excess.expires_in })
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

    /// Also returns the queues that the first dead letter would reach, if that is known.
    async fn fate(
        &self,
        queue: &Arc<HostedQueue>,
        target: Option<&DeadLetterTarget>,
        allowance: &mut ReadAllowance,
    ) -> Result<(Fate, Vec<Arc<HostedQueue>>)> {
        let Some(target) = target else { return Ok((Fate::Lost, Vec::new())) };
        let exchange = target.exchange.clone();
        if self.exchange(&exchange).is_err() {
            return Ok((Fate::ExchangeMissing(exchange), Vec::new()));
        }
        let first = if allowance.is_spent() { None } else { self.peek(queue, None, 0, 1).await?.pop() };
        let route = first.and_then(|Browsed { message, .. }| {
            allowance.read(&message);
            let now = self.services.clock.wall_time();
            let dead_letter = record_death(&message, &queue.name, Reason::MaxLength, target, now, Lineage::new());
            in_place(|| self.explain(&dead_letter)).ok()
        });
        let Some(route) = route else { return Ok((Fate::DeadLettered(exchange), Vec::new())) };
        allowance.0 = allowance.0.saturating_sub(route.steps.len() as u64 * ROUTE_STEP_BYTES);
        // A dead letter that would come back to its own queue is dropped as a cycle.
        let others = route.queues.iter().filter(|name| **name != queue.name);
        let targets: Vec<_> = others.filter_map(|name| self.queue(name).ok()).collect();
        Ok((if targets.is_empty() { Fate::Unrouted(exchange) } else { Fate::DeadLettered(exchange) }, targets))
    }
}

pub(super) fn goes_on(wants_more: bool) -> BrowseChoice {
    if wants_more { BrowseChoice::Leave } else { BrowseChoice::Stop }
}
