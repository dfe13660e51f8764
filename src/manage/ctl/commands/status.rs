//! The output of `status`, under rabbitmqctl's headings and JSON names.

use serde::Serialize;
use serde_json::json;

use crate::manage::admin::node::{AppStatus, ListenerView, Status};
use crate::manage::ctl::output::CommandOutput;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Unit {
    Bytes,
    #[value(alias = "megabytes")]
    Mb,
    #[value(alias = "gigabytes")]
    Gb,
}

impl Unit {
    fn show(self, bytes: u64) -> String {
        let (name, size) = match self {
            Self::Bytes => ("bytes", 1.0),
            Self::Mb => ("mb", 1e6),
            Self::Gb => ("gb", 1e9),
        };
        format!("{} {name}", (bytes as f64 / size * 1e4).round() / 1e4)
    }
}

/// A heading with its lines.
pub type StatusSection = (&'static str, Vec<String>);

/// Lays out sections with blank lines around their headings.
pub fn section_lines(sections: Vec<StatusSection>) -> Vec<String> {
    let mut output = Vec::new();
    for (heading, lines) in sections {
        if !output.is_empty() {
            output.push(String::new());
        }
        output.push(heading.into());
        output.push(String::new());
        if lines.is_empty() {
            output.push("(none)".into());
        }
        output.extend(lines);
    }
    output
}

/// A listener, under rabbitmqctl's names.
#[derive(Serialize)]
pub struct ListenerRow {
    pub node: String,
    port: u16,
    protocol: String,
    interface: String,
    purpose: &'static str,
}

impl ListenerRow {
    pub fn of(view: &ListenerView) -> Self {
        let purpose = match view.protocol.as_str() {
            "amqp" => "AMQP 0-9-1 and AMQP 1.0",
            "amqp/ssl" => "AMQP 0-9-1 and AMQP 1.0 over TLS",
            "mqtt" => "MQTT",
            "mqtt/ssl" => "MQTT over TLS",
            "stomp" => "STOMP",
            "stomp/ssl" => "STOMP over TLS",
            "http/web-mqtt" => "MQTT over WebSocket",
            "https/web-mqtt" => "MQTT over WebSocket and TLS (HTTPS)",
            "http/web-stomp" => "STOMP over WebSocket",
            "https/web-stomp" => "STOMP over WebSocket and TLS (HTTPS)",
            "http" => "HTTP API",
            "https" => "HTTP API over TLS (HTTPS)",
            "http/prometheus" => "Prometheus exporter API over HTTP",
            "https/prometheus" => "Prometheus exporter API over TLS (HTTPS)",
            _ => "inter-node communication",
        };
        let interface = view.ip_address.to_string();
        Self { node: view.node.to_string(), port: view.port, protocol: view.protocol.clone(), interface, purpose }
    }

    /// The caller puts a label such as `Interface: ` before it.
    pub fn line(&self) -> String {
        let Self { interface, port, protocol, purpose, .. } = self;
        format!("{interface}, port: {port}, protocol: {protocol}, purpose: {purpose}")
    }
}

/// An alarm, under rabbitmqctl's names.
#[derive(Serialize)]
#[serde(tag = "type", rename = "resource_limit")]
pub struct AlarmRow<'a> {
    pub resource: &'a str,
    pub node: &'a str,
}

impl AlarmRow<'_> {
    pub fn line(&self) -> String {
        let resource = if self.resource == "disk" { "Free disk space" } else { "Memory" };
        format!("{resource} alarm on node {}", self.node)
    }
}

fn runtime_lines(status: &Status, os: &str) -> Vec<String> {
    vec![
        format!("OS PID: {}", status.pid),
        format!("OS: {os}"),
        format!("Uptime (seconds): {}", status.uptime),
        format!("Is under maintenance?: {}", status.being_drained),
        format!("Is running?: {}", status.running),
        format!("Product name: {}", status.versions.product_name),
        format!("Product version: {}", status.versions.product_version),
        format!("RabbitMQ version: {}", status.versions.rabbitmq_version),
        format!("Node name: {}", status.name),
    ]
}

/// The sections that a node has only while it is running. A follower has neither totals nor a memory limit.
fn app_sections(app: &AppStatus, alarms: &[AlarmRow<'_>], unit: Unit) -> Vec<StatusSection> {
    let size = |label, bytes| format!("{label}: {}", unit.show(bytes));
    let mut memory = vec![size("Total memory used", app.memory_used)];
    memory.extend(app.memory_limit.map(|limit| size("Memory high watermark setting", limit)));
    let disk = vec![size("Low free disk space watermark", app.disk_free_limit), size("Free disk space", app.disk_free)];
    let mut sections =
        vec![("Alarms", alarms.iter().map(AlarmRow::line).collect()), ("Memory", memory), ("Free Disk Space", disk)];
    let counts =
        [("Connection", app.connection_count), ("Queue", app.queue_count), ("Virtual host", app.virtual_host_count)];
    let totals: Vec<_> =
        counts.into_iter().filter_map(|(label, count)| Some(format!("{label} count: {}", count?))).collect();
    if !totals.is_empty() {
        sections.push(("Totals", totals));
    }
    sections
}

pub fn output(status: &Status, unit: Unit) -> CommandOutput {
    let app = status.app.as_ref();
    let resources = app.iter().flat_map(|app| &app.alarms);
    let alarms: Vec<_> = resources.map(|resource| AlarmRow { resource, node: &status.name }).collect();
    let listeners: Vec<_> = status.listeners.iter().map(ListenerRow::of).collect();
    let os = if status.os == "linux" { "Linux" } else { &status.os };

    let directory = status.data_directory.as_ref().map(|path| format!("Node data directory: {}", path.display()));
    let mut sections = vec![("Runtime", runtime_lines(status, os)), ("Data directory", Vec::from_iter(directory))];
    if let Some(app) = app {
        sections.extend(app_sections(app, &alarms, unit));
    }
    sections.push(("Listeners", listeners.iter().map(|each| format!("Interface: {}", each.line())).collect()));

    let json = json!({
        "node": status.name,
        "pid": status.pid,
        "os": os,
        "uptime": status.uptime,
        "running": status.running,
        "is_under_maintenance": status.being_drained,
        "product_name": status.versions.product_name,
        "product_version": status.versions.product_version,
        "rabbitmq_version": status.versions.rabbitmq_version,
        "data_directory": status.data_directory,
        "alarms": alarms,
        "memory": { "strategy": "rss", "total": { "rss": app.map(|app| app.memory_used) } },
        "vm_memory_high_watermark_limit": app.and_then(|app| app.memory_limit),
        "disk_free": app.map(|app| app.disk_free),
        "disk_free_limit": app.map(|app| app.disk_free_limit),
        "totals": {
            "virtual_host_count": app.and_then(|app| app.virtual_host_count),
            "connection_count": app.and_then(|app| app.connection_count),
            "queue_count": app.and_then(|app| app.queue_count),
        },
        "listeners": listeners,
    });
    CommandOutput::Document { lines: section_lines(sections), json }
}
