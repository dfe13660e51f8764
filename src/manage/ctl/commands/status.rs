//! The output of `status`, under rabbitmqctl's headings and JSON names.

use serde_json::{Value as Json, json};

use crate::manage::ctl::cell::{items, text};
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
    fn show(self, bytes: &Json) -> String {
        let (name, size) = match self {
            Self::Bytes => ("bytes", 1.0),
            Self::Mb => ("mb", 1e6),
            Self::Gb => ("gb", 1e9),
        };
        format!("{} {name}", (bytes.as_f64().unwrap_or(0.0) / size * 1e4).round() / 1e4)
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

/// A listener of the API, under rabbitmqctl's names.
pub fn listener(view: &Json) -> Json {
    let purpose = match view["protocol"].as_str().unwrap_or_default() {
        "amqp" => "AMQP 0-9-1",
        "amqp/ssl" => "AMQP 0-9-1 over TLS",
        "http" => "HTTP API",
        "https" => "HTTP API over TLS (HTTPS)",
        _ => "inter-node communication",
    };
    json!({
        "node": view["node"],
        "port": view["port"],
        "protocol": view["protocol"],
        "interface": view["ip_address"],
        "purpose": purpose,
    })
}

/// Describes the result of [`listener`]. The caller puts a label such as `Interface: ` before it.
pub fn listener_line(listener: &Json) -> String {
    let field = |name| text(&listener[name]);
    format!(
        "{}, port: {}, protocol: {}, purpose: {}",
        field("interface"),
        field("port"),
        field("protocol"),
        field("purpose")
    )
}

pub fn alarm(node: &Json, resource: &str) -> Json {
    json!({ "type": "resource_limit", "resource": resource, "node": node })
}

pub fn alarm_line(alarm: &Json) -> String {
    let resource = if alarm["resource"] == "disk" { "Free disk space" } else { "Memory" };
    format!("{resource} alarm on node {}", text(&alarm["node"]))
}

fn labelled(label: &str, value: &Json) -> String {
    format!("{label}: {}", text(value))
}

fn runtime_lines(status: &Json, os: &str) -> Vec<String> {
    vec![
        labelled("OS PID", &status["pid"]),
        format!("OS: {os}"),
        labelled("Uptime (seconds)", &status["uptime"]),
        labelled("Is running?", &status["running"]),
        labelled("Product name", &status["product_name"]),
        labelled("Product version", &status["product_version"]),
        labelled("RabbitMQ version", &status["rabbitmq_version"]),
        labelled("Node name", &status["name"]),
    ]
}

/// The sections that a node has only while it is running.
fn app_sections(app: &Json, alarms: &[Json], unit: Unit) -> Vec<StatusSection> {
    let size = |label, name| format!("{label}: {}", unit.show(&app[name]));
    // A follower runs no broker, so it has neither totals nor a memory limit.
    let runs_broker = !app["queue_count"].is_null();
    let mut memory = vec![size("Total memory used", "memory_used")];
    if runs_broker {
        memory.push(size("Memory high watermark setting", "memory_limit"));
    }
    let disk = vec![size("Low free disk space watermark", "disk_free_limit"), size("Free disk space", "disk_free")];
    let mut sections =
        vec![("Alarms", alarms.iter().map(alarm_line).collect()), ("Memory", memory), ("Free Disk Space", disk)];
    if runs_broker {
        let totals = vec![
            labelled("Connection count", &app["connection_count"]),
            labelled("Queue count", &app["queue_count"]),
            labelled("Virtual host count", &app["virtual_host_count"]),
        ];
        sections.push(("Totals", totals));
    }
    sections
}

pub fn output(status: &Json, unit: Unit) -> CommandOutput {
    let app = &status["app"];
    let alarms: Vec<_> = items(&app["alarms"]).map(|resource| alarm(&status["name"], &text(resource))).collect();
    let listeners: Vec<_> = items(&status["listeners"]).map(listener).collect();
    let os = if status["os"] == "linux" { "Linux".into() } else { text(&status["os"]) };

    let directory = status["data_directory"].as_str().map(|path| format!("Node data directory: {path}"));
    let mut sections = vec![("Runtime", runtime_lines(status, &os)), ("Data directory", Vec::from_iter(directory))];
    if !app.is_null() {
        sections.extend(app_sections(app, &alarms, unit));
    }
    sections.push(("Listeners", listeners.iter().map(|each| format!("Interface: {}", listener_line(each))).collect()));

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
    CommandOutput::Document { lines: section_lines(sections), json }
}
