//! Taking a backup, into a directory on this machine.

use std::path::Path;

use bytesize::ByteSize;
use serde_json::json;

use crate::broker::OwnerNames;
use crate::manage::ctl::error::{CtlError, CtlExit, Result};
use crate::manage::ctl::output::{CommandOutput, ProgressPrinter};
use crate::manage::ctl::session::CtlSession;
use crate::store::BackupWriter;

pub fn run(session: &CtlSession, directory: &Path) -> Result<CommandOutput> {
    let shown = directory.display();
    let mut writer = BackupWriter::create(directory)
        .map_err(|error| CtlError::bad_argument(format!("cannot back up to {shown}: {error}")))?;
    let failed = |error| CtlExit::Software.because(format!("the backup to {shown} failed: {error}"));
    session.announce(format!("Backing up to {shown} ..."));

    let mut bytes = 0;
    let mut progress = ProgressPrinter::new(session);
    session.api.download("node/backup", &mut |headers, chunk| {
        bytes += chunk.len() as u64;
        progress.print(|| {
            let estimate = headers.get("x-estimated-length").and_then(|value| value.to_str().ok()?.parse().ok());
            format!("{} of about {} ...", ByteSize(bytes), ByteSize(estimate.unwrap_or(0).max(bytes)))
        });
        writer.write(chunk).map_err(failed)
    })?;

    session.announce("Verifying the copy ...");
    let mut names = OwnerNames::default();
    let findings = writer.finish(&mut |space, record| names.learn(space, record)).map_err(failed)?;
    if !findings.problems.is_empty() {
        let problems: String = findings.problems.iter().map(|problem| names.explain(problem) + "\n").collect();
        return Err(CtlExit::Software.because(format!("{problems}the backup in {shown} is damaged")));
    }
    let messages = findings.messages;
    Ok(CommandOutput::Document {
        lines: vec![format!("{shown} is sound: {messages} messages in queues, {}", ByteSize(bytes))],
        json: json!({ "directory": shown.to_string(), "messages": messages, "bytes": bytes }),
    })
}
