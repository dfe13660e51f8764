//! The budget for the messages that all queues together keep in memory, and for those that are still arriving.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::queue::SMALL_WINDOW;
use crate::sys::sync::CachePadded;

/// Without a setting, the budget is an eighth of the memory that the process may use, up to this and up to a
/// quarter of the high watermark.
const LARGEST_DEFAULT: u64 = 256 << 20;
/// However many queues there are, each may keep this many bytes during a shortage.
const SMALLEST_SHARE: usize = 4096;
/// However small the budget, this many bytes of unfinished messages stay in memory.
const LEAST_FOR_ARRIVING: usize = 4 << 20;

pub struct Memory {
    pub budget: usize,
    used: CachePadded<AtomicUsize>,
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
            used: CachePadded::default(),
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
    pub fn is_short(&self) -> bool {
        self.short.load(Relaxed)
    }

    #[inline]
    pub fn share(&self) -> usize {
        self.share.load(Relaxed)
    }

    /// Whether the process is over its watermark.
    pub fn is_alarmed(&self) -> bool {
        self.alarmed.load(Relaxed)
    }

    pub fn used(&self) -> usize {
        self.used.0.load(Relaxed)
    }

    /// See [`crate::queue::Turn::allowance`].
    #[inline]
    pub fn allowance(&self) -> usize {
        if self.is_short() { 0 } else { self.budget / 4 }
    }

    /// Updates the total with the `actual` bytes of a queue that last `reported` another number. Small changes are left
    /// out, since every thread shares the total. Returns true if the update has left it over the budget.
    #[inline]
    pub fn report(&self, reported: &mut usize, actual: usize) -> bool {
        if reported.abs_diff(actual) <= (*reported / 4).max(2048) && (actual > 0 || *reported == 0) {
            return false;
        }
        // If the queue has shrunk, this wraps round, and adding it then subtracts.
        let growth = actual.wrapping_sub(*reported);
        *reported = actual;
        self.used.0.fetch_add(growth, Relaxed).wrapping_add(growth) > self.budget
    }

    pub fn is_nearly_used_up(&self) -> bool {
        self.used() > self.budget / 4 * 3
    }

    pub fn set_alarmed(&self, alarmed: bool) {
        self.alarmed.store(alarmed, Relaxed);
    }

    /// Returns false if memory was short already.
    pub fn begin_shortage(&self) -> bool {
        !self.short.swap(true, Relaxed)
    }

    /// Divides the memory that queues may keep during a shortage among this many.
    pub fn share_among(&self, queues: usize) {
        let share = if self.is_alarmed() { 0 } else { self.budget / 4 / queues.max(1) };
        self.share.store(share.clamp(SMALLEST_SHARE, SMALL_WINDOW), Relaxed);
    }

    pub fn end_shortage(&self) {
        self.share.store(SMALL_WINDOW, Relaxed);
        self.short.store(false, Relaxed);
    }
}
