//! Combining the arguments of a queue or an exchange with its policy.

use super::spec::{ArgumentDefault, Precedence};
use super::typed::{Argument, FromArgument};
use super::{ArgumentSpec, ArgumentTarget, QueueType, find};
use crate::message::{Table, Value};

/// The two places that a setting of a queue or an exchange can come from.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub arguments: Table<'a>,
    /// The definitions of its policy and its operator policy, merged.
    pub policy: Table<'a>,
    /// The type of the queue, or `None` for an exchange.
    pub kind: Option<QueueType>,
}

impl<'a> Sources<'a> {
    /// The value that is in effect, if the declaration or the policy gives one.
    pub fn get<T: FromArgument>(self, argument: Argument<T>) -> Option<T> {
        T::from_argument(argument.spec.kind, self.winner(argument.spec)?)
    }

    /// As [`Self::get`], but falls back on the default in the table, and then on that of the type.
    pub fn get_or_default<T: FromArgument + Default>(self, argument: Argument<T>) -> T {
        let value = self.winner(argument.spec).or_else(|| self.default_of(argument.spec));
        value.and_then(|value| T::from_argument(argument.spec.kind, value)).unwrap_or_default()
    }

    /// Whether the declaration or the policy gives a valid value.
    pub fn has<T>(self, argument: Argument<T>) -> bool {
        self.winner(argument.spec).is_some()
    }

    /// The value that is in effect for any name, known or not. This is for showing settings to an operator.
    pub fn in_effect(self, name: &str) -> Option<Value<'a>> {
        match find(name) {
            Some(spec) => self.winner(spec),
            None => self.arguments.get(name),
        }
    }

    /// The valid value that goes before the others. A value that the queue's type does not take is ignored.
    fn winner(self, spec: &ArgumentSpec) -> Option<Value<'a>> {
        if self.kind.is_some_and(|kind| spec.is_for_other_queues(kind)) {
            return None;
        }
        let target = self.kind.map_or(ArgumentTarget::Exchange, ArgumentTarget::Queue);
        let from_plugin_key = if spec.plugin_key_on.contains(&target) { self.policy.get(spec.name) } else { None };
        let from_argument = self.arguments.get(spec.name).filter(|_| !spec.is_for_policies_alone());
        let from_policy = spec.policy_key().and_then(|key| self.policy.get(key));

        let given = [from_plugin_key, from_argument, from_policy].into_iter().flatten();
        let mut valid = given.filter(|value| spec.kind.check(*value).is_ok());
        match spec.precedence {
            Precedence::LowerWins => valid.min_by_key(|value| spec.kind.number(*value).unwrap_or(u64::MAX)),
            Precedence::PolicyWinsOnQuorum if self.kind == Some(QueueType::Quorum) => valid.next_back(),
            Precedence::PolicyWinsOnQuorum | Precedence::ArgumentWins | Precedence::PolicyOnly => valid.next(),
        }
    }

    fn default_of(self, spec: &ArgumentSpec) -> Option<Value<'a>> {
        match spec.default {
            ArgumentDefault::OnQuorum(value) if self.kind == Some(QueueType::Quorum) => Some(value),
            _ => spec.default_value(),
        }
    }
}
