//! Health checks. While the broker is stopped there is no [`Admin`] to ask, which fails them all.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value as Json, json};

use super::node::alarm_name;
use super::{Admin, NodeAdmin, Result};
use crate::broker::Alarm;
use crate::cluster::Role;
use crate::time::{Millis, WallTime};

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

/// The listener's protocol for the other names that RabbitMQ takes.
fn canonical(protocol: &str) -> String {
    let protocol = protocol.trim().to_lowercase();
    match protocol.as_str() {
        "amqp091" | "amqp0.9.1" | "amqp0-9-1" => "amqp".into(),
        "amqps" | "amqp091s" | "amqp091/ssl" => "amqp/ssl".into(),
        "ui" | "management" | "prometheus" | "http/prometheus" => "http".into(),
        _ => protocol,
    }
}

fn alarm_health(alarms: impl Iterator<Item = (Arc<str>, Alarm)>) -> Health {
    match alarms.map(|(node, alarm)| json!({ "node": node, "resource": alarm_name(alarm) })).collect::<Vec<_>>() {
        alarms if alarms.is_empty() => Health::ok(json!({})),
        alarms => Health::failed("There are alarms in effect in the cluster", json!({ "alarms": alarms })),
    }
}

impl Admin {
    pub async fn check(&self, check: HealthCheck<'_>) -> Result<Health> {
        Ok(match check {
            HealthCheck::Running => Health::ok(json!({})),
            HealthCheck::Cluster => self.check_cluster(),
            HealthCheck::Alarms => {
                let nodes = self.cluster_status().into_iter().flat_map(|status| status.nodes);
                let full = nodes.filter(|node| node.role != Role::Leader && node.stats.is_some_and(|it| it.disk_alarm));
                alarm_health(self.own_alarms().chain(full.map(|node| (node.contact.name.into(), Alarm::Disk))))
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
    /// Fails unless the broker runs here and, in a cluster, the disk works. A follower with a sound disk leaves this
    /// check to its leader.
    pub fn check_service(&self) -> Result<Health> {
        if self.management.member().is_some_and(|member| member.disk_is_failing()) {
            return Ok(Health::failed("The node's disk is failing", json!({ "node": self.management.node_name() })));
        }
        self.management.admin(self.caller.clone()).map(|_| Health::ok(json!({})))
    }

    pub fn check_alarms(&self) -> Result<Health> {
        match (self.management.admin(self.caller.clone()), self.management.member()) {
            (Err(_), Some(member)) => {
                let full = member.stats().disk_alarm.then(|| (self.management.node_name(), Alarm::Disk));
                Ok(alarm_health(full.into_iter()))
            }
            (admin, _) => Ok(alarm_health(admin?.own_alarms())),
        }
    }

    /// Fails unless the certificate of the TLS listeners is good for so many days more.
    pub fn check_certificate(&self, days: u64) -> Result<Health> {
        self.management.require_running()?;
        let deadline = WallTime::now() + Millis::from_mins(24 * 60) * days;
        Ok(match self.management.host.upgrade().and_then(|host| host.certificate_expiry()) {
            Some(expiry) if expiry <= deadline => {
                let date = expiry.to_rfc3339();
                let expired = json!([{ "node": self.management.node_name(), "certfile_expires_on": [date] }]);
                Health::failed("Certificates expiring", json!({ "expired": expired }))
            }
            _ => Health::ok(json!({})),
        })
    }

    pub fn check_port(&self, port: u16) -> Result<Health> {
        self.management.require_running()?;
        Ok(match self.management.listeners().iter().map(|listener| listener.port).collect::<Vec<_>>() {
            ports if ports.contains(&port) => Health::ok(json!({ "port": port })),
            ports => Health::failed("No active listener", json!({ "missing": port, "ports": ports })),
        })
    }

    /// `wanted` is names with commas between them.
    pub fn check_protocols(&self, wanted: &str) -> Result<Health> {
        self.management.require_running()?;
        let protocols: Vec<_> = self.management.listeners().iter().map(|listener| listener.protocol).collect();
        let missing = wanted.split(',').map(canonical).filter(|name| !protocols.contains(&name.as_str()));
        Ok(match missing.collect::<Vec<_>>() {
            missing if missing.is_empty() => Health::ok(json!({ "protocols": protocols })),
            missing => Health::failed("No active listener", json!({ "missing": missing, "protocols": protocols })),
        })
    }
}
