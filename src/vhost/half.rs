//! Half messages: an exchange holds a message until it is told to commit it or roll it back, and
//! asks through a check queue if it is told nothing.
//!
//! On the exchange's shelf a half message is the number of checks so far and then the message,
//! labelled with its id and due at its next check. A parked one is never due.

use std::sync::Arc;

use super::hosted_queue::RELEASE_SLICE;
use super::intercept::Stage;
use super::{Change, HostedExchange, Result, Services, Vhost, unreadable};
use crate::codec::{ProtocolError, Reader, Value};
use crate::message::{Message, Millis};
use crate::queue::{Admission, Sources};
use crate::store::Held;

const VERB: &str = "x-transaction";
const ID: &str = "x-transaction-id";
const PARKED: Millis = Millis::MAX;

#[derive(Debug)]
pub struct CheckBack {
    pub queue: Box<str>,
    pub timeout: Millis,
    interval: Millis,
    limit: u64,
}

impl CheckBack {
    pub fn new(sources: Sources<'_>) -> Option<Self> {
        Some(Self {
            queue: sources.text("x-transaction-check-queue")?.into(),
            timeout: sources.number("x-transaction-timeout").unwrap_or(6_000) + 1,
            interval: sources.number("x-transaction-check-interval").unwrap_or(30_000),
            limit: sources.number("x-transaction-check-limit").unwrap_or(15),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Commit,
    Rollback,
}

impl Decision {
    /// The message to route, if any.
    pub(super) fn apply(self, held: &HalfMessage) -> Option<Message> {
        (self == Self::Commit).then(|| held.message.without_header(VERB))
    }
}

pub(super) enum Verb {
    Prepare,
    Decide(Decision),
}

/// What a message asks for, and of which transaction. An ordinary message asks for nothing.
pub(super) fn instruction(message: &Message) -> Result<Option<(Verb, &[u8])>> {
    let invalid = |name, expected| ProtocolError::precondition(format!("invalid header '{name}': expected {expected}"));
    let verb = match message.properties().header(VERB) {
        None => return Ok(None),
        Some(Value::Text(b"prepare")) => Verb::Prepare,
        Some(Value::Text(b"commit")) => Verb::Decide(Decision::Commit),
        Some(Value::Text(b"rollback")) => Verb::Decide(Decision::Rollback),
        Some(_) => return Err(invalid(VERB, "prepare, commit or rollback")),
    };
    let id = id_of(message).filter(|id| !id.is_empty()).ok_or_else(|| invalid(ID, "a string that is not empty"))?;
    Ok(Some((verb, id)))
}

pub(super) fn is_instruction(message: &Message) -> bool {
    message.properties().header(VERB).is_some()
}

fn id_of(message: &Message) -> Option<&[u8]> {
    message.properties().header(ID)?.as_text()
}

#[derive(Clone, Debug)]
pub struct HalfMessage {
    pub message: Message,
    pub checks: u64,
    pub parked: bool,
}

impl HalfMessage {
    fn decode(held: &Held) -> Self {
        let checks = Reader::new(&held.value).u64().unwrap_or(0);
        Self { message: Message::from_bytes(held.value.slice(8..)), checks, parked: held.due() == PARKED }
    }

    pub fn id(&self) -> &[u8] {
        id_of(&self.message).unwrap_or_default()
    }
}

impl HostedExchange {
    /// Holds a half message, unless one with its id is held already.
    pub(super) fn prepare(
        self: &Arc<Self>,
        services: &Services,
        id: &[u8],
        message: &Message,
        first_check: Millis,
    ) -> Result<()> {
        let prepared = self.with_holdings(services, |holdings| {
            if holdings.half.find(&services.store, id).map_err(unreadable)?.is_empty() {
                holdings.half.hold(&services.store, first_check, Some(id), &[&0u64.to_be_bytes(), message.bytes()]);
            }
            Ok(())
        });
        prepared.unwrap_or(Ok(()))
    }

    pub(super) fn take_half(self: &Arc<Self>, services: &Services, id: &[u8]) -> Result<Option<HalfMessage>> {
        let taken = self.with_holdings(services, |holdings| {
            let found = holdings.half.find(&services.store, id).map_err(unreadable)?.pop();
            Ok(found
                .inspect(|held| _ = holdings.half.remove(&services.store, held))
                .map(|held| HalfMessage::decode(&held)))
        });
        taken.unwrap_or(Ok(None))
    }
}

impl Vhost {
    /// An exchange's half messages, in the order of their next checks; the parked ones come last.
    pub fn half_messages(
        &self,
        exchange: &Arc<HostedExchange>,
        offset: usize,
        count: usize,
    ) -> Result<Vec<HalfMessage>> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        let listed = exchange.with_holdings(&self.services, |holdings| {
            holdings.half.visit(&self.services.store, offset, |held| {
                bytes += held.value.len();
                found.push(HalfMessage::decode(&held));
                found.len() < count && bytes < super::MAX_SHOWN_BYTES
            })
        });
        found.truncate(count);
        listed.transpose().map_err(unreadable).map(|_| found)
    }
}

impl Change<'_> {
    /// Answers for a half message. Returns whether it was held.
    pub fn resolve_transaction(
        &mut self,
        exchange: &Arc<HostedExchange>,
        id: &[u8],
        decision: Decision,
    ) -> Result<bool> {
        let services = &self.vhost.services;
        self.enter();
        let Some(held) = exchange.take_half(services, id)? else { return Ok(false) };
        self.release(exchange, decision.apply(&held).into_iter().collect(), Stage::Deduplication);
        self.recorded(services.store.latest());
        Ok(true)
    }

    /// Asks about the half messages that are due for it, and parks those that have been asked about enough.
    pub(super) fn check_back(&mut self, exchange: &Arc<HostedExchange>) -> crate::store::Result<()> {
        let (vhost, store, now) = (self.vhost, &self.vhost.services.store, self.now);
        let Some(settings) = vhost.topology.read().exchanges.get(&exchange.id).map(|node| node.settings.clone()) else {
            return Ok(());
        };
        // With check-back switched off by a policy change, what is held is parked for an operator.
        let (interval, limit) =
            settings.check_back.as_ref().map_or((0, 0), |check_back| (check_back.interval, check_back.limit));
        let mut questions = Vec::new();
        let checked = exchange.with_holdings(&vhost.services, |holdings| {
            for mut half in holdings.half.take_due(store, now, RELEASE_SLICE)?.iter().map(HalfMessage::decode) {
                if half.checks < limit {
                    half.checks += 1;
                    let headers = half
                        .message
                        .properties()
                        .headers()
                        .retaining(|name| name != VERB.as_bytes() && name != b"x-transaction-checks");
                    let headers = headers
                        .with(VERB, Value::text("check"))
                        .with("x-transaction-checks", Value::I64(half.checks as i64));
                    questions.push(half.message.with_headers(headers.view()));
                }
                let next = if half.checks < limit { now + interval } else { PARKED };
                holdings.half.hold(store, next, Some(half.id()), &[&half.checks.to_be_bytes(), half.message.bytes()]);
            }
            Ok(())
        });
        if let Some(check_back) = settings.check_back.as_ref().filter(|_| !questions.is_empty()) {
            let admission = Admission { after_commit: true, ..Admission::default() };
            match vhost.queue(&check_back.queue) {
                Ok(queue) => drop(self.with(&queue, |queue, turn| {
                    questions.into_iter().for_each(|question| _ = queue.enqueue(question, admission, turn))
                })),
                Err(_) => {
                    tracing::warn!(
                        exchange = &*exchange.name,
                        queue = &*check_back.queue,
                        "the check queue does not exist"
                    )
                }
            }
        }
        checked.unwrap_or(Ok(()))
    }
}
