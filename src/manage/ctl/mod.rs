//! `leveretctl`: rabbitmqctl's commands, output and exit codes, as a client of the management API.
//!
//! A command is a variant of an enum in [`commands`]. It calls the API through a [`Session`] and returns a
//! [`Report`](report::Report), which knows every output format. Nothing here decides for the broker.

/// The path of a route, with each `{}` filled by a name.
macro_rules! route {
    ($template:literal, $($name:expr),+) => {
        &format!($template, $($crate::manage::ctl::api::segment(&$name)?),+)
    };
}

mod api;
mod cell;
mod commands;
mod failure;
mod options;
mod report;
mod session;
mod table;
mod target;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use commands::Command;
use failure::{Exit, Result};
use options::Options;
use session::Session;

/// Manages a Leveret broker, with rabbitmqctl's commands.
///
/// It reaches a broker on this machine through the socket in its data directory, and any other by --url.
#[derive(Parser)]
#[command(name = "leveretctl", version, args_override_self = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: Options,
}

/// Runs `leveretctl` with the arguments of this process.
pub fn main() -> ExitCode {
    match Arguments::try_parse() {
        Ok(Arguments { command: Some(command), options }) => run(command, options).map_or_else(
            |failure| {
                report::to_stderr(&failure.text);
                failure.exit.into()
            },
            |()| ExitCode::SUCCESS,
        ),
        // Scripts look in this list to learn whether a command exists.
        Ok(_) => {
            report::to_stderr(&Arguments::command().render_help().to_string());
            Exit::Usage.into()
        }
        Err(error) => {
            error.print().ok();
            if error.use_stderr() { Exit::Usage.into() } else { ExitCode::SUCCESS }
        }
    }
}

fn run(command: Command, options: Options) -> Result<()> {
    let session = Session::open(options)?;
    command.run(&session)?.print(&session)
}
