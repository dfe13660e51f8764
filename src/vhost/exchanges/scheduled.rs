//! Scheduled delivery: an exchange holds a message, and routes it when it falls due.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};

use super::hosted::HostedExchange;
use crate::arguments::{MAX_TIME, any_number};
use crate::message::{Message, Property, Value};
use crate::queue::DropCause;
use crate::services::{Clock, Services};
use crate::store::{self, Held, Packed, Shelf, ShelfCursor, ShelfKey, ShelfTime, Store};
use crate::time::{Millis, Timestamp, WallTime};
use crate::vhost::publish::BatchLimit;
use crate::vhost::publish::intercept::Stage;
use crate::vhost::publish::plan::PublishOptions;
use crate::vhost::queues::hosted::RELEASE_SLICE;
use crate::vhost::{MAX_SHOWN_BYTES, MessageError, Publication, Result, Vhost};

/// RocketMQ's delay levels 1 to 18, in seconds.
const LEVELS: [u64; 18] = [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

/// The header that sets a message's time.
#[derive(Clone, Copy)]
pub enum DelayHeader {
    DeliverAt,
    Delay(i64),
    Level,
}

/// When a scheduled message is to be routed.
#[derive(Clone, Copy)]
pub struct DeliveryTime {
    /// By the wall clock if it is a date, and otherwise by the broker's.
    pub time: ShelfTime,
    pub wait: Millis,
    header: DelayHeader,
}

pub struct ScheduledMessage {
    /// By the wall clock.
    pub time: WallTime,
    /// Tells it from the exchange's other messages, whatever their ids. It is the name of its shelf, and its key there.
    pub key: String,
    pub message: Message,
}

/// Which scheduled messages to cancel.
#[derive(Clone, Copy)]
pub enum ScheduledChoice<'a> {
    /// All that have this `message-id`.
    MessageId(&'a str),
    /// The one with this [`ScheduledMessage::key`].
    Key(&'a str),
}

/// The first letter of a key, for the shelves of spans and of dates.
const SHELF_LETTERS: [char; 2] = ['s', 'd'];

fn key_text(letter: char, key: ShelfKey) -> String {
    format!("{letter}{}", BASE64_URL_SAFE_NO_PAD.encode(key))
}

/// The key that `text` names on the shelf with this letter, if it names one.
fn parse_key(letter: char, text: &str) -> Option<ShelfKey> {
    BASE64_URL_SAFE_NO_PAD.decode(text.strip_prefix(letter)?).ok()?.try_into().ok()
}

impl ScheduledChoice<'_> {
    /// Some of the chosen messages on one shelf: none only if there are none.
    fn find(self, store: &Store, letter: char, shelf: &mut Shelf) -> store::Result<Vec<Held>> {
        match self {
            Self::MessageId(id) => shelf.find(store, id.as_bytes()),
            Self::Key(text) => match parse_key(letter, text) {
                Some(key) => Ok(shelf.reader().get(store, key)?.into_iter().collect()),
                None => Ok(Vec::new()),
            },
        }
    }
}

/// What came of an attempt to release the messages that are due.
pub enum ReleaseOutcome {
    Done,
    /// Another change has a lock that this needs, or the store is behind.
    Busy,
    /// Routing the next message would exceed the budget, so it is left to the background thread.
    Costly,
}

/// A whole number, in whichever type the client's language gave it.
fn whole(value: Value<'_>) -> Option<i64> {
    match value {
        Value::F32(number) => whole(Value::F64(number.into())),
        Value::F64(number) => (number.fract() == 0.0).then_some(number as i64),
        other => other.as_integer(),
    }
}

/// When `message` is due, if that is later than `now`.
pub fn due(message: &Message, now: Timestamp, clock: &Clock) -> Result<Option<DeliveryTime>> {
    let headers = message.properties().headers();
    let names = ["x-deliver-at", "x-delay", "x-delay-level"];
    let Some((name, value)) = names.into_iter().find_map(|name| Some((name, headers.get(name)?))) else {
        return Ok(None);
    };
    let invalid = |expected| MessageError::InvalidDelay { name, expected, value: value.to_string() };
    let date = match (name, value) {
        ("x-deliver-at", Value::Timestamp(seconds)) => Some(WallTime::from_secs(seconds)),
        ("x-deliver-at", _) => {
            let millis = whole(value).ok_or_else(|| invalid("a timestamp, or milliseconds since 1970"))?;
            Some(WallTime::EPOCH + Millis::from_signed(millis))
        }
        _ => None,
    };
    let (wait, header) = match (date, name) {
        (Some(date), _) => (date.since(clock.wall_time()), DelayHeader::DeliverAt),
        (None, "x-delay") => {
            // As in RabbitMQ's plugin, what is not a number means no delay.
            let delay = any_number(value).unwrap_or(0);
            (Millis::from_signed(delay), DelayHeader::Delay(delay))
        }
        (None, _) => {
            let level = whole(value).and_then(|level| LEVELS.get(usize::try_from(level).ok()?.checked_sub(1)?));
            (Millis::from_secs(*level.ok_or_else(|| invalid("a level from 1 to 18"))?), DelayHeader::Level)
        }
    };
    if wait > MAX_TIME {
        return Err(invalid("a time within ten years").into());
    }
    let time = match date {
        Some(date) => date.into(),
        None => (now + wait + clock.kind().rounding()).into(),
    };
    Ok((wait > Millis::ZERO).then_some(DeliveryTime { time, wait, header }))
}

impl DeliveryTime {
    pub fn is_date(self) -> bool {
        matches!(self.header, DelayHeader::DeliverAt)
    }

    /// `message` as it will be delivered.
    pub fn pack(self, message: &Message) -> Packed {
        let id = message.properties().get(Property::MessageId);
        let headers = message.properties().headers();
        let headers = match self.header {
            DelayHeader::DeliverAt => return Packed::new(id, &[message.bytes()]),
            // As RabbitMQ's plugin does, this negates the delay to show that it has been served.
            DelayHeader::Delay(delay) => {
                headers.without("x-delay").with("x-delay", i32::try_from(-delay).map_or(Value::I64(-delay), Value::I32))
            }
            DelayHeader::Level => headers.without("x-delay-level"),
        };
        Packed::new(id, &[&message.head_with(headers.view()), message.body()])
    }
}

impl Vhost {
    /// The messages that an exchange holds for later, soonest first.
    pub fn scheduled(
        &self,
        exchange: &Arc<HostedExchange>,
        offset: usize,
        count: usize,
    ) -> Result<Vec<ScheduledMessage>> {
        let Services { store, clock, .. } = &*self.services;
        let readers = exchange.with_held(&self.services, |held| [held.scheduled.reader(), held.dated.reader()]);
        let Some([mut by_span, mut by_date]) = readers.map(|readers| readers.map(ShelfCursor::new)) else {
            return Ok(Vec::new());
        };
        let mut found = Vec::new();
        let mut bytes = 0;
        for position in 0..offset.saturating_add(count) {
            let next_by_span = by_span.next_due(store)?.map(|due| clock.to_wall(due.deadline().time()));
            let next_by_date = by_date.next_due(store)?.map(ShelfTime::date);
            let next = match next_by_span {
                Some(time) if next_by_date.is_none_or(|date| time <= date) => {
                    by_span.take().map(|held| (time, SHELF_LETTERS[0], held))
                }
                _ => by_date.take().map(|held| (held.due().date(), SHELF_LETTERS[1], held)),
            };
            let Some((time, letter, held)) = next.filter(|_| bytes < MAX_SHOWN_BYTES) else { break };
            if position >= offset {
                bytes += held.value.len();
                let key = key_text(letter, held.key());
                found.push(ScheduledMessage { time, key, message: Message::from_bytes(held.value) });
            }
        }
        Ok(found)
    }

    /// Routes a slice of the messages that are due.
    pub(in crate::vhost) fn release_scheduled(
        &self,
        exchange: &Arc<HostedExchange>,
        limit: BatchLimit<'_>,
    ) -> store::Result<ReleaseOutcome> {
        let services = &self.services;
        let clock = &services.clock;
        let (scheduled_count, _) = exchange.held_counts();
        if scheduled_count == 0 {
            return Ok(ReleaseOutcome::Done);
        }
        let mut change = self.change();
        if !change.lock_interception() {
            return Ok(ReleaseOutcome::Busy);
        }
        // The shelf whose next message is the earlier one is read, up to the other's next.
        let due = exchange.with_held(services, |held| {
            let by_span = held.scheduled.next_due().time();
            let by_date = held.dated.next_date().unwrap_or(WallTime::MAX);
            let is_date = clock.at_wall(by_date) < by_span || by_span > change.now;
            let due = if is_date {
                let until = clock.wall_time().min(clock.to_wall(by_span).max(by_date));
                held.dated.due(&services.store, until.into(), RELEASE_SLICE)
            } else {
                let until = change.now.min(clock.at_wall(by_date).max(by_span));
                held.scheduled.due(&services.store, until.into(), RELEASE_SLICE)
            };
            due.map(|due| (due, is_date))
        });
        let Some((due, is_date)) = due.transpose()?.filter(|(due, _)| !due.values.is_empty()) else {
            return Ok(ReleaseOutcome::Done);
        };
        let messages = due.values.iter().map(|held| Message::from_bytes(held.value.clone()));
        let mut batch: Vec<_> = messages.map(Publication::released).collect();
        let count = change.route(&mut batch, PublishOptions::after(exchange, Stage::Routing), limit).unwrap_or(0);
        if count == 0 {
            return Ok(if matches!(limit, BatchLimit::Within(_)) {
                ReleaseOutcome::Costly
            } else {
                ReleaseOutcome::Busy
            });
        }
        change.enter();
        change.count_unrouted(&batch[..count]);
        exchange.with_held(services, |held| {
            let shelf = if is_date { &mut held.dated } else { &mut held.scheduled };
            shelf.remove_first(&services.store, &due, count);
        });
        Ok(ReleaseOutcome::Done)
    }

    pub fn count_scheduled(&self, exchange: &Arc<HostedExchange>, choice: ScheduledChoice<'_>) -> Result<u64> {
        let store = &self.services.store;
        let readers = exchange.with_held(&self.services, |held| [held.scheduled.reader(), held.dated.reader()]);
        let mut count = 0;
        for (letter, reader) in SHELF_LETTERS.into_iter().zip(readers.into_iter().flatten()) {
            count += match choice {
                ScheduledChoice::MessageId(id) => reader.count_labelled(store, id.as_bytes())?,
                ScheduledChoice::Key(text) => match parse_key(letter, text) {
                    Some(key) => reader.get(store, key)?.is_some().into(),
                    None => 0,
                },
            };
        }
        Ok(count)
    }

    /// Drops scheduled messages, and returns how many.
    pub fn cancel_scheduled(&self, exchange: &Arc<HostedExchange>, choice: ScheduledChoice<'_>) -> Result<u64> {
        let services = &self.services;
        let store = &services.store;
        let mut cancelled = 0;
        loop {
            let mut change = self.change();
            change.await_interception();
            let found = exchange.with_held(services, |held| {
                Ok::<_, store::StoreError>([
                    choice.find(store, SHELF_LETTERS[0], &mut held.scheduled)?,
                    choice.find(store, SHELF_LETTERS[1], &mut held.dated)?,
                ])
            });
            let [by_span, by_date] = found.transpose()?.unwrap_or_default();
            let count = (by_span.len() + by_date.len()) as u64;
            if count == 0 {
                return Ok(cancelled);
            }
            change.enter();
            exchange.with_held(services, |held| {
                for message in &by_span {
                    held.scheduled.remove(store, message);
                }
                for message in &by_date {
                    held.dated.remove(store, message);
                }
            });
            services.drops.count(DropCause::Cancelled, count);
            cancelled += count;
        }
    }
}

impl<'a> PublishOptions<'a> {
    /// For messages that `exchange` has held.
    pub fn after(exchange: &'a HostedExchange, stage: Stage) -> Self {
        Self { exchange: Some(&exchange.name), stage, any_exchange: true, internal: true, ..Self::default() }
    }
}
