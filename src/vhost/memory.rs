//! The budget for the messages that all queues together keep in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::{Services, Timed, now};
use crate::message::Millis;

/// Without a setting, the budget is an eighth of the memory that the process may use, up to this.
const LARGEST_DEFAULT: u64 = 256 << 20;
const SWEEP_INTERVAL: Millis = 200;

/// The memory that the process may use: the machine's, or its control group's limit if that is lower.
pub fn system_memory() -> u64 {
    let machine = rustix::system::sysinfo();
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = groups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", path] => Some(("/sys/fs/cgroup", path, "memory.max")),
        [_, "memory", path] => Some(("/sys/fs/cgroup/memory", path, "memory.limit_in_bytes")),
        _ => None,
    });
    let limits = limits.flat_map(|(root, path, file)| {
        let read = move |group: &std::path::Path| std::fs::read_to_string(format!("{root}{}/{file}", group.display()));
        std::path::Path::new(path).ancestors().filter_map(move |group| read(group).ok()?.trim().parse().ok())
    });
    limits.fold(machine.totalram * u64::from(machine.mem_unit), u64::min)
}

pub struct Memory {
    pub budget: usize,
    used: AtomicUsize,
    short: AtomicBool,
}

impl Memory {
    pub(super) fn new(budget: Option<usize>) -> Self {
        let budget = budget.unwrap_or_else(|| (system_memory() / 8).min(LARGEST_DEFAULT) as usize);
        Self { budget, used: 0.into(), short: false.into() }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// See [`crate::queue::Turn::allowance`].
    #[inline]
    pub(super) fn allowance(&self) -> usize {
        if self.short.load(Relaxed) { 0 } else { self.budget / 4 }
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
        if used > self.memory.budget && !self.memory.short.swap(true, Relaxed) {
            self.timers.schedule(0, self);
        }
    }
}

/// While memory is short, every queue is asked to shed what it can.
impl Timed for Services {
    fn fire(self: Arc<Self>) {
        let queues: Vec<_> = self.queues.read().values().filter_map(std::sync::Weak::upgrade).collect();
        for queue in queues.iter().filter(|queue| queue.inspect(|queue| queue.cached_count() > 0)) {
            queue.on_its_own(crate::queue::Queue::shed);
        }
        if self.memory.used() > self.memory.budget / 4 * 3 {
            self.timers.schedule(now() + SWEEP_INTERVAL, &self);
        } else {
            self.memory.short.store(false, Relaxed);
        }
    }
}
