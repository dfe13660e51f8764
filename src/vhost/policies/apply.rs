//! Changing a virtual host's policies, and applying the change to its queues and exchanges.

use std::sync::Arc;

use super::set::PolicySet;
use crate::arguments::ArgumentTarget;
use crate::queue::Turn;
use crate::services::Section;
use crate::vhost::queues::hosted::QueueState;
use crate::vhost::{Applied, ExchangeSettings, HostedExchange, HostedQueue, Policy, Vhost};

/// How many exchanges get their new settings under one hold of the topology.
const EXCHANGES_AT_ONCE: usize = 500;

/// What to do to a virtual host's policies.
pub enum PolicyChange {
    Put(Policy),
    Remove { name: String, operator: bool },
}

/// A change of policies, for working out what it means for each queue and exchange.
struct PolicyRevision {
    all: Arc<PolicySet>,
    added: PolicySet,
}

impl PolicyRevision {
    /// The policies that apply from now on, if they are not the `current` ones.
    fn revise(&self, current: Applied, target: ArgumentTarget, name: &str) -> Option<Applied> {
        let still_holds =
            [&current.policy, &current.operator_policy].into_iter().flatten().all(|each| self.all.contains(each));
        // While its policies stay, only a new one can outrank them, so the others need not be matched again.
        let applied = if still_holds {
            self.added.improve(current.clone(), target, name)
        } else {
            self.all.applied_to(target, name)
        };
        (!applied.is_same(&current)).then_some(applied)
    }
}

/// What a change of policies came to.
pub struct PoliciesChanged {
    /// How many of the names had a policy before.
    pub replaced: usize,
    /// The sessions have to review their deliveries.
    pub needs_review: bool,
}

impl Vhost {
    /// The ordinary policies and then the operator policies, each in order of name.
    pub fn policies(&self) -> Vec<Arc<Policy>> {
        self.lock_catalog().policies.iter().cloned().collect()
    }

    /// The policies that a queue or an exchange of this name would get.
    pub fn policies_for(&self, target: ArgumentTarget, name: &str) -> Applied {
        self.lock_catalog().policies.applied_to(target, name)
    }

    /// The policies as they would be after `changes`. Nothing changes.
    pub fn policies_after(&self, changes: &[PolicyChange]) -> Arc<PolicySet> {
        let mut all = self.lock_catalog().policies.clone();
        for change in changes {
            match change {
                PolicyChange::Put(policy) => Arc::make_mut(&mut all).insert(Arc::new(policy.clone())),
                PolicyChange::Remove { name, operator } => Arc::make_mut(&mut all).remove(*operator, name),
            };
        }
        all
    }

    /// Stores the changes, and then applies them to one queue at a time. This blocks.
    ///
    /// Names are matched with no lock held. What is declared meanwhile gets the new policies by itself.
    pub fn change_policies(&self, changes: Vec<PolicyChange>) -> PoliciesChanged {
        let _in_order = self.applying_policies.lock();
        let mut changed = PoliciesChanged { replaced: 0, needs_review: false };
        let mut catalog = self.lock_catalog();
        if self.is_deleted() {
            return changed;
        }
        let all = Arc::make_mut(&mut catalog.policies);
        let mut added = PolicySet::default();
        let key = |operator: bool, name: &str| [&[operator.into()], name.as_bytes()].concat();
        for change in changes {
            let existed = match change {
                PolicyChange::Put(policy) => {
                    self.store_definition(Section::Policies, &key(policy.operator, &policy.name), &policy);
                    self.report_policy_set(&policy);
                    let policy = Arc::new(policy);
                    added.insert(policy.clone());
                    all.insert(policy)
                }
                PolicyChange::Remove { name, operator } => {
                    self.delete_definition(Section::Policies, &key(operator, &name));
                    self.report_policy_cleared(&name, operator);
                    added.remove(operator, &name);
                    all.remove(operator, &name)
                }
            };
            changed.replaced += usize::from(existed);
        }
        let revision = PolicyRevision { all: catalog.policies.clone(), added };
        let exchanges = self.exchanges();
        let queues = self.queues();
        drop(catalog);

        for slice in exchanges.chunks(EXCHANGES_AT_ONCE) {
            self.reconfigure_exchanges(slice, &revision);
        }
        for queue in &queues {
            if let Some(applied) = revision.revise(queue.applied(), ArgumentTarget::Queue(queue.kind()), &queue.name) {
                self.report_queue_policy(queue, applied.policy.as_deref().or(applied.operator_policy.as_deref()));
                let reconfigure =
                    |state: &mut QueueState, turn: &mut Turn| self.reconfigure(queue, state, applied, turn);
                changed.needs_review |= self.change().with_state(queue, reconfigure).unwrap_or(false);
            }
        }
        self.note_new_routes();
        self.note_change();
        changed
    }

    fn reconfigure_exchanges(&self, exchanges: &[Arc<HostedExchange>], revision: &PolicyRevision) {
        let mut changed = Vec::new();
        for exchange in exchanges {
            if let Some(applied) = revision.revise(exchange.applied(), ArgumentTarget::Exchange, &exchange.name) {
                let settings = ExchangeSettings::new(exchange, &applied);
                exchange.reconfigure(&self.services, applied, &settings);
                changed.push((exchange.id, settings));
            }
        }
        if changed.is_empty() {
            return;
        }
        let catalog = self.lock_catalog();
        let mut topology = catalog.topology_mut();
        for (id, settings) in changed {
            if let Some(node) = topology.exchanges.get_mut(&id) {
                node.settings = settings;
            }
        }
    }

    /// Gives `queue`, whose locked state is `state`, the settings of its arguments and of `applied`. Returns whether the
    /// sessions have to review their deliveries: to report them for new groups, or to follow a new timeout.
    pub(in crate::vhost) fn reconfigure(
        &self,
        queue: &HostedQueue,
        state: &mut QueueState,
        applied: Applied,
        turn: &mut Turn,
    ) -> bool {
        let settings = queue.options().settings(&applied);
        self.note_settings(&settings);
        let old = state.queue.settings();
        let has_new_timeout =
            (settings.ack_timeout, settings.consumer_timeout) != (old.ack_timeout, old.consumer_timeout);
        let stored = state.queue.ttl_history();
        state.queue.configure(settings, turn);
        state.queue.touch(turn.now);
        state.applied = applied;
        queue.store_ttl_history(&state.queue, Some(&stored), &self.services.store);
        has_new_timeout || state.queue.awaits_reports()
    }
}
