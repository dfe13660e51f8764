//! The faults that a test asks for, and those that wait for a publish or an ack to act on.

use std::sync::Arc;

use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use crate::sys::sync::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TestFaultKind {
    Nack,
    LoseConfirm,
    Redeliver,
    Cut,
    Block,
    Unblock,
    Clear,
}

/// Something that goes wrong with real brokers, for [`TestBroker::inject`](crate::testing::TestBroker::inject).
///
/// ```
/// let fault = leveret::testing::Fault::lose_confirm().queue("orders").count(1);
/// ```
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use = "a fault does nothing until it is injected"]
pub struct Fault {
    pub(crate) kind: TestFaultKind,
    pub(crate) vhost: Option<String>,
    pub(crate) queue: Option<String>,
    pub(crate) exchange: Option<String>,
    pub(crate) count: Option<u64>,
}

impl Fault {
    pub(crate) fn new(kind: TestFaultKind) -> Self {
        Self { kind, vhost: None, queue: None, exchange: None, count: None }
    }

    /// Publishes are nacked, and reach no queue.
    pub fn nack() -> Self {
        Self::new(TestFaultKind::Nack)
    }

    /// A publish is stored, and its connection is cut before the confirm.
    pub fn lose_confirm() -> Self {
        Self::new(TestFaultKind::LoseConfirm)
    }

    /// An ack is lost, so its message comes again, marked as redelivered. Without a count, that happens to each message
    /// that is not marked yet.
    pub fn redeliver() -> Self {
        Self::new(TestFaultKind::Redeliver)
    }

    /// The connections that are open now are dropped, as by a network failure.
    pub fn cut() -> Self {
        Self::new(TestFaultKind::Cut)
    }

    /// Narrows it to one virtual host.
    pub fn vhost(self, name: impl Into<String>) -> Self {
        Self { vhost: Some(name.into()), ..self }
    }

    /// Narrows it to the messages that go to this queue, or come from it.
    pub fn queue(self, name: impl Into<String>) -> Self {
        Self { queue: Some(name.into()), ..self }
    }

    /// Narrows it to the messages that are published to this exchange.
    pub fn exchange(self, name: impl Into<String>) -> Self {
        Self { exchange: Some(name.into()), ..self }
    }

    /// Ends it after this many publishes, acks or connections.
    pub fn count(self, count: u64) -> Self {
        Self { count: Some(count), ..self }
    }

    pub(crate) fn covers(&self, target: FaultTarget<'_>) -> bool {
        let has_queue = |name: &str| target.queues.binary_search_by(|queue| (**queue).cmp(name)).is_ok();
        self.vhost.as_ref().is_none_or(|vhost| vhost == target.vhost)
            && self.exchange.as_ref().is_none_or(|name| ExchangeDigest::of(name.as_bytes()) == target.exchange)
            && self.queue.as_deref().is_none_or(has_queue)
    }
}

/// Stands for an exchange's name. An unacknowledged delivery has room for this, and may have let go of its message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ExchangeDigest(u32);

impl ExchangeDigest {
    #[cold]
    pub fn of(name: &[u8]) -> Self {
        Self(xxh3_64(name) as u32)
    }
}

/// A message that a fault may act on.
#[derive(Clone, Copy)]
pub struct FaultTarget<'a> {
    pub vhost: &'a str,
    pub exchange: ExchangeDigest,
    /// In order of name, so that many faults times a wide fan-out stay cheap.
    pub queues: &'a [Arc<str>],
}

/// In the order in which they were armed.
#[derive(Default)]
pub struct ArmedFaults(Mutex<Vec<Fault>>);

impl ArmedFaults {
    /// Every publish and every ack is compared with each of them.
    pub const MAX: usize = 1000;

    /// Returns false if there are too many.
    pub fn arm(&self, fault: Fault) -> bool {
        let mut armed = self.0.lock();
        let has_room = armed.len() < Self::MAX;
        if has_room {
            armed.push(fault);
        }
        has_room
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    /// Counts one use of the first fault that covers `target` and for which `applies` holds, and returns its kind.
    pub fn trigger(&self, target: FaultTarget<'_>, mut applies: impl FnMut(&Fault) -> bool) -> Option<TestFaultKind> {
        let mut armed = self.0.lock();
        let position = armed.iter().position(|fault| fault.covers(target) && applies(fault))?;
        let fault = &mut armed[position];
        let kind = fault.kind;
        fault.count = fault.count.map(|count| count - 1);
        if fault.count == Some(0) {
            drop(armed.remove(position));
        }
        Some(kind)
    }
}
