//! What a publish did, or would do, as the API and the console show it.

use serde::{Deserialize, Serialize};

use super::sort::sort_by;
use crate::message::Message;
use crate::queue::Reception;
use crate::vhost::{ExchangeAction, ExchangeOutcome, ExchangeSettings, HostedExchange, PublishReport, QueueOutcome};

/// A header that asks for something that did not happen.
#[derive(Debug, Serialize, Deserialize)]
pub struct IgnoredHeader {
    pub name: String,
    pub reason: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PublishOutcomeView {
    /// As in RabbitMQ: a publisher with the `mandatory` flag would not get the message back.
    pub routed: bool,
    /// A publisher would get a nack.
    pub refused: bool,
    /// In order of name.
    pub queues: Vec<QueueOutcome>,
    pub exchanges: Vec<ExchangeOutcome>,
    pub ignored_headers: Vec<IgnoredHeader>,
}

impl PublishOutcomeView {
    /// `exchange` is the one that `message` is published to.
    pub(super) fn new(report: PublishReport, message: &Message, exchange: &HostedExchange) -> Self {
        let PublishReport { mut queues, exchanges } = report;
        sort_by(&mut queues, |one, other| one.name.cmp(&other.name));
        let is_taken = exchanges.iter().any(|each| !matches!(each.action, ExchangeAction::Unmatched { .. }));
        let settings = ExchangeSettings::new(exchange, &exchange.applied());
        Self {
            routed: is_taken || !queues.is_empty(),
            refused: queues.iter().any(|each| matches!(each.outcome, Reception::Refused | Reception::DeadLettered)),
            ignored_headers: if is_taken { Vec::new() } else { ignored_headers(message, &settings) },
            queues,
            exchanges,
        }
    }
}

/// For a message that no exchange has held.
fn ignored_headers(message: &Message, settings: &ExchangeSettings) -> Vec<IgnoredHeader> {
    let not_delayed = |unusable| if settings.delays { unusable } else { "the exchange does not schedule messages" };
    let not_held = match settings.check_back {
        Some(_) => "the exchange holds no half message with that x-transaction-id",
        None => "the exchange has no check queue, so it does not hold half messages",
    };
    let reasons = [
        ("x-deliver-at", not_delayed("it is not a time in the future")),
        ("x-delay", not_delayed("it is not a number of milliseconds above 0")),
        ("x-delay-level", not_delayed("another header sets the time")),
        ("x-transaction", not_held),
    ];
    let given = reasons.into_iter().filter(|(name, _)| message.properties().header(name).is_some());
    given.map(|(name, reason)| IgnoredHeader { name: name.into(), reason: reason.into() }).collect()
}
