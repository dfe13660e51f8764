//! Prometheus's text format. The totals need no login, as in RabbitMQ; figures that name queues do.

use std::fmt::Write;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use super::Routes;
use super::request::Query;
use super::response::spawn_blocking;
use crate::manage::admin::{Admin, Caller, Detail, Family, Management, Result};

pub fn routes() -> Routes {
    Routes::new()
        .route(
            "/metrics",
            get(async |State(management): State<Arc<Management>>| {
                spawn_blocking(move || render(management.admin(Caller::anonymous())?.metrics(Detail::Totals))).await
            }),
        )
        .route(
            "/metrics/per-object",
            get(async |admin: Admin| spawn_blocking(move || render(admin.metrics(Detail::PerObject))).await),
        )
        .route(
            "/metrics/detailed",
            get(async |admin: Admin, Query(query): Query<Vec<(String, String)>>| {
                let vhosts: Vec<_> =
                    query.into_iter().filter_map(|(key, value)| (key == "vhost").then_some(value)).collect();
                spawn_blocking(move || render(admin.metrics(Detail::Detailed(&vhosts)))).await
            }),
        )
}

fn render(families: Result<Vec<Family>>) -> Result<Response> {
    let mut text = String::new();
    families?.iter().try_for_each(|family| write_family(&mut text, family)).expect("a string takes any text");
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}

fn write_family(text: &mut String, Family { name, help, samples, sum }: &Family) -> std::fmt::Result {
    let (kind, suffix) = match sum {
        Some(_) => ("histogram", "_bucket"),
        None if name.ends_with("_total") => ("counter", ""),
        None => ("gauge", ""),
    };
    writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
    for (labels, value) in samples {
        text.extend([name, suffix]);
        for (index, (label, content)) in labels.iter().enumerate() {
            let content = content.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            write!(text, "{}{label}=\"{content}\"", if index == 0 { '{' } else { ',' })?;
        }
        writeln!(text, "{} {value}", if labels.is_empty() { "" } else { "}" })?;
    }
    if let Some((sum, (_, count))) = sum.zip(samples.last()) {
        writeln!(text, "{name}_sum {sum}\n{name}_count {count}")?;
    }
    Ok(())
}
