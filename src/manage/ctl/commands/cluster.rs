//! The cluster as a whole. A node on its own is a cluster of one.

use serde_json::{Map, Value as Json, json};

use super::status::{alarm, alarm_line, listener, listener_line, sections};
use crate::manage::ctl::cell::{items, text};
use crate::manage::ctl::failure::Result;
use crate::manage::ctl::report::CommandOutput;
use crate::manage::ctl::session::CtlSession;
use crate::manage::ctl::table::{Catalogue, TextTable, columns};

const FEATURE_FLAGS: Catalogue =
    Catalogue { usual: "name,state", all: columns!["name", "state", "stability", "provided_by", "desc", "doc_url"] };

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum ClusterSubcommand {
    /// Shows the cluster's nodes, its leader and each node's lag, with alarms and listeners
    ClusterStatus,
    /// Sets the name that clients and operators know the cluster by
    SetClusterName { name: String },
    /// Lists the feature flags, which are all enabled
    ListFeatureFlags {
        #[arg(help = FEATURE_FLAGS.help())]
        columns: Vec<String>,
    },
    /// Succeeds for "all" and for each flag that there is
    EnableFeatureFlag { name: String },
}

impl ClusterSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let api = &session.api;
        match self {
            Self::ClusterStatus => {
                session.announce(format!("Cluster status of node {} ...", session.node_name()?));
                cluster_status(session)
            }
            Self::SetClusterName { name } => {
                session.announce(format!("Setting cluster name to {name} ..."));
                api.put("cluster-name", &json!({ "name": name })).map(|_| CommandOutput::Done)
            }
            Self::ListFeatureFlags { columns } => {
                let columns = FEATURE_FLAGS.choose(&columns)?;
                session.announce("Listing feature flags ...");
                TextTable::fetch(api, "feature-flags", &columns).map(CommandOutput::Table)
            }
            Self::EnableFeatureFlag { name } if name == "all" => {
                session.announce("Enabling all feature flags ...");
                api.get("feature-flags").map(|_| CommandOutput::Done)
            }
            Self::EnableFeatureFlag { name } => {
                session.announce(format!("Enabling feature flag \"{name}\" ..."));
                api.put(route!("feature-flags/{}/enable", name), &json!({})).map(|_| CommandOutput::Done)
            }
        }
    }
}

fn replica_line(node: &Json) -> String {
    let [name, role, address] = ["name", "role", "cluster_address"].map(|field| text(&node[field]));
    let state = if node["running"] == true { "" } else { ", not running" };
    let lag = node["lag"].as_u64().map(|lag| format!(", lag: {lag}")).unwrap_or_default();
    format!("{name}: {role}{state}{lag}, address: {address}")
}

fn cluster_status(session: &CtlSession) -> Result<CommandOutput> {
    let (cluster, status) = (session.api.get("node/cluster")?, session.status()?);
    let is_replicated = items(&cluster["nodes"]).any(|node| !node["cluster_address"].is_null());
    // Only a broker knows the rest, and the nodes matter most when there is none.
    let (nodes, overview, flags) = if is_replicated && cluster["leader"].is_null() {
        Default::default()
    } else {
        let overview = session.api.get("overview?columns=node,cluster_name,listeners")?;
        (session.api.list("nodes")?, overview, session.api.list("feature-flags")?)
    };
    let running: Vec<_> = nodes.iter().filter(|node| node["running"] == true).collect();
    let name = |node: &Json| text(&node["name"]);
    let [all_names, running_names]: [Vec<_>; 2] =
        [items(&cluster["nodes"]).map(name).collect(), items(&cluster["running_nodes"]).map(text).collect()];
    let own_listeners = items(&status["listeners"]).filter(|_| overview["node"] != status["name"]);
    let listeners: Vec<_> = items(&overview["listeners"]).chain(own_listeners).map(listener).collect();
    let raised = |node: &&Json| {
        let resources = [("mem_alarm", "memory"), ("disk_free_alarm", "disk")].into_iter();
        resources
            .filter(|(flag, _)| node[flag] == true)
            .map(|(_, resource)| alarm(&node["name"], resource))
            .collect::<Vec<_>>()
    };
    let alarms: Vec<_> = running.iter().flat_map(raised).collect();

    let version = |node: &&Json| {
        let [product, own, level] =
            ["product_name", "product_version", "rabbitmq_version"].map(|field| text(&node[field]));
        format!("{}: {product} {own}, for RabbitMQ {level}", name(node))
    };
    let listening = |each: &Json| format!("Node: {}, interface: {}", text(&each["node"]), listener_line(each));
    let leader = cluster["leader"].as_str().map(|leader| format!("{leader}, in term {}", cluster["term"]));
    let replication =
        [("Leader", Vec::from_iter(leader)), ("Replication", items(&cluster["nodes"]).map(replica_line).collect())];
    let nodes_part = [
        ("Basics", Vec::from_iter(overview["cluster_name"].as_str().map(|name| format!("Cluster name: {name}")))),
        ("Disk Nodes", all_names.clone()),
        ("Running Nodes", running_names.clone()),
    ];
    let rest = [
        ("Versions", running.iter().map(version).collect()),
        ("Alarms", alarms.iter().map(alarm_line).collect()),
        ("Network Partitions", Vec::new()),
        ("Listeners", listeners.iter().map(listening).collect()),
        (
            "Feature flags",
            flags.iter().map(|flag| format!("Flag: {}, state: {}", name(flag), text(&flag["state"]))).collect(),
        ),
    ];
    let lines = sections(nodes_part.into_iter().chain(replication.into_iter().filter(|_| is_replicated)).chain(rest));

    let by_node =
        |value: &dyn Fn(&Json) -> Json| running.iter().map(|node| (name(node), value(node))).collect::<Map<_, _>>();
    let json = json!({
        "cluster_name": overview["cluster_name"],
        "disk_nodes": all_names,
        "ram_nodes": [],
        "running_nodes": running_names,
        "leader": cluster["leader"],
        "term": cluster["term"],
        "nodes": cluster["nodes"],
        "versions": by_node(&|node| json!({ "rabbitmq_name": node["product_name"], "rabbitmq_version": node["rabbitmq_version"] })),
        "cpu_cores": by_node(&|node| node["processors"].clone()),
        "alarms": alarms,
        "partitions": {},
        "listeners": by_node(&|node| listeners.iter().filter(|each| each["node"] == node["name"]).cloned().collect()),
        "feature_flags": flags,
    });
    Ok(CommandOutput::Document { lines, json })
}
