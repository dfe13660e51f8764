//! Prometheus's text format, and the routes that each node answers itself for monitors.
//!
//! On the management port the totals need no login, and figures that name queues do. On a Prometheus port nothing
//! does, as in RabbitMQ. The setting `prometheus_login` makes all of them need one.

use std::fmt::Write;
use std::sync::Arc;

use super::call::ApiCall;
use super::reply::{self, Reply, later};
use super::route::{ApiRoute, node_get, spawn_limited};
use crate::config::Config;
use crate::manage::admin::{Detail, Family, NodeAdmin, Result};

const PATH: &str = "/metrics";

pub const ROUTES: &[ApiRoute] = &[
    node_get("/metrics", |node, _| render(node, Detail::Totals)).for_scrapers(),
    node_get("/metrics/per-object", |node, _| render(node, Detail::PerObject)),
    node_get("/metrics/detailed", |node, call| render(node, Detail::Detailed(vhosts(call)?))),
];

/// The routes of a Prometheus port, each with its path there.
pub fn prometheus_routes(config: &Config) -> Vec<(String, ApiRoute)> {
    let mut routes: Vec<(String, ApiRoute)> = Vec::new();
    for base in [PATH, &config.prometheus_path] {
        for route in ROUTES {
            let path = route.path.replacen(PATH, base, 1);
            let path = if path.is_empty() { "/".into() } else { path };
            let route = if route.path == PATH && config.prometheus_per_object { &ROUTES[1] } else { route };
            if routes.iter().all(|(earlier, _)| *earlier != path) {
                routes.push((path, route.for_scrapers()));
            }
        }
    }
    routes
}

/// The query can name any number of virtual hosts.
fn vhosts(call: &ApiCall) -> Result<Vec<String>> {
    let query: Vec<(String, String)> = call.query()?;
    Ok(query.into_iter().filter(|(name, _)| name == "vhost").map(|(_, vhost)| vhost).collect())
}

fn render(node: &NodeAdmin, detail: Detail) -> Result<Reply<'static>> {
    let node = node.clone();
    later(async move {
        let unreachable_peers = node.unreachable_peers().await;
        spawn_limited(Box::new(move || {
            let mut text = String::new();
            for family in node.metrics(&detail, unreachable_peers)? {
                write_family(&mut text, &family).expect("a string takes any text");
            }
            Ok(reply::with_content_type("text/plain; version=0.0.4; charset=utf-8", text.into()))
        }))
        .await
    })
}

fn write_family(text: &mut String, Family { name, help, samples, series }: &Family) -> std::fmt::Result {
    let kind = match series {
        Some(_) => "histogram",
        None if name.ends_with("_total") => "counter",
        None => "gauge",
    };
    writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
    for (labels, value) in samples {
        write_sample(text, name, "", &label_text(labels), *value)?;
    }
    for series in series.iter().flatten() {
        let labels = label_text(&series.labels);
        let comma = if labels.is_empty() { "" } else { "," };
        for &(bound, count) in &series.buckets {
            let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".into() };
            write_sample(text, name, "_bucket", &format!("{labels}{comma}le=\"{bound}\""), count as f64)?;
        }
        write_sample(text, name, "_sum", &labels, series.sum)?;
        write_sample(text, name, "_count", &labels, series.buckets.last().map_or(0.0, |(_, count)| *count as f64))?;
    }
    Ok(())
}

fn label_text(labels: &[(&str, Arc<str>)]) -> String {
    let escape = |content: &str| content.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    Vec::from_iter(labels.iter().map(|(label, content)| format!("{label}=\"{}\"", escape(content)))).join(",")
}

fn write_sample(text: &mut String, name: &str, suffix: &str, labels: &str, value: f64) -> std::fmt::Result {
    match labels {
        "" => writeln!(text, "{name}{suffix} {value}"),
        _ => writeln!(text, "{name}{suffix}{{{labels}}} {value}"),
    }
}
