//! The arguments of queues, exchanges, consumers and bindings, and the policy keys that stand for them.
//!
//! `table.rs` has one row for each argument. The rows decide how declarations and policies are checked, which policies
//! match a queue, and whether an argument or a policy wins. The console's forms and `docs/arguments.md` are made from
//! them too.
//!
//! Each row also defines a typed key, such as [`MESSAGE_TTL`]. [`Sources::get`] takes a key and returns the value that
//! is in effect, so no other code looks an argument up by its name.

mod declaration;
mod error;
mod kind;
mod parse;
mod policy;
mod queue_type;
mod sources;
mod spec;
mod table;
#[cfg(test)]
mod tests;
mod typed;

pub use declaration::{check_consumer, check_equivalent, check_exchange, check_queue, check_same, queue_type};
pub use error::{ArgumentError, ShownValue, ValueProblem};
pub use kind::{ArgumentKind, MAX_TIME, UNLIMITED};
pub use parse::{any_number, parse_age, parse_delays};
pub use policy::{PolicyDefinition, PolicyKeyError, check_policy_key};
pub use queue_type::QueueType;
pub use sources::Sources;
pub use spec::{ArgumentSpec, ArgumentTarget, ArgumentTopic};
pub use table::*;
pub use typed::{DeadLetterStrategy, DeliveryLimit, Overflow, QueueMode, RetryType};

/// The row of the argument that has this name.
pub fn find(name: &str) -> Option<&'static ArgumentSpec> {
    ALL_ARGUMENTS.iter().copied().find(|spec| spec.name == name)
}
