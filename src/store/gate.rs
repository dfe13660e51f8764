//! The gate, which keeps each change within one commit.
//!
//! A change of several turns *holds* the gate: the writer cannot begin the next entry until it ends, and while the writer
//! waits, so do new changes of that kind. A single turn needs less. It *joins* the entry that is open, and the writer
//! begins the next one at once, and then waits alone for the turns that are still in the old one. A turn joins while its
//! queue is locked, so each queue's operations keep their order.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use super::Ticket;
use crate::sys::clock::Instant;
use crate::sys::sync::{CachePadded, RwLock, RwLockReadGuard};
use crate::sys::thread;

thread_local! {
    /// The ticket of the entry that this thread has joined.
    static JOINED: Cell<Option<Ticket>> = const { Cell::new(None) };
}

/// See [`super::Store::gate`] and [`super::Store::join_entry`].
pub struct Gate<'a> {
    _guard: RwLockReadGuard<'a, ()>,
    since: Instant,
    keeper: &'a GateKeeper,
}

impl Drop for Gate<'_> {
    fn drop(&mut self) {
        JOINED.set(None);
        if thread::panicking() {
            self.keeper.tear();
        }
        let micros = self.since.elapsed().as_micros() as u64;
        // Reading first keeps the usual short hold from writing to a cache line that every thread shares.
        if micros > self.keeper.longest_hold_micros.load(SeqCst) {
            self.keeper.longest_hold_micros.fetch_max(micros, SeqCst);
        }
    }
}

#[derive(Default)]
pub struct GateKeeper {
    held: CachePadded<RwLock<()>>,
    /// For entries with even and with odd tickets.
    joined: [CachePadded<RwLock<()>>; 2],
    open: AtomicU64,
    /// Nothing more may be committed, since a panic has left a change halfway or a test has crashed the broker.
    torn: AtomicBool,
    longest_hold_micros: AtomicU64,
}

impl GateKeeper {
    pub fn new(open: Ticket) -> Self {
        Self { open: open.get().into(), ..Self::default() }
    }

    /// The ticket of the newest entry.
    pub fn open(&self) -> Ticket {
        Ticket::new(self.open.load(SeqCst))
    }

    /// The ticket that this thread's operations get.
    pub fn current(&self) -> Ticket {
        JOINED.get().unwrap_or_else(|| self.open())
    }

    pub fn hold(&self) -> Gate<'_> {
        Gate { _guard: self.held.0.read(), since: Instant::now(), keeper: self }
    }

    /// This never waits. An attempt fails only if the writer has begun another entry meanwhile.
    pub fn join(&self) -> Gate<'_> {
        loop {
            let ticket = self.open();
            if let Some(guard) = self.lock_of(ticket).try_read().filter(|_| self.open() == ticket) {
                JOINED.set(Some(ticket));
                return Gate { _guard: guard, since: Instant::now(), keeper: self };
            }
        }
    }

    fn lock_of(&self, ticket: Ticket) -> &RwLock<()> {
        &self.joined[(ticket.get() % 2) as usize].0
    }

    /// Waits until no change holds the gate, and keeps others from taking it.
    pub fn close(&self) -> impl Drop + '_ {
        self.held.0.write()
    }

    /// Begins the next entry, and returns the ticket of the last. The gate has to be closed.
    pub fn advance(&self) -> Ticket {
        Ticket::new(self.open.fetch_add(1, SeqCst))
    }

    /// Waits for the turns that have joined an entry which is no longer the newest.
    pub fn await_turns(&self, ticket: Ticket) {
        drop(self.lock_of(ticket).write());
    }

    pub fn longest_hold(&self) -> Duration {
        Duration::from_micros(self.longest_hold_micros.load(SeqCst))
    }

    pub fn tear(&self) {
        self.torn.store(true, SeqCst);
    }

    pub fn is_torn(&self) -> bool {
        self.torn.load(SeqCst)
    }
}
