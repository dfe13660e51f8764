//! The commands, in groups. To add one, give a group's enum a variant and its `run` an arm.

mod backup;
mod checks;
mod cluster;
mod cluster_status;
mod connections;
mod definitions;
mod eval;
mod limits;
mod links;
mod listings;
mod membership;
mod messages;
mod migrate;
mod node;
mod permissions;
mod plugins;
mod policies;
mod queues;
mod resources;
mod status;
mod upgrade;
mod users;
mod vhosts;

use clap::CommandFactory;

use super::CtlArguments;
use super::error::{CtlExit, Result};
use super::output::{self, CommandOutput};
use super::session::CtlSession;
use crate::manage::admin::RABBITMQ_VERSION;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    #[command(flatten)]
    Node(node::NodeSubcommand),
    #[command(flatten)]
    Checks(checks::ChecksSubcommand),
    #[command(flatten)]
    Upgrade(upgrade::UpgradeSubcommand),
    #[command(flatten)]
    Resources(resources::ResourcesSubcommand),
    #[command(flatten)]
    Cluster(cluster::ClusterSubcommand),
    #[command(flatten)]
    Membership(membership::MembershipSubcommand),
    #[command(flatten)]
    Users(users::UsersSubcommand),
    #[command(flatten)]
    Vhosts(vhosts::VhostsSubcommand),
    #[command(flatten)]
    Permissions(permissions::PermissionsSubcommand),
    #[command(flatten)]
    Policies(policies::PoliciesSubcommand),
    #[command(flatten)]
    Listings(listings::ListingsSubcommand),
    #[command(flatten)]
    Queues(queues::QueuesSubcommand),
    #[command(flatten)]
    Connections(connections::ConnectionsSubcommand),
    #[command(flatten)]
    Messages(messages::MessagesSubcommand),
    #[command(flatten)]
    Definitions(definitions::DefinitionsSubcommand),
    #[command(flatten)]
    Links(links::LinksSubcommand),
    /// Moves a live system here from RabbitMQ
    #[command(subcommand)]
    Migrate(migrate::MigrateSubcommand),
    /// The commands of rabbitmq-plugins
    Plugins(plugins::PluginsArgs),
    /// Copies all that is durable to a new data directory on this machine, while the broker serves
    Backup {
        /// A directory that is empty or does not exist
        directory: std::path::PathBuf,
    },
    /// Answers the few Erlang expressions that scripts use, such as those that set and clear alarms
    Eval { expression: Option<String> },
    /// Prints the version of RabbitMQ that Leveret stands in for; --version prints its own
    Version,
    /// Prints a script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    fn has_dry_run(&self) -> bool {
        use connections::ConnectionsSubcommand::{CloseAllUserConnections, CloseConnection};
        use messages::MessagesSubcommand::{CancelScheduled, MoveMessages, RedriveQueue, ResolveTransaction};
        use permissions::PermissionsSubcommand::{ClearPermissions, SetPermissions};
        use policies::PoliciesSubcommand::{
            ClearOperatorPolicy, ClearParameter, ClearPolicy, SetOperatorPolicy, SetParameter, SetPolicy,
        };
        use queues::QueuesSubcommand::{AlterQueue, DeleteQueue, PurgeQueue};
        matches!(
            self,
            Self::Queues(PurgeQueue { .. } | AlterQueue { .. } | DeleteQueue { .. })
                | Self::Policies(SetPolicy(_) | ClearPolicy { .. } | SetOperatorPolicy(_) | ClearOperatorPolicy { .. })
                | Self::Policies(SetParameter { .. } | ClearParameter { .. })
                | Self::Messages(
                    MoveMessages { .. } | RedriveQueue { .. } | CancelScheduled { .. } | ResolveTransaction { .. }
                )
                | Self::Connections(CloseConnection { .. } | CloseAllUserConnections { .. })
                | Self::Definitions(definitions::DefinitionsSubcommand::ImportDefinitions { check: false, .. })
                | Self::Permissions(SetPermissions(_) | ClearPermissions { .. })
                | Self::Vhosts(vhosts::VhostsSubcommand::DeleteVhost { .. })
                | Self::Users(users::UsersSubcommand::DeleteUser { .. })
        )
    }

    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        if session.options.dry_run {
            if !self.has_dry_run() {
                return Err(CtlExit::Usage.because("this command has no dry run; nothing was changed"));
            }
            session.require_dry_runs()?;
        }
        // Three of these need no broker. The node's commands check for themselves, since some wait for it to start.
        if !matches!(&self, Self::Version | Self::Completions { .. } | Self::Plugins(_) | Self::Node(_)) {
            session.check_node()?;
        }
        match self {
            Self::Node(command) => command.run(session),
            Self::Checks(command) => command.run(session),
            Self::Upgrade(command) => command.run(session),
            Self::Plugins(command) => command.run(session),
            Self::Resources(command) => command.run(session),
            Self::Cluster(command) => command.run(session),
            Self::Membership(command) => command.run(session),
            Self::Users(command) => command.run(session),
            Self::Vhosts(command) => command.run(session),
            Self::Permissions(command) => command.run(session),
            Self::Policies(command) => command.run(session),
            Self::Listings(command) => command.run(session),
            Self::Queues(command) => command.run(session),
            Self::Connections(command) => command.run(session),
            Self::Messages(command) => command.run(session),
            Self::Definitions(command) => command.run(session),
            Self::Links(command) => command.run(session),
            Self::Migrate(command) => command.run(session),
            Self::Backup { directory } => backup::run(session, &directory),
            Self::Eval { expression } => eval::run(session, expression),
            Self::Version => Ok(CommandOutput::Line(RABBITMQ_VERSION.into())),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut CtlArguments::command(), "leveretctl", &mut script);
                output::to_stdout(&script)?;
                Ok(CommandOutput::Nothing)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_well_formed_and_in_the_manual() {
        CtlArguments::command().debug_assert();
        let manual = include_str!("../../../../docs/leveretctl.md");
        for command in CtlArguments::command().get_subcommands() {
            let name = command.get_name();
            assert!(command.get_about().is_some() && !name.contains('-'), "{name}");
            assert!([' ', '`'].iter().any(|end| manual.contains(&format!("`{name}{end}"))), "the manual lacks {name}");
        }
    }
}
