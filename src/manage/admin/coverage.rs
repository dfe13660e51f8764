//! Which queues and exchanges a policy applies to, and why it does not apply to others whose names match.

use std::sync::Arc;

use super::exchanges::exchanges_of;
use super::policies::PolicyAdmin;
use super::queues::queues_of;
use super::{Error, PolicyKind, Result};
use crate::arguments::{ArgumentTarget, QueueType};
use crate::resource::ResourceKind;
use crate::vhost::{Policy, PolicyMismatch, PolicySet, Vhost};

/// A queue or an exchange whose name matches a policy's pattern.
#[derive(Debug)]
pub struct PolicySubject {
    pub kind: ResourceKind,
    pub name: Arc<str>,
    /// Why the policy does not apply to it, unless it does.
    pub obstacle: Option<String>,
}

#[derive(Debug, Default)]
pub struct PolicyCoverage {
    /// Those of a kind that the policy is not for are left out.
    pub subjects: Vec<PolicySubject>,
    has_match_of_other_kind: bool,
}

impl PolicyCoverage {
    /// `policy` is one of `all`.
    pub(super) fn of(vhost: &Vhost, all: &PolicySet, policy: &Policy) -> Self {
        let queues =
            queues_of(vhost).into_iter().map(|queue| (ArgumentTarget::Queue(queue.kind()), queue.name.clone()));
        let exchanges = exchanges_of(vhost).into_iter().map(|each| (ArgumentTarget::Exchange, each.name.clone()));
        let mut coverage = Self::default();
        for (target, name) in queues.chain(exchanges.filter(|(_, name)| !name.is_empty())) {
            let obstacle = match policy.mismatch(target, &name) {
                Some(PolicyMismatch::Name) => continue,
                Some(PolicyMismatch::Target) => {
                    coverage.has_match_of_other_kind |= policy.pattern.is_match(&name);
                    continue;
                }
                Some(PolicyMismatch::Key { key, kind }) => Some(unsuitable_key(key, kind)),
                None => {
                    let applied = all.applied_to(target, &name);
                    let winner = if policy.operator { applied.operator_policy } else { applied.policy };
                    winner.filter(|winner| winner.name != policy.name).map(|winner| outranked(policy, &winner))
                }
            };
            let kind = if target == ArgumentTarget::Exchange { ResourceKind::Exchange } else { ResourceKind::Queue };
            coverage.subjects.push(PolicySubject { kind, name, obstacle });
        }
        coverage
    }

    /// Why the policy applies to nothing, if that is so.
    pub fn why_unused(&self) -> Option<String> {
        if self.subjects.iter().any(|subject| subject.obstacle.is_none()) {
            return None;
        }
        Some(match self.subjects.first() {
            Some(PolicySubject { kind, name, obstacle }) => {
                format!("it matches {kind} '{name}', but {}", obstacle.as_deref().unwrap_or_default())
            }
            None if self.has_match_of_other_kind => {
                "the names that match are not of the kind that it applies to".into()
            }
            None => "no name matches its pattern".into(),
        })
    }
}

fn unsuitable_key(key: &str, kind: QueueType) -> String {
    let is_taken =
        crate::arguments::find(&format!("x-{key}")).is_some_and(|spec| spec.is_for(ArgumentTarget::Queue(kind)));
    let kind = kind.name();
    if is_taken {
        format!("a policy with the key '{key}' is for {kind} queues only if it says that it applies to {kind} queues")
    } else {
        format!("a {kind} queue does not take the key '{key}', so the whole policy is ignored")
    }
}

fn outranked(policy: &Policy, winner: &Policy) -> String {
    if winner.priority > policy.priority {
        format!("policy '{}' has a higher priority", winner.name)
    } else {
        format!("policy '{}' has the same priority, and comes first by name", winner.name)
    }
}

impl PolicyAdmin<'_> {
    pub fn coverage(self, kind: PolicyKind, vhost: &str, name: &str) -> Result<PolicyCoverage> {
        let vhost = self.admin.visible_vhost(vhost)?;
        let all = vhost.policies_after(&[]);
        let policy = all.get(kind == PolicyKind::Operator, name).ok_or(Error::NotFound)?;
        Ok(PolicyCoverage::of(&vhost, &all, policy))
    }
}
