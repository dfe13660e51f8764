//! The commands of RabbitMQ's plugins for shovels and federation.

use crate::manage::admin::FederationLinkView;
use crate::manage::ctl::error::{ApiResultExt, CtlExit, Result};
use crate::manage::ctl::output::CommandOutput;
use crate::manage::ctl::session::CtlSession;
use crate::manage::ctl::table::{TextTable, columns};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum LinksSubcommand {
    /// Lists the shovels of every virtual host, with their states
    ShovelStatus,
    /// Has a shovel connect anew
    RestartShovel { name: String },
    /// Stops a shovel, and deletes its definition
    DeleteShovel {
        name: String,
        #[arg(long, hide = true)]
        force: bool,
    },
    /// Lists the federation links of every virtual host, with their states
    FederationStatus {
        #[arg(long = "only-down")]
        only_down: bool,
    },
    /// Has a federation link connect anew
    RestartFederationLink {
        /// As federation_status shows it
        id: String,
    },
}

impl LinksSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let (api, vhost) = (&session.api, session.vhost());
        let no_shovel = |name: &str| {
            CtlExit::Unavailable.because(format!("Shovel with name '{name}' was not found in virtual host '{vhost}'"))
        };
        match self {
            Self::ShovelStatus => {
                session.announce(format!("Shovel status on node {}", session.node_name()?));
                let columns = columns![
                    "name",
                    "vhost",
                    "type",
                    "state",
                    "source" = "src_uri",
                    "source_protocol" = "src_protocol",
                    "source_queue" = "src_queue",
                    "source_exchange" = "src_exchange",
                    "source_exchange_key" = "src_exchange_key",
                    "destination" = "dest_uri",
                    "destination_protocol" = "dest_protocol",
                    "destination_queue" = "dest_queue",
                    "destination_exchange" = "dest_exchange",
                    "destination_exchange_key" = "dest_exchange_key",
                    "forwarded",
                    "pending",
                    "remaining",
                    "backlog",
                    "termination_reason" = "reason",
                    "last_changed" = "timestamp",
                ];
                TextTable::fetch(api, "shovels", columns).map(CommandOutput::Table)
            }
            Self::RestartShovel { name } => {
                session.announce(format!("Restarting dynamic Shovel {name} in virtual host {vhost}"));
                session.done(
                    api.delete(route!("shovels/vhost/{}/{}/restart", vhost, name)).or_missing(|| no_shovel(&name))?,
                )
            }
            Self::DeleteShovel { name, .. } => {
                session.announce(format!("Deleting shovel {name} in vhost {vhost}"));
                session
                    .done(api.delete(route!("parameters/shovel/{}/{}", vhost, name)).or_missing(|| no_shovel(&name))?)
            }
            Self::FederationStatus { only_down } => {
                session.announce(format!("Listing federation links on node {}...", session.node_name()?));
                let columns = columns![
                    "id",
                    "vhost",
                    "type",
                    "exchange",
                    "upstream_exchange",
                    "queue",
                    "upstream_queue",
                    "upstream",
                    "uri",
                    "status",
                    "forwarded",
                    "backlog",
                    "error",
                    "last_changed" = "timestamp",
                ];
                let path = if only_down { "federation-links/state/down" } else { "federation-links" };
                TextTable::fetch(api, path, columns).map(CommandOutput::Table)
            }
            Self::RestartFederationLink { id } => {
                session.announce(format!("Restarting federation link {id} on node {}", session.node_name()?));
                let link =
                    api.get::<Vec<FederationLinkView>>("federation-links")?.into_iter().find(|link| link.id == id);
                let link = link.ok_or_else(|| CtlExit::Unavailable.because("Link with the given ID was not found"))?;
                session.done(api.delete(route!(
                    "federation-links/vhost/{}/{}/{}/restart",
                    link.vhost,
                    id,
                    link.figures.node
                ))?)
            }
        }
    }
}
