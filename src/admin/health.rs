//! Health checks. While the broker is stopped there is no [`Admin`] to ask, which fails them all.

use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;
use serde_json::{Value as Json, json};

use super::node::alarm_name;
use super::{Admin, Result};
use crate::vhost::now;

#[derive(Clone, Copy, Debug)]
pub enum Check<'a> {
    Running,
    Alarms,
    /// The caller can use this virtual host, publishers are not blocked and the store commits.
    Vhost(&'a str),
    Port(u16),
    /// The certificate of the TLS listeners is good for so many days more.
    Certificate(u64),
    /// Names with commas between them.
    Protocols(&'a str),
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
    fn ok(details: Json) -> Self {
        Self { status: "ok", reason: None, details }
    }

    fn failed(reason: &'static str, details: Json) -> Self {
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

impl Admin {
    pub async fn check(&self, check: Check<'_>) -> Result<Health> {
        let listeners = self.management.listeners();
        Ok(match check {
            Check::Running => Health::ok(json!({})),
            Check::Alarms => self.check_alarms(),
            Check::Vhost(name) => {
                self.enter(name)?;
                let health = self.check_alarms();
                if health.is_ok() { self.synced(health).await? } else { health }
            }
            Check::Certificate(days) => self.check_certificate(days),
            Check::Port(port) => match listeners.iter().map(|listener| listener.port).collect::<Vec<_>>() {
                ports if ports.contains(&port) => Health::ok(json!({ "port": port })),
                ports => Health::failed("No active listener", json!({ "missing": port, "ports": ports })),
            },
            Check::Protocols(wanted) => {
                let protocols: Vec<_> = listeners.iter().map(|listener| listener.protocol).collect();
                match wanted
                    .split(',')
                    .map(canonical)
                    .filter(|name| !protocols.contains(&name.as_str()))
                    .collect::<Vec<_>>()
                {
                    missing if missing.is_empty() => Health::ok(json!({ "protocols": protocols })),
                    missing => {
                        Health::failed("No active listener", json!({ "missing": missing, "protocols": protocols }))
                    }
                }
            }
        })
    }

    fn check_certificate(&self, days: u64) -> Health {
        let deadline = now().saturating_add(days.saturating_mul(24 * 60 * 60 * 1000));
        match self.management.host.upgrade().and_then(|host| host.certificate_expiry()) {
            Some(expiry) if expiry <= deadline => {
                let date = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(expiry)).to_string();
                let expired = json!([{ "node": self.node_name(), "certfile_expires_on": [date] }]);
                Health::failed("Certificates expiring", json!({ "expired": expired }))
            }
            _ => Health::ok(json!({})),
        }
    }

    fn check_alarms(&self) -> Health {
        let describe = |alarm| json!({ "node": self.node_name(), "resource": alarm_name(alarm) });
        match self.broker().alarms.raised().map(describe).collect::<Vec<_>>() {
            alarms if alarms.is_empty() => Health::ok(json!({})),
            alarms => Health::failed("There are alarms in effect in the cluster", json!({ "alarms": alarms })),
        }
    }
}
