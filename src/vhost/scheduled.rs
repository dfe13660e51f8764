//! Scheduled delivery: an exchange holds a message, and routes it when it falls due.

use std::sync::Arc;

use super::hosted_queue::RELEASE_SLICE;
use super::intercept::Stage;
use super::{Change, HostedExchange, Result, Services, Vhost, unreadable};
use crate::codec::{Property, ProtocolError, Value};
use crate::message::{Message, Millis};
use crate::queue::arguments::MAX_TIME;

/// RocketMQ's delay levels 1 to 18, in seconds.
const LEVELS: [Millis; 18] = [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

/// The header that sets a message's time.
#[derive(Clone, Copy)]
pub(super) enum Header {
    DeliverAt,
    Delay(i64),
    Level,
}

#[derive(Clone, Copy)]
pub(super) struct Due {
    pub time: Millis,
    header: Header,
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
pub(super) fn due(message: &Message, now: Millis) -> Result<Option<Due>> {
    let headers = message.properties().headers();
    let names = ["x-deliver-at", "x-delay", "x-delay-level"];
    let Some((name, value)) = names.into_iter().find_map(|name| Some((name, headers.get(name)?))) else {
        return Ok(None);
    };
    let invalid = |expected: &str| {
        ProtocolError::precondition(format!("invalid header '{name}': expected {expected}, got '{value}'"))
    };
    let (wait, header) = match (name, value) {
        ("x-deliver-at", Value::Timestamp(seconds)) => {
            (seconds.saturating_mul(1000).saturating_sub(now), Header::DeliverAt)
        }
        ("x-deliver-at", _) => {
            let time = whole(value).ok_or_else(|| invalid("a timestamp, or milliseconds since 1970"))?;
            ((time.max(0) as Millis).saturating_sub(now), Header::DeliverAt)
        }
        ("x-delay", _) => {
            let delay = whole(value).or_else(|| value.as_str()?.parse().ok()).ok_or_else(|| invalid("milliseconds"))?;
            (delay.max(0) as Millis, Header::Delay(delay))
        }
        _ => {
            let level = whole(value).and_then(|level| LEVELS.get(usize::try_from(level).ok()?.checked_sub(1)?));
            (level.ok_or_else(|| invalid("a level from 1 to 18"))? * 1000, Header::Level)
        }
    };
    if wait > MAX_TIME {
        return Err(invalid("a time within ten years"));
    }
    // The clock is rounded down, so a span needs one more millisecond never to end early.
    let rounding = u64::from(!matches!(header, Header::DeliverAt));
    Ok((wait > 0).then_some(Due { time: now + wait + rounding, header }))
}

impl HostedExchange {
    /// Holds `message` as it will be delivered.
    pub(super) fn schedule(self: &Arc<Self>, services: &Services, due: Due, message: &Message) {
        let message = match due.header {
            Header::DeliverAt => message.clone(),
            Header::Delay(delay) => {
                message.with_header("x-delay", i32::try_from(-delay).map_or(Value::I64(-delay), Value::I32))
            }
            Header::Level => message.without_header("x-delay-level"),
        };
        let id = message.properties().get(Property::MessageId);
        self.with_holdings(services, |held| held.scheduled.hold(&services.store, due.time, id, &[message.bytes()]));
    }
}

impl Vhost {
    /// The messages that an exchange holds for later, soonest first, each with its time.
    pub fn scheduled(
        &self,
        exchange: &Arc<HostedExchange>,
        offset: usize,
        count: usize,
    ) -> Result<Vec<(Millis, Message)>> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        let listed = exchange.with_holdings(&self.services, |holdings| {
            holdings.scheduled.visit(&self.services.store, offset, |held| {
                bytes += held.value.len();
                found.push((held.due(), Message::from_bytes(held.value)));
                found.len() < count && bytes < super::MAX_SHOWN_BYTES
            })
        });
        found.truncate(count);
        listed.transpose().map_err(unreadable).map(|_| found)
    }
}

impl Change<'_> {
    pub(super) fn release_scheduled(&mut self, exchange: &Arc<HostedExchange>) -> crate::store::Result<()> {
        let (services, now) = (&self.vhost.services, self.now);
        let due = exchange.with_holdings(services, |held| held.scheduled.take_due(&services.store, now, RELEASE_SLICE));
        if let Some(due) = due.transpose()?.filter(|due| !due.is_empty()) {
            self.release(
                exchange,
                due.into_iter().map(|held| Message::from_bytes(held.value)).collect(),
                Stage::Routing,
            );
        }
        Ok(())
    }

    /// Drops the scheduled messages that have this `message-id`. Returns whether there were any.
    pub fn cancel_scheduled(&mut self, exchange: &Arc<HostedExchange>, message_id: &[u8]) -> Result<bool> {
        let (services, store) = (&self.vhost.services, &self.vhost.services.store);
        self.enter();
        let cancelled = exchange.with_holdings(services, |holdings| {
            let found = holdings.scheduled.find(store, message_id).map_err(unreadable)?;
            Ok(found.iter().map(|held| holdings.scheduled.remove(store, held)).count() > 0)
        });
        self.recorded(store.latest());
        cancelled.unwrap_or(Ok(false))
    }
}
