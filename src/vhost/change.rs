//! One change to a virtual host, which reaches the disk whole or not at all.
//!
//! From its first durable queue to its end a change holds the store's gate, so all that it records
//! lands in one commit. It holds one queue's lock at a time, and carries out that queue's effects
//! before letting go, so that they keep their order. Dead letters are routed afterwards, in a loop.
//!
//! A change whose turns need not share a commit is *divisible*. It does without the gate where it can.
//!
//! Every commit of the broker waits for the gate. So whoever makes a change keeps its work within a
//! [`crate::budget`], and waits for nothing that may take long while it has the gate.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use super::publish::enqueue::QueueRefusal;
use super::publish::plan::Plan;
use super::publish::report::PublishReport;
use super::queues::hosted::QueueState;
use super::queues::reasons;
use super::storage::watermarks;
use super::{HostedQueue, Vhost};
use crate::ids::Ticket;
use crate::queue::{Mailbox, PageRequest, Queue, Turn};
use crate::resource::ResourceKind;
use crate::services::{Section, Services};
use crate::store::Gate;
use crate::sys::blocking::{SHORT_WAIT, in_place};
use crate::sys::sync::MutexGuard;
use crate::time::{Deadline, Timestamp};

/// The buffers of a change, which each thread keeps for its next one.
#[derive(Default)]
pub(super) struct Workspace {
    pub turn: Turn,
    pub plan: Plan,
}

thread_local! {
    /// The buffers of this thread's last change.
    static SPARE: Cell<Option<Box<Workspace>>> = const { Cell::new(None) };
    /// Kept only in debug builds, which check the order of locks by it.
    static HOLDS_GATE: Cell<bool> = const { Cell::new(false) };
}

/// Frees the buffers that this thread keeps for its next change.
pub fn drop_spare_workspace() {
    SPARE.take();
}

pub(super) fn holds_gate() -> bool {
    HOLDS_GATE.get()
}

pub struct Change<'v> {
    pub(super) vhost: &'v Vhost,
    pub(super) now: Timestamp,
    gate: Option<Gate<'v>>,
    interception: Option<MutexGuard<'v, ()>>,
    /// Empty only while the change is dropped.
    workspace: Option<Box<Workspace>>,
    /// The queues that have new dead letters, which it routes before it ends.
    pub(super) with_dead_letters: VecDeque<Arc<HostedQueue>>,
    /// Which messages of the last batch were refused by which queue, if their sender keeps those.
    pub(super) refusals: Vec<QueueRefusal>,
    /// Where an operator's publish notes what became of its message.
    pub(super) report: Option<&'v mut PublishReport>,
    /// Queues that it has deleted, whose consumers are told once the gate is free.
    pub(super) deleted: Vec<Queue>,
    /// It is a transaction, so it keeps the gate even while it has stored nothing.
    pub(super) is_atomic: bool,
    pub(super) is_divisible: bool,
    /// Covers what has been recorded.
    pub(super) ticket: Ticket,
    /// How many bytes of messages went to the journal.
    pub(super) journaled_bytes: usize,
    /// Whether messages went to scratch, or will soon.
    pub(super) spills: bool,
    /// Whether a queue that it published to would like the publisher to pause.
    pub(super) outruns_consumers: bool,
    /// The mailbox of a client that can be asked to.
    pub(super) publisher: Option<&'v Arc<Mailbox>>,
    spread: Spread,
}

/// How many turns a change has given queues, and how many connections it has woken.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spread {
    pub queues: usize,
    pub connections: usize,
}

/// What the caller of a change has to know once it has ended. The fields are those of [`Change`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Finished {
    /// Covers what was recorded: [`Ticket::NONE`] if nothing was.
    pub ticket: Ticket,
    pub journaled_bytes: usize,
    pub spills: bool,
    pub outruns_consumers: bool,
    pub spread: Spread,
}

impl<'v> Change<'v> {
    pub(super) fn new(vhost: &'v Vhost) -> Self {
        let workspace = SPARE.take().unwrap_or_default();
        Self {
            vhost,
            now: vhost.services.clock.now(),
            gate: None,
            interception: None,
            workspace: Some(workspace),
            with_dead_letters: VecDeque::new(),
            refusals: Vec::new(),
            report: None,
            deleted: Vec::new(),
            is_atomic: false,
            is_divisible: false,
            ticket: Ticket::NONE,
            journaled_bytes: 0,
            spills: false,
            outruns_consumers: false,
            publisher: None,
            spread: Spread::default(),
        }
    }

    /// Lets its turns land in different commits. In a cluster they never do, since they go with their session's position.
    #[must_use]
    pub fn divisible(mut self) -> Self {
        self.is_divisible = !self.vhost.services.is_replicated;
        self
    }

    /// Lets queues whose consumers fall behind ask the client with this mailbox to pause.
    pub fn pace(&mut self, publisher: &'v Arc<Mailbox>) {
        self.publisher = Some(publisher);
    }

    pub(super) fn workspace(&mut self) -> &mut Workspace {
        self.workspace.get_or_insert_default()
    }

    /// Takes the gate, if the change does not hold it yet. No queue or exchange may be locked when it does not.
    pub fn enter(&mut self) {
        if self.gate.is_none() {
            debug_assert!(!HOLDS_GATE.replace(true), "two changes on one thread would wait for each other");
            self.gate = Some(self.vhost.services.store.gate());
        }
    }

    pub(super) fn has_entered(&self) -> bool {
        self.gate.is_some()
    }

    /// Lets a commit happen. What the change records later may be in the next.
    pub(super) fn leave_gate(&mut self) {
        if self.gate.take().is_some() && cfg!(debug_assertions) {
            HOLDS_GATE.set(false);
        }
    }

    pub(super) fn holds_interception(&self) -> bool {
        self.interception.is_some()
    }

    /// Takes the interception lock for the rest of the change, unless another change keeps it for long.
    pub(super) fn lock_interception(&mut self) -> bool {
        if self.interception.is_none() {
            self.interception = self.vhost.interception.try_lock_for(SHORT_WAIT);
        }
        self.interception.is_some()
    }

    /// Takes the interception lock for the rest of the change, which must not hold the gate yet.
    pub(super) fn await_interception(&mut self) {
        if !self.lock_interception() {
            self.interception = Some(in_place(|| self.vhost.interception.lock()));
        }
    }

    /// Makes the change's own ticket cover `ticket` too.
    pub(super) fn recorded(&mut self, ticket: Ticket) {
        self.ticket = self.ticket.max(ticket);
    }

    /// Routes the dead letters that the change has made, and ends it. Dropping it does the same.
    pub fn finish(mut self) -> Finished {
        self.route_dead_letters();
        let Self { ticket, journaled_bytes, spills, outruns_consumers, spread, .. } = self;
        Finished { ticket, journaled_bytes, spills, outruns_consumers, spread }
    }

    /// Gives `queue` a turn, unless it has been deleted.
    #[inline]
    pub fn with<T>(&mut self, queue: &Arc<HostedQueue>, act: impl FnOnce(&mut Queue, &mut Turn) -> T) -> Option<T> {
        self.with_state(queue, |state, turn| act(&mut state.queue, turn))
    }

    #[inline]
    pub(super) fn with_state<T>(
        &mut self,
        queue: &Arc<HostedQueue>,
        act: impl FnOnce(&mut QueueState, &mut Turn) -> T,
    ) -> Option<T> {
        let (mut state, joined) = self.lock(queue);
        if state.deleted {
            return None;
        }
        let result = act(&mut state, self.begin_turn());
        self.end_turn(queue, &mut state);
        drop((joined, state));
        self.spread.queues += 1;
        self.spread.connections += self.workspace().turn.notify_receivers();
        Some(result)
    }

    /// Locks a queue, and makes sure that all that its turn stores lands in one commit.
    fn lock<'q>(&mut self, queue: &'q HostedQueue) -> (MutexGuard<'q, QueueState>, Option<Gate<'v>>) {
        if queue.journaled && !self.has_entered() {
            // A dead letter would take further turns, which have to be in the same commit.
            let state = self.is_divisible.then(|| queue.state.lock());
            if let Some(state) = state.filter(|state| state.queue.settings().dead_letter.is_none()) {
                return (state, Some(self.vhost.services.store.join_entry()));
            }
            self.enter();
        }
        (queue.state.lock(), None)
    }

    fn begin_turn(&mut self) -> &mut Turn {
        let services = &self.vhost.services;
        let now = self.now;
        let turn = &mut self.workspace().turn;
        turn.begin();
        turn.now = now;
        turn.clock = services.clock.kind();
        turn.allowance = services.memory.allowance();
        turn.share = services.memory.share();
        turn.congested = services.store.is_congested();
        turn.committed = services.store.committed();
        turn.ticket = services.store.open_ticket();
        turn
    }

    /// Lets the queue advance, and carries out the effects that its turn has gathered. The queue is still locked.
    fn end_turn(&mut self, queue: &Arc<HostedQueue>, state: &mut QueueState) {
        let vhost = self.vhost;
        let services = &vhost.services;
        let store = &services.store;
        let turn = &mut self.workspace.get_or_insert_default().turn;
        if !state.deleted {
            state.queue.advance(turn);
        }
        if !turn.journal.is_empty() {
            self.journaled_bytes += if turn.journal.has_messages() { turn.journal.size() } else { 0 };
            self.ticket = store.submit(&mut turn.journal);
        }
        for (lane, watermark) in turn.watermarks.drain(..) {
            if !state.deleted {
                watermarks::store(store, lane, watermark);
            }
        }
        if std::mem::take(&mut turn.stored_first_transient) && queue.durable {
            store.put(Section::HasTransientMessages.of(queue.id), &[], Vec::new());
        }
        if !turn.scratch.is_empty() {
            self.spills |= turn.scratch.has_messages();
            store.write_scratch(std::mem::take(&mut turn.scratch));
            state.spilled = true;
        }
        for (dropped, count) in turn.dropped.drain(..) {
            services.drops.count_from(state.queue.settings(), dropped, count);
        }
        turn.post_mail();
        for load in turn.loads.drain(..) {
            load_page(vhost, queue, load);
        }
        for (lane, damage) in turn.damage.drain(..) {
            vhost.report_damage(&queue.name, lane, &damage);
        }
        for (due, retry) in turn.retries.drain(..) {
            state.hold_retry(queue.id, store, due, retry);
        }
        if !turn.counted.is_empty() {
            state.log_deliveries(queue.id, store, turn.now, &turn.counted);
            turn.counted.clear();
        }
        for record in turn.reasons.drain(..) {
            // A queue that has shelves drops its records when it is deleted, even if it is not durable.
            state.shelves(queue.id);
            reasons::write(store, queue.id, record);
        }
        if let Some(shelves) = &mut state.shelves {
            for shelf in [&mut shelves.retries, &mut shelves.pending, &mut shelves.kept] {
                vhost.report_shelf(ResourceKind::Queue, &queue.name, queue.id, shelf);
            }
        }
        let has_new_dead_letters = std::mem::take(&mut turn.has_new_dead_letters);
        if has_new_dead_letters && self.with_dead_letters.back().is_none_or(|last| last.id != queue.id) {
            self.with_dead_letters.push_back(queue.clone());
        }
        arrange_next_turn(services, queue, state, turn);
        if services.memory.report(&mut state.reported_memory, state.queue.memory()) {
            vhost.registry.begin_shedding();
        }
    }
}

impl Drop for Change<'_> {
    fn drop(&mut self) {
        if !crate::sys::thread::panicking() {
            self.route_dead_letters();
            self.leave_gate();
            self.interception = None;
            if !self.deleted.is_empty() || !self.workspace().turn.garbage.is_empty() {
                self.free_garbage();
            }
            self.workspace().turn.end_change();
            SPARE.set(self.workspace.take());
        }
    }
}

impl Change<'_> {
    /// Cancels the consumers of deleted queues, and frees what is large. That can take long, and needs no lock.
    #[cold]
    fn free_garbage(&mut self) {
        /// With fewer consumers and messages than this, it is not worth moving the thread's other tasks away.
        const FEW: usize = 4096;
        let garbage = std::mem::take(&mut self.workspace().turn.garbage);
        let is_large = |queue: &Queue| queue.consumer_count() + queue.cached_count() + queue.key_count() > FEW;
        crate::sys::blocking::in_place_if(!garbage.is_empty() || self.deleted.iter().any(is_large), || {
            for queue in self.deleted.drain(..) {
                queue.cancel_all();
            }
            drop(garbage);
        });
    }
}

/// Makes sure that the queue gets a turn when the commit that it waits for has passed, and when its deadlines come.
#[inline]
fn arrange_next_turn(services: &Services, queue: &Arc<HostedQueue>, state: &mut QueueState, turn: &mut Turn) {
    if let Some(ticket) = state.queue.awaited_ticket().filter(|ticket| *ticket != state.awaited) {
        state.awaited = ticket;
        services.store.wake_at(ticket, Waker::from(queue.clone()));
    }
    let due = state.next_due();
    services.timers.arm(&mut state.armed, due, queue);
    let can_send_shelved = std::mem::take(&mut turn.has_loaded_dead_letters);
    let background_due = if can_send_shelved { Deadline::AT_ONCE } else { state.queue.expires_at() };
    services.background.arm(&mut state.background_armed, background_due, queue);
}

fn load_page(vhost: &Vhost, queue: &Arc<HostedQueue>, load: PageRequest) {
    let queue = Arc::downgrade(queue);
    vhost.services.store.load(load.lane, load.from, load.max_bytes, move |mut page| {
        let Some(queue) = queue.upgrade() else { return };
        let Some(vhost) = queue.vhost.upgrade() else { return };
        vhost.change().divisible().with(&queue, |queue, turn| {
            reasons::add_to_page(&vhost.services.store, queue, load, &mut page);
            queue.loaded(load, page, turn);
        });
    });
}
