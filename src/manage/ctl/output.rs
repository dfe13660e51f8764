//! The result of a command, and printing it.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::cell::printable;
use super::error::{CtlExit, Result};
use super::options::Format;
use super::session::CtlSession;
use super::table::TextTable;
use crate::sys::clock::Instant;

pub enum CommandOutput {
    /// The command has printed its result itself.
    Nothing,
    /// A success with no result. Only the JSON format prints anything for it.
    Done,
    /// A remark for people, which `--quiet` leaves out.
    Note(String),
    /// A result of one line.
    Line(String),
    /// A result with one form for people and another for programs.
    Document {
        lines: Vec<String>,
        json: Json,
    },
    Table(TextTable),
}

impl CommandOutput {
    pub fn print(self, session: &CtlSession) -> Result<()> {
        let options = &session.options;
        let done = |field: Option<(&str, String)>| {
            let mut json = json!({ "node": session.node_name().ok(), "result": "ok" });
            if let Some((name, value)) = field {
                json[name] = value.into();
            }
            format!("{json}\n")
        };
        let output = match (self, options.formatter == Format::Json) {
            (Self::Table(table), _) => table.render(options),
            (Self::Done, true) => done(None),
            (Self::Note(text), true) => done(Some(("message", text))),
            (Self::Line(text), true) => done(Some(("value", text))),
            (Self::Document { json, .. }, true) => format!("{json}\n"),
            (Self::Note(_), false) if !options.shows_remarks() => String::new(),
            (Self::Note(text) | Self::Line(text), false) => format!("{}\n", printable(&text)),
            (Self::Document { lines, .. }, false) => lines.iter().map(|line| printable(line) + "\n").collect(),
            (Self::Nothing | Self::Done, _) => String::new(),
        };
        to_stdout(output.as_bytes())
    }
}

/// Tells people on standard error how far a long command has got: at once, and then every second.
pub struct ProgressPrinter {
    /// When the next line is due, or `None` if the options ask for no remarks.
    next: Option<Instant>,
}

impl ProgressPrinter {
    const INTERVAL: Duration = Duration::from_secs(1);

    pub fn new(session: &CtlSession) -> Self {
        Self { next: session.options.shows_remarks().then(Instant::now) }
    }

    pub fn print(&mut self, line: impl FnOnce() -> String) {
        if self.next.is_some_and(|next| next <= Instant::now()) {
            to_stderr(&line());
            self.next = Some(Instant::now() + Self::INTERVAL);
        }
    }
}

/// A closed pipe is not an error, because readers such as `head` close it once they have enough.
pub fn to_stdout(bytes: &[u8]) -> Result<()> {
    match io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(CtlExit::Software.because(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn to_stderr(text: &str) {
    let lines: String = text.lines().map(|line| printable(line) + "\n").collect();
    io::stderr().write_all(lines.as_bytes()).ok();
}
