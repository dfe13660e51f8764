//! Moving here from another broker. All of it is for administrators.

use serde::{Deserialize, Serialize};

use super::{Admin, DefinitionsFile, Error, Result};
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
        Ok(MigrationEndView { queues })
    }
}
