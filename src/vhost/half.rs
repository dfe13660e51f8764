//! Half messages: an exchange holds a message until it is told to commit it or roll it back, and
//! asks through a check queue if it is told nothing.
//!
//! On the exchange's shelf a half message is the number of checks so far and then the message,
//! labelled with its id and due at its next check. A parked one is never due.

use std::sync::Arc;

use bytes::Bytes;

use super::hosted_queue::RELEASE_SLICE;
use super::intercept::Stage;
use super::plan::PublishOptions;
use super::publish::Effort;
use super::scheduled::Release;
use super::{BUSY_PAUSE, HostedExchange, MessageError, Publication, Result, Vhost};
use crate::message::{Message, Value};
use crate::queue::{Admission, Admitted, DropCause, Dropped, Overflow, Sources};
use crate::services::Services;
use crate::store::{self, Held, Packed, ShelfCursor};
use crate::sys::blocking::in_place;
use crate::time::{Deadline, Millis};
use crate::wire::Reader;

const VERB: &str = "x-transaction";
const ID: &str = "x-transaction-id";
const PARKED: Deadline = Deadline::NEVER;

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
            timeout: sources.span("x-transaction-timeout").unwrap_or(Millis::from_secs(6)) + Millis::TICK,
            interval: sources.span("x-transaction-check-interval").unwrap_or(Millis::from_secs(30)),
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
    pub(super) fn apply(self, held: &Message) -> Option<Message> {
        (self == Self::Commit).then(|| held.without_header(VERB))
    }
}

pub(super) enum Verb {
    Prepare,
    Decide(Decision),
}

/// What a message asks for, and of which transaction. An ordinary message asks for nothing.
pub(super) fn instruction(message: &Message) -> Result<Option<(Verb, &[u8])>> {
    let invalid = |name, expected| MessageError::InvalidHeader { name, expected };
    let verb = match message.properties().header(VERB) {
        None => return Ok(None),
        Some(Value::Text(b"prepare")) => Verb::Prepare,
        Some(Value::Text(b"commit")) => Verb::Decide(Decision::Commit),
        Some(Value::Text(b"rollback")) => Verb::Decide(Decision::Rollback),
        Some(_) => return Err(invalid(VERB, "prepare, commit or rollback").into()),
    };
    let id = id_of(message).filter(|id| !id.is_empty()).ok_or_else(|| invalid(ID, "a string that is not empty"))?;
    Ok(Some((verb, id)))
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
    pub(super) fn pack(message: &Message, checks: u64) -> Packed {
        Packed::new(id_of(message), &[&checks.to_be_bytes(), message.bytes()])
    }

    /// The copy that asks about it for the `checks`th time.
    fn question(&self) -> Message {
        let headers = self.message.properties().headers();
        let headers = headers
            .retaining(|name| name != VERB.as_bytes() && name != b"x-transaction-checks")
            .with(VERB, Value::text("check"))
            .with("x-transaction-checks", Value::I64(self.checks as i64));
        self.message.with_headers(headers.view())
    }

    pub(super) fn decode(held: &Held) -> Self {
        Self::from_value(&held.value, held.due().deadline() == PARKED)
    }

    fn from_value(value: &Bytes, parked: bool) -> Self {
        Self { message: Message::from_bytes(value.slice(8..)), checks: Reader::new(value).u64().unwrap_or(0), parked }
    }

    pub fn id(&self) -> &[u8] {
        id_of(&self.message).unwrap_or_default()
    }
}

impl HostedExchange {
    /// Call it with the interception lock held, which keeps the answer true.
    pub(super) fn find_half(self: &Arc<Self>, services: &Services, id: &[u8]) -> Result<Option<Held>> {
        let found = self.with_held(services, |held_messages| held_messages.half.find(&services.store, id));
        Ok(found.transpose()?.and_then(|mut all| all.pop()))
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
        let reader = exchange.with_held(&self.services, |held_messages| held_messages.half.reader());
        let Some(mut cursor) = reader.map(ShelfCursor::new) else { return Ok(Vec::new()) };
        let (mut found, mut bytes) = (Vec::new(), 0);
        for position in 0..offset.saturating_add(count) {
            cursor.next_due(&self.services.store)?;
            let Some(held) = cursor.take().filter(|_| bytes < super::MAX_SHOWN_BYTES) else { break };
            if position >= offset {
                bytes += held.value.len();
                found.push(HalfMessage::decode(&held));
            }
        }
        Ok(found)
    }

    /// Answers for a half message. Returns whether it was held.
    pub fn resolve_transaction(&self, exchange: &Arc<HostedExchange>, id: &[u8], decision: Decision) -> Result<bool> {
        let services = &self.services;
        loop {
            let mut change = self.change();
            change.await_interception();
            let Some(held) = exchange.find_half(services, id)? else { return Ok(false) };
            let message = decision.apply(&HalfMessage::decode(&held).message);
            let mut batch: Vec<_> = message.into_iter().map(Publication::released).collect();
            let options = PublishOptions::after(exchange, Stage::Deduplication);
            if change.route(&mut batch, options, Effort::AtLeastOne)? == batch.len() {
                change.enter();
                change.count_unrouted(&batch);
                services.drops.count(DropCause::RolledBack, u64::from(decision == Decision::Rollback));
                exchange.with_held(services, |held_messages| held_messages.half.remove(&services.store, &held));
                return Ok(true);
            }
            drop(change);
            in_place(|| crate::sys::thread::sleep(BUSY_PAUSE));
        }
    }

    /// Asks about the half messages that are due for it, and parks those that have been asked about enough.
    pub(super) fn check_back(&self, exchange: &Arc<HostedExchange>) -> store::Result<Release> {
        let (services, store) = (&self.services, &self.services.store);
        let mut change = self.change();
        let now = change.now;
        let is_due = exchange.with_held(services, |held| held.half.next_due() <= now);
        if is_due != Some(true) {
            return Ok(Release::Done);
        } else if !change.lock_interception() {
            return Ok(Release::Busy);
        }
        let found = exchange
            .with_held(services, |held| (held.half.due(store, now.into(), RELEASE_SLICE / 2), held.settings.clone()));
        let Some((due, settings)) = found else { return Ok(Release::Done) };
        let mut due = due?;
        // With check-back switched off by a policy change, what is held is parked for an operator.
        let check_back = settings.check_back.as_ref();
        let (interval, limit) =
            check_back.map_or((Millis::ZERO, 0), |check_back| (check_back.interval, check_back.limit));
        let Some(topology) = self.try_topology() else { return Ok(Release::Busy) };
        let queue = check_back.and_then(|check_back| topology.queue(&check_back.queue).cloned());
        drop(topology);

        let (mut questions, mut held_again) = (Vec::new(), Vec::new());
        for held in &mut due.values {
            let HalfMessage { message, checks, .. } = HalfMessage::decode(held);
            let (is_asked, checks) = (checks < limit, checks + u64::from(checks < limit));
            let packed = HalfMessage::pack(&message, checks);
            // A large message is in memory at most twice, if this copy goes before the question is made.
            drop((message, std::mem::take(&mut held.value)));
            if is_asked {
                questions.push(HalfMessage::from_value(&packed.value(), false).question());
            }
            held_again.push((if checks < limit { now + interval } else { PARKED }, packed));
        }
        change.enter();
        exchange.with_held(services, |held_messages| {
            held_messages.half.remove_first(store, &due, due.values.len());
            held_again.into_iter().for_each(|(next, packed)| _ = held_messages.half.hold(store, next.into(), packed));
        });
        let admission = Admission { after_commit: true, reserved: false, resent: true };
        if let Some(queue) = queue {
            change.with(&queue, |queue, turn| {
                for question in questions {
                    let is_refused = queue.enqueue(question, admission, turn) == Admitted::Refused;
                    if is_refused && queue.settings().overflow == Overflow::RejectPublish {
                        turn.count(Dropped::Because(DropCause::Refused), 1);
                    }
                }
            });
        } else if let Some(check_back) = check_back.filter(|_| !questions.is_empty()) {
            tracing::warn!(exchange = &*exchange.name, queue = &*check_back.queue, "the check queue does not exist");
        }
        Ok(Release::Done)
    }
}
