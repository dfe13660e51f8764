//! The typed key of an argument, and the types that values are read as.

use std::marker::PhantomData;

use super::parse::{parse_delays, parse_flag};
use super::{ArgumentError, ArgumentKind, ArgumentSpec, QueueType};
use crate::message::{Table, Value};
use crate::resource::Resource;
use crate::time::Millis;

/// Names a row of the table whose value is read as a `T`.
///
/// Its methods look only at one table of arguments. To take policies into account, use [`super::Sources`].
pub struct Argument<T> {
    pub spec: &'static ArgumentSpec,
    value_type: PhantomData<T>,
}

impl<T> Argument<T> {
    pub(super) const fn new(spec: &'static ArgumentSpec) -> Self {
        Self { spec, value_type: PhantomData }
    }

    #[inline]
    pub const fn name(&self) -> &'static str {
        self.spec.name
    }

    /// Its value as the client sent it, unchecked.
    #[inline]
    pub fn raw<'a>(&self, arguments: Table<'a>) -> Option<Value<'a>> {
        arguments.get(self.name())
    }

    /// Its value as the client sent it, or an error if that is invalid. `what` names its owner in the error.
    pub fn checked<'a>(&self, arguments: Table<'a>, what: &Resource) -> Result<Option<Value<'a>>, ArgumentError> {
        let Some(value) = self.raw(arguments) else { return Ok(None) };
        self.spec.kind.check(value).map_err(|problem| problem.of(self.name(), what))?;
        Ok(Some(value))
    }
}

impl<T: FromArgument> Argument<T> {
    /// Its value, if it has a valid one.
    pub fn get(&self, arguments: Table<'_>) -> Option<T> {
        let value = self.raw(arguments)?;
        self.spec.kind.check(value).ok()?;
        T::from_argument(self.spec.kind, value)
    }

    /// Its value, or an error if that is invalid. `what` names its owner in the error.
    pub fn try_get(&self, arguments: Table<'_>, what: &Resource) -> Result<Option<T>, ArgumentError> {
        Ok(self.checked(arguments, what)?.and_then(|value| T::from_argument(self.spec.kind, value)))
    }
}

/// A type that an argument can be read as.
pub trait FromArgument: Sized {
    /// `value` has passed the check of `kind`.
    fn from_argument(kind: ArgumentKind, value: Value<'_>) -> Option<Self>;
}

impl FromArgument for bool {
    fn from_argument(_: ArgumentKind, value: Value<'_>) -> Option<Self> {
        parse_flag(value)
    }
}

impl FromArgument for i64 {
    fn from_argument(_: ArgumentKind, value: Value<'_>) -> Option<Self> {
        value.as_integer()
    }
}

impl FromArgument for u64 {
    fn from_argument(kind: ArgumentKind, value: Value<'_>) -> Option<Self> {
        kind.number(value)
    }
}

impl FromArgument for Millis {
    fn from_argument(kind: ArgumentKind, value: Value<'_>) -> Option<Self> {
        kind.number(value).map(Self::new)
    }
}

impl FromArgument for Vec<Millis> {
    fn from_argument(_: ArgumentKind, value: Value<'_>) -> Option<Self> {
        parse_delays(value)
    }
}

impl FromArgument for Box<str> {
    fn from_argument(_: ArgumentKind, value: Value<'_>) -> Option<Self> {
        value.as_str().map(Self::from)
    }
}

impl FromArgument for Box<[u8]> {
    fn from_argument(_: ArgumentKind, value: Value<'_>) -> Option<Self> {
        value.as_text().map(Self::from)
    }
}

impl FromArgument for QueueType {
    fn from_argument(_: ArgumentKind, value: Value<'_>) -> Option<Self> {
        Self::from_name(value.as_str()?)
    }
}

/// How often a message may be requeued. `None` means without limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeliveryLimit(pub Option<u64>);

impl FromArgument for DeliveryLimit {
    fn from_argument(kind: ArgumentKind, value: Value<'_>) -> Option<Self> {
        Some(Self(kind.number(value)))
    }
}

/// Defines an enum for an argument whose value is one of several words.
macro_rules! word_enum {
    ($(#[$attribute:meta])* pub enum $name:ident { $($(#[$marker:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$marker])* $variant,)* }

        impl $name {
            pub(super) const WORDS: &[&str] = &[$($word),*];
        }

        impl FromArgument for $name {
            fn from_argument(_: ArgumentKind, value: Value<'_>) -> Option<Self> {
                match value.as_str()? {
                    $($word => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

word_enum! {
    /// What a full queue does with one more message.
    #[derive(Default)]
    pub enum Overflow {
        #[default]
        DropHead = "drop-head",
        RejectPublish = "reject-publish",
        RejectPublishDlx = "reject-publish-dlx",
    }
}

word_enum! {
    pub enum DeadLetterStrategy {
        AtMostOnce = "at-most-once",
        AtLeastOnce = "at-least-once",
    }
}

word_enum! {
    pub enum QueueMode {
        Default = "default",
        Lazy = "lazy",
    }
}

word_enum! {
    /// Which requeued messages wait before they are delivered again.
    pub enum RetryType {
        All = "all",
        Failed = "failed",
        Returned = "returned",
        Disabled = "disabled",
    }
}
