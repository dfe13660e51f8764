//! `leveretctl`: rabbitmqctl's commands, output and exit codes, as a client of the management API.
//!
//! A command is a variant of an enum in [`commands`]. It calls the API through a [`CtlSession`] and returns a
//! [`CommandOutput`](output::CommandOutput), which knows every output format.
//!
//! Requests and answers are the specs and views of [`admin`](super::admin). Lists stay JSON, because users choose
//! their columns by name, and `tests/ctl/columns.rs` checks every column against a running broker.

/// The path of a route, with each `{}` filled by a name.
macro_rules! route {
    ($template:literal, $($name:expr),+) => {
        &format!($template, $($crate::manage::ctl::api::segment(&$name)?),+)
    };
}

mod api;
mod cell;
mod commands;
mod dry_run;
mod error;
mod options;
mod output;
mod session;
mod table;
mod target;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use commands::Command;
use error::{CtlExit, Result};
use options::CtlOptions;
use session::CtlSession;

/// Manages a Leveret broker, with rabbitmqctl's commands.
///
/// It reaches a broker on this machine through the socket in its data directory, and any other by --url.
#[derive(Parser)]
#[command(name = "leveretctl", version, args_override_self = true)]
struct CtlArguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: CtlOptions,
}

/// Runs `leveretctl` with the arguments of this process.
pub fn main() -> ExitCode {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    // Every command works under every name of RabbitMQ's tools, except those of `rabbitmq-plugins`.
    let name = arguments.first().and_then(|path| Path::new(path).file_name()?.to_str()).unwrap_or_default();
    let has_rabbitmq_name = name.starts_with("rabbitmq");
    if has_rabbitmq_name && arguments[1..] == ["--version"] {
        arguments[1] = "version".into();
    } else if name == "rabbitmq-plugins" {
        arguments.insert(1, "plugins".into());
    }
    match CtlArguments::try_parse_from(arguments) {
        Ok(CtlArguments { command: Some(command), options }) => match run(command, options, has_rabbitmq_name) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                output::to_stderr(&error.text);
                error.exit.into()
            }
        },
        // Scripts run it without a command, and search the help to learn whether a command exists.
        Ok(_) => {
            output::to_stderr(&CtlArguments::command().render_help().to_string());
            CtlExit::Usage.into()
        }
        Err(error) => {
            error.print().ok();
            if error.use_stderr() { CtlExit::Usage.into() } else { ExitCode::SUCCESS }
        }
    }
}

fn run(command: Command, mut options: CtlOptions, has_rabbitmq_name: bool) -> Result<()> {
    options.has_rabbitmq_name = has_rabbitmq_name;
    let session = CtlSession::open(options)?;
    command.run(&session)?.print(&session)
}
