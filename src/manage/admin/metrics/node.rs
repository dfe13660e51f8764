//! The metrics of the node itself: who it is, what it uses, and its place in the cluster.

use std::sync::atomic::Ordering::Relaxed;

use super::{Detail, Family};
use crate::auth::{Authenticator, LOGIN_PROTOCOLS, LoginCounts};
use crate::broker::{Broker, Globals};
use crate::cluster::{NodeStatus, Role};
use crate::manage::admin::node::Resources;
use crate::manage::admin::{NodeAdmin, RABBITMQ_VERSION, VERSION};
use crate::sys::net::descriptors_for_clients;

impl NodeAdmin {
    pub(super) fn identity_families(&self, broker: Option<&Broker>, detail: &Detail) -> Vec<Family> {
        let endpoint = match detail {
            Detail::Totals => "aggregated",
            Detail::PerObject => "per-object",
            Detail::Detailed(_) => "detailed",
        };
        let node = self.management.node_name();
        let stored_name = || Globals::stored_cluster_name(self.management.member()?.replica());
        let cluster =
            broker.map(Broker::cluster_name).or_else(stored_name).or(self.management.config.cluster_name.clone());
        let identity = vec![
            ("rabbitmq_node", node.clone()),
            ("rabbitmq_cluster", cluster.map_or(node, Into::into)),
            ("rabbitmq_endpoint", endpoint.into()),
        ];
        let build = vec![("rabbitmq_version", RABBITMQ_VERSION.into()), ("leveret_version", VERSION.into())];
        vec![
            Family::new("rabbitmq_identity_info", "The node and its cluster", vec![(identity, 1.0)]),
            Family::new("rabbitmq_build_info", "Versions", vec![(build, 1.0)]),
        ]
    }

    pub(super) fn node_families(&self, broker: Option<&Broker>) -> Vec<Family> {
        let management = &self.management;
        let member = management.member();
        let used =
            broker.map_or_else(|| Resources::without_broker(&management.config, member.as_deref()), Resources::of);
        let disk = broker.map(|broker| broker.store().disk()).or(member.as_ref().map(|member| member.disk()));
        let is_out_of_descriptors = used.fd_used >= descriptors_for_clients();
        let mut families = Family::all([
            (
                "rabbitmq_erlang_uptime_seconds",
                "Time since the process started",
                management.started_at.elapsed().as_secs(),
            ),
            ("rabbitmq_process_resident_memory_bytes", "Memory in use", used.mem_used),
            ("rabbitmq_resident_memory_limit_bytes", "The memory high watermark", used.mem_limit),
            ("rabbitmq_process_open_fds", "Open file descriptors", used.fd_used),
            ("rabbitmq_process_max_fds", "The limit on file descriptors", used.fd_total),
            ("rabbitmq_alarms_memory_used_watermark", "1 during a memory alarm", used.mem_alarm.into()),
            ("rabbitmq_alarms_free_disk_space_watermark", "1 during a disk alarm", used.disk_free_alarm.into()),
            ("rabbitmq_alarms_file_descriptor_limit", "1 while connections are refused", is_out_of_descriptors.into()),
            ("leveret_ready", "1 if the node can serve clients", self.check_ready().is_ok().into()),
            ("leveret_draining", "1 from a drain until a revive or a restart", management.is_draining().into()),
        ]);
        // A node that still looks for its peers has not measured its disk.
        if let Some(disk) = disk {
            families.extend(Family::all([
                ("rabbitmq_disk_space_available_bytes", "Free disk space", used.disk_free),
                ("rabbitmq_disk_space_available_limit_bytes", "The limit on free disk space", used.disk_free_limit),
                ("leveret_damaged_records_total", "Stored records that failed their checksum", disk.damage_found()),
            ]));
        }
        families.extend(broker.into_iter().flat_map(store_families));
        families.extend(login_families(&management.authenticator));
        let lost_records = management.authenticator.audit.lost_count();
        let dropped_events = broker.map_or(0, |broker| broker.services.events.dropped.load(Relaxed));
        families.extend(Family::all([
            ("leveret_audit_records_lost_total", "Audit records that could not be written to their file", lost_records),
            ("leveret_events_dropped_total", "Events and lines of the log that were not published", dropped_events),
        ]));
        families
    }

    pub(super) fn cluster_families(&self, broker: Option<&Broker>, unreachable_peers: usize) -> Vec<Family> {
        let help = "Other nodes of the cluster that this one cannot reach";
        let mut families = Family::all([("rabbitmq_unreachable_cluster_peers_count", help, unreachable_peers as u64)]);
        if self.management.config.cluster_secret.is_none() {
            return families;
        }
        let member = self.management.member();
        let has_leader = broker.is_some() || member.as_ref().is_some_and(|member| member.follows());
        let disk_is_failing = member.as_ref().is_some_and(|member| member.disk_is_failing());
        families.extend(Family::all([
            ("leveret_cluster_is_leader", "1 if this node runs the broker", broker.is_some().into()),
            ("leveret_cluster_has_leader", "1 if this node leads, or is in touch with the leader", has_leader.into()),
            (
                "leveret_cluster_disk_failing",
                "1 while this node's reads or writes fail or hang",
                disk_is_failing.into(),
            ),
        ]));
        let Some(member) = member else { return families };
        families.push(Family::single(
            "leveret_cluster_term",
            "The Raft term, which rises with each election",
            member.term() as f64,
        ));
        if broker.is_some() {
            families.extend(leader_families(&member.status_as_leader().nodes));
        }
        families
    }
}

fn store_families(broker: &Broker) -> [Family; 3] {
    let latency = broker.store().commit_latency();
    let commit_help = "How long the journal took to make a batch of changes safe";
    let hold_help = "The longest that one change has held up the next commit";
    [
        Family::single(
            "leveret_message_cache_bytes",
            "Memory that queues hold messages in",
            broker.services.memory.used() as f64,
        ),
        Family::histogram(
            "leveret_commit_duration_seconds",
            commit_help,
            latency.buckets(),
            latency.total().as_secs_f64(),
        ),
        Family::single(
            "leveret_gate_longest_hold_seconds",
            hold_help,
            broker.store().longest_gate_hold().as_secs_f64(),
        ),
    ]
}

fn login_families(authenticator: &Authenticator) -> [Family; 4] {
    let by_protocol = |name, help, count: fn(&LoginCounts) -> u64| {
        let sample = |(protocol, counts): (&str, _)| (vec![("protocol", protocol.into())], count(counts) as f64);
        Family::new(name, help, LOGIN_PROTOCOLS.into_iter().zip(&authenticator.logins).map(sample).collect())
    };
    [
        by_protocol("rabbitmq_auth_attempts_total", "Logins tried", |all| {
            all.succeeded.load(Relaxed) + all.failed.load(Relaxed)
        }),
        by_protocol("rabbitmq_auth_attempts_succeeded_total", "Logins accepted", |all| all.succeeded.load(Relaxed)),
        by_protocol("rabbitmq_auth_attempts_failed_total", "Logins refused", |all| all.failed.load(Relaxed)),
        by_protocol("leveret_auth_attempts_throttled_total", "Logins refused unchecked, after many failures", |all| {
            all.throttled.load(Relaxed)
        }),
    ]
}

/// What only the leader knows of each node.
fn leader_families(nodes: &[NodeStatus]) -> [Family; 4] {
    let by_node = |name: &str, help, value: fn(&NodeStatus) -> u64| {
        let sample = |node: &NodeStatus| (vec![("node", node.contact.name.as_str().into())], value(node) as f64);
        Family::new(&format!("leveret_cluster_node_{name}"), help, nodes.iter().map(sample).collect())
    };
    [
        by_node("leader", "1 for the leader", |node| (node.role == Role::Leader).into()),
        by_node("running", "1 if the leader hears the node", |node| node.running.into()),
        by_node("voter", "1 once the node has caught up and votes", |node| (node.role != Role::Joining).into()),
        by_node("lag_entries", "Committed journal entries that the node lacks", |node| node.lag.unwrap_or(0)),
    ]
}
