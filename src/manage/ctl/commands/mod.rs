//! The commands, in groups. To add one, give a group's enum a variant and its `run` an arm.

mod backup;
mod cluster;
mod connections;
mod definitions;
mod eval;
mod listings;
mod membership;
mod messages;
mod node;
mod permissions;
mod policies;
mod queues;
mod resources;
mod status;
mod users;
mod vhosts;

use clap::CommandFactory;

use super::Arguments;
use super::failure::Result;
use super::report::{self, Report};
use super::session::Session;
use crate::manage::admin::RABBITMQ_VERSION;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    #[command(flatten)]
    Node(node::Command),
    #[command(flatten)]
    Resources(resources::Command),
    #[command(flatten)]
    Cluster(cluster::Command),
    #[command(flatten)]
    Membership(membership::Command),
    #[command(flatten)]
    Users(users::Command),
    #[command(flatten)]
    Vhosts(vhosts::Command),
    #[command(flatten)]
    Permissions(permissions::Command),
    #[command(flatten)]
    Policies(policies::Command),
    #[command(flatten)]
    Listings(listings::Command),
    #[command(flatten)]
    Queues(queues::Command),
    #[command(flatten)]
    Connections(connections::Command),
    #[command(flatten)]
    Messages(messages::Command),
    #[command(flatten)]
    Definitions(definitions::Command),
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
    pub fn run(self, session: &Session) -> Result<Report> {
        if !matches!(&self, Self::Version | Self::Completions { .. } | Self::Node(_)) {
            session.check_node()?;
        }
        match self {
            Self::Node(command) => command.run(session),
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
            Self::Backup { directory } => backup::run(session, &directory),
            Self::Eval { expression } => eval::run(session, expression),
            Self::Version => Ok(Report::Line(RABBITMQ_VERSION.into())),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Arguments::command(), "leveretctl", &mut script);
                report::to_stdout(&script).map(|()| Report::Nothing)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_well_formed_and_in_the_manual() {
        Arguments::command().debug_assert();
        for command in Arguments::command().get_subcommands() {
            let (name, manual) = (command.get_name(), include_str!("../../../../docs/leveretctl.md"));
            assert!(command.get_about().is_some() && !name.contains('-'), "{name}");
            assert!([' ', '`'].iter().any(|end| manual.contains(&format!("`{name}{end}"))), "the manual lacks {name}");
        }
    }
}
