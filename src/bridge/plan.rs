//! Which links the parameters and policies call for.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::federation::{Upstream, Upstreams};
use super::link::{LinkKind, LinkName};
use super::shovel::Shovel;
use super::{SHOVEL, UPSTREAM};
use crate::arguments::QueueType;
use crate::broker::Broker;
use crate::sys::blocking::in_place_if;
use crate::sys::hash::HashMap;
use crate::vhost::{Applied, HostedExchange, HostedQueue, Parameter, Vhost};

/// A policy multiplies its queues and exchanges by its upstreams. Links past this number do not start.
pub const MAX_LINKS: usize = 10_000;
/// Going through more queues than this is done off the threads that serve connections.
const LONG_SCAN: usize = 2048;

/// All that a link runs by. It starts anew if any of this changes.
#[derive(Clone)]
pub enum LinkPlan {
    Shovel(Arc<Vhost>, Parameter, Arc<Shovel>),
    Exchange(Arc<Vhost>, Arc<HostedExchange>, Arc<Upstream>),
    Queue(Arc<HostedQueue>, Arc<Upstream>),
    /// It cannot run, for this reason.
    Unusable(String),
}

impl PartialEq for LinkPlan {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Shovel(vhost, parameter, _), Self::Shovel(other, same, _)) => {
                Arc::ptr_eq(vhost, other) && parameter == same
            }
            (Self::Exchange(_, exchange, upstream), Self::Exchange(_, other, same)) => {
                exchange.id == other.id && upstream == same
            }
            (Self::Queue(queue, upstream), Self::Queue(other, same)) => queue.id == other.id && upstream == same,
            (Self::Unusable(reason), Self::Unusable(same)) => reason == same,
            _ => false,
        }
    }
}

/// Whether the parameter of this virtual host, component and name still runs on the broker that is being migrated.
pub type IsHeld<'a> = &'a dyn Fn(&str, &str, &str) -> bool;

const HELD: &str = "it still runs on the old broker, and starts here once it is deleted there";

/// Also returns whether more were called for than [`MAX_LINKS`].
pub fn plan_links(broker: &Broker, is_held: IsHeld<'_>) -> (BTreeMap<LinkName, LinkPlan>, bool) {
    let mut plans = BTreeMap::new();
    let vhosts = broker.vhosts();
    for vhost in &vhosts {
        for parameter in vhost.parameters(SHOVEL) {
            let name = parameter.name.as_str().into();
            let plan = match Shovel::parse(&parameter.value) {
                _ if is_held(&vhost.name, SHOVEL, &parameter.name) => LinkPlan::Unusable(HELD.into()),
                Ok(shovel) => LinkPlan::Shovel(vhost.clone(), parameter, shovel.into()),
                Err(fault) => LinkPlan::Unusable(fault),
            };
            plans.insert(LinkName { vhost: vhost.name.clone(), kind: LinkKind::Shovel, name, upstream: None }, plan);
        }
    }
    for vhost in &vhosts {
        if let Some(upstreams) = Upstreams::of(vhost) {
            in_place_if(vhost.queue_count() > LONG_SCAN, || plan_federation(vhost, &upstreams, is_held, &mut plans));
        }
    }
    let is_over = plans.len() > MAX_LINKS;
    (plans, is_over)
}

fn plan_federation(
    vhost: &Arc<Vhost>,
    upstreams: &Upstreams,
    is_held: IsHeld<'_>,
    plans: &mut BTreeMap<LinkName, LinkPlan>,
) {
    let mut by_policy = HashMap::default();
    let mut add = |kind, name: &Arc<str>, applied: Applied, plan: &dyn Fn(Arc<Upstream>) -> LinkPlan| {
        let Some(policy) = applied.policy else { return };
        let chosen =
            by_policy.entry(policy.name.clone()).or_insert_with(|| upstreams.chosen_by(policy.definition.view()));
        for (upstream_name, upstream) in chosen.iter().take((MAX_LINKS + 1).saturating_sub(plans.len())) {
            let there = upstream.as_ref().ok().and_then(|upstream| match kind {
                LinkKind::FederatedExchange => upstream.exchange.clone(),
                _ => upstream.queue.clone(),
            });
            let plan = match upstream {
                _ if is_held(&vhost.name, UPSTREAM, upstream_name) => LinkPlan::Unusable(HELD.into()),
                Ok(upstream) => plan(upstream.clone()),
                Err(fault) => LinkPlan::Unusable(fault.clone()),
            };
            let upstream = Some((upstream_name.clone(), there.unwrap_or_else(|| name.to_string())));
            plans.insert(LinkName { vhost: vhost.name.clone(), kind, name: name.clone(), upstream }, plan);
        }
    };
    // In order of age, so that the limit leaves out the newest.
    let mut exchanges = vhost.exchanges();
    exchanges.retain(|exchange| !exchange.internal);
    exchanges.sort_unstable_by_key(|exchange| exchange.id);
    for exchange in exchanges {
        let plan = |upstream| LinkPlan::Exchange(vhost.clone(), exchange.clone(), upstream);
        add(LinkKind::FederatedExchange, &exchange.name, exchange.applied(), &plan);
    }
    let mut queues = vhost.queues();
    queues.retain(|queue| queue.applied().policy.is_some() && can_be_federated(queue));
    queues.sort_unstable_by_key(|queue| queue.id);
    for queue in queues {
        add(LinkKind::FederatedQueue, &queue.name, queue.applied(), &|upstream| {
            LinkPlan::Queue(queue.clone(), upstream)
        });
    }
}

fn can_be_federated(queue: &HostedQueue) -> bool {
    queue.owner.is_none() && queue.kind() != QueueType::Stream && queue.arguments().get("x-internal-purpose").is_none()
}
