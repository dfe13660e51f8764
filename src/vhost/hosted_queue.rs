//! A queue in its virtual host: the state machine behind a lock, with its name, timer and shelves.

use std::sync::{Arc, Weak};
use std::task::Wake;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Applied, Conditions, ConnectionId, Section, Timed, Vhost};
use crate::codec::FieldTable;
use crate::message::{Message, Millis};
use crate::queue::dead_letter::Reason;
use crate::queue::retry::Retry;
use crate::queue::{Queue, QueueType, Settings, Turn};
use crate::store::{Inventory, OwnerId, Shelf, Store, Ticket};

/// How many held things one turn releases.
pub(super) const RELEASE_SLICE: usize = 1000;
/// The pause after a shelf could not be read.
pub(super) const UNREADABLE_PAUSE: Millis = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QueueDeclaration {
    /// Empty to have the broker choose.
    pub name: Arc<str>,
    pub durable: bool,
    pub auto_delete: bool,
    pub arguments: FieldTable,
    /// The connection that it is exclusive to.
    #[serde(skip)]
    pub owner: Option<ConnectionId>,
}

pub struct HostedQueue {
    pub id: OwnerId,
    pub kind: QueueType,
    declaration: QueueDeclaration,
    /// Whether it and its persistent messages are stored.
    pub(super) journaled: bool,
    vhost: Weak<Vhost>,
    pub(super) state: Mutex<State>,
    /// Held while its dead letters are routed, so that two threads cannot change their order.
    pub(super) routing_dead_letters: Mutex<()>,
}

impl std::ops::Deref for HostedQueue {
    type Target = QueueDeclaration;

    fn deref(&self) -> &QueueDeclaration {
        &self.declaration
    }
}

pub(super) struct Shelves {
    pub retries: Shelf,
    /// Dead letters that no queue has taken yet.
    pub dead_letters: Shelf,
}

impl Shelves {
    pub fn new(owner: OwnerId, recovered: Option<&Inventory>) -> Box<Self> {
        let shelf = |section: Section| Shelf::new(section.of(owner), recovered);
        Box::new(Self { retries: shelf(Section::Retries), dead_letters: shelf(Section::DeadLetters) })
    }
}

pub(super) struct State {
    pub queue: Queue,
    pub applied: Applied,
    pub shelves: Option<Box<Shelves>>,
    /// Dead letters that have left the queue in a change that has yet to route them.
    pub dying: Vec<(Message, Reason)>,
    pub deleted: bool,
    /// Whether it has written to scratch.
    pub spilled: bool,
    pub armed: Option<Millis>,
    /// The commit that it has asked to be woken by.
    pub awaited: Ticket,
    pub reported_memory: usize,
}

impl State {
    pub fn shelves(&mut self, owner: OwnerId) -> &mut Shelves {
        self.shelves.get_or_insert_with(|| Shelves::new(owner, None))
    }

    pub fn hold_retry(&mut self, owner: OwnerId, store: &Store, due: Millis, retry: Retry) {
        let encoded = postcard::to_stdvec(&retry).expect("a retry is a few numbers");
        self.shelves(owner).retries.hold(store, due, None, &[&encoded]);
    }

    #[inline]
    pub fn next_due(&self) -> Option<Millis> {
        let Some(shelves) = &self.shelves else { return self.queue.next_due() };
        [self.queue.next_due(), shelves.retries.next_due(), shelves.dead_letters.next_due()].into_iter().flatten().min()
    }

    /// Ends the delays that are over by `time`.
    pub fn release_retries(&mut self, store: &Store, time: Millis) -> crate::store::Result<usize> {
        let Some(shelves) = &mut self.shelves else { return Ok(0) };
        let due = shelves.retries.take_due(store, time, RELEASE_SLICE)?;
        due.iter()
            .filter_map(|held| postcard::from_bytes(&held.value).ok())
            .for_each(|retry| self.queue.end_delay(retry));
        Ok(due.len())
    }
}

impl HostedQueue {
    pub(super) fn new(
        vhost: &Vhost,
        id: OwnerId,
        kind: QueueType,
        declaration: QueueDeclaration,
        applied: Applied,
    ) -> Arc<Self> {
        let journaled = declaration.durable && declaration.owner.is_none() && vhost.services.is_durable();
        let settings = Settings::new(kind, declaration.arguments.view(), applied.definition().view());
        let queue = Queue::new(id, journaled, settings, super::now());
        let state = State {
            queue,
            applied,
            shelves: None,
            dying: Vec::new(),
            deleted: false,
            spilled: false,
            armed: None,
            awaited: 0,
            reported_memory: 0,
        };
        let hosted = Arc::new(Self {
            id,
            kind,
            declaration,
            journaled,
            vhost: vhost.me.clone(),
            state: state.into(),
            routing_dead_letters: Mutex::new(()),
        });
        vhost.services.queues.write().insert(id, Arc::downgrade(&hosted));
        hosted
    }

    /// Looks at the queue without changing it.
    pub fn inspect<T>(&self, look: impl FnOnce(&Queue) -> T) -> T {
        look(&self.state.lock().queue)
    }

    pub fn applied(&self) -> Applied {
        self.state.lock().applied.clone()
    }

    pub fn is_deleted(&self) -> bool {
        self.state.lock().deleted
    }

    /// How many of its dead letters wait for a queue to take them.
    pub fn held_dead_letters(&self) -> u64 {
        self.state.lock().shelves.as_ref().map_or(0, |shelves| shelves.dead_letters.count())
    }

    /// Gives the queue a turn as a change of its own, for the broker's background threads.
    pub(super) fn on_its_own(self: &Arc<Self>, act: impl FnOnce(&mut Queue, &mut Turn)) {
        if let Some(vhost) = self.vhost.upgrade() {
            vhost.change().with(self, act);
        }
    }
}

impl Timed for HostedQueue {
    fn fire(self: Arc<Self>) {
        let Some(vhost) = self.vhost.upgrade() else { return };
        let (mut change, services) = (vhost.change(), &vhost.services);
        change.enter();
        let fired = change.with_state(&self, |state, turn| {
            services.timers.disarm(&mut state.armed, &*self);
            let dead_letters =
                state.release_retries(&services.store, turn.now).and_then(|_| match &mut state.shelves {
                    Some(shelves) => shelves.dead_letters.take_due(&services.store, turn.now, RELEASE_SLICE),
                    None => Ok(Vec::new()),
                });
            let dead_letters = dead_letters.unwrap_or_else(|error| {
                tracing::error!(queue = &*self.name, %error, "cannot read held messages");
                services.timers.schedule(turn.now + UNREADABLE_PAUSE, &self);
                state.armed = Some(0);
                Vec::new()
            });
            (dead_letters, state.queue.expires_at().is_some_and(|time| time <= turn.now))
        });
        let Some((dead_letters, expired)) = fired else { return };
        change.retry_dead_letters(&self, dead_letters);
        if expired {
            change.delete_queue(&self, Conditions { expired, ..Conditions::default() }).ok();
        }
    }
}

/// A commit that the queue waited for has passed. Its turn is left to the timers' thread.
impl Wake for HostedQueue {
    fn wake(self: Arc<Self>) {
        if let Some(vhost) = self.vhost.upgrade() {
            vhost.services.timers.schedule(1, &self);
        }
    }
}
