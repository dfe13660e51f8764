//! The pages, each with the actions of its forms.

pub mod alter;
mod attention;
pub mod audit;
pub mod bindings;
mod browse;
pub mod channels;
pub mod connections;
pub mod consumers;
mod dead_letters;
pub mod definitions;
pub mod exchange;
pub mod exchanges;
pub mod held;
pub mod limits;
pub mod links;
pub mod login;
pub mod migration;
pub mod moves;
pub mod nodes;
pub mod overview;
pub mod permissions;
pub mod policies;
pub mod problem;
pub mod publish;
pub mod queue;
pub mod queues;
mod references;
pub mod topology;
mod unacked;
pub mod users;
pub mod vhosts;
mod waits;

use super::url::Url;
use super::visit::ActionReply;
use crate::manage::admin::{DeclareOutcome, Error, Result};

/// The answer to a declaration, which leads to what was declared.
fn declared(outcome: DeclareOutcome, kind: &str, name: &str, url: &Url) -> ActionReply {
    match outcome {
        DeclareOutcome::Created => ActionReply::new(format!("Created the {kind} {name}.")),
        DeclareOutcome::Existed => ActionReply::warning(format!("The {kind} {name} was there already.")),
    }
    .then(url)
}

/// Keeps a form that adds something from replacing another of the same name. `found` is the look-up of that name.
fn require_new<T>(found: Result<T>, kind: &str, name: &str) -> Result<()> {
    if found.is_ok() { Err(Error::Invalid(format!("There is a {kind} named {name} already."))) } else { Ok(()) }
}

/// The words of a field that lists them with commas.
fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(',').map(str::trim).filter(|word| !word.is_empty()).map(String::from)
}
