//! The broker as a whole: its overview, its nodes and its feature flags.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cluster::ClusterPosition;
use super::history::StatSubject;
use super::input::{self, Object};
use super::node::{ListenerView, Resources};
use super::readings::{self, Totals};
use super::stats::Stats;
use super::{Admin, Error, Named, PRODUCT, RABBITMQ_VERSION, Result, VERSION};
use crate::arguments::QueueType;
use crate::broker::access::Tag;
use crate::cluster::{NodeStatus, Role};
use crate::exchange::ExchangeType;
use crate::time::Millis;
use crate::vhost::ExchangeDeclaration;

/// RabbitMQ's flags for the features that Leveret has. Tools look at them, and none can be off.
const FEATURE_FLAGS: [(&str, &str); 14] = [
    ("detailed_queues_endpoint", "GET /api/queues/detailed"),
    ("drop_unroutable_metric", "Counts of unroutable messages that were dropped"),
    ("empty_basic_get_metric", "Counts of basic.get on an empty queue"),
    ("implicit_default_bindings", "Every queue is bound to the default exchange"),
    ("message_containers_deaths_v2", "A publisher's own x-death header is not interpreted"),
    ("quorum_queue", "Queues of type quorum"),
    ("rabbit_exchange_type_local_random", "Exchanges of type x-local-random"),
    ("rabbitmq_4.0.0", "AMQP 0-9-1 as RabbitMQ 4.0 speaks it"),
    ("rabbitmq_4.1.0", "AMQP 0-9-1 as RabbitMQ 4.1 speaks it"),
    ("rabbitmq_4.2.0", "AMQP 0-9-1 as RabbitMQ 4.2 speaks it"),
    ("stream_filtering", "Consumers of streams with x-stream-filter"),
    ("stream_queue", "Queues of type stream"),
    ("user_limits", "Limits on a user's connections and channels"),
    ("virtual_host_metadata", "Descriptions, tags and default queue types of virtual hosts"),
];

#[derive(Debug, Serialize, Deserialize)]
pub struct Versions {
    pub product_name: Cow<'static, str>,
    pub product_version: Cow<'static, str>,
    /// The level of compatibility, by which clients choose features.
    pub rabbitmq_version: Cow<'static, str>,
    pub management_version: Cow<'static, str>,
    /// There is no Erlang here, but clients refuse an answer without these.
    erlang_version: Cow<'static, str>,
    erlang_full_version: Cow<'static, str>,
    crypto_lib_version: Cow<'static, str>,
}

pub(super) const VERSIONS: Versions = Versions {
    product_name: Cow::Borrowed(PRODUCT),
    product_version: Cow::Borrowed(VERSION),
    rabbitmq_version: Cow::Borrowed(RABBITMQ_VERSION),
    management_version: Cow::Borrowed(RABBITMQ_VERSION),
    erlang_version: Cow::Borrowed("0"),
    erlang_full_version: Cow::Borrowed("none"),
    crypto_lib_version: Cow::Borrowed("rustls"),
};

#[derive(Debug, Serialize)]
pub struct ExchangeTypeView {
    pub name: &'static str,
    description: &'static str,
    enabled: bool,
}

#[derive(Debug, Serialize)]
pub struct ObjectTotals {
    pub connections: usize,
    pub channels: usize,
    pub consumers: u64,
    pub exchanges: usize,
    pub queues: usize,
}

/// The sums cover what the caller may see.
#[derive(Debug, Serialize)]
pub struct Overview {
    #[serde(flatten)]
    pub versions: Versions,
    pub cluster_name: String,
    pub cluster_tags: Object,
    node_tags: Object,
    pub node: Arc<str>,
    rates_mode: &'static str,
    disable_stats: bool,
    enable_queue_totals: bool,
    statistics_db_event_queue: u64,
    default_queue_type: QueueType,
    pub exchange_types: Vec<ExchangeTypeView>,
    pub message_stats: Stats,
    pub churn_rates: Stats,
    pub queue_totals: Stats,
    pub object_totals: ObjectTotals,
    /// Empty without the `monitoring` tag.
    pub listeners: Vec<ListenerView>,
    contexts: Vec<Context>,
    is_op_policy_updating_enabled: bool,
}

/// Where HTTP is served.
#[derive(Debug, Serialize)]
struct Context {
    node: Arc<str>,
    description: &'static str,
    path: &'static str,
    ip: std::net::IpAddr,
    port: String,
}

fn contexts(listeners: &[ListenerView]) -> Vec<Context> {
    let view = |http: &ListenerView| Context {
        node: http.node.clone(),
        description: PRODUCT,
        path: "/",
        ip: http.ip_address,
        port: http.port.to_string(),
    };
    listeners
        .iter()
        .filter(|listener| listener.protocol.starts_with("http") && !listener.protocol.contains("/web-"))
        .map(view)
        .collect()
}

fn exchange_types() -> Vec<ExchangeTypeView> {
    let types = ExchangeType::ALL.map(ExchangeType::name).into_iter().chain(ExchangeDeclaration::OTHER_TYPES);
    types.map(|name| ExchangeTypeView { name, description: name, enabled: true }).collect()
}

#[derive(Debug, Serialize)]
pub struct NodeView {
    pub name: Arc<str>,
    #[serde(rename = "type")]
    kind: &'static str,
    pub running: bool,
    #[serde(flatten)]
    pub place: ClusterPosition,
    partitions: [(); 0],
    #[serde(flatten)]
    pub versions: Versions,
    pub os_pid: String,
    pub uptime: Millis,
    pub processors: usize,
    pub db_dir: String,
    rates_mode: &'static str,
    /// The plugins whose work Leveret does.
    enabled_plugins: [&'static str; 3],
    applications: [Application; 1],
    exchange_types: Vec<ExchangeTypeView>,
    contexts: Vec<Context>,
    #[serde(flatten)]
    pub resources: Resources,
    #[serde(flatten)]
    pub churn: Option<Stats>,
}

/// Some clients read the version from the application `rabbit`.
#[derive(Debug, Serialize)]
struct Application {
    name: &'static str,
    description: &'static str,
    version: &'static str,
}

#[derive(Debug, Serialize)]
pub struct FeatureFlag {
    name: &'static str,
    desc: &'static str,
    doc_url: &'static str,
    state: &'static str,
    stability: &'static str,
    provided_by: &'static str,
}

named!(NodeView => name, FeatureFlag => name);

impl Admin {
    pub fn overview(&self) -> Result<Overview> {
        self.overview_of(None)
    }

    /// With `only`, the sums cover just that virtual host.
    pub fn overview_of(&self, only: Option<&str>) -> Result<Overview> {
        let broker = self.broker();
        let vhosts = self.vhosts_within(only, Tag::Monitoring)?;
        let vhost_totals = readings::totals(broker, &vhosts);
        let mut clients = self.visible_clients(None)?;
        clients.retain(|client| only.is_none_or(|only| only == &*client.vhost.name));
        let totals = Totals::sum(&vhost_totals);
        let sum = |pick: fn(&Totals) -> &super::stats::StatReading| {
            if only.is_none() && self.caller.is(Tag::Monitoring) {
                return self.stats(&StatSubject::Broker, pick(&totals));
            }
            let each = vhosts
                .iter()
                .zip(&vhost_totals)
                .map(|(vhost, part)| self.stats(&StatSubject::Vhost(vhost.name.clone()), pick(part)));
            each.reduce(Stats::plus).unwrap_or_else(|| self.stats(&StatSubject::Vhost(Arc::default()), pick(&totals)))
        };
        let listeners = if self.caller.is(Tag::Monitoring) { self.management.listeners() } else { Vec::new() };
        Ok(Overview {
            versions: VERSIONS,
            cluster_name: self.cluster_name(),
            cluster_tags: broker.globals.get("cluster_tags").and_then(input::as_object).unwrap_or_default(),
            node_tags: Object::new(),
            node: self.node_name(),
            rates_mode: "basic",
            disable_stats: false,
            enable_queue_totals: false,
            statistics_db_event_queue: 0,
            default_queue_type: QueueType::default(),
            exchange_types: exchange_types(),
            message_stats: sum(|totals| &totals.traffic),
            churn_rates: self.stats(&StatSubject::Broker, &readings::churn(broker)),
            queue_totals: sum(|totals| &totals.depths),
            object_totals: ObjectTotals {
                connections: clients.len(),
                channels: clients.iter().map(|client| client.channels().len()).sum(),
                consumers: totals.consumers,
                exchanges: vhosts.iter().map(|vhost| vhost.exchanges().len()).sum(),
                queues: vhosts.iter().map(|vhost| vhost.queue_count()).sum(),
            },
            contexts: contexts(&listeners),
            listeners,
            is_op_policy_updating_enabled: true,
        })
    }

    pub fn nodes(&self) -> Result<Vec<NodeView>> {
        self.caller.require(Tag::Monitoring)?;
        let Some(status) = self.cluster_status() else { return Ok(vec![self.own_node()]) };
        Ok(status.nodes.iter().map(|node| self.cluster_node(node)).collect())
    }

    /// A follower reports only a few figures. The rest of its view is that of this node, the leader.
    fn cluster_node(&self, node: &NodeStatus) -> NodeView {
        let own = NodeView { place: ClusterPosition::of(node), ..self.own_node() };
        if node.role == Role::Leader {
            return own;
        }
        let stats = node.stats.unwrap_or_default();
        let resources = Resources {
            mem_used: stats.memory_used,
            mem_limit: own.resources.mem_limit,
            disk_free: stats.disk_free,
            disk_free_limit: stats.disk_free_limit,
            disk_free_alarm: stats.disk_alarm,
            ..Resources::default()
        };
        NodeView {
            name: node.contact.name.as_str().into(),
            running: node.running,
            os_pid: stats.pid.to_string(),
            uptime: Millis::new(stats.uptime),
            processors: stats.processors,
            db_dir: String::new(),
            resources,
            churn: None,
            ..own
        }
    }

    fn own_node(&self) -> NodeView {
        let directory = std::path::absolute(self.broker().store().disk().directory()).unwrap_or_default();
        NodeView {
            name: self.node_name(),
            place: ClusterPosition::alone(self.management.is_draining()),
            kind: "disc",
            running: true,
            partitions: [],
            versions: VERSIONS,
            os_pid: crate::sys::process::id().to_string(),
            uptime: Millis::from_duration(self.management.started_at.elapsed()),
            processors: crate::sys::process::processors(),
            db_dir: directory.display().to_string(),
            rates_mode: "basic",
            enabled_plugins: ["rabbitmq_management", "rabbitmq_prometheus", "rabbitmq_consistent_hash_exchange"],
            applications: [Application { name: "rabbit", description: PRODUCT, version: RABBITMQ_VERSION }],
            exchange_types: exchange_types(),
            contexts: contexts(&self.management.listeners()),
            resources: Resources::of(self.broker()),
            churn: Some(self.stats(&StatSubject::Broker, &readings::churn(self.broker()))),
        }
    }

    pub fn node(&self, name: &str) -> Result<NodeView> {
        self.nodes()?.into_iter().find(|node| *node.name == *name).ok_or(Error::NotFound)
    }

    pub fn feature_flags(&self) -> Vec<FeatureFlag> {
        let flag = |(name, desc)| FeatureFlag {
            name,
            desc,
            doc_url: "",
            state: "enabled",
            stability: "required",
            provided_by: "rabbit",
        };
        FEATURE_FLAGS.map(flag).into()
    }

    /// Succeeds for the flags that there are, since they are all on.
    pub fn enable_feature_flag(&self, name: &str) -> Result<()> {
        self.require_administrator()?;
        if FEATURE_FLAGS.iter().any(|(known, _)| *known == name) {
            return Ok(());
        }
        Err(Error::Invalid(format!("unsupported feature flag '{name}'")))
    }
}
