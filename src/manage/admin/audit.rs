//! The audit trail, as management adds to it and shows it. Each face records the changes that are asked of it.

use std::sync::Arc;

use super::{Admin, Named, Result};
use crate::audit::{AuditRecord, Interface};

#[derive(serde::Serialize)]
pub struct AuditView(pub Arc<AuditRecord>);

impl Admin {
    /// The recent records of this node, the newest first.
    pub fn audit_records(&self) -> Result<Vec<AuditView>> {
        self.require_administrator()?;
        Ok(self.broker().audit.recent().into_iter().map(AuditView).collect())
    }

    pub(super) fn record_of(&self, action: &str, details: &[(&str, &str)]) -> AuditRecord {
        let record = AuditRecord::action(self.caller.actor(), action);
        details.iter().fold(record, |record, (name, value)| record.with(name, value))
    }

    /// For what the record of the request cannot tell.
    pub(super) fn audit_act(&self, action: &str, details: &[(&str, &str)]) {
        self.broker().audit.record(self.record_of(action, details));
    }

    /// Records that the caller is given something that is not for everyone, such as messages.
    pub(super) fn audit_read(&self, action: &str, details: &[(&str, &str)]) {
        let record = self.record_of(action, details);
        // A page of the console reads the same again every few seconds.
        match self.caller.via {
            Interface::Console => self.broker().audit.record_unless_repeated(record),
            _ => self.broker().audit.record(record),
        }
    }
}

impl Named for AuditView {
    fn name(&self) -> &str {
        &self.0.user
    }
}
