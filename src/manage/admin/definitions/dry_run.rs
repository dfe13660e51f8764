//! The dry run of an import: what it would add and replace, and what its policies would drop.

use super::plan::{ForeignSections, ImportPlan};
use super::report::EntryOutcome;
use super::{DefinitionsAdmin, DefinitionsFile};
use crate::manage::admin::dry_run::PolicyTrial;
use crate::manage::admin::{DryRun, EffectKind, Result};
use crate::vhost::{Additions, PolicyChange, ReadAllowance};

impl DefinitionsAdmin<'_> {
    pub async fn dry_run_import(self, vhost: Option<&str>, files: Vec<DefinitionsFile>) -> Result<DryRun> {
        let ImportPlan { vhosts, report, .. } =
            self.with_plan(vhost, files, ForeignSections::Refuse, |_, plan| Ok(plan)).await?;
        report.refuse_faults()?;
        let mut run = DryRun::new("Import definitions", vhost.map(Into::into).as_ref());
        for (outcome, kind, suffix) in [
            (EntryOutcome::Added, EffectKind::Added, ""),
            (EntryOutcome::Replaced, EffectKind::Changed, " replaced"),
            (EntryOutcome::Unchanged, EffectKind::Unchanged, " there already"),
            (EntryOutcome::Skipped, EffectKind::Unchanged, " skipped"),
        ] {
            for (count, entries) in report.counted(outcome) {
                run.add(kind, count, format!("{entries}{suffix}"));
            }
        }
        for note in report.notes {
            run.note(EffectKind::Warning, note);
        }
        let mut allowance = ReadAllowance::default();
        for (name, mut contents) in vhosts {
            let changes: Vec<_> = contents.policies.drain(..).map(PolicyChange::Put).collect();
            let Some(existing) = contents.existing.as_ref().filter(|_| !changes.is_empty()) else { continue };
            let trial = PolicyTrial {
                admin: self.admin,
                vhost: existing,
                changes: &changes,
                place: &if vhost.is_some() { String::new() } else { format!(" in virtual host '{name}'") },
                additions: Some(Additions {
                    exchanges: &contents.exchanges,
                    queues: &contents.queues,
                    bindings: &contents.bindings,
                }),
            };
            trial.report(&mut run, &mut allowance).await;
        }
        Ok(run)
    }
}
