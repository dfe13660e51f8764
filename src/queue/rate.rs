//! Delivery rates: at most so many deliveries in any stretch of time, for the queue and for each message group.
//!
//! One log holds the deliveries of the last interval, in order. A delivery counts until it leaves the log, which is
//! also the moment at which its group may go on. So a group that has had no recent delivery costs nothing.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use serde::{Deserialize, Serialize};

use super::{Queue, Turn};
use crate::sys::hash::HashMap;
use crate::time::{Deadline, Millis, Timestamp};

/// In a longer log, the times of a group that has had [`COARSE_STEPS`] deliveries are rounded up to one of that many steps
/// of the interval. It then adds at most that many entries more, however high its rate is, and loses less than 1% of it.
const MAX_EXACT_ENTRIES: usize = 4096;
const COARSE_STEPS: u64 = 128;
const MAX_FORGOTTEN_AT_ONCE: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    pub per_queue: Option<u64>,
    pub per_group: Option<u64>,
    pub interval: Millis,
}

/// Deliveries of one group, as the queue's shelf stores them. The group is 0 if groups have no rate.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CountedDeliveries {
    group: u64,
    count: u64,
}

#[derive(Debug)]
struct GroupUsage {
    count: u64,
    /// The number of its latest entry in the log.
    latest: u64,
}

#[derive(Debug)]
pub struct RecentDeliveries {
    limit: RateLimit,
    log: VecDeque<(Timestamp, CountedDeliveries)>,
    /// The number of the log's first entry.
    first: u64,
    total: u64,
    by_group: HashMap<u64, GroupUsage>,
}

impl RecentDeliveries {
    fn new(limit: RateLimit) -> Self {
        Self { limit, log: VecDeque::new(), first: 0, total: 0, by_group: HashMap::default() }
    }

    fn allowance(&self) -> u64 {
        self.limit.per_queue.map_or(u64::MAX, |limit| limit.saturating_sub(self.total))
    }

    pub fn allows_group(&self, group: u64) -> bool {
        self.limit.per_group.is_none_or(|limit| self.by_group.get(&group).is_none_or(|used| used.count < limit))
    }

    fn add(&mut self, time: Timestamp, deliveries: CountedDeliveries) {
        let end = self.first + self.log.len() as u64;
        let used = self.by_group.entry(deliveries.group).or_insert(GroupUsage { count: 0, latest: end });
        let is_exact = self.log.len() < MAX_EXACT_ENTRIES || used.count < COARSE_STEPS;
        let step = if is_exact { 1 } else { self.limit.interval.get() / COARSE_STEPS };
        let time = Timestamp::new(time.get().next_multiple_of(step.max(1)));
        let time = self.log.back().map_or(time, |(last, _)| time.max(*last));
        used.count += deliveries.count;
        self.total += deliveries.count;
        match self.log.get_mut((used.latest - self.first) as usize) {
            Some((at, latest)) if *at == time => latest.count += deliveries.count,
            _ => {
                used.latest = end;
                self.log.push_back((time, deliveries));
            }
        }
    }

    fn end_of(&self, time: Timestamp, turn: &Turn) -> Deadline {
        time + self.limit.interval + turn.clock.rounding()
    }

    /// Forgets the first entry if it no longer counts, and returns its group.
    fn forget_first(&mut self, turn: &Turn) -> Option<u64> {
        self.log.front().filter(|(time, _)| self.end_of(*time, turn) <= turn.now)?;
        let (_, CountedDeliveries { group, count }) = self.log.pop_front()?;
        self.first += 1;
        self.total -= count;
        if let Entry::Occupied(mut used) = self.by_group.entry(group) {
            used.get_mut().count -= count;
            if used.get().count == 0 {
                used.remove();
            }
        }
        if self.log.len() < self.log.capacity() / 8 {
            self.log.shrink_to(self.log.len() * 2);
            self.by_group.shrink_to(self.by_group.len() * 2);
        }
        Some(group)
    }
}

impl Queue {
    /// The deliveries that have been counted still count under a new limit.
    pub(super) fn configure_rate(&mut self, turn: &mut Turn) {
        match (self.settings.rate, &mut self.recent) {
            (Some(limit), Some(recent)) => {
                recent.limit = limit;
                // A time that was rounded up for a long interval would outlast a short one.
                for (time, _) in recent.log.iter_mut().rev().take_while(|(time, _)| *time > turn.now) {
                    *time = turn.now;
                }
            }
            (Some(limit), None) => self.recent = Some(Box::new(RecentDeliveries::new(limit))),
            (None, recent) => {
                if let Some(old) = recent.take() {
                    turn.discard(old.by_group.len(), old);
                }
            }
        }
    }

    /// How many messages it may deliver now, however many its consumers want.
    #[inline]
    pub fn allowance(&self) -> u64 {
        match &self.recent {
            _ if self.is_paused => 0,
            Some(recent) => recent.allowance(),
            None => u64::MAX,
        }
    }

    /// Takes in deliveries from before a restart. They come in order of time.
    pub fn recover_deliveries(&mut self, time: Timestamp, deliveries: CountedDeliveries) {
        if let Some(recent) = &mut self.recent {
            recent.add(time, deliveries);
        }
    }

    pub(super) fn count_delivery(&mut self, group: u64, turn: &mut Turn) {
        let Some(recent) = &mut self.recent else { return };
        let group = if recent.limit.per_group.is_some() { group } else { 0 };
        let delivery = CountedDeliveries { group, count: 1 };
        recent.add(turn.now, delivery);
        match turn.counted.last_mut() {
            Some(last) if last.group == group => last.count += 1,
            _ if self.journaled => turn.counted.push(delivery),
            _ => {}
        }
    }

    pub(super) fn forget_old_deliveries(&mut self, turn: &Turn) {
        for _ in 0..MAX_FORGOTTEN_AT_ONCE {
            let Some(group) = self.recent.as_mut().and_then(|recent| recent.forget_first(turn)) else { return };
            self.choose_next(group);
        }
    }

    /// Asks for a turn when a waiting message may go, or else when the whole log can be freed.
    pub(super) fn await_rate(&mut self, turn: &Turn) {
        let Some(recent) = &self.recent else { return };
        let may_be_waiting = self.ready.count > 0 && (recent.allowance() == 0 || recent.limit.per_group.is_some());
        if let Some((time, _)) = if may_be_waiting { recent.log.front() } else { recent.log.back() } {
            self.due_by(recent.end_of(*time, turn));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_is_short_at_any_rate_and_empty_once_no_group_is_active() {
        let interval = Millis::from_mins(60);
        let mut recent = RecentDeliveries::new(RateLimit { per_queue: None, per_group: Some(1_000_000), interval });
        for time in 0..1_000_000 {
            recent.add(Timestamp::new(time), CountedDeliveries { group: time % 2, count: 1 });
        }
        assert!(recent.log.len() <= MAX_EXACT_ENTRIES + 2 * COARSE_STEPS as usize);

        let mut turn = Turn::default();
        turn.now = Timestamp::new(500_000 + interval.get());
        while recent.forget_first(&turn).is_some() {}
        assert!((500_000..530_000).contains(&recent.total), "rounding may only count a delivery for longer");
        turn.now = Timestamp::new(2 * interval.get());
        while recent.forget_first(&turn).is_some() {}
        assert_eq!(recent.total, 0);
        assert!(recent.log.capacity() + recent.by_group.capacity() < 16);
    }

    #[test]
    fn times_that_were_rounded_for_a_long_interval_do_not_outlast_a_short_one() {
        let with = |interval| {
            let rate = Some(RateLimit { per_queue: Some(5000), per_group: None, interval });
            crate::queue::Settings { rate, ..Default::default() }
        };
        let mut queue =
            Queue::new(crate::ids::OwnerId::new(1), false, with(Millis::from_mins(1440)), Timestamp::EARLIEST);
        let turn = &mut Turn::default();
        for time in 0..5000 {
            turn.now = Timestamp::new(time);
            queue.count_delivery(0, turn);
        }
        queue.configure(with(Millis::new(10)), turn);
        turn.now = Timestamp::new(5010);
        queue.advance(turn);
        assert_eq!(queue.allowance(), 5000);
    }
}
