//! Prometheus's text format. The totals need no login, as in RabbitMQ; figures that name queues do.

use std::fmt::Write;

use super::call::ApiCall;
use super::reply::{self, Reply};
use super::route::{ApiRoute, list};
use crate::manage::admin::{Admin, Detail, Family, Result};

pub const ROUTES: &[ApiRoute] = &[
    list("/metrics", |admin, _| render(admin, Detail::Totals)).without_login(),
    list("/metrics/per-object", |admin, _| render(admin, Detail::PerObject)),
    list("/metrics/detailed", |admin, call| render(admin, Detail::Detailed(&vhosts(call)?))),
];

/// The query can name any number of virtual hosts.
fn vhosts(call: &ApiCall) -> Result<Vec<String>> {
    let query: Vec<(String, String)> = call.query()?;
    Ok(query.into_iter().filter(|(name, _)| name == "vhost").map(|(_, vhost)| vhost).collect())
}

fn render(admin: &Admin, detail: Detail<'_>) -> Result<Reply<'static>> {
    let mut text = String::new();
    for family in admin.metrics().families(detail)? {
        write_family(&mut text, &family).expect("a string takes any text");
    }
    Ok(Reply::Ready(reply::with_content_type("text/plain; version=0.0.4; charset=utf-8", text.into())))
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
    if let (Some(sum), Some((_, count))) = (sum, samples.last()) {
        writeln!(text, "{name}_sum {sum}\n{name}_count {count}")?;
    }
    Ok(())
}
