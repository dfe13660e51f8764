//! Purging and deleting queues.

use crate::manage::admin::DeletedQueueView;
use crate::manage::ctl::api::read_view;
use crate::manage::ctl::error::{ApiResultExt, Cause, CtlError, CtlExit, Result};
use crate::manage::ctl::output::CommandOutput;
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
        let api = &session.api;
        let vhost = session.vhost();
        match self {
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
                let DeletedQueueView { message_count } = read_view(&answer)?;
                Ok(CommandOutput::Note(format!("Queue was successfully deleted with {message_count} ready messages")))
            }
        }
    }
}
