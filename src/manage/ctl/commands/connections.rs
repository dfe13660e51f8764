//! Closing connections. Each client gets the reply code 320, with the explanation.

use std::time::Duration;

use hyper::Method;
use serde::Deserialize;
use serde_json::Value as Json;

use crate::manage::ctl::cell::{self, printable};
use crate::manage::ctl::error::{ApiResultExt, CtlError, Result};
use crate::manage::ctl::output::CommandOutput;
use crate::manage::ctl::session::CtlSession;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
#[allow(clippy::enum_variant_names, reason = "they are the names of the commands")]
pub enum ConnectionsSubcommand {
    /// Closes one connection
    CloseConnection {
        /// Its pid or its name, as list_connections shows them
        connection: String,
        explanation: String,
    },
    /// Closes the connections to a virtual host
    CloseAllConnections {
        explanation: String,
        /// Those to every virtual host
        #[arg(long)]
        global: bool,
        /// At most this many, oldest first; 0 is all
        #[arg(long, default_value = "0")]
        limit: usize,
        /// A pause after each, so that clients do not all come back at once
        #[arg(long = "per-connection-delay", value_name = "MILLISECONDS", default_value = "0")]
        delay: u64,
    },
    /// Closes a user's connections
    CloseAllUserConnections { user: String, explanation: String },
}

impl ConnectionsSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let vhost = session.vhost();
        match self {
            Self::CloseConnection { connection, explanation } => {
                session.announce(format!("Closing connection {connection}, reason: {explanation}..."));
                session.done(close_one(session, &connection, &explanation)?.unwrap_or_default())
            }
            Self::CloseAllConnections { explanation, global, limit, delay } => {
                let which = match (global, limit) {
                    (true, _) => format!("all connections to node {} (across all vhosts)", session.node_name()?),
                    (false, 0) => format!("all connections in vhost {vhost}"),
                    (false, _) => format!("{limit} connections in vhost {vhost}"),
                };
                session.announce(format!("Closing {which}, reason: {explanation}..."));
                let chosen = open_connections(session)?.into_iter().filter(|open| global || open.vhost == vhost);
                let mut closed = 0;
                for connection in chosen.take(if limit == 0 { usize::MAX } else { limit }) {
                    if close(session, route!("connections/{}", connection.name), &explanation)?.is_some() {
                        closed += 1;
                    }
                    crate::sys::thread::sleep(Duration::from_millis(delay));
                }
                Ok(CommandOutput::Line(format!("Closed {closed} connections")))
            }
            Self::CloseAllUserConnections { user, explanation } => {
                session.announce(format!("Closing connections of user {user}, reason: {explanation}..."));
                session.done(close(session, route!("connections/username/{}", user), &explanation)?.unwrap_or_default())
            }
        }
    }
}

/// Three fields of a `ConnectionView`. The whole views of a busy broker's connections would be a large download.
#[derive(Deserialize)]
struct ListedConnection {
    name: String,
    node: String,
    vhost: String,
}

fn open_connections(session: &CtlSession) -> Result<Vec<ListedConnection>> {
    session.api.get("connections?columns=name,node,vhost")
}

fn close_one(session: &CtlSession, pid_or_name: &str, explanation: &str) -> Result<Option<Json>> {
    for open in open_connections(session)? {
        if open.name == pid_or_name || cell::pid(&open.node, &open.name, 0) == pid_or_name {
            return close(session, route!("connections/{}", open.name), explanation);
        }
    }
    // A well-formed pid or name is that of a connection which has closed since the user listed it.
    let is_pid = pid_or_name.starts_with('<') && pid_or_name.ends_with('>');
    if is_pid || pid_or_name.contains(" -> ") {
        return Ok(None);
    }
    Err(CtlError::bad_argument(format!("{pid_or_name} is not a connection's pid or name")))
}

/// Returns the answer, unless the connection had already closed.
fn close(session: &CtlSession, path: &str, explanation: &str) -> Result<Option<Json>> {
    let request = session.api.request(Method::DELETE, path).header("x-reason", printable(explanation).as_bytes());
    session.api.call(request, Vec::new()).optional()
}
