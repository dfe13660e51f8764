//! A queue in its virtual host: the state machine behind a lock, with its name, timer and shelves.

use std::sync::{Arc, Weak};
use std::task::Wake;

use super::declare::{QueueDeclaration, QueueOptions};
use super::delete::DeleteConditions;
use crate::arguments::QueueType;
use crate::ids::{ConnectionId, OwnerId, Ticket};
use crate::message::FieldTable;
use crate::queue::retry::Retry;
use crate::queue::{Queue, TtlHistory, Turn};
use crate::services::{Section, Timed, TimerKey};
use crate::store::{Inventory, Packed, Shelf, Store};
use crate::sys::sync::Mutex;
use crate::time::{Deadline, Millis, Timestamp};
use crate::vhost::dead_letters::shelved::RetryRound;
use crate::vhost::{Applied, Vhost};

/// How many held things one turn releases.
pub const RELEASE_SLICE: usize = 1000;
/// How long the expiry of a queue is put off when another thread has the catalog's lock.
const CATALOG_PAUSE: Millis = Millis::new(5);
/// The pause after a shelf could not be read.
pub const UNREADABLE_PAUSE: Millis = Millis::new(1000);

pub struct HostedQueue {
    pub id: OwnerId,
    pub name: Arc<str>,
    pub durable: bool,
    pub auto_delete: bool,
    /// The connection that it is exclusive to.
    pub owner: Option<ConnectionId>,
    /// No other lock is taken while this is held.
    pub(super) options: Mutex<OptionsHistory>,
    /// Whether it and its persistent messages are stored.
    pub(in crate::vhost) journaled: bool,
    pub(in crate::vhost) vhost: Weak<Vhost>,
    pub(in crate::vhost) state: Mutex<QueueState>,
    /// Held while its dead letters are routed, so that two threads cannot change their order.
    pub(in crate::vhost) routing_dead_letters: Mutex<()>,
}

pub(super) struct OptionsHistory {
    pub current: QueueOptions,
    /// What it had before it was last altered. Clients may still declare it with these.
    pub previous: Option<Box<QueueOptions>>,
}

pub struct Shelves {
    pub retries: Shelf,
    /// The dead letters that have not been tried yet.
    pub pending: Shelf,
    /// The dead letters that found no queue or were refused, and that `at-least-once` keeps for another try.
    pub kept: Shelf,
    pub round: RetryRound,
    pub deliveries: Shelf,
}

impl Shelves {
    pub fn new(owner: OwnerId, recovered: Option<&Inventory>) -> Box<Self> {
        let shelf = |section: Section| Shelf::new(section.of(owner), recovered);
        Box::new(Self {
            retries: shelf(Section::Retries),
            pending: shelf(Section::PendingDeadLetters),
            kept: shelf(Section::KeptDeadLetters),
            round: RetryRound::default(),
            deliveries: shelf(Section::DeliveryLog),
        })
    }
}

/// Everything about a queue that its lock guards.
pub struct QueueState {
    pub queue: Queue,
    pub applied: Applied,
    pub shelves: Option<Box<Shelves>>,
    pub deleted: bool,
    /// How many of its dead letters are being sent on at this moment. Their senders account for them.
    pub dead_letters_in_flight: u64,
    /// Whether it has written to scratch.
    pub spilled: bool,
    /// When its timer on the timer thread fires. See `Timers::arm`.
    pub armed: Deadline,
    /// The same for the background thread.
    pub background_armed: Deadline,
    /// The commit that it has asked to be woken by.
    pub awaited: Ticket,
    /// How many of its bytes the broker's total of memory includes.
    pub reported_memory: usize,
}

impl QueueState {
    pub fn shelves(&mut self, owner: OwnerId) -> &mut Shelves {
        self.shelves.get_or_insert_with(|| Shelves::new(owner, None))
    }

    pub fn hold_retry(&mut self, owner: OwnerId, store: &Store, due: Deadline, retry: Retry) {
        let encoded = postcard::to_stdvec(&retry).expect("a retry is a few numbers");
        self.shelves(owner).retries.hold(store, due.into(), Packed::new(None, &[&encoded]));
    }

    #[inline]
    pub fn next_due(&self) -> Deadline {
        let Some(shelves) = &self.shelves else { return self.queue.next_due() };
        self.queue.next_due().min(shelves.retries.next_due()).min(self.delivery_log_due(&shelves.deliveries))
    }

    /// Takes a slice of the retries that are due by `time` off their shelf.
    pub fn take_retries(&mut self, store: &Store, time: Timestamp) -> crate::store::Result<Vec<Retry>> {
        let Some(shelves) = &mut self.shelves else { return Ok(Vec::new()) };
        let due = shelves.retries.take_due(store, time.into(), RELEASE_SLICE)?;
        Ok(due.iter().filter_map(|held| postcard::from_bytes(&held.value).ok()).collect())
    }
}

impl HostedQueue {
    pub(in crate::vhost) fn new(
        vhost: &Vhost,
        id: OwnerId,
        kind: QueueType,
        declaration: QueueDeclaration,
        applied: Applied,
    ) -> Arc<Self> {
        let QueueDeclaration { name, durable, auto_delete, arguments, owner } = declaration;
        let is_replicated = vhost.services.is_replicated;
        let journaled = is_replicated || durable && owner.is_none() && vhost.services.is_durable();
        let options = QueueOptions { kind, arguments };
        let settings = options.settings(&applied);
        vhost.note_settings(&settings);
        let mut queue = Queue::new(id, journaled, settings, vhost.services.clock.now());
        if is_replicated {
            queue.store_every_message();
        }
        let state = QueueState {
            queue,
            applied,
            shelves: None,
            deleted: false,
            dead_letters_in_flight: 0,
            spilled: false,
            armed: Deadline::NEVER,
            background_armed: Deadline::NEVER,
            awaited: Ticket::NONE,
            reported_memory: 0,
        };
        let hosted = Arc::new(Self {
            id,
            name,
            durable,
            auto_delete,
            owner,
            options: Mutex::new(OptionsHistory { current: options, previous: None }),
            journaled,
            vhost: vhost.me.clone(),
            state: state.into(),
            routing_dead_letters: Mutex::new(()),
        });
        vhost.registry.add_queue(&hosted);
        hosted
    }

    pub fn kind(&self) -> QueueType {
        self.options.lock().current.kind
    }

    pub fn arguments(&self) -> FieldTable {
        self.options.lock().current.arguments.clone()
    }

    pub fn options(&self) -> QueueOptions {
        self.options.lock().current.clone()
    }

    /// What it had before it was last altered.
    pub fn previous_options(&self) -> Option<QueueOptions> {
        self.options.lock().previous.as_deref().cloned()
    }

    /// A quorum queue does, and a queue that has been altered may still have some from when it was one.
    pub(in crate::vhost) fn may_store_transient_messages(&self) -> bool {
        let options = self.options.lock();
        self.journaled && (options.current.kind != QueueType::Classic || options.previous.is_some())
    }

    /// A declaration that would make a queue like this one.
    pub fn declaration(&self) -> QueueDeclaration {
        let Self { durable, auto_delete, owner, .. } = *self;
        QueueDeclaration { name: self.name.clone(), durable, auto_delete, arguments: self.arguments(), owner }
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

    /// The history that a queue with no stored one has: no policy has ever changed its time to live.
    pub(in crate::vhost) fn ttl_history_by_arguments(&self) -> TtlHistory {
        TtlHistory::unchanged(self.options().settings(&Applied::default()).message_ttl)
    }

    /// Stores the TTL history of `queue`, which is this queue's locked state, if it differs from the `stored` one.
    pub(in crate::vhost) fn store_ttl_history(&self, queue: &Queue, stored: Option<&TtlHistory>, store: &Store) {
        if self.journaled && self.kind() != QueueType::Stream && Some(&queue.ttl_history()) != stored {
            Section::TtlHistory.of_owner(self.id, store).put("", &queue.ttl_history());
        }
    }

    /// Deletes the queue if `x-expires` has run out. Returns when to look again, if that could not be done.
    fn expire(self: &Arc<Self>, vhost: &Vhost) -> Option<Deadline> {
        let now = vhost.services.clock.now();
        if self.inspect(|queue| queue.settings().expires.is_none()) {
            return None;
        }
        // The queue gets a turn first, so that its expired messages become dead letters before it is deleted.
        vhost.change().with(self, |_, _| {});
        if self.inspect(Queue::expires_at) > now {
            return None;
        }
        let Some(catalog) = vhost.try_lock_catalog() else {
            return Some(vhost.services.clock.after_pause(CATALOG_PAUSE));
        };
        catalog.delete_queue(self, DeleteConditions { expired: true, ..DeleteConditions::default() }, &mut |_| {}).ok();
        None
    }

    /// Gives the queue a turn as a change of its own, for the broker's background threads.
    pub(in crate::vhost) fn with_own_change(self: &Arc<Self>, act: impl FnOnce(&mut Queue, &mut Turn)) {
        if let Some(vhost) = self.vhost.upgrade() {
            vhost.change().with(self, act);
        }
    }
}

impl Timed for HostedQueue {
    fn timer_key(&self) -> TimerKey {
        TimerKey::Owner(self.id)
    }
    fn fire(self: Arc<Self>) {
        let Some(vhost) = self.vhost.upgrade() else { return };
        let services = &vhost.services;
        vhost.change().with_state(&self, |state, turn| {
            services.timers.disarm(&mut state.armed, &*self);
            let trimmed = state.trim_delivery_log(&services.store, turn.now);
            match trimmed.and_then(|()| state.take_retries(&services.store, turn.now)) {
                Ok(retries) => {
                    for retry in retries {
                        state.queue.end_delay(retry);
                    }
                }
                Err(error) => {
                    tracing::error!(queue = &*self.name, %error, "cannot read held messages");
                    services.timers.schedule(turn.now + UNREADABLE_PAUSE, &self);
                    // The timer now counts as armed, so the end of this turn does not make it fire again at once.
                    state.armed = Deadline::AT_ONCE;
                }
            }
        });
    }

    fn fire_in_background(self: Arc<Self>) {
        let Some(vhost) = self.vhost.upgrade() else { return };
        let background = &vhost.services.background;
        background.disarm(&mut self.state.lock().background_armed, &*self);
        let send_again_at = self.send_shelved(&vhost);
        let expire_again_at = self.expire(&vhost);
        let state = &mut *self.state.lock();
        if expire_again_at.is_some() {
            // Its turn has armed the timer for a time that has passed.
            background.disarm(&mut state.background_armed, &*self);
        }
        if !state.deleted {
            let due = send_again_at.min(expire_again_at.unwrap_or(state.queue.expires_at()));
            background.arm(&mut state.background_armed, due, &self);
        }
    }
}

/// A commit that the queue waited for has passed. Its turn is left to another thread, so that the next commit can begin.
impl Wake for HostedQueue {
    fn wake(self: Arc<Self>) {
        let Some(vhost) = self.vhost.upgrade() else { return };
        match &vhost.services.workers {
            Some(workers) => workers.run(move || {
                if let Some(vhost) = self.vhost.upgrade() {
                    vhost.change().divisible().with(&self, |_, _| {});
                }
            }),
            None => vhost.services.timers.schedule(Deadline::AT_ONCE, &self),
        }
    }
}
