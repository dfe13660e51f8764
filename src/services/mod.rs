//! What all of a broker's virtual hosts share: the store, the clock, the timers, the memory budget, the counters and the events.

mod clock;
mod copy_limit;
mod definitions;
mod drops;
mod events;
mod losses;
mod memory;
pub mod testing;
mod timers;
mod traffic;
mod workers;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub use clock::Clock;
pub use copy_limit::MAX_COPIES;
pub use definitions::{Definitions, Numbered, Section};
pub use drops::{Drops, Strategy};
pub use events::{Events, SystemExchange, acting_as, acting_as_broker, acting_as_in};
pub use losses::Loss;
pub use timers::{Timed, TimerKey};
pub use traffic::{Count, LastUnroutable, Traffic};

use crate::config::Config;
use crate::store::{Result, Store};
use crate::sys::sync::Mutex;
use clock::StoredTime;
use copy_limit::CopyLimit;
use memory::Memory;
use testing::TestState;
use timers::Timers;
use workers::Workers;

/// What has been done to queues since the broker started.
#[derive(Default)]
pub struct QueueChurn {
    pub declared: AtomicU64,
    pub created: AtomicU64,
    pub deleted: AtomicU64,
}

pub struct Services {
    pub store: Store,
    /// The broker leads a cluster. It then stores what is not durable too, for the next leader.
    pub is_replicated: bool,
    pub clock: Clock,
    stored_time: Mutex<StoredTime>,
    /// For short work that deliveries wait for.
    pub timers: Timers,
    /// For work that may take long.
    pub background: Timers,
    /// A test broker has none, since it finds out from its timers whether it is idle.
    pub workers: Option<Arc<Workers>>,
    pub memory: Memory,
    pub drops: Drops,
    pub events: Events,
    pub copy_limit: CopyLimit,
    /// How many retained messages each virtual host may have, and of how many bytes.
    pub max_retained_messages: u64,
    pub max_retained_bytes: u64,
    pub queue_churn: QueueChurn,
    /// Signals every change that [`crate::vhost::Vhost::watch_changes`] does, of any virtual host.
    pub definition_changes: tokio::sync::watch::Sender<()>,
    /// What deleted virtual hosts had counted. It is kept so that the broker's totals do not fall.
    pub past_traffic: Traffic,
    /// The copies that deleted exchanges had routed, for the same reason.
    pub past_routed: AtomicU64,
    /// Sorted, with no loss twice.
    losses: Mutex<Vec<Loss>>,
    /// Only a test broker has this.
    pub test: Option<Arc<TestState>>,
}

impl Services {
    pub fn start(
        store: Store,
        is_replicated: bool,
        config: &Config,
        high_watermark: u64,
        test: Option<Arc<TestState>>,
    ) -> Result<Arc<Self>> {
        let (clock, stored_time) = Clock::recover(&store, test.as_ref().map(|test| test.clock.clone()))?;
        let failure = &store.disk().failure;
        Ok(Arc::new(Self {
            timers: Timers::start("timers", clock.clone(), Timed::fire, failure)?,
            background: Timers::start("background", clock.clone(), Timed::fire_in_background, failure)?,
            workers: Workers::of_caller(failure).filter(|_| test.is_none()),
            store,
            is_replicated,
            clock,
            stored_time,
            memory: Memory::new(config.memory_budget, high_watermark),
            events: Events::new(config),
            drops: Drops::default(),
            copy_limit: CopyLimit::default(),
            max_retained_messages: config.mqtt_max_retained_messages as u64,
            max_retained_bytes: config.mqtt_max_retained_bytes,
            queue_churn: QueueChurn::default(),
            definition_changes: Default::default(),
            past_traffic: Traffic::default(),
            past_routed: AtomicU64::default(),
            losses: Mutex::default(),
            test,
        }))
    }

    /// Returns once no timed work is under way, and none will begin.
    pub fn stop_timers(&self) {
        self.timers.stop();
        self.background.stop();
        self.workers.iter().for_each(|workers| workers.stop());
        self.events.note_unbound(SystemExchange::Log);
        self.note_time(true);
    }

    /// Has the timers follow a change that a test has made to the clock.
    pub fn notice_clock(&self) {
        self.timers.notice_clock();
        self.background.notice_clock();
    }

    /// Whether durable queues and exchanges survive a stop. They do not in a broker that runs in memory.
    pub fn is_durable(&self) -> bool {
        self.store.disk().is_durable()
    }
}
