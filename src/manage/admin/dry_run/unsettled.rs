//! The unacknowledged messages that an operation would requeue. Only the connections know them.

use std::sync::Arc;
use std::time::Duration;

use crate::broker::{Client, Gauge};
use crate::ids::{ConnectionId, OwnerId};
use crate::manage::admin::Admin;
use crate::queue::{LeaseSummary, Settings};
use crate::sys::clock::{Instant, timeout_at};
use crate::sys::hash::{HashMap, HashSet};
use crate::vhost::{HostedQueue, Unsettled, Vhost};

/// How long the connections have to answer. It is short, since one that is stuck is likely to be the one to close.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(in crate::manage::admin) struct HeldLeases {
    by_queue: HashMap<OwnerId, Vec<LeaseSummary>>,
    /// The connections that hold messages and have not said which.
    silent: HashSet<ConnectionId>,
}

impl HeldLeases {
    pub async fn of(clients: &[Arc<Client>]) -> Self {
        let holds_any = |client: &&Arc<Client>| {
            client.channels().iter().any(|(_, stats)| stats.get(Gauge::Unacked) + stats.get(Gauge::UncommittedAcks) > 0)
        };
        let answers: Vec<_> =
            clients.iter().filter(holds_any).map(|client| (client.id, client.ask_for_summaries())).collect();
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        let mut held = Self::default();
        for (connection, answer) in answers {
            let Ok(leases) = timeout_at(deadline, answer).await else {
                held.silent.insert(connection);
                continue;
            };
            for (queue, lease) in leases.unwrap_or_default() {
                held.by_queue.entry(queue).or_default().push(lease);
            }
        }
        held
    }

    /// Whether giving a queue these settings bears on its deliveries one by one.
    pub fn matter_to(queue: &HostedQueue, new: &Settings) -> bool {
        queue.inspect(|queue| {
            let old = queue.settings();
            queue.unacked.count > 0 && (new.times_out_sooner_than(old) || new.gives_up_sooner_than(old))
        })
    }

    pub async fn in_vhost(admin: &Admin, vhost: &Arc<Vhost>) -> Self {
        let clients: Vec<_> = admin.broker().clients_of(vhost).collect();
        Self::of(&clients).await
    }

    pub fn of_queue(&self, queue: &HostedQueue) -> Unsettled<'_> {
        let known = self.by_queue.get(&queue.id).map_or(&[][..], Vec::as_slice);
        if self.silent.is_empty() {
            return Unsettled { known, unknown: 0 };
        }
        let unknown = queue.inspect(|queue| {
            let may_be_silent = queue.holders().filter(|holder| {
                holder.consumer.is_none_or(|consumer| self.silent.contains(&consumer.subscription.connection))
            });
            let count: u64 = may_be_silent.map(|holder| holder.count).sum();
            count.min(queue.unacked.count.saturating_sub(known.len() as u64))
        });
        Unsettled { known, unknown }
    }
}
