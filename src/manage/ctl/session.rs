//! What a command works with: the API and the options.

use std::cell::OnceCell;
use std::fmt::Display;
use std::io::{self, IsTerminal};

use serde_json::Value as Json;

use super::api::Api;
use super::cell::{printable, text};
use super::failure::{ApiResultExt, CtlError, CtlExit, Result};
use super::options::CtlOptions;
use super::report;
use super::target::Target;

pub struct CtlSession {
    pub api: Api,
    pub options: CtlOptions,
    node_name: OnceCell<String>,
}

impl CtlSession {
    pub fn open(options: CtlOptions) -> Result<Self> {
        let api = Api::new(Target::find(&options.place)?, options.timeout)?;
        Ok(Self { api, options, node_name: OnceCell::new() })
    }

    /// `--node` finds no broker, so that a script meant for one node must not act on another by mistake.
    /// Scripts for RabbitMQ say `rabbit`, `rabbit@localhost` or `rabbit@HOST`.
    pub fn check_node(&self) -> Result<()> {
        let Some(wanted) = &self.options.node else { return Ok(()) };
        let own = self.node_name()?;
        let [(name, host), (own_name, own_host)] =
            [wanted, own].map(|node| node.split_once('@').unwrap_or((node, "localhost")));
        let is_here = host == "localhost" || is_same_host(host, own_host) || is_same_host(own_host, host);
        if is_here && ["rabbit", own_name].contains(&name) {
            return Ok(());
        }
        Err(CtlExit::Unavailable
            .because(format!("this broker is {own}, not {wanted}; reach that with --url or --data-dir")))
    }

    pub fn status(&self) -> Result<Json> {
        self.api.get("node/status")
    }

    pub fn node_name(&self) -> Result<&str> {
        if let Some(name) = self.node_name.get() {
            return Ok(name);
        }
        let name = match self.status() {
            // The status takes the monitoring tag.
            Err(failure) if failure.exit == CtlExit::NoPermission => {
                text(&self.api.get("overview?columns=node")?["node"])
            }
            status => text(&status?["name"]),
        };
        Ok(self.node_name.get_or_init(|| name))
    }

    pub fn vhost(&self) -> &str {
        self.options.vhost.as_deref().unwrap_or("/")
    }

    /// Asks a route that every user may read.
    pub fn has_vhost(&self, name: &str) -> Result<bool> {
        Ok(self.api.get(route!("vhost-limits/{}", name)).optional()?.is_some())
    }

    pub fn require_vhost(&self) -> Result<()> {
        self.has_vhost(self.vhost())?.then_some(()).ok_or_else(|| CtlError::no_vhost(self.vhost()))
    }

    pub fn has_user(&self, name: &str) -> Result<bool> {
        Ok(self.api.get(route!("user-limits/{}", name)).optional()?.is_some())
    }

    /// Says what is about to be done.
    pub fn announce(&self, line: impl Display) {
        if self.options.is_talkative() {
            // If the output is broken, printing the result will say so.
            report::to_stdout(format!("{}\n", printable(&line.to_string())).as_bytes()).ok();
        }
    }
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

/// An argument that is a JSON document.
pub fn document(argument: &str) -> Result<Json> {
    serde_json::from_str(argument.trim_start_matches('\u{feff}'))
        .map_err(|error| CtlExit::Unavailable.because(format!("Could not parse JSON document: {error}")))
}
