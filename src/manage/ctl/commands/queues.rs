//! Pausing, altering, purging and deleting queues.

use serde_json::{Value as Json, json};

use super::messages::queue_path;
use crate::manage::admin::wording::counted;
use crate::manage::admin::{AlterSpec, AlteredView, DeletedQueueView};
use crate::manage::ctl::api::read_view;
use crate::manage::ctl::error::{ApiResultExt, Cause, CtlError, CtlExit, Result};
use crate::manage::ctl::output::CommandOutput;
use crate::manage::ctl::session::{CtlSession, document};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
#[allow(clippy::enum_variant_names, reason = "they are the names of the commands")]
pub enum QueuesSubcommand {
    /// Stops a queue's deliveries, while it goes on taking publishes
    PauseQueue { queue: String },
    /// Lets a paused queue deliver again
    ResumeQueue { queue: String },
    /// Replaces all the arguments of a queue, and keeps its messages, bindings and consumers
    AlterQueue {
        queue: String,
        /// A JSON object, such as {"x-max-length": 1000}
        arguments: String,
        /// Even if that drops messages
        #[arg(long)]
        force: bool,
    },
    /// Removes the messages of a queue, apart from those that consumers hold
    PurgeQueue { queue: String },
    /// Deletes a queue with its messages
    DeleteQueue {
        queue: String,
        /// Only if it has no messages
        #[arg(short = 'e', long = "if-empty")]
        if_empty: bool,
        /// Only if it has no consumers
        #[arg(short = 'u', long = "if-unused")]
        if_unused: bool,
        #[arg(long, hide = true)]
        force: bool,
    },
}

fn describe_alteration(
    AlteredView { changed, messages_dropped, messages_dead_lettered }: AlteredView,
) -> CommandOutput {
    match messages_dropped {
        _ if !changed => CommandOutput::Note("The queue has these arguments already".into()),
        0 => CommandOutput::Done,
        count => {
            let (messages, lost) = (counted(count, "message"), count.saturating_sub(messages_dead_lettered));
            CommandOutput::Note(format!(
                "The new limits drop {messages}: {messages_dead_lettered} dead-lettered, {lost} lost"
            ))
        }
    }
}

impl QueuesSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let api = &session.api;
        let vhost = session.vhost();
        match self {
            Self::PauseQueue { queue } => {
                session.announce(format!("Pausing queue '{queue}' in vhost '{vhost}' ..."));
                session.done(api.put(&(queue_path(session, &queue)? + "/pause"), &json!({}))?)
            }
            Self::ResumeQueue { queue } => {
                session.announce(format!("Resuming queue '{queue}' in vhost '{vhost}' ..."));
                session.done(api.put(&(queue_path(session, &queue)? + "/resume"), &json!({}))?)
            }
            Self::AlterQueue { queue, arguments, force } => {
                let Json::Object(arguments) = document(&arguments)? else {
                    return Err(CtlError::bad_argument("the arguments have to be a JSON object"));
                };
                session.announce(format!("Altering queue '{queue}' in vhost '{vhost}' ..."));
                let path = queue_path(session, &queue)? + "?report=true";
                let answer = api.patch(&path, &AlterSpec { arguments, force: Some(force) })?;
                session.outcome(answer, |answer| Ok(describe_alteration(read_view(&answer)?)))
            }
            Self::PurgeQueue { queue } => {
                session.announce(format!("Purging queue '{queue}' in vhost '{vhost}' ..."));
                let text = "Object (queue, stream, exchange, etc) was not found".into();
                let missing = || CtlError { exit: CtlExit::BadData, cause: Cause::NotFound, text };
                session.done(api.delete(route!("queues/{}/{}/contents", vhost, queue)).or_missing(missing)?)
            }
            Self::DeleteQueue { queue, if_empty, if_unused, .. } => {
                let conditions = match (if_empty, if_unused) {
                    (true, true) => "if queue is empty and if queue is unused ",
                    (true, false) => "if queue is empty ",
                    (false, true) => "if queue is unused ",
                    (false, false) => "",
                };
                session.announce(format!("Deleting queue '{queue}' on vhost '{vhost}' {conditions}..."));
                let path = route!("queues/{}/{}", vhost, queue);
                let answer = api.delete(&format!("{path}?if-empty={if_empty}&if-unused={if_unused}&report=true"));
                let answer = answer.or_missing(|| CtlExit::Usage.because("No such queue was found"))?;
                session.outcome(answer, |answer| {
                    let DeletedQueueView { message_count } = read_view(&answer)?;
                    Ok(CommandOutput::Note(format!(
                        "Queue was successfully deleted with {message_count} ready messages"
                    )))
                })
            }
        }
    }
}
