//! Half messages: an exchange holds a message until it is told to commit it or roll it back, and
//! asks through a check queue if it is told nothing.
//!
//! On the exchange's shelf a half message is the number of checks so far and then the message,
//! labelled with its id and due at its next check. A parked one is never due.

use std::sync::Arc;

use bytes::Bytes;

use super::hosted::HostedExchange;
use super::scheduled::ReleaseOutcome;
use crate::arguments::{self, Sources};
use crate::message::{Lineage, Message, Parts, Value};
use crate::queue::{Admission, Admitted, DropCause, Queue, Turn};
use crate::services::Services;
use crate::store::{self, Held, Packed, ShelfCursor};
use crate::sys::blocking::in_place;
use crate::time::{Deadline, Millis};
use crate::vhost::publish::BatchLimit;
use crate::vhost::publish::intercept::Stage;
use crate::vhost::publish::plan::PublishOptions;
use crate::vhost::queues::hosted::RELEASE_SLICE;
use crate::vhost::{BUSY_PAUSE, MAX_SHOWN_BYTES, MessageError, Publication, Result, Vhost};
use crate::wire::Reader;

const INSTRUCTION_HEADER: &str = "x-transaction";
const ID_HEADER: &str = "x-transaction-id";
const PARKED: Deadline = Deadline::NEVER;

/// How an exchange asks about the half messages that nobody has decided.
#[derive(Debug)]
pub struct CheckBack {
    /// The queue that the checks are put in.
    pub queue: Box<str>,
    /// The wait before the first check.
    pub timeout: Millis,
    /// The wait between checks.
    interval: Millis,
    /// After this many checks, a message is parked.
    limit: u64,
}

impl CheckBack {
    pub fn new(sources: Sources<'_>) -> Option<Self> {
        Some(Self {
            queue: sources.get(arguments::TRANSACTION_CHECK_QUEUE)?,
            timeout: sources.get_or_default(arguments::TRANSACTION_TIMEOUT),
            interval: sources.get_or_default(arguments::TRANSACTION_CHECK_INTERVAL),
            limit: sources.get_or_default(arguments::TRANSACTION_CHECK_LIMIT),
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
    pub(in crate::vhost) fn apply(self, held: &Message) -> Option<Message> {
        (self == Self::Commit).then(|| held.without_header(INSTRUCTION_HEADER))
    }
}

/// What became of a half message that an operator decided about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resolution {
    /// It was committed, and a queue or an exchange took it.
    Routed,
    /// It was committed, and is lost.
    Unroutable,
    RolledBack,
}

pub enum Instruction {
    Prepare,
    Decide(Decision),
}

/// What a message asks for, and of which transaction. An ordinary message asks for nothing.
pub fn instruction_of(message: &Message) -> Result<Option<(Instruction, &[u8])>> {
    let invalid = |name, expected| MessageError::InvalidHeader { name, expected };
    let instruction = match message.properties().header(INSTRUCTION_HEADER) {
        None => return Ok(None),
        Some(Value::Text(b"prepare")) => Instruction::Prepare,
        Some(Value::Text(b"commit")) => Instruction::Decide(Decision::Commit),
        Some(Value::Text(b"rollback")) => Instruction::Decide(Decision::Rollback),
        Some(_) => return Err(invalid(INSTRUCTION_HEADER, "prepare, commit or rollback").into()),
    };
    let id =
        id_of(message).filter(|id| !id.is_empty()).ok_or_else(|| invalid(ID_HEADER, "a string that is not empty"))?;
    Ok(Some((instruction, id)))
}

fn id_of(message: &Message) -> Option<&[u8]> {
    message.properties().header(ID_HEADER)?.as_text()
}

#[derive(Clone, Debug)]
pub struct HalfMessage {
    pub message: Message,
    pub checks: u64,
    pub parked: bool,
}

impl HalfMessage {
    pub(in crate::vhost) fn pack(message: &Message, checks: u64) -> Packed {
        Packed::new(id_of(message), &[&checks.to_be_bytes(), message.bytes()])
    }

    /// The copy that goes in the check queue to ask about it.
    fn check_message(&self) -> Message {
        let headers = self.message.properties().headers();
        let headers = headers
            .retaining(|name| name != INSTRUCTION_HEADER.as_bytes() && name != b"x-transaction-checks")
            .with(INSTRUCTION_HEADER, Value::text("check"))
            .with("x-transaction-checks", Value::I64(self.checks as i64));
        self.message.with_headers(headers.view())
    }

    pub(in crate::vhost) fn decode(held: &Held) -> Self {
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
    /// The answer stays true only while the interception lock is held.
    pub(in crate::vhost) fn find_half(self: &Arc<Self>, services: &Services, id: &[u8]) -> Result<Option<Held>> {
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
        let mut found = Vec::new();
        let mut bytes = 0;
        for position in 0..offset.saturating_add(count) {
            cursor.next_due(&self.services.store)?;
            let Some(held) = cursor.take().filter(|_| bytes < MAX_SHOWN_BYTES) else { break };
            if position >= offset {
                bytes += held.value.len();
                found.push(HalfMessage::decode(&held));
            }
        }
        Ok(found)
    }

    /// The message that committing the transaction `id` would route, addressed to the exchange that holds it.
    pub fn as_committed(&self, exchange: &Arc<HostedExchange>, id: &[u8]) -> Result<Option<Message>> {
        let held = exchange.find_half(&self.services, id)?;
        let message = held.and_then(|held| Decision::Commit.apply(&HalfMessage::decode(&held).message));
        Ok(message.map(|message| {
            message.derive(Parts { exchange: exchange.name.as_bytes(), ..message.parts() }, &[], Lineage::new())
        }))
    }

    /// Commits or rolls back a half message for an operator, if it is held.
    pub fn resolve_transaction(
        &self,
        exchange: &Arc<HostedExchange>,
        id: &[u8],
        decision: Decision,
    ) -> Result<Option<Resolution>> {
        let services = &self.services;
        loop {
            let mut change = self.change();
            change.await_interception();
            let Some(held) = exchange.find_half(services, id)? else { return Ok(None) };
            let message = decision.apply(&HalfMessage::decode(&held).message);
            let mut batch: Vec<_> = message.into_iter().map(Publication::released).collect();
            let options = PublishOptions::after(exchange, Stage::Deduplication);
            if change.route(&mut batch, options, BatchLimit::AtLeastOne)? == batch.len() {
                change.enter();
                change.count_unrouted(&batch);
                services.drops.count(DropCause::RolledBack, u64::from(decision == Decision::Rollback));
                exchange.with_held(services, |held_messages| held_messages.half.remove(&services.store, &held));
                return Ok(Some(match batch.first() {
                    None => Resolution::RolledBack,
                    Some(publication) if publication.routed => Resolution::Routed,
                    Some(_) => Resolution::Unroutable,
                }));
            }
            drop(change);
            in_place(|| crate::sys::thread::sleep(BUSY_PAUSE));
        }
    }

    /// Asks about the half messages that are due for it, and parks those that have been asked about enough.
    pub(in crate::vhost) fn check_back(&self, exchange: &Arc<HostedExchange>) -> store::Result<ReleaseOutcome> {
        let services = &self.services;
        let store = &services.store;
        let mut change = self.change();
        let now = change.now;
        let is_due = exchange.with_held(services, |held| held.half.next_due() <= now);
        if is_due != Some(true) {
            return Ok(ReleaseOutcome::Done);
        } else if !change.lock_interception() {
            return Ok(ReleaseOutcome::Busy);
        }
        let found = exchange
            .with_held(services, |held| (held.half.due(store, now.into(), RELEASE_SLICE / 2), held.settings.clone()));
        let Some((due, settings)) = found else { return Ok(ReleaseOutcome::Done) };
        let mut due = due?;
        // If a policy has switched check-back off, the messages that are held are parked for an operator.
        let check_back = settings.check_back.as_ref();
        let interval = check_back.map_or(Millis::ZERO, |check_back| check_back.interval);
        let limit = check_back.map_or(0, |check_back| check_back.limit);
        let Some(topology) = self.try_topology() else { return Ok(ReleaseOutcome::Busy) };
        let queue = check_back.and_then(|check_back| topology.queue(&check_back.queue).cloned());
        drop(topology);

        let mut check_messages = Vec::new();
        let mut held_again = Vec::new();
        for held in &mut due.values {
            let HalfMessage { message, checks, .. } = HalfMessage::decode(held);
            let is_checked = checks < limit;
            let checks = checks + u64::from(is_checked);
            let packed = HalfMessage::pack(&message, checks);
            // Freeing the old copy before the check is made keeps a large message from being in memory three times.
            drop(message);
            held.value = Bytes::new();
            if is_checked {
                check_messages.push(HalfMessage::from_value(&packed.value(), false).check_message());
            }
            let next_check = if checks < limit { now + interval } else { PARKED };
            held_again.push((next_check, packed));
        }
        change.enter();
        exchange.with_held(services, |held_messages| {
            held_messages.half.remove_first(store, &due, due.values.len());
            for (next_check, packed) in held_again {
                held_messages.half.hold(store, next_check.into(), packed);
            }
        });
        if let Some(queue) = queue {
            change.with(&queue, |queue, turn| enqueue_checks(queue, check_messages, turn));
        } else if let Some(check_back) = check_back.filter(|_| !check_messages.is_empty()) {
            tracing::warn!(exchange = &*exchange.name, queue = &*check_back.queue, "the check queue does not exist");
        }
        Ok(ReleaseOutcome::Done)
    }
}

fn enqueue_checks(queue: &mut Queue, check_messages: Vec<Message>, turn: &mut Turn) {
    let admission = Admission { after_commit: true, released: false, reserved: false, resent: true, migrated: false };
    for message in check_messages {
        if queue.enqueue(message, admission, turn) == Admitted::Refused {
            queue.count_refusal(DropCause::Refused, turn);
        }
    }
}
