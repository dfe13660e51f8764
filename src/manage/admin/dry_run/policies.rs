//! Dry runs of setting and deleting policies.

use std::sync::Arc;

use serde_json::Value as Json;

use super::{DryRun, EffectKind, HeldLeases};
use crate::arguments::{ArgumentTarget, QueueType};
use crate::manage::admin::caller::vhost_missing;
use crate::manage::admin::coverage::PolicyCoverage;
use crate::manage::admin::exchanges::exchanges_of;
use crate::manage::admin::parameters::{Component, ParameterAdmin};
use crate::manage::admin::policies::{PolicyAdmin, PolicySpec};
use crate::manage::admin::queues::queues_of;
use crate::manage::admin::references::NAMING_SETTINGS;
use crate::manage::admin::wording::counted;
use crate::manage::admin::{Admin, Error, PolicyKind, Result, fields, input};
use crate::queue::Settings;
use crate::resource::ResourceKind;
use crate::sys::blocking::in_place;
use crate::vhost::{
    Additions, Applied, Forecaster, HostedQueue, Policy, PolicyChange, PolicySet, ReadAllowance, Vhost,
};

/// A change of policies in one virtual host.
pub(in crate::manage::admin) struct PolicyTrial<'a> {
    pub admin: &'a Admin,
    pub vhost: &'a Arc<Vhost>,
    pub changes: &'a [PolicyChange],
    /// Follows each name in a sentence, where the dry run is not of one virtual host.
    pub place: &'a str,
    pub additions: Option<Additions<'a>>,
}

impl PolicyTrial<'_> {
    pub async fn report(&self, run: &mut DryRun, allowance: &mut ReadAllowance) {
        let all = self.vhost.policies_after(self.changes);
        let revised = in_place(|| self.report_matches(run, &all));
        let mut forecaster = Forecaster::new(self.vhost, allowance).after(all, self.additions);
        let mut held = None;
        for (queue, settings) in revised {
            let leases_matter = HeldLeases::matter_to(&queue, &settings);
            if leases_matter && held.is_none() {
                held = Some(HeldLeases::in_vhost(self.admin, self.vhost).await);
            }
            let unsettled =
                held.as_ref().filter(|_| leases_matter).map(|held| held.of_queue(&queue)).unwrap_or_default();
            // A queue that has been deleted meanwhile has nothing to drop.
            let Ok(forecast) = forecaster.of_settings(&queue, &settings, unsettled).await else { continue };
            run.add_new_settings(&format!("queue '{}'{}", queue.name, self.place), &settings, &forecast);
            tokio::task::consume_budget().await;
        }
    }

    /// Returns the queues whose settings would change, with the new ones.
    fn report_matches(&self, run: &mut DryRun, all: &PolicySet) -> Vec<(Arc<HostedQueue>, Settings)> {
        for change in self.changes {
            if let PolicyChange::Put(policy) = change {
                self.report_missing_names(run, policy);
            }
        }
        let mut revised = Vec::new();
        for queue in queues_of(self.vhost) {
            let applied = all.applied_to(ArgumentTarget::Queue(queue.kind()), &queue.name);
            let subject = format!("Queue '{}'{}", queue.name, self.place);
            if !report_succession(run, &subject, &queue.applied(), &applied) {
                continue;
            }
            let settings = Settings::new(queue.kind(), queue.arguments().view(), applied.definition().view());
            let (ready, is_same, has_new_ttl) = queue.inspect(|queue| {
                (queue.ready.count, *queue.settings() == settings, queue.settings().message_ttl != settings.message_ttl)
            });
            if has_new_ttl && queue.kind() != QueueType::Stream {
                let held = counted(ready, "ready message");
                let text = format!("{subject} has {held}. A new time to live holds only for those that arrive later");
                run.add(EffectKind::Unchanged, ready, text);
            }
            if !is_same {
                revised.push((queue, settings));
            }
        }
        for exchange in exchanges_of(self.vhost) {
            let applied = all.applied_to(ArgumentTarget::Exchange, &exchange.name);
            report_succession(
                run,
                &format!("Exchange '{}'{}", exchange.name, self.place),
                &exchange.applied(),
                &applied,
            );
        }
        revised
    }

    fn report_missing_names(&self, run: &mut DryRun, policy: &Policy) {
        for setting in NAMING_SETTINGS {
            let Some(name) = setting.in_policy(policy) else { continue };
            let exists = match setting.named {
                ResourceKind::Queue => {
                    self.vhost.queue(name).is_ok()
                        || self.additions.is_some_and(|added| added.queues.contains_key(name))
                }
                ResourceKind::Exchange => {
                    self.vhost.exchange(name).is_ok()
                        || self.additions.is_some_and(|added| added.exchanges.contains_key(name))
                }
            };
            if !exists {
                let text =
                    format!("The {} '{name}' of policy '{}'{} does not exist", setting.role, policy.name, self.place);
                run.note(EffectKind::Warning, text);
            }
        }
    }
}

/// Says which policy takes the place of which for one queue or exchange. Returns whether any does.
fn report_succession(run: &mut DryRun, subject: &str, before: &Applied, after: &Applied) -> bool {
    let mut is_changed = false;
    for (kind, old, new) in [
        ("policy", &before.policy, &after.policy),
        ("operator policy", &before.operator_policy, &after.operator_policy),
    ] {
        let change = match (old, new) {
            (None, None) => continue,
            (Some(old), Some(new)) if old == new => continue,
            (Some(old), Some(new)) if old.name == new.name => format!("stays under {kind} '{}'", new.name),
            (Some(old), Some(new)) => format!("gets {kind} '{}' in place of '{}'", new.name, old.name),
            (None, Some(new)) => format!("gets {kind} '{}'", new.name),
            (Some(old), None) => format!("leaves {kind} '{}', and no other takes over", old.name),
        };
        let keys = old.iter().flat_map(|old| old.definition.view().iter());
        let lost = keys.filter(|(key, _)| new.as_ref().is_none_or(|new| new.definition.view().get(key).is_none()));
        let lost: Vec<_> = lost.map(|(key, _)| fields::text(key)).collect();
        let loss = if lost.is_empty() { String::new() } else { format!("; it loses {}", lost.join(", ")) };
        run.note(EffectKind::Changed, format!("{subject} {change}{loss}"));
        is_changed = true;
    }
    is_changed
}

fn report_coverage(run: &mut DryRun, vhost: &Vhost, all: &PolicySet, policy: &Policy) {
    let coverage = PolicyCoverage::of(vhost, all, policy);
    if let Some(reason) = coverage.why_unused() {
        run.note(EffectKind::Warning, format!("The policy applies to nothing: {reason}"));
    }
    for subject in &coverage.subjects {
        if let Some(obstacle) = &subject.obstacle {
            run.note(EffectKind::Unchanged, format!("It matches {} '{}', but {obstacle}", subject.kind, subject.name));
        }
    }
}

async fn try_alone(admin: &Admin, run: &mut DryRun, vhost: &Arc<Vhost>, changes: &[PolicyChange]) {
    let trial = PolicyTrial { admin, vhost, changes, place: "", additions: None };
    trial.report(run, &mut ReadAllowance::default()).await;
}

impl PolicyAdmin<'_> {
    pub async fn dry_run_put(self, kind: PolicyKind, vhost: &str, name: &str, spec: PolicySpec) -> Result<DryRun> {
        self.admin.caller.require(kind.tag())?;
        let vhost = self.admin.visible_vhost(vhost).map_err(vhost_missing)?;
        let policy = spec.clone().check(kind, name)?;
        let mut run = DryRun::new(format!("Set {} '{name}'", kind.name()), Some(&vhost.name));
        let remarks = self.admin.effective_settings().policy_remarks(&vhost.name, spec.apply_to, &spec.definition)?;
        for remark in remarks.ignored {
            run.note(EffectKind::Warning, remark);
        }
        let changes = [PolicyChange::Put(policy.clone())];
        in_place(|| report_coverage(&mut run, &vhost, &vhost.policies_after(&changes), &policy));
        try_alone(self.admin, &mut run, &vhost, &changes).await;
        Ok(run)
    }

    pub async fn dry_run_delete(self, kind: PolicyKind, vhost: &str, name: &str) -> Result<DryRun> {
        self.get(kind, vhost, name)?;
        let vhost = self.admin.visible_vhost(vhost)?;
        let mut run = DryRun::new(format!("Delete {} '{name}'", kind.name()), Some(&vhost.name));
        let removal = PolicyChange::Remove { name: name.into(), operator: kind == PolicyKind::Operator };
        try_alone(self.admin, &mut run, &vhost, &[removal]).await;
        Ok(run)
    }
}

impl ParameterAdmin<'_> {
    /// Of setting a parameter, or with `None` of deleting it. Only those that stand for policies have one.
    pub async fn dry_run(self, component: &str, vhost: &str, name: &str, value: Option<Json>) -> Result<DryRun> {
        let Component::Policies(kind) = Component::named(component)? else {
            return Err(Error::invalid("only a parameter that is a policy has a dry run; nothing was changed"));
        };
        match value {
            Some(value) => self.admin.policies().dry_run_put(kind, vhost, name, input::convert(&value)?).await,
            None => self.admin.policies().dry_run_delete(kind, vhost, name).await,
        }
    }
}
