//! The settings of a queue or an exchange, each with where it came from.

use serde_json::Value as Json;

use super::sort::sort_by;
use super::{Admin, Error, Result, fields};
use crate::arguments::{QueueType, Sources};
use crate::message::{Table, Value};
use crate::vhost::{Applied, ExchangeDeclaration};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Argument,
    Policy(String),
    OperatorPolicy(String),
    Default,
}

#[derive(Debug)]
pub struct Setting {
    /// The name that it has as an argument, even if a policy sets it.
    pub name: String,
    pub value: Json,
    pub origin: Origin,
    /// False for one that another overrides, or that does not apply.
    pub in_effect: bool,
}

fn argument_name(key: &str) -> String {
    if key == "alternate-exchange" || key.starts_with("x-") { key.into() } else { format!("x-{key}") }
}

/// `kind` is `None` for an exchange.
fn settings(arguments: Table<'_>, applied: &Applied, kind: Option<QueueType>) -> Vec<Setting> {
    let definition = applied.definition();
    let sources = Sources { arguments, policy: definition.view(), kind };
    let mut settings: Vec<Setting> = Vec::new();
    let mut add = |name: String, value: Value<'_>, origin: Origin| {
        let for_exchanges = name == "alternate-exchange" || ExchangeDeclaration::takes(&name);
        let applies = origin == Origin::Argument
            || if kind.is_none() { for_exchanges } else { !for_exchanges || crate::arguments::is_known(&name) };
        let is_taken = settings.iter().any(|other| other.name == name && other.in_effect);
        let in_effect = applies && !is_taken && sources.in_effect(&name) == Some(value);
        settings.push(Setting { name, value: fields::from_value(value), origin, in_effect });
    };
    for (name, value) in arguments.iter() {
        add(fields::text(name), value, Origin::Argument);
    }
    for policy in [&applied.policy, &applied.operator_policy].into_iter().flatten() {
        let name = policy.name.clone();
        let origin = if policy.operator { Origin::OperatorPolicy(name) } else { Origin::Policy(name) };
        for (key, value) in policy.definition.view().iter() {
            add(argument_name(&fields::text(key)), value, origin.clone());
        }
    }
    sort_by(&mut settings, |left, right| (&left.name, !left.in_effect).cmp(&(&right.name, !right.in_effect)));
    settings
}

#[derive(Clone, Copy)]
pub struct EffectiveSettingsAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl EffectiveSettingsAdmin<'_> {
    pub fn of_queue(self, vhost: &str, name: &str) -> Result<Vec<Setting>> {
        let queue = self.admin.visible_vhost(vhost)?.queue(name).map_err(|_| Error::NotFound)?;
        let mut settings = settings(queue.arguments().view(), &queue.applied(), Some(queue.kind()));
        let name = crate::arguments::DELIVERY_LIMIT.name();
        if let Some(limit) = queue.inspect(|queue| queue.settings().delivery_limit)
            && !settings.iter().any(|setting| setting.name == name)
        {
            settings.push(Setting { name: name.into(), value: limit.into(), origin: Origin::Default, in_effect: true });
        }
        Ok(settings)
    }

    pub fn of_exchange(self, vhost: &str, name: &str) -> Result<Vec<Setting>> {
        let exchange = self.admin.visible_vhost(vhost)?.exchange(name).map_err(|_| Error::NotFound)?;
        Ok(settings(exchange.arguments.view(), &exchange.applied(), None))
    }
}
