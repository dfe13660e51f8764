//! A federated exchange's link. It copies the exchange's bindings upstream, where they lead through an exchange of the
//! link's own to a durable queue. Messages wait in that queue while the link is down.
//!
//! The link cannot list the bindings that it has left there. So at each start it makes a new exchange with all its
//! bindings, and only then deletes the old one. The two take turns at the suffixes A and B, as RabbitMQ's do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::watch;

use super::upstream_queue::{self, UpstreamQueue, purpose};
use super::{FederationRun, Upstream};
use crate::bridge::client::{AmqpClient, Inbound};
use crate::bridge::error::Result;
use crate::bridge::pump::Pump;
use crate::exchange::ExchangeType;
use crate::exchange::federation_upstream::{DOWNSTREAM_NAME, DOWNSTREAM_VHOST, MAX_HOPS};
use crate::message::hops::{FederationSite, RECEIVED_FROM, hops, with_hop};
use crate::message::{FieldTable, Value};
use crate::protocol::amqp091::codec::ReplyCode;
use crate::sys::clock::{Instant, sleep, sleep_until};
use crate::vhost::{Binding, Endpoint, ExchangeDeclaration, HostedExchange, Vhost};

/// The argument with the hops of a binding.
const BOUND_FROM: &str = "x-bound-from";
/// Bindings are compared at most this often, and for at most a tenth of the time.
const COMPARISON_PAUSE: Duration = Duration::from_millis(10);
/// How often the link makes some of its bindings anew, since they go if an exchange upstream is deleted.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How many bindings go out before their replies are awaited.
const BINDINGS_AT_ONCE: usize = 500;

/// The bindings upstream, by their identities.
type UpstreamBindings = BTreeMap<Vec<u8>, Binding>;

pub struct ExchangeLink<'a> {
    run: FederationRun<'a>,
    vhost: &'a Vhost,
    exchange: &'a HostedExchange,
    /// The upstream has closed the connection for an exchange type that it lacks, as RabbitMQ 3 does.
    lacks_federation: AtomicBool,
}

/// A link that has connected.
struct ExchangeTransfer<'a> {
    pump: Pump<'a>,
    is_from_spare: bool,
    own_exchange: Arc<str>,
    bindings: UpstreamBindings,
    bindings_version: Option<u64>,
    /// How many of the bindings have been renewed in this round.
    renewed: usize,
}

impl ExchangeTransfer<'_> {
    /// This fails the link if an exchange is missing. A source that has not answered the last ones gets no more.
    fn renew_some_bindings(&mut self) {
        if self.pump.source.inbox.awaited_replies >= BINDINGS_AT_ONCE {
            return;
        } else if self.renewed >= self.bindings.len() {
            self.renewed = 0;
        }
        for binding in self.bindings.values().skip(self.renewed).take(BINDINGS_AT_ONCE) {
            self.pump.source.bind(binding);
            self.renewed += 1;
        }
    }
}

impl<'a> ExchangeLink<'a> {
    pub fn new(run: FederationRun<'a>, vhost: &'a Vhost, exchange: &'a HostedExchange) -> Self {
        Self { run, vhost, exchange, lacks_federation: false.into() }
    }

    pub async fn run(&self) {
        self.run.link.keep_trying(self.run.upstream.reconnect_delay, || self.move_messages()).await;
    }

    /// Deletes what the link has made upstream, unless one of the exchange's `other` upstreams is the same broker by
    /// another name or address, and so has the same queue.
    pub async fn clean_up(&self, others: &[Arc<Upstream>]) -> Result<()> {
        let mut sites = Vec::new();
        for upstream in others {
            let other = FederationRun { upstream, ..self.run }.open_upstream().await?;
            sites.push(other.site.clone());
            other.close().await.ok();
        }
        let mut source = self.run.open_upstream().await?;
        if sites.contains(&source.site) {
            return source.close().await;
        }
        UpstreamQueue::new(self.queue_name(&source.site)).delete(&mut source).await?;
        source.close().await
    }

    async fn move_messages(&self) -> Result<()> {
        loop {
            let changes = self.vhost.watch_changes();
            let Some(transfer) = self.run.link.unless_stopped(self.connect()).await else { return Ok(()) };
            self.serve(transfer?, changes).await?;
        }
    }

    /// Returns when the link is told to stop, or has emptied a spare queue.
    async fn serve(&self, mut transfer: ExchangeTransfer<'_>, mut changes: watch::Receiver<()>) -> Result<()> {
        let link = self.run.link;
        let mut next_comparison = Instant::now();
        let mut check = sleep(CHECK_INTERVAL);
        loop {
            let changed = async {
                sleep_until(next_comparison).await;
                changes.changed().await
            };
            tokio::select! {
                biased;
                () = link.stop.cancelled() => return transfer.pump.close().await,
                Ok(()) = changed => {
                    let began = Instant::now();
                    self.follow_bindings(&mut transfer);
                    next_comparison = Instant::after(COMPARISON_PAUSE.max(10 * began.elapsed()));
                }
                () = &mut check => {
                    if transfer.is_from_spare && link.status().pending == 0 {
                        return transfer.pump.close().await;
                    }
                    check.reset(Instant::after(CHECK_INTERVAL));
                    transfer.renew_some_bindings();
                }
                stepped = transfer.pump.step() => stepped?,
            }
        }
    }

    fn follow_bindings(&self, transfer: &mut ExchangeTransfer<'_>) {
        let version = self.vhost.bindings_version(self.exchange.id);
        if version == std::mem::replace(&mut transfer.bindings_version, version) {
            return;
        }
        let source = &mut transfer.pump.source;
        let wanted = self.wanted_bindings(&transfer.own_exchange, &source.site);
        for (_, binding) in wanted.iter().filter(|(identity, _)| !transfer.bindings.contains_key(*identity)) {
            source.bind(binding);
        }
        for (_, binding) in transfer.bindings.iter().filter(|(identity, _)| !wanted.contains_key(*identity)) {
            source.unbind(binding);
        }
        transfer.bindings = wanted;
    }

    async fn connect(&self) -> Result<ExchangeTransfer<'a>> {
        let run = self.run;
        let downstream = run.open_downstream().await?;
        let mut source = run.open_upstream().await?;
        if !source.has_exchange(run.remote_name()).await? {
            let name = run.remote_name().into();
            source.declare_exchange(&ExchangeDeclaration { name, ..ExchangeDeclaration::clone(self.exchange) }).await?;
        }
        let queue = UpstreamQueue::new(self.queue_name(&source.site));
        queue.declare(&mut source, run.upstream).await?;

        let bindings_version = self.vhost.bindings_version(self.exchange.id);
        let [a, b] = queue.exchanges();
        let has_a = source.has_exchange(&a).await?;
        if has_a && source.has_exchange(&b).await? {
            // An earlier start was cut short, and either may lack some bindings.
            self.bind_all(&mut source, &a, &queue.name).await?;
            source.delete_exchange(&b).await?;
        }
        let (own_exchange, old) = if has_a { (b, a) } else { (a, b) };
        self.declare_own_exchange(&mut source, &own_exchange).await?;
        let bindings = self.bind_all(&mut source, &own_exchange, &queue.name).await?;
        source.delete_exchange(&old).await?;
        let is_from_spare = queue.settle_spare(&mut source).await?;

        let hop = run.hop(source.uri(), "exchange", &source.site);
        let (here, name) = (self.site(), self.exchange.name.as_bytes());
        let forward = move |delivery: &Inbound, downstream: &mut AmqpClient| {
            let message = &delivery.message;
            let headers = message.properties().headers();
            let is_admitted = here.admits(headers, run.upstream.max_hops);
            if is_admitted {
                let hop = hop.clone().with("redelivered", Value::Bool(delivery.redelivered));
                let headers = with_hop(headers, RECEIVED_FROM, hop.view());
                run.publish(message, (name, message.routing_key()), headers.view(), downstream);
            }
            is_admitted
        };
        let source =
            (source, if is_from_spare { &*queue.spare } else { &*queue.name }, run.consumer(FieldTable::new()));
        let mut pump = Pump::new(run.link, source, downstream, run.upstream.ack_mode, Box::new(forward)).await?;
        pump.set_consuming(true);
        Ok(ExchangeTransfer { pump, is_from_spare, own_exchange, bindings, bindings_version, renewed: 0 })
    }

    fn site(&self) -> FederationSite {
        let broker = &self.run.connector.broker;
        let cluster_id = Some(broker.cluster_id.clone());
        FederationSite { cluster_name: broker.cluster_name(), cluster_id, vhost: self.vhost.name.to_string() }
    }

    /// Brokers on one machine have the same default name, and must not share a queue upstream.
    fn downstream_name(&self) -> String {
        let broker = &self.run.connector.broker;
        let name = broker.cluster_name();
        if name.starts_with("leveret@") { format!("{name}#{}", broker.cluster_id) } else { name }
    }

    /// As RabbitMQ names it, so that a broker which takes over a cluster's name also takes over its queues.
    fn queue_name(&self, upstream: &FederationSite) -> String {
        let (there, here, vhost) = (self.run.remote_name(), &*self.exchange.name, &*self.vhost.name);
        let place = match (upstream.vhost == vhost, there == here) {
            (true, true) => String::new(),
            (true, false) => format!(":{here}"),
            (false, _) => format!(":{vhost}:{here}"),
        };
        let name = format!("federation: {there} -> {}{place}", self.downstream_name());
        if name.len() <= 253 {
            return name;
        }
        format!("{} {:016x}", &name[..name.floor_char_boundary(230)], xxhash_rust::xxh3::xxh3_64(name.as_bytes()))
    }

    /// An upstream without federation of its own gets a fanout, and the link drops what that lets through in vain.
    async fn declare_own_exchange(&self, source: &mut AmqpClient, name: &Arc<str>) -> Result<()> {
        let declaration = |kind: ExchangeType, arguments| ExchangeDeclaration {
            name: name.clone(),
            type_name: kind.name().into(),
            durable: true,
            auto_delete: true,
            internal: true,
            arguments,
        };
        let arguments = purpose()
            .with(MAX_HOPS, Value::I64(self.run.upstream.max_hops as i64))
            .with(DOWNSTREAM_NAME, Value::text(&self.downstream_name()))
            .with(DOWNSTREAM_VHOST, Value::text(&self.vhost.name));
        if !self.lacks_federation.load(Relaxed) {
            match source.declare_exchange(&declaration(ExchangeType::FederationUpstream, arguments)).await {
                Err(error) if error.is(ReplyCode::PreconditionFailed) => {}
                outcome => {
                    return outcome.inspect_err(|error| {
                        self.lacks_federation.store(error.is(ReplyCode::CommandInvalid), Relaxed)
                    });
                }
            }
        }
        source.declare_exchange(&declaration(ExchangeType::Fanout, purpose())).await
    }

    async fn bind_all(
        &self,
        source: &mut AmqpClient,
        own_exchange: &Arc<str>,
        queue: &str,
    ) -> Result<UpstreamBindings> {
        source.bind(&upstream_queue::binding(own_exchange, queue));
        let bindings = self.wanted_bindings(own_exchange, &source.site);
        for binding in bindings.values() {
            source.bind(binding);
            if source.inbox.awaited_replies >= BINDINGS_AT_ONCE {
                source.replies().await?;
            }
        }
        source.replies().await.map(|()| bindings)
    }

    /// A binding goes as far upstream as a message could come from. It counts its hops down, from the lowest
    /// `max-hops` of the links that it has passed.
    fn wanted_bindings(&self, own_exchange: &Arc<str>, upstream: &FederationSite) -> UpstreamBindings {
        let suffix = &own_exchange[own_exchange.len() - 1..];
        let mut own_hop = FieldTable::new();
        self.site().describe(&mut own_hop);
        own_hop.push("exchange", Value::text(&format!("{}:{} {suffix}", self.vhost.name, self.exchange.name)));
        let max_hops = self.run.upstream.max_hops as i64;
        let passed_on = |binding: Binding| {
            let arguments = binding.arguments.view();
            let left = match hops(arguments, BOUND_FROM).next() {
                None => max_hops,
                Some(_) if hops(arguments, BOUND_FROM).any(|hop| upstream.is_named_by(hop)) => 0,
                Some(last) => last.get("hops")?.as_integer()?.saturating_sub(1).min(max_hops),
            };
            let hop = own_hop.clone().with("hops", Value::I16(left as i16));
            (left > 0).then(|| Binding {
                source: self.run.remote_name().into(),
                destination: Endpoint::Exchange(own_exchange.clone()),
                key: binding.key.clone(),
                arguments: with_hop(arguments, BOUND_FROM, hop.view()),
            })
        };
        let all = self.vhost.bindings_from(&self.exchange.name).into_iter().filter_map(passed_on);
        all.map(|binding| (binding.stored_name(), binding)).collect()
    }
}
