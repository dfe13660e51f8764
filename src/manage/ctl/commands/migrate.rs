//! Moving here from another broker. The broker does the work, so these commands can be interrupted and run again.

use std::path::PathBuf;

use bytesize::ByteSize;
use serde_json::Value as Json;

use crate::bridge::{MigrationCheck, MigrationSpec, MigrationStatus, MovedBacklog};
use crate::manage::admin::wording::counted;
use crate::manage::admin::{CancelSpec, MigrationEndView};
use crate::manage::ctl::api::{EmptySpec, read_view};
use crate::manage::ctl::error::{CtlExit, Result};
use crate::manage::ctl::output::CommandOutput;
use crate::manage::ctl::session::CtlSession;

#[derive(clap::Args)]
pub struct OldBrokerArgs {
    /// The old broker's HTTP API, with an administrator's login, as in http://admin:secret@rabbit:15672
    #[arg(value_name = "URL", env = "LEVERETCTL_OLD_URL", hide_env_values = true)]
    old_url: String,
    /// Its AMQP port, if that is mapped to another than the old broker lists, as in amqp://rabbit:5673
    #[arg(long = "amqp-url", value_name = "URL")]
    amqp_url: Option<String>,
    /// A file on Leveret's machine with the authorities that signed the old broker's certificates
    #[arg(long = "old-ca-file", value_name = "FILE")]
    old_ca_file: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
pub enum MigrateSubcommand {
    /// Reports what would not carry over, the size of the backlog and the room on disk, and changes nothing
    Check(OldBrokerArgs),
    /// Copies the definitions and links the two brokers, so that clients can move in any order
    Start(OldBrokerArgs),
    /// Shows what is left on the old broker, and which clients still use it
    Status,
    /// Once no client uses the old broker, moves every backlog here and removes the links
    Finish,
    /// Once no client uses this broker, moves every backlog back and removes the links
    Cancel {
        /// Only remove the links: the old broker is not asked, and all messages stay where they are
        #[arg(long)]
        force: bool,
    },
}

impl OldBrokerArgs {
    fn spec(self) -> MigrationSpec {
        let ca_file = self.old_ca_file.map(|file| std::path::absolute(&file).unwrap_or(file));
        MigrationSpec { url: self.old_url, amqp_url: self.amqp_url, ca_file }
    }
}

impl MigrateSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let api = &session.api;
        match self {
            Self::Check(old) => {
                let json = api.post("migration/check", &old.spec())?;
                let check: MigrationCheck = read_view(&json)?;
                let verdict =
                    if check.faults.is_empty() { "The migration can start." } else { "The migration cannot start." };
                document(describe_check(&check, verdict), json).print(session)?;
                let fault_count = counted(check.faults.len() as u64, "fault");
                if check.faults.is_empty() {
                    Ok(CommandOutput::Nothing)
                } else {
                    Err(CtlExit::Unavailable.because(format!("the check has found {fault_count}")))
                }
            }
            Self::Start(old) => {
                let json = api.post("migration/start", &old.spec())?;
                let next = "The brokers are linked. Move the clients in any order, and then run migrate finish.";
                Ok(document(describe_check(&read_view(&json)?, next), json))
            }
            Self::Status => {
                let json = api.get_json("migration")?;
                Ok(document(describe_status(&read_view(&json)?), json))
            }
            Self::Finish => {
                session.announce("Moving the backlogs here ...");
                ended(
                    api.post("migration/finish", &EmptySpec {})?,
                    "The migration is finished. The old broker has no message left to move.",
                )
            }
            Self::Cancel { force } => {
                ended(api.post("migration/cancel", &CancelSpec { force })?, "The migration is cancelled.")
            }
        }
    }
}

fn document(lines: Vec<String>, json: Json) -> CommandOutput {
    CommandOutput::Document { lines, json }
}

fn describe_check(check: &MigrationCheck, last_line: &str) -> Vec<String> {
    let size = |bytes| ByteSize(bytes).display().iec();
    let amqp = check.amqp_url.as_ref().map(|url| format!(", AMQP at {url}")).unwrap_or_default();
    let room = match check.disk_available {
        Some(available) if available < check.disk_needed => format!("{} is free: there is no room", size(available)),
        Some(available) => format!("{} is free: there is room", size(available)),
        None => "the free space is not known".into(),
    };
    let mut lines = vec![
        format!("Old broker: {} at {}{amqp}", check.version, check.url),
        format!(
            "Backlog: {} of {} in {}",
            counted(check.messages, "message"),
            size(check.message_bytes),
            counted(check.queues, "queue")
        ),
        format!("Disk: about {} is needed, and {room}", size(check.disk_needed)),
        format!("Clients: {}", check.clients),
    ];
    lines.extend(check.notes.iter().map(|note| format!("Note: {note}")));
    lines.extend(check.faults.iter().map(|fault| format!("Fault: {fault}")));
    lines.push(last_line.into());
    lines
}

fn describe_status(status: &MigrationStatus) -> Vec<String> {
    let mut lines = vec![format!("Migrating from {} since {}: {}", status.url, status.started_at, status.phase)];
    lines.extend(status.error.iter().map(|error| format!("Error: {error}")));
    lines.extend(status.problems.iter().map(|problem| format!("Problem: {problem}")));
    if status.error.is_some() && status.queues.is_empty() {
        return lines;
    }
    lines.push(format!("Left there: {}", counted(status.queues.iter().map(|queue| queue.left).sum(), "message")));
    for queue in &status.queues {
        let error = queue.error.as_ref().map(|error| format!("; {error}")).unwrap_or_default();
        let consumers = counted(queue.consumers_here, "consumer");
        lines.push(format!(
            "  {} in {}: {} left there, {} here, with {consumers}{error}",
            queue.name, queue.vhost, queue.left, queue.messages_here
        ));
    }
    lines.push(format!("Still connected there: {}", counted(status.clients.len() as u64, "client")));
    lines.extend(status.clients.iter().map(|client| format!("  {client}")));
    lines
}

fn ended(json: Json, last_line: &str) -> Result<CommandOutput> {
    let describe = |MovedBacklog { vhost, name, found, moved }| match found {
        Some(found) if moved < found => {
            format!("{name} in {vhost}: moved {moved} of {found}; the others expired meanwhile")
        }
        Some(found) if moved > found => {
            format!("{name} in {vhost}: moved {moved}, of which {} came meanwhile", moved - found)
        }
        Some(found) => format!("{name} in {vhost}: moved {moved} of {found}"),
        None => format!("{name} in {vhost}: copied the last {moved}"),
    };
    let MigrationEndView { queues, left_here } = read_view(&json)?;
    let left = left_here.iter().map(|left| format!("Still here: {left}"));
    Ok(document(queues.into_iter().map(describe).chain(left).chain([last_line.into()]).collect(), json))
}
