//! Running `leveretctl`.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::Result;
use serde_json::Value;

use crate::support::Process;

/// The program, with none of the variables of whoever runs the tests.
pub fn leveretctl() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_leveretctl"));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"LEVERET")) {
        command.env_remove(name);
    }
    command
}

/// Splits at spaces, except between backticks.
pub fn words(line: &str) -> Vec<&str> {
    let parts = line.split('`').enumerate();
    parts
        .flat_map(|(index, part)| if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() })
        .collect()
}

#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Run {
    /// Waits on a thread that the runtime can spare, so the test's clients go on answering.
    pub fn of(command: &mut Command, line: &str, input: &str) -> Self {
        command.args(words(line)).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        // It fails if the program has no use for its input.
        child.stdin.take().unwrap().write_all(input.as_bytes()).ok();
        let output = tokio::task::block_in_place(|| child.wait_with_output()).unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap(), out, err }
    }

    /// The output of a success.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.out
    }

    #[track_caller]
    pub fn fails(self, code: i32, text: &str) {
        assert!(self.code == code && self.err.contains(text), "expected {code} {text:?}, got {self:?}");
    }
}

/// The tool, pointed at a broker's data directory.
pub trait Ctl {
    fn tool(&self) -> Command;

    fn ctl(&self, line: &str) -> Run {
        Run::of(&mut self.tool(), line, "")
    }

    /// Runs commands that have to succeed, one a line, and gives the bare results.
    #[track_caller]
    fn script(&self, lines: &str) -> String {
        lines.lines().map(|line| self.ctl(&format!("-s {line}")).ok()).collect()
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ctl(&format!("{line} --formatter json")).ok()).unwrap()
    }
}

impl Ctl for Process {
    fn tool(&self) -> Command {
        let mut command = leveretctl();
        command.current_dir(self.directory()).env("LEVERET_DATA_DIR", self.data_dir());
        command
    }
}

pub async fn start() -> Result<Process> {
    let broker = Process::start(&[]).await?;
    broker.listener("HTTP").await?;
    Ok(broker)
}
