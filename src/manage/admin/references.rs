//! What points at a queue or an exchange by name, in its arguments or through a policy.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::exchanges::{ExchangeAdmin, exchanges_of};
use super::queues::queues_of;
use super::{PolicyKind, Result};
use crate::arguments::{self, ArgumentSpec, QueueType, Sources};
use crate::exchange::ExchangeType;
use crate::message::{Table, Value};
use crate::resource::ResourceKind;
use crate::vhost::{Applied, Endpoint, Policy, Vhost};

/// A setting whose value is the name of a queue or an exchange.
#[derive(Clone, Copy)]
pub(super) struct NamingSetting {
    spec: &'static ArgumentSpec,
    /// What has the setting.
    holder: ResourceKind,
    pub named: ResourceKind,
    pub role: &'static str,
}

pub(super) const NAMING_SETTINGS: [NamingSetting; 3] = [
    NamingSetting {
        spec: arguments::DEAD_LETTER_EXCHANGE.spec,
        holder: ResourceKind::Queue,
        named: ResourceKind::Exchange,
        role: "dead-letter exchange",
    },
    NamingSetting {
        spec: arguments::ALTERNATE_EXCHANGE.spec,
        holder: ResourceKind::Exchange,
        named: ResourceKind::Exchange,
        role: "alternate exchange",
    },
    NamingSetting {
        spec: arguments::TRANSACTION_CHECK_QUEUE.spec,
        holder: ResourceKind::Exchange,
        named: ResourceKind::Queue,
        role: "check queue",
    },
];

impl NamingSetting {
    pub fn in_policy(self, policy: &Policy) -> Option<&str> {
        policy.definition.view().get(self.spec.policy_key()?)?.as_str()
    }

    /// If `name` is the value in effect for a queue or an exchange: the policy that gives it, unless an argument does.
    fn source_of(
        self,
        name: &str,
        arguments: Table<'_>,
        applied: &Applied,
        kind: Option<QueueType>,
    ) -> Option<Option<String>> {
        let is_argument = arguments.get(self.spec.name) == Some(Value::text(name));
        let mut policies = [&applied.operator_policy, &applied.policy].into_iter().flatten();
        let policy = policies.find(|policy| self.in_policy(policy) == Some(name));
        if !is_argument && policy.is_none() {
            return None;
        }
        let definition = applied.definition();
        let value = Sources { arguments, policy: definition.view(), kind }.in_effect(self.spec.name);
        (value == Some(Value::text(name))).then(|| policy.filter(|_| !is_argument).map(|policy| policy.name.clone()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Referrer {
    Resource(ResourceKind),
    Policy(PolicyKind),
}

impl Referrer {
    pub fn title(self) -> &'static str {
        match self {
            Self::Resource(ResourceKind::Queue) => "Queue",
            Self::Resource(ResourceKind::Exchange) => "Exchange",
            Self::Policy(PolicyKind::Policy) => "Policy",
            Self::Policy(PolicyKind::Operator) => "Operator policy",
        }
    }
}

#[derive(Debug)]
pub struct Reference {
    pub referrer: Referrer,
    pub name: Arc<str>,
    /// Such as "dead-letter exchange".
    pub role: &'static str,
    /// The policy that gives a queue or an exchange the setting, unless an argument does.
    pub policy: Option<String>,
}

impl Reference {
    /// `target` is how the sentence names what is pointed at.
    pub(super) fn sentence(&self, target: &str) -> String {
        let Self { referrer, name, role, policy } = self;
        let source = policy.as_ref().map(|policy| format!(", by policy '{policy}'")).unwrap_or_default();
        format!("{} '{name}' names {target} as {role}{source}", referrer.title())
    }
}

/// The queues, exchanges and policies that name one queue or exchange.
pub(super) fn references_to(vhost: &Vhost, kind: ResourceKind, name: &str) -> Vec<Reference> {
    let mut found = Vec::new();
    for setting in NAMING_SETTINGS.into_iter().filter(|setting| setting.named == kind) {
        let mut add = |referrer, name: Arc<str>, source: Option<Option<String>>| {
            found.extend(source.map(|policy| Reference { referrer, name, role: setting.role, policy }));
        };
        for policy in vhost.policies().iter().filter(|policy| setting.in_policy(policy) == Some(name)) {
            add(Referrer::Policy(PolicyKind::of(policy)), policy.name.as_str().into(), Some(None));
        }
        let holder = Referrer::Resource(setting.holder);
        if setting.holder == ResourceKind::Queue {
            for queue in queues_of(vhost) {
                let source = setting.source_of(name, queue.arguments().view(), &queue.applied(), Some(queue.kind()));
                add(holder, queue.name.clone(), source);
            }
        } else if !name.is_empty() {
            for exchange in exchanges_of(vhost) {
                let source = setting.source_of(name, exchange.arguments.view(), &exchange.applied(), None);
                add(holder, exchange.name.clone(), source);
            }
        }
    }
    found
}

/// The other queues whose dead letters can reach the queue `name` in one step, each with its dead-letter exchange.
pub(super) fn dead_letter_sources(vhost: &Vhost, name: &str) -> Vec<(Arc<str>, Box<str>)> {
    let mut keys_by_exchange = BTreeMap::<_, Vec<_>>::new();
    keys_by_exchange.insert(Arc::from(""), vec![name.as_bytes().into()]);
    for binding in vhost.bindings_to(&Endpoint::Queue(name.into())) {
        keys_by_exchange.entry(binding.source).or_default().push(binding.key);
    }
    let mut found = Vec::new();
    for queue in queues_of(vhost).iter().filter(|queue| &*queue.name != name) {
        let Some(target) = queue.inspect(|queue| queue.settings().dead_letter.clone()) else { continue };
        let Some(keys) = keys_by_exchange.get(&*target.exchange) else { continue };
        let is_direct = vhost.exchange(&target.exchange).is_ok_and(|exchange| exchange.routing == ExchangeType::Direct);
        let can_reach = match &target.routing_key {
            Some(key) => !is_direct || keys.contains(key),
            None => !target.exchange.is_empty(),
        };
        if can_reach {
            found.push((queue.name.clone(), target.exchange.clone()));
        }
    }
    found
}

impl ExchangeAdmin<'_> {
    /// What has the exchange as its alternate or dead-letter exchange.
    pub fn references(self, vhost: &str, name: &str) -> Result<Vec<Reference>> {
        Ok(references_to(&*self.admin.visible_vhost(vhost)?, ResourceKind::Exchange, name))
    }
}
