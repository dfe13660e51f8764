//! What a command works with: the API and the options.

use std::cell::OnceCell;
use std::fmt::Display;
use std::io::{self, IsTerminal};

use serde_json::Value as Json;

use super::api::Api;
use super::cell::{printable, text};
use super::error::{ApiResultExt, CtlError, CtlExit, Result};
use super::options::CtlOptions;
use super::output;
use super::target::Target;
use crate::manage::admin::node::Status;

pub struct CtlSession {
    pub api: Api,
    pub options: CtlOptions,
    node_name: OnceCell<String>,
}

impl CtlSession {
    pub fn open(options: CtlOptions) -> Result<Self> {
        let api = Api::new(Target::find(&options.target)?, options.timeout, options.dry_run)?;
        Ok(Self { api, options, node_name: OnceCell::new() })
    }

    /// Fails unless the broker is the one that `--node` names, so that a script never acts on the wrong node.
    /// Scripts written for RabbitMQ say `rabbit`, `rabbit@localhost` or `rabbit@HOST`, and these are accepted too.
    pub fn check_node(&self) -> Result<()> {
        let Some(wanted) = &self.options.node else { return Ok(()) };
        let own = self.node_name()?;
        let (name, host) = split_node_name(wanted);
        let (own_name, own_host) = split_node_name(own);
        let is_here = host == "localhost" || is_same_host(host, own_host) || is_same_host(own_host, host);
        if is_here && ["rabbit", own_name].contains(&name) {
            return Ok(());
        }
        Err(CtlExit::Unavailable
            .because(format!("this broker is {own}, not {wanted}; reach that with --url or --data-dir")))
    }

    pub fn status(&self) -> Result<Status> {
        self.api.get("node/status")
    }

    pub fn node_name(&self) -> Result<&str> {
        if let Some(name) = self.node_name.get() {
            return Ok(name);
        }
        let name = match self.status() {
            // Reading the status needs the monitoring tag, which the overview does not.
            Err(error) if error.exit == CtlExit::NoPermission => {
                text(&self.api.get_json("overview?columns=node")?["node"])
            }
            status => status?.name.to_string(),
        };
        Ok(self.node_name.get_or_init(|| name))
    }

    pub fn vhost(&self) -> &str {
        self.options.vhost.as_deref().unwrap_or("/")
    }

    /// It asks for the limits, because reading those needs no administrator's tag.
    pub fn has_vhost(&self, name: &str) -> Result<bool> {
        Ok(self.api.get_json(route!("vhost-limits/{}", name)).optional()?.is_some())
    }

    pub fn require_vhost(&self) -> Result<()> {
        if self.has_vhost(self.vhost())? { Ok(()) } else { Err(CtlError::no_vhost(self.vhost())) }
    }

    pub fn has_user(&self, name: &str) -> Result<bool> {
        Ok(self.api.get_json(route!("user-limits/{}", name)).optional()?.is_some())
    }

    /// Says what is about to be done.
    pub fn announce(&self, line: impl Display) {
        if self.options.shows_remarks() && !self.options.dry_run {
            // If the output is broken, printing the result will say so.
            output::to_stdout(format!("{}\n", printable(&line.to_string())).as_bytes()).ok();
        }
    }
}

fn split_node_name(node: &str) -> (&str, &str) {
    node.split_once('@').unwrap_or((node, "localhost"))
}

/// Whether `short` is `full`, with or without its domain.
fn is_same_host(short: &str, full: &str) -> bool {
    [full, full.split('.').next().unwrap_or(full)].iter().any(|host| host.eq_ignore_ascii_case(short))
}

/// The argument, or else a line of standard input, which a terminal does not echo.
pub fn password(argument: Option<String>) -> Result<String> {
    let read = match argument {
        Some(password) => return Ok(password),
        None if io::stdin().is_terminal() => rpassword::prompt_password("Password: "),
        None => io::stdin().lines().next().unwrap_or(Ok(String::new())),
    };
    let line = read.map_err(|error| CtlError::bad_argument(format!("cannot read a password: {error}")))?;
    match line.trim_start_matches('\u{feff}') {
        "" => Err(CtlExit::BadData.because("Password is not provided via argument or stdin")),
        password => Ok(password.into()),
    }
}

/// Parses an argument that is a JSON document.
pub fn document(argument: &str) -> Result<Json> {
    serde_json::from_str(argument.trim_start_matches('\u{feff}'))
        .map_err(|error| CtlExit::Unavailable.because(format!("Could not parse JSON document: {error}")))
}
