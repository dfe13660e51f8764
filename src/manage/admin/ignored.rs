//! Why a setting that was accepted has no effect.

use super::error_text::{of_value_problem, titled};
use crate::arguments::{
    self, ArgumentTarget, ArgumentTopic, DeadLetterStrategy, Overflow, QueueType, RetryType, Sources,
};
use crate::exchange::ExchangeType;
use crate::message::{Table, Value};
use crate::queue::{Settings, dedup};
use crate::vhost::{ExchangeDeclaration, HostedExchange};

/// Each of these arguments does nothing unless one of the others is set, and is not false.
const NEEDS: &[(&str, &[&str])] = &[
    (arguments::DEAD_LETTER_ROUTING_KEY.name(), &[arguments::DEAD_LETTER_EXCHANGE.name()]),
    (arguments::DEAD_LETTER_STRATEGY.name(), &[arguments::DEAD_LETTER_EXCHANGE.name()]),
    (arguments::DELAYED_RETRY_MAX.name(), &[arguments::DELAYED_RETRY_MIN.name()]),
    (arguments::GROUP_HEADER.name(), &[arguments::MESSAGE_GROUPS.name()]),
    (arguments::GROUP_CONCURRENCY.name(), &[arguments::MESSAGE_GROUPS.name()]),
    (arguments::GROUP_RATE.name(), &[arguments::MESSAGE_GROUPS.name()]),
    (arguments::DELIVERY_RATE_INTERVAL.name(), &[arguments::DELIVERY_RATE.name(), arguments::GROUP_RATE.name()]),
    (arguments::TRANSACTION_TIMEOUT.name(), &[arguments::TRANSACTION_CHECK_QUEUE.name()]),
    (arguments::TRANSACTION_CHECK_INTERVAL.name(), &[arguments::TRANSACTION_CHECK_QUEUE.name()]),
    (arguments::TRANSACTION_CHECK_LIMIT.name(), &[arguments::TRANSACTION_CHECK_QUEUE.name()]),
];

fn needs(names: &[&str]) -> String {
    format!("it needs {}", names.iter().map(|name| titled(name)).collect::<Vec<_>>().join(" or "))
}

/// A queue or an exchange, with where its settings come from.
#[derive(Clone, Copy)]
pub struct Configured<'a> {
    pub sources: Sources<'a>,
    /// `None` for a queue.
    pub exchange: Option<&'a ExchangeDeclaration>,
}

impl Configured<'_> {
    /// Why this value can never count here, whatever else is set.
    pub fn why_unusable(self, name: &str, value: Value<'_>) -> Option<String> {
        let Some(spec) = arguments::find(name) else { return Some("Leveret has no argument of this name".into()) };
        match self.sources.kind {
            None if !spec.is_for(ArgumentTarget::Exchange) => Some("an exchange does not take it".into()),
            Some(kind) if !spec.is_for(ArgumentTarget::Queue(kind)) => {
                Some(format!("a {} queue does not take it", kind.name()))
            }
            _ if spec.topic == ArgumentTopic::NoEffect => {
                Some("Leveret accepts it only so that programs written for RabbitMQ work".into())
            }
            _ => spec.kind.check(value).err().map(|problem| of_value_problem(&problem)),
        }
    }

    /// Why the value that goes before all others still has no effect.
    pub fn why_ignored(self, name: &str) -> Option<String> {
        let is_set = |name: &&str| self.sources.in_effect(name).is_some_and(|value| value != Value::Bool(false));
        if let Some((_, needed)) = NEEDS.iter().find(|(each, needed)| *each == name && !needed.iter().any(is_set)) {
            return Some(needs(needed));
        }
        let own = match (self.exchange, self.sources.kind) {
            (Some(exchange), _) => self.of_exchange(name, exchange),
            (None, kind) => self.of_queue(name, kind.unwrap_or_default()),
        };
        own.or_else(|| self.of_deduplication(name))
    }

    fn of_queue(self, name: &str, kind: QueueType) -> Option<String> {
        let sources = self.sources;
        let settings = Settings::new(kind, sources.arguments, sources.policy);
        let keeps_dead_letters = settings.dead_letter.as_ref().is_some_and(|target| target.at_least_once);
        if name == arguments::OVERFLOW.name() {
            if sources.get(arguments::OVERFLOW) != Some(settings.overflow) {
                return Some(
                    "a quorum queue does not implement reject-publish-dlx, and drops its oldest message when full"
                        .into(),
                );
            }
            let matters = keeps_dead_letters || settings.max_length.is_some() || settings.max_bytes.is_some();
            (!matters).then(|| needs(&[arguments::MAX_LENGTH.name(), arguments::MAX_LENGTH_BYTES.name()]))
        } else if name == arguments::DEAD_LETTER_STRATEGY.name() {
            let is_asked = sources.get(arguments::DEAD_LETTER_STRATEGY) == Some(DeadLetterStrategy::AtLeastOnce);
            (is_asked && settings.overflow != Overflow::RejectPublish).then(|| {
                format!(
                    "{} to be reject-publish, so dead letters are sent at most once",
                    needs(&[arguments::OVERFLOW.name()])
                )
            })
        } else {
            self.of_retries(name)
        }
    }

    fn of_retries(self, name: &str) -> Option<String> {
        let [kind, step, max, delays] = [
            arguments::DELAYED_RETRY_TYPE.name(),
            arguments::DELAYED_RETRY_MIN.name(),
            arguments::DELAYED_RETRY_MAX.name(),
            arguments::RETRY_DELAYS.name(),
        ];
        let retry_type = self.sources.get(arguments::DELAYED_RETRY_TYPE);
        let has_delays = self.sources.has(arguments::RETRY_DELAYS);
        let is_step = name == step || name == max;
        match retry_type {
            Some(RetryType::Disabled) => (is_step || name == delays).then(|| format!("{} is disabled", titled(kind))),
            _ if is_step && has_delays => Some(format!("{} is used in its place", titled(delays))),
            None if is_step => Some(needs(&[kind])),
            _ if name == kind && !has_delays && !self.sources.has(arguments::DELAYED_RETRY_MIN) => {
                Some(needs(&[step, delays]))
            }
            _ => None,
        }
    }

    fn of_exchange(self, name: &str, exchange: &ExchangeDeclaration) -> Option<String> {
        let has_delayed_type = &*exchange.type_name == ExchangeDeclaration::DELAYED_TYPE;
        let routes_as = self.sources.get(arguments::DELAYED_TYPE).filter(|_| has_delayed_type);
        let hashes = routes_as.as_ref().unwrap_or(&exchange.type_name).as_ref() == ExchangeType::ConsistentHash.name();
        let reason = if name == arguments::DELAYED_TYPE.name() && !has_delayed_type {
            "only an exchange of the type x-delayed-message reads it"
        } else if name == arguments::DELAYED_EXCHANGE.name()
            && has_delayed_type
            && self.sources.get(arguments::DELAYED_EXCHANGE) == Some(false)
        {
            "an exchange of the type x-delayed-message always schedules"
        } else if [arguments::HASH_HEADER.name(), arguments::HASH_PROPERTY.name()].contains(&name) && !hashes {
            "only a consistent-hash exchange reads it"
        } else if name == arguments::ALTERNATE_EXCHANGE.name()
            && self.sources.get(arguments::ALTERNATE_EXCHANGE)?.is_empty()
        {
            "the default exchange cannot be an alternate exchange"
        } else {
            return None;
        };
        Some(reason.into())
    }

    fn of_deduplication(self, name: &str) -> Option<String> {
        arguments::find(name).filter(|spec| spec.topic == ArgumentTopic::Deduplication)?;
        let sources = self.sources;
        let switch = arguments::MESSAGE_DEDUPLICATION.name();
        let bounds = [arguments::CACHE_TTL.name(), arguments::CACHE_SIZE.name()];
        let is_on = match self.exchange {
            Some(exchange) => exchange.deduplicates(sources),
            None => sources.get_or_default(arguments::MESSAGE_DEDUPLICATION),
        };
        if !is_on {
            (name != switch).then(|| needs(&[switch]))
        } else if !dedup::Rule::new(sources).follows_message() {
            None
        } else if self.exchange.is_some() {
            Some(format!("on an exchange {}", needs(&bounds)))
        } else {
            bounds.contains(&name).then(|| format!("on a queue {}", needs(&[arguments::DEDUPLICATE_BY.name()])))
        }
    }
}

/// A sentence for each part of a binding that its exchange does not look at.
pub fn of_binding(source: &HostedExchange, key: &str, arguments: Table<'_>) -> Vec<String> {
    let kind = source.routing;
    let mut remarks = Vec::new();
    if !key.is_empty() && matches!(kind, ExchangeType::Fanout | ExchangeType::Headers | ExchangeType::ModulusHash) {
        remarks.push(format!("The routing key is ignored: a {} exchange does not compare it.", kind.name()));
    } else if kind == ExchangeType::Direct
        && !source.name.is_empty()
        && key.split('.').any(|word| word == "*" || word == "#")
    {
        remarks.push("A direct exchange has no wildcards, so only this exact key matches.".into());
    }
    let mode = arguments::HEADER_MATCH.raw(arguments);
    let compares_x = mode.and_then(|mode| mode.as_str()).is_some_and(|mode| mode.ends_with("-with-x"));
    let filters = [arguments::FILTER_SELECTOR.name(), arguments::FILTER_TAGS.name(), arguments::FILTER_SQL.name()];
    let is_ignored = |name: &str| match kind {
        _ if filters.contains(&name) => false,
        ExchangeType::JmsTopic => !name.starts_with("rjms_"),
        ExchangeType::Headers => name.starts_with("x-") && name != arguments::HEADER_MATCH.name() && !compares_x,
        _ => true,
    };
    let names: Vec<_> =
        arguments.iter().map(|(name, _)| String::from_utf8_lossy(name)).filter(|name| is_ignored(name)).collect();
    if !names.is_empty() {
        let reason = match kind {
            ExchangeType::Headers => "names that begin with x- are compared only with all-with-x or any-with-x",
            _ => "only a headers exchange compares headers",
        };
        remarks.push(format!(
            "{} {} ignored: {reason}.",
            names.join(", "),
            if names.len() == 1 { "is" } else { "are" }
        ));
    }
    let selector = arguments::FILTER_SELECTOR.raw(arguments).and_then(|selector| selector.as_str());
    remarks
        .extend(selector.and_then(crate::selector::missing_quotes).map(|remark| format!("In the selector, {remark}.")));
    remarks
}
