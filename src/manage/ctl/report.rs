//! What a command has to tell, and printing it.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::cell::printable;
use super::failure::{CtlExit, Result};
use super::options::Format;
use super::session::CtlSession;
use super::table::TextTable;
use crate::sys::clock::Instant;

pub enum CommandOutput {
    /// The command has printed all that there is.
    Nothing,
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
            field.into_iter().for_each(|(name, value)| json[name] = value.into());
            format!("{json}\n")
        };
        let output = match (self, options.formatter == Format::Json) {
            (Self::Table(table), _) => table.render(options),
            (Self::Done, true) => done(None),
            (Self::Note(text), true) => done(Some(("message", text))),
            (Self::Line(text), true) => done(Some(("value", text))),
            (Self::Document { json, .. }, true) => format!("{json}\n"),
            (Self::Note(_), false) if !options.is_talkative() => String::new(),
            (Self::Note(text) | Self::Line(text), false) => format!("{}\n", printable(&text)),
            (Self::Document { lines, .. }, false) => lines.iter().map(|line| printable(line) + "\n").collect(),
            (Self::Nothing | Self::Done, _) => String::new(),
        };
        to_stdout(output.as_bytes())
    }
}

/// Tells people on standard error how far a long command has got: at once, and then every second.
pub struct ProgressPrinter {
    /// `None` where nobody is to be told.
    next: Option<Instant>,
}

impl ProgressPrinter {
    const INTERVAL: Duration = Duration::from_secs(1);

    pub fn new(session: &CtlSession) -> Self {
        Self { next: session.options.is_talkative().then(Instant::now) }
    }

    pub fn tell(&mut self, line: impl FnOnce() -> String) {
        if self.next.is_some_and(|next| next <= Instant::now()) {
            to_stderr(&line());
            self.next = Some(Instant::now() + Self::INTERVAL);
        }
    }
}

/// A reader that has seen enough, as `head` does, is no failure.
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
