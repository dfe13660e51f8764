//! `eval`. There is no Erlang here, so this knows by heart the expressions that client libraries' tests and
//! deployment tools send, and refuses any other.

use serde_json::json;

use crate::admin::RABBITMQ_VERSION;
use crate::ctl::cell::{bracketed, text};
use crate::ctl::failure::{Exit, Failure, Result};
use crate::ctl::report::Report;
use crate::ctl::session::Session;

const REFUSAL: &str = "Leveret runs no Erlang. It answers only these expressions, where RESOURCE is memory or disk:
  rabbit_alarm:set_alarm({{resource_limit, RESOURCE, node()}, []}).
  rabbit_alarm:clear_alarm({resource_limit, RESOURCE, node()}).
  node().
  nodes().
  rabbit:is_running().
  rabbit_misc:version().";

pub fn run(session: &Session, expression: Option<String>) -> Result<Report> {
    let source =
        expression.map_or_else(|| std::io::read_to_string(std::io::stdin()), Ok).map_err(Failure::bad_argument)?;
    let source: String = source.split_whitespace().collect();
    let source = source.strip_suffix('.').unwrap_or(&source);
    let resource = |before, after| {
        source.strip_prefix(before)?.strip_suffix(after).filter(|resource| matches!(*resource, "memory" | "disk"))
    };
    let value = if let Some(resource) = resource("rabbit_alarm:set_alarm({{resource_limit,", ",node()},[]})") {
        session.api.put(route!("node/alarms/{}", resource), &json!({})).map(|_| "ok".into())?
    } else if let Some(resource) = resource("rabbit_alarm:clear_alarm({resource_limit,", ",node()})") {
        session.api.delete(route!("node/alarms/{}", resource)).map(|_| "ok".into())?
    } else {
        match source {
            "node()" => session.node_name()?.into(),
            "nodes()" => {
                let (own, nodes) = (session.node_name()?, session.api.list("nodes?columns=name,running")?);
                let others = nodes.iter().filter(|node| node["running"] == true && node["name"] != own);
                bracketed(others.map(|node| text(&node["name"])), ",")
            }
            "rabbit:is_running()" => text(&session.status()?["running"]),
            "rabbit_misc:version()" => session.status().map(|_| format!("\"{RABBITMQ_VERSION}\""))?,
            _ => return Err(Exit::Unavailable.because(REFUSAL)),
        }
    };
    Ok(Report::Line(value))
}
