//! What the commands for the limits of users and of virtual hosts have in common.

use serde_json::{Value as Json, json};

use crate::manage::admin::Limits;
use crate::manage::admin::input::Object;
use crate::manage::ctl::error::{CtlExit, Result};
use crate::manage::ctl::output::CommandOutput;
use crate::manage::ctl::session;

/// Parses an argument that gives limits. The broker checks their names and values.
pub fn parse(definition: &str) -> Result<Object> {
    match session::document(definition)? {
        Json::Object(limits) => Ok(limits),
        _ => Err(CtlExit::Unavailable.because("the limits must be a JSON object")),
    }
}

/// Shows limits as a line of JSON. When there are none, rabbitmqctl prints a different text for a user and for a
/// virtual host, which is `if_none`.
pub fn show(limits: Option<&Limits>, if_none: &str) -> CommandOutput {
    CommandOutput::Line(limits.map_or_else(|| if_none.into(), |limits| json!(limits).to_string()))
}
