//! The output of `cluster_status`, under rabbitmqctl's headings and JSON names.

use serde_json::{Map, Value as Json, json};

use super::status::{AlarmRow, ListenerRow, section_lines};
use crate::manage::admin::node::ListenerView;
use crate::manage::admin::{ClusterView, MemberView};
use crate::manage::ctl::api::read_view;
use crate::manage::ctl::cell::{items, text};
use crate::manage::ctl::error::Result;
use crate::manage::ctl::output::CommandOutput;
use crate::manage::ctl::session::CtlSession;

pub fn run(session: &CtlSession) -> Result<CommandOutput> {
    let report = ClusterReport::fetch(session)?;
    Ok(CommandOutput::Document { lines: report.lines(), json: report.json() })
}

struct ClusterReport {
    /// The members and the leader, which every node knows.
    cluster: ClusterView,
    overview: Json,
    running_nodes: Vec<Json>,
    feature_flags: Vec<Json>,
    listeners: Vec<ListenerRow>,
}

impl ClusterReport {
    fn fetch(session: &CtlSession) -> Result<Self> {
        let api = &session.api;
        let mut report = Self {
            cluster: api.get("node/cluster")?,
            overview: Json::Null,
            running_nodes: Vec::new(),
            feature_flags: Vec::new(),
            listeners: Vec::new(),
        };
        let status = session.status()?;
        // Only a leader can answer these, and a cluster without one still has to show its members.
        if !report.is_replicated() || report.cluster.leader.is_some() {
            report.overview = api.get_json("overview?columns=node,cluster_name,listeners")?;
            report.running_nodes = api.rows("nodes")?;
            report.running_nodes.retain(|node| node["running"] == true);
            report.feature_flags = api.rows("feature-flags")?;
        }
        for listener in items(&report.overview["listeners"]) {
            report.listeners.push(ListenerRow::of(&read_view::<ListenerView>(listener)?));
        }
        // The overview has only the leader's listeners.
        if report.overview["node"] != *status.name {
            report.listeners.extend(status.listeners.iter().map(ListenerRow::of));
        }
        Ok(report)
    }

    fn member_names(&self) -> Vec<String> {
        self.cluster.nodes.iter().map(|member| member.name.clone()).collect()
    }

    fn is_replicated(&self) -> bool {
        self.cluster.nodes.iter().any(|member| member.place.cluster_address.is_some())
    }

    fn alarms(&self) -> Vec<AlarmRow<'_>> {
        let mut alarms = Vec::new();
        for node in &self.running_nodes {
            for (flag, resource) in [("mem_alarm", "memory"), ("disk_free_alarm", "disk")] {
                if node[flag] == true {
                    alarms.push(AlarmRow { resource, node: node["name"].as_str().unwrap_or_default() });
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
            ("Disk Nodes", self.member_names()),
            ("Running Nodes", cluster.running_nodes.clone()),
        ];
        if self.is_replicated() {
            let leader = cluster.leader.as_ref().map(|leader| format!("{leader}, in term {}", cluster.term));
            sections.push(("Leader", Vec::from_iter(leader)));
            sections.push(("Replication", cluster.nodes.iter().map(replica_line).collect()));
            sections.push(("Data format", vec![format!("{}, in force on every node", cluster.data_format)]));
        }
        let interface_line = |each: &ListenerRow| format!("Node: {}, interface: {}", each.node, each.line());
        let flag_line = |flag: &Json| format!("Flag: {}, state: {}", name(flag), text(&flag["state"]));
        sections.extend([
            ("Versions", self.running_nodes.iter().map(|node| self.version_line(node)).collect()),
            ("Maintenance status", self.running_nodes.iter().map(maintenance_line).collect()),
            ("Alarms", self.alarms().iter().map(AlarmRow::line).collect()),
            ("Network Partitions", Vec::new()),
            ("Listeners", self.listeners.iter().map(interface_line).collect()),
            ("Feature flags", self.feature_flags.iter().map(flag_line).collect()),
        ]);
        section_lines(sections)
    }

    fn version_line(&self, node: &Json) -> String {
        let name = name(node);
        let member = self.cluster.nodes.iter().find(|member| member.name == name);
        let version = match member.and_then(|member| member.versions.as_ref()) {
            Some(own) => {
                format!("{} (cluster protocol {}, data format {})", own.leveret, own.cluster_protocol, own.data_format)
            }
            None => text(&node["product_version"]),
        };
        format!("{name}: {} {version}, for RabbitMQ {}", text(&node["product_name"]), text(&node["rabbitmq_version"]))
    }

    fn json(&self) -> Json {
        let versions = |node: &Json| json!({ "rabbitmq_name": node["product_name"], "rabbitmq_version": node["rabbitmq_version"] });
        let listeners =
            |node: &Json| json!(Vec::from_iter(self.listeners.iter().filter(|each| node["name"] == each.node)));
        json!({
            "cluster_name": self.overview["cluster_name"],
            "disk_nodes": self.member_names(),
            "ram_nodes": [],
            "running_nodes": self.cluster.running_nodes,
            "leader": self.cluster.leader,
            "term": self.cluster.term,
            "data_format": self.cluster.data_format,
            "nodes": self.cluster.nodes,
            "versions": self.by_node(&versions),
            "cpu_cores": self.by_node(&|node| node["processors"].clone()),
            "maintenance_status": self.by_node(&|node| maintenance_status(node).into()),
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

fn replica_line(MemberView { name, running, place, .. }: &MemberView) -> String {
    let role = text(&json!(place.role));
    let state = if *running { "" } else { ", not running" };
    let lag = place.lag.map(|lag| format!(", lag: {lag}")).unwrap_or_default();
    format!("{name}: {role}{state}{lag}, address: {}", place.cluster_address.as_deref().unwrap_or_default())
}

fn maintenance_status(node: &Json) -> &'static str {
    if node["being_drained"] == true { "marked for maintenance" } else { "not under maintenance" }
}

fn maintenance_line(node: &Json) -> String {
    format!("Node: {}, status: {}", name(node), maintenance_status(node))
}
