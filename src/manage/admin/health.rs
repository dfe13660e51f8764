//! Health checks. While the broker is stopped there is no [`Admin`] to ask, which fails them all.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value as Json, json};

use super::node::alarm_name;
use super::{Admin, NodeAdmin, Result};
use crate::broker::Alarm;
use crate::cluster::Role;
use crate::time::{Millis, WallTime};

const DRAINED: &str = "The node is in maintenance mode";

#[derive(Clone, Copy, Debug)]
pub enum HealthCheck<'a> {
    Running,
    Alarms,
    /// The caller can use this virtual host, publishers are not blocked and the store commits.
    Vhost(&'a str),
    /// Every node of the cluster is running and votes.
    Cluster,
}

#[derive(Debug, Serialize)]
pub struct Health {
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(flatten)]
    details: Json,
}

impl Health {
    /// A check that has passed, and has no details.
    pub fn passed() -> Self {
        Self::ok(json!({}))
    }

    pub(super) fn ok(details: Json) -> Self {
        Self { status: "ok", reason: None, details }
    }

    pub(super) fn failed(reason: &'static str, details: Json) -> Self {
        Self { status: "failed", reason: Some(reason), details }
    }

    pub fn is_ok(&self) -> bool {
        self.reason.is_none()
    }
}

/// Whether one of the listeners' `protocols` is the `wanted` one. The management port has the metrics too.
pub fn has_protocol(protocols: &[String], wanted: &str) -> bool {
    let wanted = canonical_protocol(wanted);
    protocols
        .iter()
        .any(|protocol| *protocol == wanted || Some(protocol.as_str()) == wanted.strip_suffix("/prometheus"))
}

/// Turns the other names that RabbitMQ accepts for a protocol into the one that its listener has.
fn canonical_protocol(protocol: &str) -> String {
    let protocol = protocol.trim().to_lowercase();
    match protocol.as_str() {
        "amqp091" | "amqp0.9.1" | "amqp0-9-1" | "amqp10" | "amqp1.0" | "amqp1_0" => "amqp".into(),
        "amqps" | "amqp091s" | "amqp091/ssl" | "amqp10/ssl" | "amqp1.0/ssl" => "amqp/ssl".into(),
        "mqtt3.1" | "mqtt3.1.1" | "mqtt31" | "mqtt311" | "mqtt3_1" | "mqtt3_1_1" | "mqtt5" | "mqtt5.0" => "mqtt".into(),
        "mqtts" | "mqtt+tls" | "mqtt+ssl" => "mqtt/ssl".into(),
        "stomp1.0" | "stomp1.1" | "stomp1.2" | "stomp10" | "stomp11" | "stomp12" => "stomp".into(),
        "stomps" | "stomp+tls" | "stomp+ssl" => "stomp/ssl".into(),
        "webmqtt" | "web-mqtt" | "web_mqtt" => "http/web-mqtt".into(),
        "webmqtt/tls" | "web-mqtt/tls" | "web_mqtt/tls" | "web-mqtt/ssl" | "web_mqtt/ssl" => "https/web-mqtt".into(),
        "webstomp" | "web-stomp" | "web_stomp" => "http/web-stomp".into(),
        "webstomp/tls" | "web-stomp/tls" | "web_stomp/tls" | "web-stomp/ssl" | "web_stomp/ssl" => {
            "https/web-stomp".into()
        }
        "ui" | "management" => "http".into(),
        "prometheus" => "http/prometheus".into(),
        _ => protocol,
    }
}

fn alarm_health(alarms: impl Iterator<Item = (Arc<str>, Alarm)>) -> Health {
    let alarms: Vec<_> = alarms.map(|(node, alarm)| json!({ "node": node, "resource": alarm_name(alarm) })).collect();
    if alarms.is_empty() {
        return Health::passed();
    }
    Health::failed("There are alarms in effect in the cluster", json!({ "alarms": alarms }))
}

impl Admin {
    pub async fn check(&self, check: HealthCheck<'_>) -> Result<Health> {
        Ok(match check {
            HealthCheck::Running => Health::passed(),
            HealthCheck::Cluster => self.check_cluster(),
            HealthCheck::Alarms => {
                let nodes = self.cluster_status().into_iter().flat_map(|status| status.nodes);
                let followers = nodes.filter(|node| node.role != Role::Leader);
                let alarmed = followers.filter(|node| node.stats.is_some_and(|stats| stats.disk_alarm));
                let their_alarms = alarmed.map(|node| (node.contact.name.into(), Alarm::Disk));
                alarm_health(self.own_alarms().chain(their_alarms))
            }
            HealthCheck::Vhost(name) => {
                self.enter(name)?;
                let health = alarm_health(self.own_alarms());
                if health.is_ok() { self.synced(health).await? } else { health }
            }
        })
    }

    fn own_alarms(&self) -> impl Iterator<Item = (Arc<str>, Alarm)> {
        self.broker().alarms.raised().map(|alarm| (self.node_name(), alarm))
    }
}

/// The checks that are about one node of a cluster.
impl NodeAdmin {
    /// Fails unless the broker runs here, the node is not drained and, in a cluster, the disk works. A follower that
    /// has neither fault leaves this check to its leader.
    pub fn check_service(&self) -> Result<Health> {
        if self.management.is_draining() {
            return Ok(Health::failed(DRAINED, json!({ "node": self.management.node_name() })));
        } else if self.management.member().is_some_and(|member| member.disk_is_failing()) {
            return Ok(Health::failed("The node's disk is failing", json!({ "node": self.management.node_name() })));
        }
        self.management.admin(self.caller.clone())?;
        Ok(Health::passed())
    }

    /// Fails unless a client that connects here now would be served. It asks no other node, and names none.
    ///
    /// An alarm does not fail it, since the consumers that can end the alarm have to connect.
    pub fn check_ready(&self) -> Health {
        let state = &self.management.snapshot().state;
        let reason = match state.member() {
            _ if !state.is_running() => "The broker is stopped",
            _ if self.management.is_draining() => DRAINED,
            Some(member) if member.disk_is_failing() => "The node's disk is failing",
            Some(member) if member.follows() => return Health::passed(),
            _ if state.serving_broker().is_some() => return Health::passed(),
            _ => "The node is in touch with no leader",
        };
        Health::failed(reason, json!({}))
    }

    pub fn check_alarms(&self) -> Result<Health> {
        let admin = self.management.admin(self.caller.clone());
        // A follower runs no broker, so its disk is the only thing that can raise an alarm.
        if admin.is_err()
            && let Some(member) = self.management.member()
        {
            let alarm = member.stats().disk_alarm.then(|| (self.management.node_name(), Alarm::Disk));
            return Ok(alarm_health(alarm.into_iter()));
        }
        Ok(alarm_health(admin?.own_alarms()))
    }

    /// Fails unless the certificate of the TLS listeners is valid for `days` more days.
    pub fn check_certificate(&self, days: u64) -> Result<Health> {
        self.management.require_running()?;
        let deadline = WallTime::now() + Millis::from_mins(24 * 60) * days;
        Ok(match self.management.host.tls.as_ref().map(|tls| tls.expires_at()) {
            Some(expiry) if expiry <= deadline => {
                let date = expiry.to_rfc3339();
                let expired = json!([{ "node": self.management.node_name(), "certfile_expires_on": [date] }]);
                Health::failed("Certificates expiring", json!({ "expired": expired }))
            }
            _ => Health::passed(),
        })
    }

    pub fn check_port(&self, port: u16) -> Result<Health> {
        self.management.require_running()?;
        let ports: Vec<_> = self.management.listeners().iter().map(|listener| listener.port).collect();
        if ports.contains(&port) {
            return Ok(Health::ok(json!({ "port": port })));
        }
        Ok(Health::failed("No active listener", json!({ "missing": port, "ports": ports })))
    }

    /// Fails unless there is a listener for each of the comma-separated protocols in `wanted`.
    pub fn check_protocols(&self, wanted: &str) -> Result<Health> {
        self.management.require_running()?;
        let protocols: Vec<_> = self.management.listeners().into_iter().map(|listener| listener.protocol).collect();
        let wanted = wanted.split(',').map(canonical_protocol);
        let missing: Vec<_> = wanted.filter(|name| !has_protocol(&protocols, name)).collect();
        if missing.is_empty() {
            return Ok(Health::ok(json!({ "protocols": protocols })));
        }
        Ok(Health::failed("No active listener", json!({ "missing": missing, "protocols": protocols })))
    }
}
