//! Freeing memory in all virtual hosts, when the broker is short of it.

use std::sync::Arc;
use std::time::Duration;

use super::Registry;
use crate::queue::{Queue, dedup};
use crate::services::{Services, Timed, TimerKey};
use crate::time::Deadline;

const SWEEP_INTERVAL: Duration = Duration::from_millis(200);

impl Registry {
    /// Makes the background thread go through the queues until memory is no longer short.
    pub(super) fn begin_shedding(self: &Arc<Self>) {
        if self.services.memory.begin_shortage() {
            self.services.background.schedule(Deadline::AT_ONCE, self);
        }
    }

    pub fn note_memory_alarm(self: &Arc<Self>, alarmed: bool) {
        self.services.memory.set_alarmed(alarmed);
        if alarmed {
            self.begin_shedding();
        }
    }

    /// Halves the largest of the deduplication windows that will not shrink soon, if such windows take more than
    /// `limit` bytes. The alarm that they have raised would not end otherwise.
    pub fn shrink_lasting_windows(&self, limit: u64) {
        let now = self.services.clock.now();
        let exchanges = self.holding_exchanges();
        let queues = self.queues();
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
            queue.with_own_change(|queue, _| queue.halve_keys());
        }
        for (exchange, _) in exchanges.iter().zip(&of_exchanges).filter(|(_, keys)| **keys > small) {
            exchange.with_held(&self.services, |held_messages| held_messages.keys.halve());
        }
    }
}

/// While memory is short, every queue is asked to shed what it can.
impl Timed for Registry {
    fn timer_key(&self) -> TimerKey {
        TimerKey::Shedding
    }

    fn fire_in_background(self: Arc<Self>) {
        let Services { store, background, memory, .. } = &*self.services;
        let mut queues = self.queues();
        queues.retain(|queue| queue.inspect(|queue| queue.memory() > 0));
        let alarmed = memory.is_alarmed();
        memory.share_among(queues.len());
        for queue in queues.iter().filter(|queue| queue.inspect(|queue| queue.cached_count() > 0)) {
            queue.with_own_change(Queue::shed);
            if !store.wait_while_congested() {
                break;
            }
        }
        if alarmed {
            crate::sys::heap::trim_now();
        }
        if alarmed || memory.is_nearly_used_up() {
            background.schedule_in_real_time(SWEEP_INTERVAL, &self);
        } else {
            memory.end_shortage();
        }
    }
}
