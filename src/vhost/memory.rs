//! The budget for the messages that all queues together keep in memory, and for those that are still arriving.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::{Services, Timed};
use crate::message::Millis;
use crate::queue::{Queue, SMALL_WINDOW, dedup};

/// Without a setting, the budget is an eighth of the memory that the process may use, up to this and up to a
/// quarter of the high watermark.
const LARGEST_DEFAULT: u64 = 256 << 20;
const SWEEP_INTERVAL: Millis = 200;
const SMALLEST_SHARE: usize = 4096;
/// However small the budget, this many bytes of unfinished messages stay in memory.
const LEAST_FOR_ARRIVING: usize = 4 << 20;

pub struct Memory {
    pub budget: usize,
    used: AtomicUsize,
    short: AtomicBool,
    /// See [`crate::queue::Turn::share`].
    share: AtomicUsize,
    /// The memory alarm is raised, so queues keep as little as they can, whatever the budget.
    alarmed: AtomicBool,
    arriving: AtomicUsize,
}

impl Memory {
    pub(super) fn new(budget: Option<usize>, high_watermark: u64) -> Self {
        let budget = budget
            .unwrap_or_else(|| (crate::sys::memory::total() / 8).min(LARGEST_DEFAULT).min(high_watermark / 4) as usize);
        Self {
            budget,
            used: 0.into(),
            short: false.into(),
            share: SMALL_WINDOW.into(),
            alarmed: false.into(),
            arriving: 0.into(),
        }
    }

    /// How many bytes of unfinished and uncommitted messages all connections together keep in memory.
    pub fn room_for_arriving(&self) -> usize {
        (self.budget / 4).max(LEAST_FOR_ARRIVING)
    }

    /// Takes a part of [`Self::room_for_arriving`], if that much is left.
    pub fn reserve_arriving(&self, bytes: usize) -> bool {
        let fits = |used: usize| Some(used + bytes).filter(|used| *used <= self.room_for_arriving());
        self.arriving.try_update(Relaxed, Relaxed, fits).is_ok()
    }

    pub fn release_arriving(&self, bytes: usize) {
        self.arriving.fetch_sub(bytes, Relaxed);
    }

    #[inline]
    pub(super) fn is_short(&self) -> bool {
        self.short.load(Relaxed)
    }

    #[inline]
    pub(super) fn share(&self) -> usize {
        self.share.load(Relaxed)
    }

    /// Whether the process is over its watermark.
    pub fn is_alarmed(&self) -> bool {
        self.alarmed.load(Relaxed)
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// See [`crate::queue::Turn::allowance`].
    #[inline]
    pub(super) fn allowance(&self) -> usize {
        if self.is_short() { 0 } else { self.budget / 4 }
    }
}

impl Services {
    /// Brings a queue's share of the total up to date, when it is far enough out to matter.
    #[inline]
    pub(super) fn report_memory(self: &Arc<Self>, reported: &mut usize, actual: usize) {
        if reported.abs_diff(actual) <= (*reported / 4).max(2048) && (actual > 0 || *reported == 0) {
            return;
        }
        let growth = actual.wrapping_sub(std::mem::replace(reported, actual));
        let used = self.memory.used.fetch_add(growth, Relaxed).wrapping_add(growth);
        if used > self.memory.budget {
            self.begin_shedding();
        }
    }

    fn begin_shedding(self: &Arc<Self>) {
        if !self.memory.short.swap(true, Relaxed) {
            self.background.schedule(0, self);
        }
    }

    pub fn note_memory_alarm(self: &Arc<Self>, alarmed: bool) {
        self.memory.alarmed.store(alarmed, Relaxed);
        if alarmed {
            self.begin_shedding();
        }
    }

    fn all_queues(&self) -> Vec<Arc<super::HostedQueue>> {
        self.queues.read().values().filter_map(std::sync::Weak::upgrade).collect()
    }

    /// Halves the largest of the deduplication windows that will not shrink soon, if such windows take more than
    /// `limit` bytes. The alarm that they have raised would not end otherwise.
    pub fn shrink_lasting_windows(&self, limit: u64) {
        let now = self.clock.now();
        let exchanges: Vec<_> = self.holding_exchanges.lock().values().filter_map(std::sync::Weak::upgrade).collect();
        let queues = self.all_queues();
        let of_exchanges: Vec<_> = exchanges.iter().map(|exchange| exchange.lasting_keys(now)).collect();
        let of_queues: Vec<_> = queues.iter().map(|queue| queue.inspect(|queue| queue.lasting_keys(now))).collect();
        let sizes = || of_exchanges.iter().chain(&of_queues);
        let keys: u64 = sizes().sum();
        if keys * dedup::KEY_BYTES <= limit {
            return;
        }
        tracing::warn!(
            keys,
            "deduplication keys keep the memory alarm up: forgetting the older half of the largest windows. \
             Lower x-cache-size or x-cache-ttl"
        );
        let small = sizes().max().map_or(0, |largest| largest / 2);
        for (queue, _) in queues.iter().zip(&of_queues).filter(|(_, keys)| **keys > small) {
            queue.on_its_own(|queue, _| queue.halve_keys());
        }
        for (exchange, _) in exchanges.iter().zip(&of_exchanges).filter(|(_, keys)| **keys > small) {
            exchange.with_held(self, |held_messages| held_messages.keys.halve());
        }
    }
}

/// While memory is short, every queue is asked to shed what it can.
impl Timed for Services {
    fn timer_key(&self) -> u64 {
        0
    }
    fn fire_in_background(self: Arc<Self>) {
        let mut queues = self.all_queues();
        queues.retain(|queue| queue.inspect(|queue| queue.memory() > 0));
        let alarmed = self.memory.is_alarmed();
        let share = if alarmed { 0 } else { self.memory.budget / 4 / queues.len().max(1) };
        self.memory.share.store(share.clamp(SMALLEST_SHARE, SMALL_WINDOW), Relaxed);
        for queue in queues.iter().filter(|queue| queue.inspect(|queue| queue.cached_count() > 0)) {
            queue.on_its_own(Queue::shed);
            if !self.store.let_catch_up() {
                break;
            }
        }
        if alarmed {
            crate::sys::heap::trim_now();
        }
        if alarmed || self.memory.used() > self.memory.budget / 4 * 3 {
            self.background.schedule(self.clock.now() + SWEEP_INTERVAL, &self);
        } else {
            self.memory.share.store(SMALL_WINDOW, Relaxed);
            self.memory.short.store(false, Relaxed);
        }
    }
}
