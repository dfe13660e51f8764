//! The alarms that block publishers: too little disk, or too much memory. Consumers carry on.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use crate::config::{Config, default_watermark};
use crate::ids::ConnectionId;
use crate::services::{Services, Timed, TimerKey};
use crate::store::Disk;
use crate::sys::memory;
use crate::vhost::Registry;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// After this many checks in a row with the memory alarm up, it is taken not to end by itself.
const LASTING_CHECKS: u64 = 10;

pub fn high_watermark(config: &Config) -> u64 {
    config.memory_high_watermark.unwrap_or_else(|| default_watermark(memory::total()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alarm {
    Memory,
    Disk,
}

impl Alarm {
    /// The reason that `connection.blocked` gives.
    pub fn reason(self) -> &'static str {
        if self == Self::Memory { "low on memory" } else { "low on disk" }
    }
}

pub struct Alarms {
    services: Weak<Services>,
    registry: Weak<Registry>,
    disk: Arc<Disk>,
    memory_limit: AtomicU64,
    memory: AtomicBool,
    memory_forced: AtomicBool,
    checks_over_limit: AtomicU64,
    /// By alarm, whether its last event has said that it is raised.
    reported: [AtomicBool; 2],
}

impl Alarms {
    pub(super) fn start(services: &Arc<Services>, registry: &Arc<Registry>, config: &Config) -> Arc<Self> {
        let disk = services.store.disk().clone();

        disk.set_free_limit(config.disk_free_limit);
        disk.force_low_space(false);
        services.note_time(false);
        let alarms = Arc::new(Self {
            services: Arc::downgrade(services),
            registry: Arc::downgrade(registry),
            disk,
            memory_limit: high_watermark(config).into(),
            checks_over_limit: 0.into(),
            reported: Default::default(),
            memory: false.into(),
            memory_forced: false.into(),
        });
        // A new leader gets the input of blocked publishers at once.
        if services.is_replicated {
            alarms.check_memory();
        }
        services.timers.schedule_in_real_time(CHECK_INTERVAL, &alarms);
        alarms
    }

    #[inline]
    pub fn raised(&self) -> impl Iterator<Item = Alarm> + use<> {
        let states = [(Alarm::Memory, self.memory.load(SeqCst)), (Alarm::Disk, self.disk.blocks_publishers())];
        states.into_iter().filter_map(|(alarm, raised)| raised.then_some(alarm))
    }

    /// Wakes `waker` when an alarm or the store's congestion next changes. It replaces any that `client` left
    /// before. Look at both again afterwards, since they may have just changed.
    pub fn wake_on_change(&self, client: ConnectionId, waker: Waker) {
        self.disk.add_waiting_publisher(client, waker);
    }

    /// Drops the waker of a connection that has closed.
    pub fn forget(&self, client: ConnectionId) {
        self.disk.remove_waiting_publisher(client);
    }

    /// The bytes that are free on the data directory's disk.
    pub fn disk_free(&self) -> Option<u64> {
        self.disk.free_space()
    }

    pub fn disk_free_limit(&self) -> u64 {
        self.disk.free_limit()
    }

    pub fn memory_limit(&self) -> u64 {
        self.memory_limit.load(SeqCst)
    }

    pub fn set_memory_limit(&self, bytes: u64) {
        self.memory_limit.store(bytes, SeqCst);
        self.check_memory();
    }

    /// Raises an alarm whatever the measurements are. With `forced` false, the measurements decide again.
    pub fn force(&self, alarm: Alarm, forced: bool) {
        match alarm {
            Alarm::Disk => self.disk.force_low_space(forced),
            Alarm::Memory => {
                self.memory_forced.store(forced, SeqCst);
                self.check_memory();
            }
        }
        self.report_changes();
    }

    fn report_changes(&self) {
        let Some(services) = self.services.upgrade() else { return };
        for (alarm, source) in [(Alarm::Memory, "memory"), (Alarm::Disk, "disk")] {
            let is_raised = self.raised().any(|raised| raised == alarm);
            if self.reported[alarm as usize].swap(is_raised, SeqCst) != is_raised {
                let headers = || serde_json::json!({ "source": source, "node": services.events.node_name });
                services.report(if is_raised { "alarm.set" } else { "alarm.cleared" }, headers);
            }
        }
    }

    fn check_memory(&self) {
        let used = memory::resident();
        let limit = if self.memory_forced.load(SeqCst) { 0 } else { self.memory_limit() };
        let is_over = used >= limit;
        let was_over = self.memory.swap(is_over, SeqCst);
        if is_over == was_over {
            return;
        }
        if is_over {
            tracing::warn!(used, limit, "memory is over the limit: blocking publishers");
        } else {
            tracing::info!(used, limit, "memory is under the limit again");
        }
        self.disk.wake_publishers();
        self.report_changes();
    }
}

impl Timed for Alarms {
    fn timer_key(&self) -> TimerKey {
        TimerKey::Alarms
    }
    fn fire(self: Arc<Self>) {
        self.check_memory();
        self.disk.check_space();
        self.report_changes();
        let Some(services) = self.services.upgrade() else { return };
        let Some(registry) = self.registry.upgrade() else { return };
        services.note_time(false);
        // A limit of 0 is how operators block publishers on purpose.
        let limit = self.memory_limit();
        let is_over_limit = self.memory.load(SeqCst) && !self.memory_forced.load(SeqCst) && limit > 0;
        registry.note_memory_alarm(is_over_limit);
        let checks = if is_over_limit { self.checks_over_limit.load(SeqCst) + 1 } else { 0 };
        self.checks_over_limit.store(checks % LASTING_CHECKS, SeqCst);
        if checks == LASTING_CHECKS {
            registry.shrink_lasting_windows(limit.max(memory::resident()) / 16);
        }
        services.timers.schedule_in_real_time(CHECK_INTERVAL, &self);
    }
}
