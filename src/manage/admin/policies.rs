//! Policies and operator policies. The table in [`crate::arguments`] says which keys each may have.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::caller::vhost_missing;
use super::input::{self, Object};
use super::{Admin, DeclareOutcome, Error, Named, Result, Version, error_text, fields};
use crate::arguments::{
    ALTERNATE_EXCHANGE, ArgumentSpec, DEAD_LETTER_EXCHANGE, FEDERATION_UPSTREAM, FEDERATION_UPSTREAM_PATTERN,
    FEDERATION_UPSTREAM_SET, PolicyKeyError, check_policy_key,
};
use crate::broker::access::Tag;
use crate::message::Value;
use crate::pattern::Pattern;
use crate::protocol::amqp091::errors::value_problem_text;
use crate::services::SystemExchange;
use crate::vhost::{Applied, ApplyTo, Policy, PolicyChange, Vhost};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolicyKind {
    Policy,
    Operator,
}

impl PolicyKind {
    pub(super) fn of(policy: &Policy) -> Self {
        if policy.operator { Self::Operator } else { Self::Policy }
    }

    pub fn name(self) -> &'static str {
        if self.is_operator() { "operator policy" } else { "policy" }
    }

    fn is_operator(self) -> bool {
        self == Self::Operator
    }

    /// The tag that it takes to set one.
    pub fn tag(self) -> Tag {
        if self.is_operator() { Tag::Administrator } else { Tag::Policymaker }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PolicySpec {
    pub pattern: Pattern,
    #[serde(default, rename = "apply-to", deserialize_with = "apply_to")]
    pub apply_to: ApplyTo,
    #[serde(deserialize_with = "input::object")]
    pub definition: Object,
    #[serde(default, deserialize_with = "input::integer")]
    pub priority: i64,
}

fn apply_to<'de, D: serde::Deserializer<'de>>(input: D) -> Result<ApplyTo, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

impl PolicySpec {
    pub(super) fn check(self, kind: PolicyKind, name: &str) -> Result<Policy> {
        input::name("policy's name", name)?;
        if self.definition.is_empty() {
            return Err(Error::validation("no policy provided"));
        }
        let definition = fields::to_arguments(&self.definition)?;
        for (key, value) in definition.view().iter() {
            check_setting(kind, &String::from_utf8_lossy(key), value)?;
        }
        check_federation(&self.definition)?;
        check_target_exchanges(&self.definition)?;
        let Self { pattern, apply_to, priority, .. } = self;
        Ok(Policy { name: name.into(), operator: kind.is_operator(), pattern, apply_to, priority, definition })
    }
}

/// Messages that a policy sent to the event or the log exchange would pass for the broker's own.
fn check_target_exchanges(definition: &Object) -> Result<()> {
    let target_of = |spec: &ArgumentSpec| SystemExchange::named(definition.get(spec.policy_key()?)?.as_str()?);
    match [DEAD_LETTER_EXCHANGE.spec, ALTERNATE_EXCHANGE.spec].into_iter().find_map(target_of) {
        Some(target) => Err(Error::validation(format!("only the broker may send messages to '{}'", target.name()))),
        None => Ok(()),
    }
}

fn check_federation(definition: &Object) -> Result<()> {
    let specs = [FEDERATION_UPSTREAM.spec, FEDERATION_UPSTREAM_SET.spec, FEDERATION_UPSTREAM_PATTERN.spec];
    match specs.map(|spec| definition.get(spec.policy_key()?)?.as_str()) {
        keys if keys.iter().flatten().count() > 1 => Err(Error::validation(
            "cannot specify federation-upstream, federation-upstream-set or federation-upstream-pattern together",
        )),
        [.., Some(pattern)] => Pattern::new(pattern).map(drop).map_err(Error::validation),
        _ => Ok(()),
    }
}

fn check_setting(kind: PolicyKind, key: &str, value: Value<'_>) -> Result<()> {
    let Err(error) = check_policy_key(key, value, kind.is_operator()) else { return Ok(()) };
    let invalid = |reason| format!("'{value}' is not a valid value for '{key}': {reason}");
    let terse = match &error {
        PolicyKeyError::Unknown => format!("['{key}'] are not recognised policy settings"),
        PolicyKeyError::Expected(what) => invalid(format!("expected {what}")),
        PolicyKeyError::Invalid(problem) => invalid(value_problem_text(problem)),
    };
    Err(Error::validation(terse).explained(error_text::of_policy_key_error(key, &error, kind.is_operator())))
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PolicyView {
    pub vhost: Arc<str>,
    pub name: String,
    #[serde(flatten)]
    pub spec: PolicySpec,
}

named!(PolicyView => name);

impl PolicyView {
    fn of(vhost: &Vhost, policy: &Policy) -> Self {
        let Policy { name, pattern, apply_to, priority, definition, .. } = policy.clone();
        let spec = PolicySpec { pattern, apply_to, definition: fields::from_table(definition.view()), priority };
        Self { vhost: vhost.name.clone(), name, spec }
    }

    pub fn version(&self) -> Version {
        Version::of(&self.spec)
    }
}

/// The policies that apply to a queue or an exchange.
#[derive(Debug, Serialize, Deserialize)]
pub struct AppliedView {
    pub policy: Option<String>,
    pub operator_policy: Option<String>,
    pub effective_policy_definition: Object,
}

impl From<Applied> for AppliedView {
    fn from(applied: Applied) -> Self {
        Self {
            effective_policy_definition: fields::from_table(applied.definition().view()),
            policy: applied.policy.map(|policy| policy.name.clone()),
            operator_policy: applied.operator_policy.map(|policy| policy.name.clone()),
        }
    }
}

/// In order of name.
pub(super) fn policies_of(vhost: &Vhost, kind: PolicyKind) -> Vec<PolicyView> {
    let view = |policy: &Arc<Policy>| PolicyView::of(vhost, policy);
    vhost.policies().iter().filter(|policy| policy.operator == kind.is_operator()).map(view).collect()
}

/// The operations on policies and operator policies.
#[derive(Clone, Copy)]
pub struct PolicyAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl PolicyAdmin<'_> {
    pub fn list(self, kind: PolicyKind, vhost: Option<&str>) -> Result<Vec<PolicyView>> {
        Ok(self.admin.visible_vhosts(vhost)?.iter().flat_map(|vhost| policies_of(vhost, kind)).collect())
    }

    pub fn get(self, kind: PolicyKind, vhost: &str, name: &str) -> Result<PolicyView> {
        self.admin.caller.require(kind.tag())?;
        self.list(kind, Some(vhost))?.into_iter().find(|policy| policy.name == name).ok_or(Error::NotFound)
    }

    /// Sets a policy, and applies it to the queues and exchanges that exist.
    pub async fn put(self, kind: PolicyKind, vhost: &str, name: &str, spec: PolicySpec) -> Result<DeclareOutcome> {
        self.admin.caller.require(kind.tag())?;
        let vhost = self.admin.visible_vhost(vhost).map_err(vhost_missing)?;
        self.set(kind, vhost, name, Some(spec.check(kind, name)?)).await
    }

    pub async fn delete(self, kind: PolicyKind, vhost: &str, name: &str) -> Result<()> {
        self.get(kind, vhost, name)?;
        self.set(kind, self.admin.visible_vhost(vhost)?, name, None).await.map(drop)
    }

    async fn set(
        self,
        kind: PolicyKind,
        vhost: Arc<Vhost>,
        name: &str,
        policy: Option<Policy>,
    ) -> Result<DeclareOutcome> {
        let settings = self.admin.app.settings.lock().await;
        let current = vhost.policies_after(&[]).get(kind.is_operator(), name).cloned();
        self.admin.require_unchanged(kind.name(), current.map(|policy| PolicyView::of(&vhost, &policy).version()))?;
        tracing::info!(
            policy = name,
            ?kind,
            vhost = &*vhost.name,
            by = self.admin.caller.name(),
            cleared = policy.is_none(),
            "policy changed"
        );
        let removal = || PolicyChange::Remove { name: name.into(), operator: kind.is_operator() };
        let change = policy.map_or_else(removal, PolicyChange::Put);
        let replaced =
            self.admin.spawn_blocking(move |admin| Ok(admin.broker().change_policies(&vhost, vec![change]))).await?;
        drop(settings);
        self.admin.synced(DeclareOutcome::new(replaced == 0)).await
    }
}
