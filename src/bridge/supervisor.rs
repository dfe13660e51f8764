//! Starting, replacing and stopping the links of shovels and federation, as their definitions change.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use tokio_util::task::AbortOnDropHandle;

use super::AmqpUri;
use super::end::Connector;
use super::federation::{ExchangeLink, FederationRun, QueueLink, Upstream};
use super::link::{Link, LinkName};
use super::plan::{IsHeld, LinkPlan, MAX_LINKS, plan_links};
use super::shovel::ShovelRun;

/// A link with what it runs by.
pub struct PlannedLink {
    pub link: Link,
    pub plan: LinkPlan,
    /// Set if it is to delete what it has made upstream when it stops: the upstreams that its exchange still has.
    successors: OnceLock<Vec<Arc<Upstream>>>,
}

pub struct Supervisor {
    connector: Arc<Connector>,
    running: BTreeMap<LinkName, (Arc<PlannedLink>, AbortOnDropHandle<()>)>,
    /// The tasks of links that have been told to stop. A new link of the same name waits for its task.
    stopping: BTreeMap<LinkName, AbortOnDropHandle<()>>,
    is_over_limit: bool,
    is_closed: bool,
}

impl Supervisor {
    pub fn new(connector: Arc<Connector>) -> Self {
        Self { connector, running: BTreeMap::new(), stopping: BTreeMap::new(), is_over_limit: false, is_closed: true }
    }

    /// Lets links start.
    pub fn open(&mut self) {
        self.is_closed = false;
    }

    /// In order of virtual host, kind and name.
    pub fn links(&self) -> Vec<Arc<PlannedLink>> {
        self.running.values().map(|(planned, _)| planned.clone()).collect()
    }

    pub fn follow_definitions(&mut self, is_held: IsHeld<'_>) {
        if self.is_closed {
            return;
        }
        let (plans, is_over_limit) = plan_links(&self.connector.broker, is_held);
        if is_over_limit && !self.is_over_limit {
            tracing::error!(limit = MAX_LINKS, "there are more shovels and federation links than can run");
        }
        self.is_over_limit = is_over_limit;
        self.stopping.retain(|_, task| !task.is_finished());
        let changed = self.running.extract_if(.., |name, (planned, _)| plans.get(name) != Some(&planned.plan));
        for (name, (planned, task)) in changed {
            // Past the limit a link may be left out, though it is still defined.
            let is_obsolete = plans.get(&name).map_or(!is_over_limit, |next| moves_elsewhere(&planned.plan, next));
            if !plans.contains_key(&name) {
                planned.link.report(None);
            }
            if is_obsolete {
                planned.successors.get_or_init(|| successors_of(&name, &plans));
            }
            planned.link.stop.cancel();
            self.stopping.insert(name, task);
        }
        for (name, plan) in plans {
            if !self.running.contains_key(&name) && self.running.len() < MAX_LINKS {
                self.start(name, plan);
            }
        }
    }

    /// Returns whether there is such a link.
    pub fn restart(&mut self, name: &LinkName) -> bool {
        let Some((planned, task)) = self.running.remove(name) else { return false };
        planned.link.stop.cancel();
        self.stopping.insert(name.clone(), task);
        self.start(name.clone(), planned.plan.clone());
        true
    }

    fn start(&mut self, name: LinkName, plan: LinkPlan) {
        let first = |uris: &[AmqpUri]| uris.first().map(AmqpUri::to_string).unwrap_or_default();
        let (source_uri, destination_uri) = match &plan {
            LinkPlan::Shovel(.., shovel) => (first(&shovel.source.uris), first(&shovel.destination.uris)),
            LinkPlan::Exchange(.., upstream) | LinkPlan::Queue(_, upstream) => (first(&upstream.uris), String::new()),
            LinkPlan::Unusable(_) => Default::default(),
        };
        let link = Link::new(name.clone(), source_uri, destination_uri).with_events(&self.connector.broker.services);
        if let LinkPlan::Unusable(reason) = &plan {
            link.fail(reason);
        }
        let planned = Arc::new(PlannedLink { link, plan, successors: OnceLock::new() });
        let (own, connector, previous) = (planned.clone(), self.connector.clone(), self.stopping.remove(&name));
        let task = self.connector.start_task(async move {
            if let Some(previous) = previous {
                previous.await.ok();
            }
            own.run(&connector).await;
        });
        self.running.insert(name, (planned, task));
    }

    /// Tells every link to stop, and starts no more. Returns their tasks.
    pub fn close(&mut self) -> Vec<AbortOnDropHandle<()>> {
        self.is_closed = true;
        let mut tasks: Vec<_> = std::mem::take(&mut self.stopping).into_values().collect();
        for (planned, task) in std::mem::take(&mut self.running).into_values() {
            planned.link.stop.cancel();
            tasks.push(task);
        }
        tasks
    }
}

/// Whether an exchange's link gets an upstream that has none of its old addresses.
fn moves_elsewhere(old: &LinkPlan, new: &LinkPlan) -> bool {
    let (LinkPlan::Exchange(.., old), LinkPlan::Exchange(.., new)) = (old, new) else { return false };
    !old.uris.iter().any(|old| new.uris.iter().any(|new| (&old.address, &old.vhost) == (&new.address, &new.vhost)))
}

/// The upstreams from which the exchange of `link` is to get the messages of an exchange of the same name.
fn successors_of(link: &LinkName, plans: &BTreeMap<LinkName, LinkPlan>) -> Vec<Arc<Upstream>> {
    let there = |name: &LinkName| name.upstream.as_ref().map(|(_, there)| there.clone());
    let siblings = plans.range(LinkName { upstream: None, ..link.clone() }..);
    let siblings =
        siblings.take_while(|(name, _)| (&name.vhost, name.kind, &name.name) == (&link.vhost, link.kind, &link.name));
    let upstream = |(name, plan): (&LinkName, &LinkPlan)| match plan {
        LinkPlan::Exchange(.., upstream) if there(name) == there(link) => Some(upstream.clone()),
        _ => None,
    };
    siblings.filter_map(upstream).collect()
}

impl PlannedLink {
    async fn run(&self, connector: &Connector) {
        let link = &self.link;
        match &self.plan {
            LinkPlan::Shovel(vhost, parameter, shovel) => {
                ShovelRun { connector, link, vhost, parameter, shovel }.run().await
            }
            LinkPlan::Queue(queue, upstream) => {
                QueueLink { run: FederationRun { connector, link, upstream }, queue }.run().await
            }
            LinkPlan::Exchange(vhost, exchange, upstream) => {
                let exchange_link = ExchangeLink::new(FederationRun { connector, link, upstream }, vhost, exchange);
                exchange_link.run().await;
                link.stop.cancelled().await;
                if let Some(successors) = self.successors.get()
                    && !upstream.keeps_queue
                    && let Err(error) = exchange_link.clean_up(successors).await
                {
                    let (exchange, vhost) = (&*exchange.name, &*vhost.name);
                    tracing::warn!(exchange, vhost, %error, "a federation link that has ended cannot delete its queue upstream");
                }
            }
            LinkPlan::Unusable(_) => {}
        }
    }
}
