//! Closing connections. Their clients are told 320 and the explanation.

use std::time::Duration;

use hyper::Method;
use serde_json::Value as Json;

use crate::manage::ctl::cell::{self, printable, text};
use crate::manage::ctl::failure::{ApiResultExt, CtlError, Result};
use crate::manage::ctl::report::CommandOutput;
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
        let (api, vhost) = (&session.api, session.vhost());
        let open = || api.list("connections?columns=name,node,vhost");
        // `None` for a connection that has gone by itself meanwhile.
        let close = |path: &str, explanation: &str| {
            api.call(
                api.request(Method::DELETE, path).header("x-reason", printable(explanation).as_bytes()),
                Vec::new(),
            )
            .optional()
        };
        match self {
            Self::CloseConnection { connection, explanation } => {
                session.announce(format!("Closing connection {connection}, reason: {explanation}..."));
                let is_named = |row: &&Json| {
                    row["name"] == connection || cell::connection_pid(&row["name"], row).text == connection
                };
                match open()?.iter().find(is_named) {
                    Some(row) => drop(close(route!("connections/{}", text(&row["name"])), &explanation)?),
                    // It has closed since it was listed.
                    None if connection.starts_with('<') && connection.ends_with('>') || connection.contains(" -> ") => {
                    }
                    None => {
                        return Err(CtlError::bad_argument(format!("{connection} is not a connection's pid or name")));
                    }
                }
                Ok(CommandOutput::Done)
            }
            Self::CloseAllConnections { explanation, global, limit, delay } => {
                let which = match (global, limit) {
                    (true, _) => format!("all connections to node {} (across all vhosts)", session.node_name()?),
                    (false, 0) => format!("all connections in vhost {vhost}"),
                    (false, _) => format!("{limit} connections in vhost {vhost}"),
                };
                session.announce(format!("Closing {which}, reason: {explanation}..."));
                let (chosen, mut closed) = (open()?.into_iter().filter(|row| global || row["vhost"] == vhost), 0);
                for row in chosen.take(if limit == 0 { usize::MAX } else { limit }) {
                    closed += close(route!("connections/{}", text(&row["name"])), &explanation)?.iter().count();
                    crate::sys::thread::sleep(Duration::from_millis(delay));
                }
                Ok(CommandOutput::Line(format!("Closed {closed} connections")))
            }
            Self::CloseAllUserConnections { user, explanation } => {
                session.announce(format!("Closing connections of user {user}, reason: {explanation}..."));
                close(route!("connections/username/{}", user), &explanation).map(|_| CommandOutput::Done)
            }
        }
    }
}
