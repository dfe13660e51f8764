//! Exporting and importing definitions.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use hyper::Method;

use crate::manage::admin::{DefinitionsFile, ImportReport};
use crate::manage::ctl::api::{EmptySpec, read_view};
use crate::manage::ctl::error::{ApiResultExt, CtlError, CtlExit, Result};
use crate::manage::ctl::output::{self, CommandOutput};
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
        /// A file, a folder of files, or - for standard input
        #[arg(default_value = "-")]
        file: PathBuf,
        #[arg(long, value_parser = ["json"], ignore_case = true)]
        format: Option<String>,
        /// List every fault, and change nothing
        #[arg(long)]
        check: bool,
        /// An import leaves alone what is unchanged, with or without this
        #[arg(long = "skip-if-unchanged")]
        skip_if_unchanged: bool,
    },
}

/// The file name that stands for standard input or output.
const STANDARD_STREAM: &str = "-";

impl DefinitionsSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let mut path = String::from("definitions");
        if let Some(vhost) = &session.options.vhost {
            session.require_vhost()?;
            path += route!("/{}", vhost);
        }
        match self {
            Self::ExportDefinitions { file, .. } => export(session, &path, &file),
            Self::ImportDefinitions { file, check, .. } => import(session, &path, &file, check),
        }
    }
}

fn export(session: &CtlSession, path: &str, file: &Path) -> Result<CommandOutput> {
    let fetch = || session.api.get_json(path).map(|definitions| format!("{definitions:#}\n"));
    if file == Path::new(STANDARD_STREAM) {
        output::to_stdout(fetch()?.as_bytes())?;
        return Ok(CommandOutput::Nothing);
    }
    session.announce(format!("Exporting definitions in JSON to a file at \"{}\" ...", file.display()));
    write_private(file, &fetch()?)
        .map_err(|error| CtlError::bad_argument(format!("cannot write {}: {error}", file.display())))?;
    Ok(CommandOutput::Done)
}

/// Only its owner can read a new file, because an export holds the hashes of passwords.
fn write_private(file: &Path, text: &str) -> io::Result<()> {
    crate::sys::fs::create(file)?.write_all(text.as_bytes())
}

fn import(session: &CtlSession, path: &str, file: &Path, is_check: bool) -> Result<CommandOutput> {
    let is_stdin = file == Path::new(STANDARD_STREAM);
    let source = if is_stdin { "standard input".into() } else { format!("a file at \"{}\"", file.display()) };
    let read = if is_stdin {
        read_stdin().map(|bytes| vec![DefinitionsFile::unnamed(bytes.into())])
    } else {
        DefinitionsFile::read_all(file)
    };
    let files = read.map_err(|error| CtlError::bad_argument(format!("cannot read {source}: {error}")))?;
    if files.iter().all(|file| file.bytes.trim_ascii().is_empty()) {
        return Err(CtlError::bad_argument(format!("{source} is empty")));
    }
    let (verb, query) = if is_check { ("Checking", "check") } else { ("Importing", "notes") };
    session.announce(format!("{verb} definitions in JSON from {source} ..."));
    let path = format!("{path}?{query}=true");
    // RabbitMQ ignores the query, and would import the files. It shows that by giving no report on empty definitions.
    if is_check && session.api.post(&path, &EmptySpec {}).or_invalid(CtlExit::Software)?.is_null() {
        return Err(CtlExit::Software.because("this broker cannot check definitions without importing them"));
    }
    let (content_type, form) = as_form(&files);
    let request = session.api.request_with_type(Method::POST, &path, &content_type);
    let answer = session.api.call(request, form).or_invalid(CtlExit::Software)?;
    session.outcome(answer, |answer| {
        let report: ImportReport = read_view(&answer)?;
        for note in &report.notes {
            output::to_stderr(&format!("Note: {note}"));
        }
        if !report.faults.is_empty() {
            return Err(CtlExit::Software.because(report.faults.join("\n")));
        }
        Ok(CommandOutput::Note(match is_check {
            true => "The definitions can be imported.".into(),
            false => format!("Successfully imported the definitions. {}", report.summary()),
        }))
    })
}

/// The content type and the body of a form with these files.
fn as_form(files: &[DefinitionsFile]) -> (String, Vec<u8>) {
    let boundary = format!("{:032x}", u128::from_be_bytes(crate::sys::random::secret()));
    let mut body = Vec::new();
    for DefinitionsFile { name, bytes } in files {
        let name = name.replace(|each: char| each.is_control() || "\"\\;".contains(each), "_");
        body.extend(
            format!("--{boundary}\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{name}\"\r\n\r\n")
                .bytes(),
        );
        body.extend_from_slice(bytes);
        body.extend(b"\r\n");
    }
    body.extend(format!("--{boundary}--\r\n").bytes());
    (format!("multipart/form-data; boundary={boundary}"), body)
}

fn read_stdin() -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    Ok(bytes)
}
