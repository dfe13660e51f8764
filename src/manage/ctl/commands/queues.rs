//! Purging and deleting queues.

use crate::manage::ctl::failure::{ApiResultExt, Cause, CtlError, CtlExit, Result};
use crate::manage::ctl::report::CommandOutput;
use crate::manage::ctl::session::CtlSession;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum QueuesSubcommand {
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

impl QueuesSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let (api, vhost) = (&session.api, session.vhost());
        match self {
            Self::PurgeQueue { queue } => {
                session.announce(format!("Purging queue '{queue}' in vhost '{vhost}' ..."));
                let text = "Object (queue, stream, exchange, etc) was not found".into();
                let missing = || CtlError { exit: CtlExit::BadData, cause: Cause::NotFound, text };
                api.delete(route!("queues/{}/{}/contents", vhost, queue))
                    .or_missing(missing)
                    .map(|_| CommandOutput::Done)
            }
            Self::DeleteQueue { queue, if_empty, if_unused, .. } => {
                let conditions = [(if_empty, "if queue is empty "), (if_unused, "if queue is unused ")];
                let conditions: Vec<_> =
                    conditions.into_iter().filter_map(|(given, text)| given.then_some(text)).collect();
                session.announce(format!("Deleting queue '{queue}' on vhost '{vhost}' {}...", conditions.join("and ")));
                let path = route!("queues/{}/{}", vhost, queue);
                let deleted = api.delete(&format!("{path}?if-empty={if_empty}&if-unused={if_unused}&report=true"));
                let deleted = deleted.or_missing(|| CtlExit::Usage.because("No such queue was found"))?;
                Ok(CommandOutput::Note(format!(
                    "Queue was successfully deleted with {} ready messages",
                    deleted["message_count"]
                )))
            }
        }
    }
}
