//! Arming a fault, or bringing it about at once.

use serde::Serialize;

use super::{CatchUp, TestControls, check_names};
use crate::broker::{Alarm, Broker, CloseReason};
use crate::ids::ConnectionId;
use crate::manage::admin::{Error, Result};
use crate::services::testing::{ArmedFaults, ExchangeDigest, Fault, FaultTarget, TestFaultKind};
use crate::sys::hash::HashSet;

#[derive(Debug, Default, Serialize)]
pub struct FaultView {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections_cut: Option<usize>,
}

impl TestControls<'_> {
    pub async fn inject(self, mut fault: Fault) -> Result<FaultView> {
        check_names(&fault.vhost, &fault.queue, &mut fault.exchange)?;
        let is_narrowed = fault.vhost.is_some() || fault.queue.is_some() || fault.exchange.is_some();
        let is_for_broker = matches!(fault.kind, TestFaultKind::Block | TestFaultKind::Unblock | TestFaultKind::Clear);
        if is_for_broker && (is_narrowed || fault.count.is_some()) {
            return Err(Error::invalid("block, unblock and clear are for the whole broker, and take only a kind"));
        } else if fault.count == Some(0) {
            return Err(Error::invalid("count must be at least 1"));
        }
        let broker = self.caught_up_broker().await?;
        let armed = &self.host.state.faults;
        let mut view = FaultView::default();
        match fault.kind {
            TestFaultKind::Nack | TestFaultKind::LoseConfirm | TestFaultKind::Redeliver => {
                let too_many = || Error::Invalid(format!("at most {} faults can be armed at once", ArmedFaults::MAX));
                return armed.arm(fault).then_some(view).ok_or_else(too_many);
            }
            TestFaultKind::Cut => view.connections_cut = Some(self.cut(&broker, &fault)),
            TestFaultKind::Block => broker.alarms.force(Alarm::Memory, true),
            TestFaultKind::Unblock => broker.alarms.force(Alarm::Memory, false),
            TestFaultKind::Clear => {
                armed.clear();
                broker.alarms.force(Alarm::Memory, false);
            }
        }
        CatchUp::new(&broker).run().await?;
        Ok(view)
    }

    /// Cuts the oldest connections that `fault` covers, and returns how many.
    fn cut(self, broker: &Broker, fault: &Fault) -> usize {
        let users = (fault.queue.is_some() || fault.exchange.is_some()).then(|| self.connections_using(broker, fault));
        let mut clients = broker.clients.all();
        clients.retain(|client| {
            fault.vhost.as_deref().is_none_or(|vhost| *client.vhost.name == *vhost)
                && users.as_ref().is_none_or(|users| users.contains(&client.id))
        });
        clients.truncate(fault.count.map_or(usize::MAX, |count| count as usize));
        for client in &clients {
            client.close(CloseReason::Cut);
        }
        clients.len()
    }

    /// The connections that have a recorded publish which `fault` covers, or that consume from its queue.
    fn connections_using(self, broker: &Broker, fault: &Fault) -> HashSet<ConnectionId> {
        let (published, _) = self.host.state.publishes.find(|record| {
            let exchange = ExchangeDigest::of(record.message.exchange());
            fault.covers(FaultTarget { vhost: &record.vhost, exchange, queues: &record.queues })
        });
        let mut connections: HashSet<_> = published.iter().filter_map(|record| record.connection).collect();
        for queue in broker.vhosts().iter().filter_map(|vhost| vhost.queue(fault.queue.as_ref()?).ok()) {
            queue.inspect(|queue| {
                let consumers = queue.consumer_keys().filter_map(|key| queue.consumer(key));
                connections.extend(consumers.map(|(consumer, _)| consumer.subscription.connection));
            });
        }
        connections
    }
}
