//! The queues and exchanges of all virtual hosts by their numbers, for work that belongs to no one virtual host.

use std::sync::{Arc, Weak};

use super::{HostedExchange, HostedQueue};
use crate::ids::OwnerId;
use crate::services::Services;
use crate::sys::hash::HashMap;
use crate::sys::sync::{Mutex, RwLock};

pub struct Registry {
    pub(super) services: Arc<Services>,
    queues: RwLock<HashMap<OwnerId, Weak<HostedQueue>>>,
    /// Only the exchanges that have held messages or deduplication keys.
    holding_exchanges: Mutex<HashMap<OwnerId, Weak<HostedExchange>>>,
}

impl Registry {
    /// From now on, each queue hears when the store has folded its messages.
    pub fn new(services: &Arc<Services>) -> Arc<Self> {
        let registry = Arc::new(Self {
            services: services.clone(),
            queues: RwLock::default(),
            holding_exchanges: Mutex::default(),
        });
        let weak = Arc::downgrade(&registry);
        services.store.on_fold(move |lane, end| {
            if let Some(queue) = weak.upgrade().and_then(|registry| registry.queue(lane.owner)) {
                queue.with_own_change(|queue, turn| queue.folded(lane.lane, end, turn));
            }
        });
        registry
    }

    pub(super) fn add_queue(&self, queue: &Arc<HostedQueue>) {
        self.queues.write().insert(queue.id, Arc::downgrade(queue));
    }

    pub(super) fn remove_queue(&self, id: OwnerId) {
        self.queues.write().remove(&id);
    }

    pub(super) fn queue(&self, id: OwnerId) -> Option<Arc<HostedQueue>> {
        self.queues.read().get(&id)?.upgrade()
    }

    pub(super) fn queues(&self) -> Vec<Arc<HostedQueue>> {
        self.queues.read().values().filter_map(Weak::upgrade).collect()
    }

    #[cfg(test)]
    pub(super) fn has_queues(&self) -> bool {
        !self.queues.read().is_empty()
    }

    pub(super) fn add_holding_exchange(&self, exchange: &Arc<HostedExchange>) {
        self.holding_exchanges.lock().insert(exchange.id, Arc::downgrade(exchange));
    }

    pub(super) fn remove_holding_exchange(&self, id: OwnerId) {
        self.holding_exchanges.lock().remove(&id);
    }

    pub(super) fn holding_exchanges(&self) -> Vec<Arc<HostedExchange>> {
        self.holding_exchanges.lock().values().filter_map(Weak::upgrade).collect()
    }
}
