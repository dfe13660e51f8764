//! Exporting and importing definitions.

use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use hyper::Method;

use crate::manage::ctl::failure::{ApiResultExt, CtlError, CtlExit, Result};
use crate::manage::ctl::report::{self, CommandOutput};
use crate::manage::ctl::session::CtlSession;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum DefinitionsSubcommand {
    /// Writes everything but messages as JSON; with --vhost, only what is in that virtual host
    ExportDefinitions {
        /// A file, or - for standard output
        file: PathBuf,
        #[arg(long, value_parser = ["json"], ignore_case = true)]
        format: Option<String>,
    },
    /// Adds what an export of Leveret or RabbitMQ holds; with --vhost, to that virtual host
    ImportDefinitions {
        /// A file, or - for standard input
        #[arg(default_value = "-")]
        file: PathBuf,
        #[arg(long, value_parser = ["json"], ignore_case = true)]
        format: Option<String>,
        /// An import leaves alone what is unchanged, with or without this
        #[arg(long = "skip-if-unchanged")]
        skip_if_unchanged: bool,
    },
}

impl DefinitionsSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let path = match &session.options.vhost {
            Some(vhost) => session.require_vhost().and(Ok(route!("definitions/{}", vhost).clone()))?,
            None => "definitions".into(),
        };
        let (api, standard) = (&session.api, Path::new("-"));
        match self {
            Self::ExportDefinitions { file, .. } if file == standard => {
                report::to_stdout(format!("{:#}\n", api.get(&path)?).as_bytes()).map(|()| CommandOutput::Nothing)
            }
            Self::ExportDefinitions { file, .. } => {
                session.announce(format!("Exporting definitions in JSON to a file at \"{}\" ...", file.display()));
                let definitions = format!("{:#}\n", api.get(&path)?);
                // It holds the hashes of passwords.
                let opened = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&file);
                let written = opened.and_then(|mut opened| opened.write_all(definitions.as_bytes()));
                written.map_err(|error| CtlError::bad_argument(format!("cannot write {}: {error}", file.display())))?;
                Ok(CommandOutput::Done)
            }
            Self::ImportDefinitions { file, .. } => {
                let (source, read) = if file == standard {
                    let mut bytes = Vec::new();
                    ("standard input".into(), io::stdin().read_to_end(&mut bytes).map(|_| bytes))
                } else {
                    (format!("a file at \"{}\"", file.display()), fs::read(&file))
                };
                let bytes = read.map_err(|error| CtlError::bad_argument(format!("cannot read {source}: {error}")))?;
                if bytes.trim_ascii().is_empty() {
                    return Err(CtlError::bad_argument(format!("{source} is empty")));
                }
                session.announce(format!("Importing definitions in JSON from {source} ..."));
                api.call(api.request(Method::POST, &path), bytes).or_invalid(CtlExit::Software)?;
                Ok(CommandOutput::Note("Successfully imported the definitions.".into()))
            }
        }
    }
}
