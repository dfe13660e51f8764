//! Which tickets have passed, and who waits for the others.
//!
//! It has a lock of its own, apart from the writer's buffer, so that Raft's thread can report a commit without waiting
//! for a client's change.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll, Waker};

use super::latency::Latency;
use super::{Result, StoreError, Ticket};
use crate::sys::clock::Instant;
use crate::sys::sync::Mutex;

#[derive(Default)]
struct TicketWaiters {
    waiting: Vec<(Ticket, Waker)>,
    /// How many have ever begun to wait.
    waits_begun: u64,
    /// No further ticket passes.
    stopped: bool,
}

#[derive(Default)]
pub struct Tickets {
    committed: AtomicU64,
    waiters: Mutex<TicketWaiters>,
    waits_ended: AtomicU64,
    pub latency: Latency,
}

impl Tickets {
    pub fn new(committed: Ticket) -> Self {
        Self { committed: committed.get().into(), ..Self::default() }
    }

    pub fn committed(&self) -> Ticket {
        Ticket::new(self.committed.load(SeqCst))
    }

    pub fn poll_passed(&self, ticket: Ticket, context: &mut Context<'_>) -> Poll<Result<()>> {
        let mut waiters = self.waiters.lock();
        if ticket <= self.committed() {
            return Poll::Ready(Ok(()));
        } else if waiters.stopped {
            return Poll::Ready(Err(StoreError::Stopped));
        }
        waiters.waiting.push((ticket, context.waker().clone()));
        waiters.waits_begun += 1;
        Poll::Pending
    }

    /// How many have waited for a ticket and have been woken, unless another still waits.
    pub fn finished_waits(&self) -> Option<u64> {
        Some(self.waits_ended.load(SeqCst)).filter(|ended| *ended == self.waiters.lock().waits_begun)
    }

    fn pass_through(&self, ticket: Ticket) {
        let mut waiters = self.waiters.lock();
        if waiters.stopped {
            return;
        }
        self.committed.fetch_max(ticket.get(), SeqCst);
        let passed: Vec<_> = waiters.waiting.extract_if(.., |(awaited, _)| *awaited <= ticket).collect();
        drop(waiters);
        let woken = passed.len() as u64;
        for (_, waker) in passed {
            waker.wake();
        }
        self.waits_ended.fetch_add(woken, SeqCst);
    }

    /// Fails every wait for a ticket that has not passed, now and later.
    pub fn stop(&self) {
        let mut waiters = self.waiters.lock();
        waiters.stopped = true;
        let failed = std::mem::take(&mut waiters.waiting);
        drop(waiters);
        for (_, waker) in failed {
            waker.wake();
        }
    }
}

/// How a [`super::CommitLog`] reports what has become of one entry. Any thread may use it.
#[derive(Clone)]
pub struct CommitReport {
    tickets: Arc<Tickets>,
    ticket: Ticket,
    started: Instant,
}

impl CommitReport {
    pub(super) fn new(tickets: Arc<Tickets>, ticket: Ticket) -> Self {
        Self { tickets, ticket, started: Instant::now() }
    }

    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    /// The entry, and so every entry before it, is safe and on its way to the folder.
    pub fn committed(&self) {
        self.tickets.pass_through(self.ticket);
        self.tickets.latency.add(self.started.elapsed());
    }

    /// The entry may have been lost. No ticket passes from now on.
    pub fn lost(&self) {
        self.tickets.stop();
    }
}
