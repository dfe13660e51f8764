//! The settings of a queue, an exchange or a policy: where each came from, whether it counts, and whether what it names
//! exists. The same is worked out for one that a form is about to make.

use std::sync::Arc;

use serde_json::Value as Json;

use super::error_text::titled;
use super::ignored::{self, Configured};
use super::input::Object;
use super::sort::sort_by;
use super::{Admin, BindingSpec, Error, ExchangeSpec, QueueSpec, Result, fields};
use crate::arguments::{self, ArgumentTarget, Overflow, QueueType, Sources};
use crate::exchange::Router;
use crate::message::{Table, Value};
use crate::resource::ResourceKind;
use crate::vhost::{Alteration, Applied, ApplyTo, ExchangeDeclaration, Vhost};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Argument,
    Policy(String),
    OperatorPolicy(String),
    Default,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    InEffect,
    /// Another value of the same name goes before it.
    Overridden,
    /// It has no effect, for this reason.
    Ignored(String),
}

#[derive(Debug)]
pub struct Setting {
    /// The name that it has as an argument, even if a policy sets it.
    pub name: String,
    pub value: Json,
    pub origin: Origin,
    pub standing: Standing,
    /// It is in effect, but the messages that it sends on have nowhere to go.
    pub warning: Option<String>,
}

impl Setting {
    /// A sentence, if it does not do what it seems to.
    pub fn remark(&self) -> Option<String> {
        match &self.standing {
            Standing::InEffect => self.warning.clone(),
            Standing::Overridden => Some(format!("{} is overridden by a policy.", titled(&self.name))),
            Standing::Ignored(reason) => Some(format!("{} is ignored: {reason}.", titled(&self.name))),
        }
    }
}

/// Sentences on the keys of a policy.
#[derive(Debug, Default)]
pub struct PolicyRemarks {
    pub missing_targets: Vec<String>,
    /// Those that do nothing on any type of queue or exchange that the policy is for.
    pub ignored: Vec<String>,
}

fn argument_name(key: &str) -> String {
    if key == "alternate-exchange" || key.starts_with("x-") { key.into() } else { format!("x-{key}") }
}

/// A sentence, if the setting `name` sends messages to something that does not exist.
fn missing_target(vhost: &Vhost, name: &str, sources: Sources<'_>) -> Option<String> {
    let missing_exchange = |name: Box<str>| vhost.exchange(&name).is_err().then_some(name);
    let missing_queue = |name: Box<str>| vhost.queue(&name).is_err().then_some(name);
    let keeps = sources.get(arguments::DEAD_LETTER_STRATEGY) == Some(arguments::DeadLetterStrategy::AtLeastOnce)
        && sources.get(arguments::OVERFLOW) == Some(Overflow::RejectPublish);
    let fate = if keeps {
        "Until it does, the queue keeps its dead letters."
    } else {
        "Until it does, dead letters are dropped."
    };
    if name == arguments::DEAD_LETTER_EXCHANGE.name() {
        let exchange = missing_exchange(sources.get(arguments::DEAD_LETTER_EXCHANGE)?)?;
        Some(format!("The dead-letter exchange {exchange} does not exist. {fate}"))
    } else if name == arguments::DEAD_LETTER_ROUTING_KEY.name()
        && sources.get(arguments::DEAD_LETTER_EXCHANGE)?.is_empty()
    {
        let queue = missing_queue(fields::text(&sources.get(arguments::DEAD_LETTER_ROUTING_KEY)?).into())?;
        Some(format!("The dead-letter queue {queue} does not exist. {fate}"))
    } else if name == arguments::ALTERNATE_EXCHANGE.name() {
        let exchange = missing_exchange(sources.get(arguments::ALTERNATE_EXCHANGE)?)?;
        Some(format!(
            "The alternate exchange {exchange} does not exist. Until it does, messages that match no binding are unroutable."
        ))
    } else if name == arguments::TRANSACTION_CHECK_QUEUE.name() {
        let queue = missing_queue(sources.get(arguments::TRANSACTION_CHECK_QUEUE)?)?;
        Some(format!(
            "The check queue {queue} does not exist. Until it does, nobody is asked about undecided half messages."
        ))
    } else {
        None
    }
}

/// Adds a setting to those of `configured`, which hold the values that go before it.
fn add_setting(
    settings: &mut Vec<Setting>,
    vhost: &Vhost,
    configured: Configured<'_>,
    name: String,
    value: Value<'_>,
    origin: Origin,
) {
    let is_taken = || settings.iter().any(|other| other.name == name && other.value == fields::from_value(value));
    let standing = match configured.why_unusable(&name, value) {
        Some(reason) => Standing::Ignored(reason),
        None if configured.sources.in_effect(&name) != Some(value) || is_taken() => Standing::Overridden,
        None => configured.why_ignored(&name).map_or(Standing::InEffect, Standing::Ignored),
    };
    let warning = if standing == Standing::InEffect { missing_target(vhost, &name, configured.sources) } else { None };
    settings.push(Setting { name, value: fields::from_value(value), origin, standing, warning });
}

/// `exchange` is given if `kind` is not.
fn settings(
    vhost: &Vhost,
    arguments: Table<'_>,
    applied: &Applied,
    kind: Option<QueueType>,
    exchange: Option<&ExchangeDeclaration>,
) -> Vec<Setting> {
    let definition = applied.definition();
    let configured = Configured { sources: Sources { arguments, policy: definition.view(), kind }, exchange };
    let mut settings = Vec::new();
    for (name, value) in arguments.iter() {
        add_setting(&mut settings, vhost, configured, fields::text(name), value, Origin::Argument);
    }
    for policy in [&applied.policy, &applied.operator_policy].into_iter().flatten() {
        let name = policy.name.clone();
        let origin = if policy.operator { Origin::OperatorPolicy(name) } else { Origin::Policy(name) };
        for (key, value) in policy.definition.view().iter() {
            add_setting(&mut settings, vhost, configured, argument_name(&fields::text(key)), value, origin.clone());
        }
    }
    let is_behind = |setting: &Setting| setting.standing != Standing::InEffect;
    sort_by(&mut settings, |left, right| (&left.name, is_behind(left)).cmp(&(&right.name, is_behind(right))));
    settings
}

/// A sentence for each argument that would not do what it seems to, and for each target that is missing.
pub(super) fn alteration_remarks(vhost: &Vhost, Alteration { options, applied, .. }: &Alteration) -> Vec<String> {
    let settings = settings(vhost, options.arguments.view(), applied, Some(options.kind), None);
    let notable = settings.iter().filter(|setting| setting.origin == Origin::Argument || setting.warning.is_some());
    notable.filter_map(Setting::remark).collect()
}

#[derive(Clone, Copy)]
pub struct EffectiveSettingsAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl EffectiveSettingsAdmin<'_> {
    pub fn of_queue(self, vhost: &str, name: &str) -> Result<Vec<Setting>> {
        let vhost = self.admin.visible_vhost(vhost)?;
        let queue = vhost.queue(name).map_err(|_| Error::NotFound)?;
        let mut settings = settings(&vhost, queue.arguments().view(), &queue.applied(), Some(queue.kind()), None);
        let name = arguments::DELIVERY_LIMIT.name();
        if let Some(limit) = queue.inspect(|queue| queue.settings().delivery_limit)
            && !settings.iter().any(|setting| setting.name == name && setting.standing == Standing::InEffect)
        {
            let (origin, standing) = (Origin::Default, Standing::InEffect);
            settings.push(Setting { name: name.into(), value: limit.into(), origin, standing, warning: None });
        }
        Ok(settings)
    }

    pub fn of_exchange(self, vhost: &str, name: &str) -> Result<Vec<Setting>> {
        let vhost = self.admin.visible_vhost(vhost)?;
        let exchange = vhost.exchange(name).map_err(|_| Error::NotFound)?;
        Ok(settings(&vhost, exchange.arguments.view(), &exchange.applied(), None, Some(&exchange)))
    }

    /// The type and the settings that a queue would have if it were declared so, whether or not there is one of its name.
    pub fn of_draft_queue(self, vhost: &str, name: &str, spec: &QueueSpec) -> Result<(QueueType, Vec<Setting>)> {
        let vhost = self.admin.visible_vhost(vhost)?;
        // The arguments of a form can be judged before its name has been typed.
        let declaration = spec.declaration(if name.is_empty() { "?" } else { name })?;
        let what = vhost.resource(ResourceKind::Queue, name);
        let kind = declaration.queue_type(vhost.profile().default_queue_type, &what)?;
        declaration.check_new(kind, &what)?;
        let applied = vhost.policies_for(ArgumentTarget::Queue(kind), name);
        Ok((kind, settings(&vhost, declaration.arguments.view(), &applied, Some(kind), None)))
    }

    /// As [`Self::of_draft_queue`].
    pub fn of_draft_exchange(self, vhost: &str, name: &str, spec: &ExchangeSpec) -> Result<Vec<Setting>> {
        let vhost = self.admin.visible_vhost(vhost)?;
        let declaration = spec.declaration(name)?;
        let what = vhost.resource(ResourceKind::Exchange, name);
        declaration.check_arguments(&what)?;
        Router::<u32>::new(declaration.routing(&what)?, declaration.arguments.view())?;
        let applied = vhost.policies_for(ArgumentTarget::Exchange, name);
        Ok(settings(&vhost, declaration.arguments.view(), &applied, None, Some(&declaration)))
    }

    pub fn policy_remarks(self, vhost: &str, apply_to: ApplyTo, definition: &Object) -> Result<PolicyRemarks> {
        let vhost = self.admin.visible_vhost(vhost)?;
        let definition = fields::to_table(definition)?;
        let any_exchange = ExchangeDeclaration::default();
        let queues = QueueType::ALL.into_iter().filter(|kind| apply_to.covers_queue(*kind)).map(Some);
        let kinds: Vec<_> =
            queues.chain(matches!(apply_to, ApplyTo::All | ApplyTo::Exchanges).then_some(None)).collect();
        let mut remarks = PolicyRemarks::default();
        for (key, value) in definition.view().iter() {
            let name = argument_name(&fields::text(key));
            let mut judged = Vec::new();
            for &kind in &kinds {
                let sources = Sources { arguments: Table::default(), policy: definition.view(), kind };
                let configured = Configured { sources, exchange: kind.is_none().then_some(&any_exchange) };
                let mut one = Vec::new();
                add_setting(&mut one, &vhost, configured, name.clone(), value, Origin::Default);
                judged.extend(one.pop().map(|setting| (configured.why_unusable(&name, value).is_some(), setting)));
            }
            let rank =
                |(is_unusable, setting): &(bool, Setting)| (*is_unusable, setting.standing != Standing::InEffect);
            let Some(best) = judged.into_iter().min_by_key(rank) else { continue };
            match best {
                (_, Setting { standing: Standing::Overridden, .. }) => {}
                (_, Setting { standing: Standing::InEffect, warning, .. }) => remarks.missing_targets.extend(warning),
                (true, unusable) => remarks.ignored.extend(unusable.remark()),
                (false, ignored) => {
                    remarks.ignored.extend(ignored.remark().map(|text| format!("With this policy alone, {text}")))
                }
            }
        }
        Ok(remarks)
    }

    /// A sentence for each part of a binding from `source` that does not do what it seems to. It fails if the exchange
    /// would refuse the binding.
    pub fn binding_remarks(self, vhost: &str, source: &str, spec: &BindingSpec) -> Result<Vec<String>> {
        let source = self.admin.visible_vhost(vhost)?.exchange(source)?;
        let (key, arguments) =
            (spec.routing_key.as_deref().unwrap_or_default(), fields::to_arguments(&spec.arguments)?);
        Router::<u32>::new(source.routing, source.arguments.view())?.check_binding(key.as_bytes(), arguments.view())?;
        Ok(ignored::of_binding(&source, key, arguments.view()))
    }

    /// The type that a queue gets in each virtual host that the caller may look into, unless it asks for another.
    pub fn default_queue_types(self) -> Vec<(Arc<str>, QueueType)> {
        let vhosts = self.admin.visible_vhosts(None).unwrap_or_default();
        vhosts.iter().map(|vhost| (vhost.name.clone(), vhost.profile().default_queue_type)).collect()
    }
}
