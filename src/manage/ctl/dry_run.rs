//! `--dry-run`: the request of a command goes to the broker with `dry_run=true`, and the answer is printed.
//!
//! To give a command a dry run, list it in `Command::has_dry_run`, and pass its answer through [`CtlSession::outcome`].

use serde_json::Value as Json;

use super::api::read_view;
use super::error::{Cause, CtlExit, Result};
use super::output::CommandOutput;
use super::session::CtlSession;
use crate::manage::admin::DryRun;

impl CtlSession {
    /// RabbitMQ and older releases ignore `dry_run`, and would act. A broker that knows it refuses it where there is none.
    pub fn require_dry_runs(&self) -> Result<()> {
        match self.api.get_json("whoami?dry_run=true") {
            Err(error) if error.cause == Cause::Invalid => Ok(()),
            Err(error) => Err(error),
            Ok(_) => Err(CtlExit::Unavailable.because("this broker has no dry runs; nothing was changed")),
        }
    }

    /// What to print for the `answer` to a change: the dry run that it is, or else what `carried_out` makes of it.
    pub fn outcome(
        &self,
        answer: Json,
        carried_out: impl FnOnce(Json) -> Result<CommandOutput>,
    ) -> Result<CommandOutput> {
        if !self.options.dry_run {
            return carried_out(answer);
        }
        // Some commands succeed, as rabbitmqctl's do, if their object is not there.
        if answer.is_null() {
            return Ok(CommandOutput::Line("Dry run: it does not exist, so nothing would change.".into()));
        }
        let run: DryRun = read_view(&answer)?;
        let mut lines = vec![format!("Dry run: {}", run.operation), run.verdict()];
        for (kind, sentences) in run.sections() {
            lines.push(format!("{}:", kind.title()));
            lines.extend(sentences.iter().map(|sentence| format!("  {sentence}")));
        }
        lines.push("Nothing was changed.".into());
        Ok(CommandOutput::Document { lines, json: answer })
    }

    /// As [`Self::outcome`], for a change that has no result.
    pub fn done(&self, answer: Json) -> Result<CommandOutput> {
        self.outcome(answer, |_| Ok(CommandOutput::Done))
    }
}
