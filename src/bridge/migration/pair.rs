//! A queue of the old broker with its counterpart here, and which way their messages should go.
//!
//! Messages go to this broker while the queue has consumers here. They go to the old one only while it has consumers
//! there and none here. So no message goes to and fro while the consumers stay where they are.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::arguments::QueueType;
use crate::bridge::link::{Link, LinkKind, LinkName};
use crate::ids::OwnerId;
use crate::sys::clock::Instant;
use crate::sys::sync::Mutex;
use crate::time::Timestamp;
use crate::vhost::{HostedQueue, Vhost};

/// A client that asks an empty queue for a message this often, with no long pause, counts as its consumer. Someone who
/// only has a look does not.
const GETS_OF_A_CONSUMER: u64 = 3;
const MAX_PAUSE_BETWEEN_GETS: Duration = Duration::from_secs(30);

/// The virtual host, the name there, and the queue here.
pub type PairKey = (Arc<str>, Arc<str>, Option<OwnerId>);

/// What the queue there is to this broker.
pub enum PairRole {
    Shared(Arc<HostedQueue>),
    /// A stream, which this one copies.
    Stream(Arc<HostedQueue>),
    /// The queue that this outbox is for.
    Outbox(Arc<HostedQueue>),
    /// The remote outbox of this queue.
    RemoteOutbox(Arc<HostedQueue>),
    /// The remote outbox of this direct reply address.
    Reply(Arc<str>),
}

impl PairRole {
    pub fn queue(&self) -> Option<&Arc<HostedQueue>> {
        match self {
            Self::Shared(queue) | Self::Stream(queue) | Self::Outbox(queue) | Self::RemoteOutbox(queue) => Some(queue),
            Self::Reply(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PairDirection {
    Pull,
    Push,
}

/// Tells from a queue's count of empty gets whether a client polls it.
#[derive(Default)]
pub struct GetHistory {
    total: Option<u64>,
    in_a_row: u64,
    latest: Option<Instant>,
}

impl GetHistory {
    pub fn note(&mut self, total: u64) {
        let new = self.total.replace(total).map_or(0, |before| total.saturating_sub(before));
        if new > 0 {
            self.in_a_row = new + if self.is_recent() { self.in_a_row } else { 0 };
            self.latest = Some(Instant::now());
        }
    }

    fn is_recent(&self) -> bool {
        self.latest.is_some_and(|latest| latest.elapsed() < MAX_PAUSE_BETWEEN_GETS)
    }

    pub fn is_polled(&self) -> bool {
        self.in_a_row >= GETS_OF_A_CONSUMER && self.is_recent()
    }
}

pub struct QueuePair {
    pub vhost: Arc<Vhost>,
    /// The name of the queue there.
    pub there: Arc<str>,
    pub role: PairRole,
    /// The queue there goes, with its messages, when its last consumer does.
    pub is_auto_delete: bool,
    /// It counts the messages that have come here.
    pub link: Link,
    pub pushed: AtomicU64,
    pub may_be_consumed_there: AtomicBool,
    /// The link itself is among the consumers there.
    pub is_consuming_there: AtomicBool,
    /// When the queue here had last been used, as far as the queue there has been told.
    pub last_use_here: Mutex<Option<Timestamp>>,
    gets_here: Mutex<GetHistory>,
    pub gets_there: Mutex<GetHistory>,
}

impl QueuePair {
    pub fn new(vhost: Arc<Vhost>, there: Arc<str>, role: PairRole, is_auto_delete: bool) -> Arc<Self> {
        let name =
            LinkName { vhost: vhost.name.clone(), kind: LinkKind::Migration, name: there.clone(), upstream: None };
        let link = Link::new(name, String::new(), String::new());
        link.note_running();
        Arc::new(Self {
            vhost,
            there,
            role,
            is_auto_delete,
            link,
            pushed: 0.into(),
            may_be_consumed_there: false.into(),
            is_consuming_there: false.into(),
            last_use_here: Mutex::default(),
            gets_here: Mutex::default(),
            gets_there: Mutex::default(),
        })
    }

    pub fn is_polled_here(&self) -> bool {
        self.gets_here.lock().is_polled()
    }

    /// `None` while there is nothing to do.
    pub fn direction(&self) -> Option<PairDirection> {
        let Some(queue) = self.role.queue().filter(|queue| queue.kind() != QueueType::Stream) else {
            return Some(PairDirection::Pull);
        };
        let (has_consumers, has_ready, empty_gets) = queue.inspect(|queue| {
            (queue.consumer_count() > 0, queue.ready.count > 0 && !queue.is_paused(), queue.counters.got_empty)
        });
        self.gets_here.lock().note(empty_gets);
        let is_consumed_there = || self.may_be_consumed_there.load(Relaxed) || self.gets_there.lock().is_polled();
        match self.role {
            PairRole::Outbox(_) => has_ready.then_some(PairDirection::Push),
            _ if has_consumers || self.is_polled_here() => Some(PairDirection::Pull),
            PairRole::Shared(_) if has_ready && is_consumed_there() => Some(PairDirection::Push),
            _ => None,
        }
    }
}
