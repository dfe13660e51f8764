//! What all of a broker's virtual hosts share: the store, the timers and the memory budget.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use super::clock::{Clock, Reading};
use super::copy_limit::CopyLimit;
use super::drops::Drops;
use super::losses::Loss;
use super::memory::Memory;
use super::timers::Timers;
use super::{HostedExchange, HostedQueue, Timed, Traffic};
use crate::store::{OwnerId, Result, Store};
use crate::sys::hash::HashMap;
use crate::sys::sync::{Mutex, RwLock};

/// What has been done to queues since the broker started.
#[derive(Default)]
pub struct QueueChurn {
    pub declared: AtomicU64,
    pub created: AtomicU64,
    pub deleted: AtomicU64,
}

pub struct Services {
    pub store: Store,
    pub clock: Clock,
    pub(super) stored_time: Mutex<Reading>,
    /// For short work that deliveries wait for.
    pub timers: Timers,
    /// For work that may take long.
    pub(super) background: Timers,
    pub memory: Memory,
    pub drops: Drops,
    pub(super) copy_limit: CopyLimit,
    pub queue_churn: QueueChurn,
    /// What deleted virtual hosts had counted, and the copies that deleted exchanges had routed, so that totals do not fall.
    pub past_traffic: Traffic,
    pub past_routed: AtomicU64,
    /// Every queue, for those who know only its number.
    pub(super) queues: RwLock<HashMap<OwnerId, Weak<HostedQueue>>>,
    /// The exchanges that have held anything.
    pub(super) holding_exchanges: Mutex<HashMap<OwnerId, Weak<HostedExchange>>>,
    pub(super) losses: Mutex<BTreeSet<Loss>>,
}

impl Services {
    pub fn start(store: Store, memory_budget: Option<usize>, high_watermark: u64) -> Result<Arc<Self>> {
        let (clock, stored_time) = Clock::recover(&store)?;
        let failure = &store.disk().failure;
        let services = Arc::new(Self {
            timers: Timers::start("timers", clock, Timed::fire, failure)?,
            background: Timers::start("background", clock, Timed::fire_in_background, failure)?,
            store,
            clock,
            stored_time,
            memory: Memory::new(memory_budget, high_watermark),
            drops: Drops::default(),
            copy_limit: CopyLimit::default(),
            holding_exchanges: Mutex::default(),
            queue_churn: QueueChurn::default(),
            past_traffic: Traffic::default(),
            past_routed: AtomicU64::default(),
            queues: RwLock::default(),
            losses: Mutex::default(),
        });
        let weak = Arc::downgrade(&services);
        services.store.on_fold(move |lane, end| {
            let queue = weak.upgrade().and_then(|services| services.queues.read().get(&lane.owner)?.upgrade());
            queue.inspect(|queue| queue.on_its_own(|queue, turn| queue.folded(lane.lane, end, turn)));
        });
        Ok(services)
    }

    /// Returns once no timed work is under way, and none will begin.
    pub fn stop_timers(&self) {
        self.timers.stop();
        self.background.stop();
        self.note_time(true);
    }

    /// Whether durable things are kept.
    pub fn is_durable(&self) -> bool {
        self.store.disk().is_durable()
    }
}
