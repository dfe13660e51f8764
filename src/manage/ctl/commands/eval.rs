//! `eval`. There is no Erlang here, so this knows by heart the expressions that client libraries' tests and
//! deployment tools send, and refuses any other.

use serde_json::json;

use crate::manage::admin::RABBITMQ_VERSION;
use crate::manage::ctl::cell::{bracketed, text};
use crate::manage::ctl::failure::{CtlError, CtlExit, Result};
use crate::manage::ctl::report::CommandOutput;
use crate::manage::ctl::session::CtlSession;

const REFUSAL: &str = "Leveret runs no Erlang. It answers only these expressions, where RESOURCE is memory or disk:
  rabbit_alarm:set_alarm({{resource_limit, RESOURCE, node()}, []}).
  rabbit_alarm:clear_alarm({resource_limit, RESOURCE, node()}).
  application:set_env(rabbit, SETTING, VALUE).
  node().
  nodes().
  rabbit:is_running().
  rabbit_misc:version().";

/// Drops the white space that is not inside a string.
fn without_spaces(source: &str) -> String {
    let mut quoted = false;
    let matters = |letter: &char| {
        quoted ^= *letter == '"';
        quoted || !letter.is_whitespace()
    };
    source.chars().filter(matters).collect()
}

/// The setting that `application:set_env` names, and its value, a number or a list of binaries, as a setting is written.
fn assignment(source: &str) -> Option<(&str, String)> {
    let (name, term) = source.strip_prefix("application:set_env(rabbit,")?.strip_suffix(')')?.split_once(',')?;
    let Some(list) = term.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) else {
        return term.parse::<u64>().ok().map(|number| (name, number.to_string()));
    };
    let items = list.split_terminator(',').map(|item| item.strip_prefix("<<\"")?.strip_suffix("\">>"));
    Some((name, items.collect::<Option<Vec<_>>>()?.join(",")))
}

pub fn run(session: &CtlSession, expression: Option<String>) -> Result<CommandOutput> {
    let source =
        expression.map_or_else(|| std::io::read_to_string(std::io::stdin()), Ok).map_err(CtlError::bad_argument)?;
    let source = without_spaces(&source);
    let source = source.strip_suffix('.').unwrap_or(&source);
    let resource = |before, after| {
        source.strip_prefix(before)?.strip_suffix(after).filter(|resource| matches!(*resource, "memory" | "disk"))
    };
    let value = if let Some(resource) = resource("rabbit_alarm:set_alarm({{resource_limit,", ",node()},[]})") {
        session.api.put(route!("node/alarms/{}", resource), &json!({})).map(|_| "ok".into())?
    } else if let Some(resource) = resource("rabbit_alarm:clear_alarm({resource_limit,", ",node()})") {
        session.api.delete(route!("node/alarms/{}", resource)).map(|_| "ok".into())?
    } else if let Some((name, value)) = assignment(source) {
        session.api.put(route!("node/settings/{}", name), &json!({ "value": value })).map(|_| "ok".into())?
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
            _ => return Err(CtlExit::Unavailable.because(REFUSAL)),
        }
    };
    Ok(CommandOutput::Line(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_assignment_takes_a_number_or_a_list_of_binaries() {
        let value = |term: &str| {
            assignment(&without_spaces(&format!("application:set_env(rabbit, name, {term})"))).map(|(_, value)| value)
        };
        assert_eq!(value("48").as_deref(), Some("48"));
        assert_eq!(value("[]").as_deref(), Some(""));
        assert_eq!(value(r#"[<<"guest">>, <<"night shift">>]"#).as_deref(), Some("guest,night shift"));
        assert_eq!([value("halt()"), value("[guest]")], [None, None]);
    }
}
