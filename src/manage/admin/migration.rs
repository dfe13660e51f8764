//! Moving here from another broker. All of it is for administrators.

use serde::{Deserialize, Serialize};

use super::wording::counted;
use super::{Admin, DefinitionsFile, Error, Result};
use crate::arguments::QueueType;
use crate::bridge::{
    LinkError, MigrationCheck, MigrationEnd, MigrationSpec, MigrationStatus, MovedBacklog, OldBrokerSurvey,
};

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CancelSpec {
    /// Leaves the old broker alone, and the messages where they are.
    #[serde(default)]
    pub force: bool,
}

#[derive(Serialize, Deserialize)]
pub struct MigrationEndView {
    pub queues: Vec<MovedBacklog>,
    /// After a cancel, the queues and exchanges that still have messages here.
    pub left_here: Vec<String>,
}

impl From<LinkError> for Error {
    fn from(error: LinkError) -> Self {
        Self::Invalid(error.to_string())
    }
}

fn none_under_way() -> Error {
    Error::Missing("no migration is under way".into())
}

fn files_of(survey: &OldBrokerSurvey) -> Vec<DefinitionsFile> {
    vec![DefinitionsFile::unnamed(survey.definitions.to_string().into())]
}

#[derive(Clone, Copy)]
pub struct MigrationAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl MigrationAdmin<'_> {
    async fn survey(self, spec: &MigrationSpec) -> Result<OldBrokerSurvey> {
        self.admin.require_administrator()?;
        let mut survey = self.admin.app.bridge.survey(spec).await?;
        let report = self.admin.definitions().check(None, files_of(&survey)).await?;
        survey.check.faults.extend(report.faults);
        survey.check.notes.extend(report.notes);
        Ok(survey)
    }

    /// Nothing changes.
    pub async fn check(self, spec: MigrationSpec) -> Result<MigrationCheck> {
        Ok(self.survey(&spec).await?.check)
    }

    /// Returns once the queues are linked. With any fault in the check, nothing changes.
    pub async fn start(self, spec: MigrationSpec) -> Result<MigrationCheck> {
        let survey = self.survey(&spec).await?;
        if !survey.check.faults.is_empty() {
            return Err(Error::Invalid(format!("the migration has not started:\n{}", survey.check.faults.join("\n"))));
        }
        let import = async { self.admin.definitions().import(None, files_of(&survey)).await.map(drop) };
        self.admin.app.bridge.start_migration(spec, &survey, import).await?;
        Ok(survey.check)
    }

    /// With `waits_for_names`, it may take some seconds, until the old broker has described its newest clients.
    pub async fn status(self, waits_for_names: bool) -> Result<MigrationStatus> {
        self.admin.require_administrator()?;
        Ok(self.admin.app.bridge.migration().ok_or_else(none_under_way)?.status(waits_for_names).await)
    }

    pub async fn finish(self) -> Result<MigrationEndView> {
        self.end(MigrationEnd::Finish).await
    }

    pub async fn cancel(self, spec: CancelSpec) -> Result<MigrationEndView> {
        self.end(if spec.force { MigrationEnd::Abandon } else { MigrationEnd::GoBack }).await
    }

    async fn end(self, end: MigrationEnd) -> Result<MigrationEndView> {
        self.admin.require_administrator()?;
        let queues = self.admin.app.bridge.end_migration(end).await.ok_or_else(none_under_way)??;
        self.admin.app.bridge.follow_definitions();
        let left_here = if end == MigrationEnd::Finish { Vec::new() } else { self.left_here() };
        Ok(MigrationEndView { queues, left_here })
    }

    /// A stream's messages are on both sides.
    fn left_here(self) -> Vec<String> {
        let mut lines = Vec::new();
        for vhost in self.admin.broker().vhosts() {
            let queues = vhost.queues().into_iter().filter(|queue| queue.kind() != QueueType::Stream);
            let queues = queues.map(|queue| ("queue", queue.name.clone(), queue.inspect(|queue| queue.total().count)));
            let exchanges = vhost.exchanges().into_iter().map(|exchange| {
                let (scheduled, half) = exchange.held_counts();
                ("exchange", exchange.name.clone(), scheduled + half)
            });
            for (kind, name, count) in queues.chain(exchanges).filter(|(.., count)| *count > 0) {
                lines.push(format!("{} in the {kind} '{name}' in '{}'", counted(count, "message"), vhost.name));
            }
        }
        lines.sort();
        lines
    }
}
