//! One change to a virtual host, which reaches the disk whole or not at all.
//!
//! From its first durable queue to its end a change holds the store's gate, so all that it records
//! lands in one commit. It holds one queue's lock at a time, and carries out that queue's effects
//! before letting go, so that they keep their order. Dead letters are routed afterwards, in a loop.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use super::hosted_queue::State;
use super::publish::Sorter;
use super::{HostedQueue, Vhost, now};
use crate::message::Millis;
use crate::queue::{Load, Queue, Turn};
use crate::store::{Gate, Ticket};

/// The buffers of a change, which each thread keeps for its next one.
#[derive(Default)]
pub(super) struct Workspace {
    pub turn: Turn,
    pub sorter: Sorter,
}

thread_local! {
    static SPARE: Cell<Option<Box<Workspace>>> = const { Cell::new(None) };
}

pub struct Change<'v> {
    pub(super) vhost: &'v Vhost,
    pub(super) now: Millis,
    gate: Option<Gate<'v>>,
    /// Empty only while the change is dropped.
    workspace: Option<Box<Workspace>>,
    /// The queues that it has left dead letters in.
    pub(super) dead_letters: VecDeque<Arc<HostedQueue>>,
    /// Covers what has been recorded.
    pub(super) ticket: Ticket,
    /// Whether anything went to the journal or to scratch.
    pub stored: bool,
    /// Whether a queue that it published to would like the publisher to pause.
    pub outruns_consumers: bool,
    /// How many messages it has handed to queues.
    pub copies: usize,
}

impl<'v> Change<'v> {
    pub(super) fn new(vhost: &'v Vhost) -> Self {
        Self {
            vhost,
            now: now(),
            gate: None,
            workspace: SPARE.take(),
            dead_letters: VecDeque::new(),
            ticket: 0,
            stored: false,
            outruns_consumers: false,
            copies: 0,
        }
    }

    pub(super) fn workspace(&mut self) -> &mut Workspace {
        self.workspace.get_or_insert_default()
    }

    /// Takes the gate, if the change does not hold it yet. No other lock may be held when it does not.
    pub fn enter(&mut self) {
        if self.gate.is_none() {
            self.gate = Some(self.vhost.services.store.gate());
        }
    }

    pub(super) fn recorded(&mut self, ticket: Ticket) {
        self.ticket = self.ticket.max(ticket);
        self.stored = true;
    }

    /// Ends the change, and returns the ticket that covers it: 0 if nothing was recorded.
    pub fn finish(mut self) -> Ticket {
        self.route_dead_letters();
        self.ticket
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
        act: impl FnOnce(&mut State, &mut Turn) -> T,
    ) -> Option<T> {
        if queue.journaled {
            self.enter();
        }
        let state = &mut *queue.state.lock();
        if state.deleted {
            return None;
        }
        let result = act(state, self.begin_turn());
        self.end_turn(queue, state);
        Some(result)
    }

    fn begin_turn(&mut self) -> &mut Turn {
        let (services, now) = (&self.vhost.services, self.now);
        let turn = &mut self.workspace().turn;
        turn.begin();
        (turn.now, turn.allowance, turn.congested) = (now, services.memory.allowance(), services.store.is_congested());
        (turn.committed, turn.ticket) = (services.store.committed(), services.store.open_ticket());
        turn
    }

    fn end_turn(&mut self, queue: &Arc<HostedQueue>, state: &mut State) {
        let services = &self.vhost.services;
        let (store, turn) = (&services.store, &mut self.workspace.get_or_insert_default().turn);
        if !state.deleted {
            state.queue.advance(turn);
        }
        if !turn.journal.is_empty() {
            (self.ticket, self.stored) = (store.record(&mut turn.journal), true);
        }
        if !turn.scratch.is_empty() {
            store.write_scratch(std::mem::take(&mut turn.scratch));
            (state.spilled, self.stored) = (true, true);
        }
        turn.posts.drain(..).for_each(|post| post.mailbox.post(post.mail));
        turn.loads.drain(..).for_each(|load| load_page(self.vhost, queue, load));
        turn.damage.drain(..).for_each(|(lane, damage)| self.vhost.report_damage(&queue.name, lane, &damage));
        for (due, retry) in turn.retries.drain(..) {
            state.hold_retry(queue.id, store, due, retry);
        }
        if let Some(shelves) = &mut state.shelves {
            for shelf in [&mut shelves.retries, &mut shelves.dead_letters] {
                self.vhost.report_shelf("queue", &queue.name, queue.id, shelf);
            }
        }
        if !turn.dead_letters.is_empty() {
            state.dying.extend(std::mem::take(&mut turn.dead_letters));
            self.dead_letters.push_back(queue.clone());
        }

        if let Some(ticket) = state.queue.awaited_ticket().filter(|ticket| *ticket != state.awaited) {
            state.awaited = ticket;
            store.wake_at(ticket, Waker::from(queue.clone()));
        }
        let due = state.next_due();
        services.timers.arm(&mut state.armed, due, queue);
        services.report_memory(&mut state.reported_memory, state.queue.memory());
    }
}

impl Drop for Change<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.route_dead_letters();
            SPARE.set(self.workspace.take());
        }
    }
}

fn load_page(vhost: &Vhost, queue: &Arc<HostedQueue>, load: Load) {
    let queue = Arc::downgrade(queue);
    vhost.services.store.load(load.lane, load.from, load.max_bytes, move |page| {
        if let Some(queue) = queue.upgrade() {
            queue.on_its_own(|queue, turn| queue.loaded(load, page, turn));
        }
    });
}
