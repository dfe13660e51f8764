//! The output of `status`, under rabbitmqctl's headings and JSON names.

use serde_json::{Value as Json, json};

use crate::manage::ctl::cell::{items, text};
use crate::manage::ctl::report::CommandOutput;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Unit {
    Bytes,
    #[value(alias = "megabytes")]
    Mb,
    #[value(alias = "gigabytes")]
    Gb,
}

impl Unit {
    fn show(self, bytes: &Json) -> String {
        let (name, size) = match self {
            Self::Bytes => ("bytes", 1.0),
            Self::Mb => ("mb", 1e6),
            Self::Gb => ("gb", 1e9),
        };
        format!("{} {name}", (bytes.as_f64().unwrap_or(0.0) / size * 1e4).round() / 1e4)
    }
}

/// Headings, each with its lines.
pub fn sections<'a>(sections: impl IntoIterator<Item = (&'a str, Vec<String>)>) -> Vec<String> {
    let section = |(heading, lines): (&str, Vec<String>)| {
        let lines = if lines.is_empty() { vec!["(none)".into()] } else { lines };
        [String::new(), heading.into(), String::new()].into_iter().chain(lines)
    };
    sections.into_iter().flat_map(section).skip(1).collect()
}

/// A listener of the API, under rabbitmqctl's names.
pub fn listener(view: &Json) -> Json {
    let purpose = match view["protocol"].as_str().unwrap_or_default() {
        "amqp" => "AMQP 0-9-1",
        "amqp/ssl" => "AMQP 0-9-1 over TLS",
        "http" => "HTTP API",
        "https" => "HTTP API over TLS (HTTPS)",
        _ => "inter-node communication",
    };
    let [node, port, protocol, interface] = ["node", "port", "protocol", "ip_address"].map(|name| &view[name]);
    json!({ "node": node, "port": port, "protocol": protocol, "interface": interface, "purpose": purpose })
}

/// What follows `Interface: `.
pub fn listener_line(listener: &Json) -> String {
    let [interface, port, protocol, purpose] =
        ["interface", "port", "protocol", "purpose"].map(|name| text(&listener[name]));
    format!("{interface}, port: {port}, protocol: {protocol}, purpose: {purpose}")
}

pub fn alarm(node: &Json, resource: &str) -> Json {
    json!({ "type": "resource_limit", "resource": resource, "node": node })
}

pub fn alarm_line(alarm: &Json) -> String {
    let resource = if alarm["resource"] == "disk" { "Free disk space" } else { "Memory" };
    format!("{resource} alarm on node {}", text(&alarm["node"]))
}

pub fn report(status: &Json, unit: Unit) -> CommandOutput {
    let app = &status["app"];
    let alarms: Vec<_> = items(&app["alarms"]).map(|resource| alarm(&status["name"], &text(resource))).collect();
    let listeners: Vec<_> = items(&status["listeners"]).map(listener).collect();
    let os = if status["os"] == "linux" { "Linux".into() } else { text(&status["os"]) };

    let line = |label, json: &Json| format!("{label}: {}", text(json));
    let size = |label, name| format!("{label}: {}", unit.show(&app[name]));
    let runtime = vec![
        line("OS PID", &status["pid"]),
        format!("OS: {os}"),
        line("Uptime (seconds)", &status["uptime"]),
        line("Is running?", &status["running"]),
        line("Product name", &status["product_name"]),
        line("Product version", &status["product_version"]),
        line("RabbitMQ version", &status["rabbitmq_version"]),
        line("Node name", &status["name"]),
    ];
    let directory = status["data_directory"].as_str().map(|path| format!("Node data directory: {path}"));
    let mut parts = vec![("Runtime", runtime), ("Data directory", directory.into_iter().collect())];
    if !app.is_null() {
        let totals = vec![
            line("Connection count", &app["connection_count"]),
            line("Queue count", &app["queue_count"]),
            line("Virtual host count", &app["virtual_host_count"]),
        ];
        let (runs_broker, mut memory) = (!app["queue_count"].is_null(), vec![size("Total memory used", "memory_used")]);
        memory.extend(runs_broker.then(|| size("Memory high watermark setting", "memory_limit")));
        parts.extend([
            ("Alarms", alarms.iter().map(alarm_line).collect()),
            ("Memory", memory),
            (
                "Free Disk Space",
                vec![size("Low free disk space watermark", "disk_free_limit"), size("Free disk space", "disk_free")],
            ),
        ]);
        parts.extend(runs_broker.then_some(("Totals", totals)));
    }
    parts.push(("Listeners", listeners.iter().map(|each| format!("Interface: {}", listener_line(each))).collect()));

    let json = json!({
        "node": status["name"],
        "pid": status["pid"],
        "os": os,
        "uptime": status["uptime"],
        "running": status["running"],
        "is_under_maintenance": false,
        "product_name": status["product_name"],
        "product_version": status["product_version"],
        "rabbitmq_version": status["rabbitmq_version"],
        "data_directory": status["data_directory"],
        "alarms": alarms,
        "memory": { "strategy": "rss", "total": { "rss": app["memory_used"] } },
        "vm_memory_high_watermark_limit": app["memory_limit"],
        "disk_free": app["disk_free"],
        "disk_free_limit": app["disk_free_limit"],
        "totals": {
            "virtual_host_count": app["virtual_host_count"],
            "connection_count": app["connection_count"],
            "queue_count": app["queue_count"],
        },
        "listeners": listeners,
    });
    CommandOutput::Document { lines: sections(parts), json }
}
