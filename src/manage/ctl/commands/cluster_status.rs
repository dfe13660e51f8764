//! The output of `cluster_status`, under rabbitmqctl's headings and JSON names.

use serde_json::{Map, Value as Json, json};

use super::status::{alarm, alarm_line, listener, listener_line, section_lines};
use crate::manage::ctl::cell::{items, text};
use crate::manage::ctl::error::Result;
use crate::manage::ctl::output::CommandOutput;
use crate::manage::ctl::session::CtlSession;

pub fn run(session: &CtlSession) -> Result<CommandOutput> {
    let report = ClusterReport::fetch(session)?;
    Ok(CommandOutput::Document { lines: report.lines(), json: report.json() })
}

#[derive(Default)]
struct ClusterReport {
    /// The members and the leader, which every node knows.
    cluster: Json,
    overview: Json,
    running_nodes: Vec<Json>,
    feature_flags: Vec<Json>,
    listeners: Vec<Json>,
}

impl ClusterReport {
    fn fetch(session: &CtlSession) -> Result<Self> {
        let api = &session.api;
        let mut report = Self { cluster: api.get_json("node/cluster")?, ..Self::default() };
        let status = session.status()?;
        // Only a leader can answer these, and a cluster without one still has to show its members.
        if !report.is_replicated() || !report.cluster["leader"].is_null() {
            report.overview = api.get_json("overview?columns=node,cluster_name,listeners")?;
            report.running_nodes = api.rows("nodes")?;
            report.running_nodes.retain(|node| node["running"] == true);
            report.feature_flags = api.rows("feature-flags")?;
        }
        report.listeners = items(&report.overview["listeners"]).map(listener).collect();
        // The overview has only the leader's listeners.
        if report.overview["node"] != status["name"] {
            report.listeners.extend(items(&status["listeners"]).map(listener));
        }
        Ok(report)
    }

    fn members(&self) -> impl Iterator<Item = &Json> {
        items(&self.cluster["nodes"])
    }

    fn is_replicated(&self) -> bool {
        self.members().any(|member| !member["cluster_address"].is_null())
    }

    fn alarms(&self) -> Vec<Json> {
        let mut alarms = Vec::new();
        for node in &self.running_nodes {
            for (flag, resource) in [("mem_alarm", "memory"), ("disk_free_alarm", "disk")] {
                if node[flag] == true {
                    alarms.push(alarm(&node["name"], resource));
                }
            }
        }
        alarms
    }

    fn lines(&self) -> Vec<String> {
        let cluster = &self.cluster;
        let cluster_name = self.overview["cluster_name"].as_str().map(|name| format!("Cluster name: {name}"));
        let mut sections = vec![
            ("Basics", Vec::from_iter(cluster_name)),
            ("Disk Nodes", self.members().map(name).collect()),
            ("Running Nodes", items(&cluster["running_nodes"]).map(text).collect()),
        ];
        if self.is_replicated() {
            let leader = cluster["leader"].as_str().map(|leader| format!("{leader}, in term {}", cluster["term"]));
            sections.push(("Leader", Vec::from_iter(leader)));
            sections.push(("Replication", self.members().map(replica_line).collect()));
        }
        let interface_line = |each: &Json| format!("Node: {}, interface: {}", text(&each["node"]), listener_line(each));
        let flag_line = |flag: &Json| format!("Flag: {}, state: {}", name(flag), text(&flag["state"]));
        sections.extend([
            ("Versions", self.running_nodes.iter().map(version_line).collect()),
            ("Alarms", self.alarms().iter().map(alarm_line).collect()),
            ("Network Partitions", Vec::new()),
            ("Listeners", self.listeners.iter().map(interface_line).collect()),
            ("Feature flags", self.feature_flags.iter().map(flag_line).collect()),
        ]);
        section_lines(sections)
    }

    fn json(&self) -> Json {
        let versions = |node: &Json| json!({ "rabbitmq_name": node["product_name"], "rabbitmq_version": node["rabbitmq_version"] });
        let listeners =
            |node: &Json| self.listeners.iter().filter(|each| each["node"] == node["name"]).cloned().collect();
        json!({
            "cluster_name": self.overview["cluster_name"],
            "disk_nodes": Vec::from_iter(self.members().map(name)),
            "ram_nodes": [],
            "running_nodes": self.cluster["running_nodes"],
            "leader": self.cluster["leader"],
            "term": self.cluster["term"],
            "nodes": self.cluster["nodes"],
            "versions": self.by_node(&versions),
            "cpu_cores": self.by_node(&|node| node["processors"].clone()),
            "alarms": self.alarms(),
            "partitions": {},
            "listeners": self.by_node(&listeners),
            "feature_flags": self.feature_flags,
        })
    }

    /// An object with one value for each running node, under the node's name.
    fn by_node(&self, value: &dyn Fn(&Json) -> Json) -> Map<String, Json> {
        self.running_nodes.iter().map(|node| (name(node), value(node))).collect()
    }
}

fn name(view: &Json) -> String {
    text(&view["name"])
}

fn replica_line(member: &Json) -> String {
    let role = text(&member["role"]);
    let state = if member["running"] == true { "" } else { ", not running" };
    let lag = member["lag"].as_u64().map(|lag| format!(", lag: {lag}")).unwrap_or_default();
    format!("{}: {role}{state}{lag}, address: {}", name(member), text(&member["cluster_address"]))
}

fn version_line(node: &Json) -> String {
    let product = text(&node["product_name"]);
    let version = text(&node["product_version"]);
    format!("{}: {product} {version}, for RabbitMQ {}", name(node), text(&node["rabbitmq_version"]))
}
