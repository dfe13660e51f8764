//! The journal's writer: one thread that commits the operations submitted since its last commit as one
//! entry, so that many publishers share a sync.
//!
//! It commits at once when someone waits for a ticket. Changes that nobody waits for, such as
//! acks, are held back for a moment, so that they can share the sync of a change that somebody does wait for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::gate::GateKeeper;
use super::pressure::{Pressure, RETRY_PAUSE, WriteTarget};
use super::tickets::{CommitReport, Tickets};
use super::{HUGE, Ops, Payload, Result, StoreError, Ticket};
use crate::sys::failure::Failure;
use crate::sys::sync::{Condvar, Mutex};
use crate::sys::thread::{self, Thread};

const LINGER: Duration = Duration::from_millis(5);
/// A buffer of this [weight](Ops::weight) is committed even though nobody waits.
const COMMIT_BYTES: usize = 1 << 20;
/// Past this weight, publishers are not read from.
const CONGESTED: usize = 2 << 20;

/// Where entries go: this node's journal, or a cluster's.
pub trait CommitLog: Send {
    /// Begins to commit `entry`, and returns once the log is ready for the next. The outcome goes to `report`, before
    /// or after that. An entry is never committed without those before it.
    ///
    /// After any error but [`StoreError::Stopped`] it is called again with the same entry.
    fn commit(&mut self, entry: &Payload, report: &CommitReport) -> Result<()>;

    /// Waits until every entry has its outcome.
    fn flush(&mut self) {}
}

#[derive(Default)]
struct WriterState {
    buffer: Option<Ops>,
    /// The buffer before it, until the turns that have joined that one have ended.
    closing: Option<Ops>,
    /// Sizes the next buffer.
    last_size: usize,
    urgent: bool,
    stopping: bool,
}

#[derive(Default)]
pub struct Writer {
    /// Its open ticket changes only while `state` is locked.
    pub gate: GateKeeper,
    state: Mutex<WriterState>,
    work: Condvar,
    pub tickets: Arc<Tickets>,
    congested: AtomicBool,
    thread: Mutex<Option<Thread<Result<()>>>>,
}

impl Writer {
    /// Tickets start after `last_index`, so that they rise across restarts.
    pub fn start(
        log: Box<dyn CommitLog>,
        last_index: u64,
        pressure: Arc<Pressure>,
        failure: &Failure,
    ) -> Result<Arc<Self>> {
        let tickets = Arc::new(Tickets::new(Ticket::new(last_index)));
        let writer = Arc::new(Self { gate: GateKeeper::new(Ticket::new(last_index + 1)), tickets, ..Self::default() });
        let shared = writer.clone();
        let thread = failure.spawn_thread("journal", move || {
            // Those who wait for a ticket have to hear of a panic too.
            let outcome = Failure::current().catch("the journal's writer", || shared.run(log, &pressure));
            shared.tickets.stop();
            outcome.unwrap_or(Err(StoreError::Stopped))
        })?;
        *writer.thread.lock() = Some(thread);
        Ok(writer)
    }

    pub fn submit(&self, write: impl FnOnce(&mut Ops)) -> Ticket {
        let state = &mut *self.state.lock();
        let ticket = self.gate.current();
        if let Some(closing) = state.closing.as_mut().filter(|_| ticket != self.open()) {
            write(closing);
            return ticket;
        }
        let mut notify = state.buffer.is_none();
        let buffer = state.buffer.get_or_insert_with(|| Ops::for_entry(state.last_size.min(CONGESTED)));
        write(buffer);
        if buffer.weight() >= COMMIT_BYTES {
            notify |= !std::mem::replace(&mut state.urgent, true);
            // Only the writer ends the congestion, since it also wakes the publishers.
            self.congested.fetch_or(buffer.weight() > CONGESTED, SeqCst);
        }
        if notify {
            self.work.notify_one();
        }
        ticket
    }

    fn open(&self) -> Ticket {
        self.gate.open()
    }

    pub fn latest(&self) -> Ticket {
        let state = self.state.lock();
        Ticket::new(self.open().get() - u64::from(state.buffer.is_none()))
    }

    pub fn is_congested(&self) -> bool {
        self.congested.load(SeqCst)
    }

    pub fn wake_at(&self, ticket: Ticket, waker: Waker) {
        if self.poll_committed(ticket, &mut Context::from_waker(&waker)).is_ready() {
            waker.wake();
        }
    }

    pub fn poll_committed(&self, ticket: Ticket, context: &mut Context<'_>) -> Poll<Result<()>> {
        let poll = self.tickets.poll_passed(ticket, context);
        if poll.is_pending() && ticket == self.open() {
            let mut state = self.state.lock();
            if ticket == self.open() && !std::mem::replace(&mut state.urgent, true) {
                // The ticket has to pass even if its change has stored nothing after all.
                state.buffer.get_or_insert_with(|| Ops::for_entry(0));
                self.work.notify_one();
            }
        }
        poll
    }

    pub fn request_stop(&self) {
        self.state.lock().stopping = true;
        self.work.notify_one();
    }

    pub fn stop(&self) -> Result<()> {
        self.request_stop();
        let thread = self.thread.lock().take();
        thread.map_or(Ok(()), |thread| thread.join().unwrap_or(Err(StoreError::Stopped)))
    }

    /// Waits for something to commit, and takes it. Returns `None` when it is time to stop.
    fn take_buffer(&self) -> Option<(Ticket, Ops)> {
        let mut state = self.state.lock();
        self.work.wait_while(&mut state, |state| state.buffer.is_none() && !state.stopping);
        self.work.wait_while_for(&mut state, |state| !state.urgent && !state.stopping, LINGER);
        drop(state);

        let no_change_is_halfway = self.gate.close();
        let mut state = self.state.lock();
        let buffer = state.buffer.take_if(|_| !self.gate.is_torn())?;
        state.last_size = buffer.copied_size();
        state.closing = Some(buffer);
        state.urgent = false;
        let ticket = self.gate.advance();
        drop((state, no_change_is_halfway));

        self.gate.await_turns(ticket);
        Some((ticket, self.state.lock().closing.take_if(|_| !self.gate.is_torn())?))
    }

    /// The broker's memory already has the entry's changes, so a failed commit is repeated until the store stops.
    fn commit_with_retries(
        &self,
        log: &mut dyn CommitLog,
        ticket: Ticket,
        entry: Payload,
        pressure: &Pressure,
    ) -> Result<()> {
        let report = CommitReport::new(self.tickets.clone(), ticket);
        loop {
            let result = log.commit(&entry, &report);
            if let Err(StoreError::Stopped) = result {
                return result;
            }
            pressure.report(WriteTarget::Journal, &result);
            if result.is_ok() || self.state.lock().stopping {
                return result;
            }
            thread::sleep(RETRY_PAUSE);
        }
    }

    /// Returns whether it has ended. The next buffer may be too heavy already.
    fn end_congestion(&self) -> bool {
        let state = self.state.lock();
        state.buffer.as_ref().is_none_or(|next| next.weight() <= CONGESTED) && self.congested.swap(false, SeqCst)
    }

    fn run(&self, mut log: Box<dyn CommitLog>, pressure: &Pressure) -> Result<()> {
        while let Some((ticket, buffer)) = self.take_buffer() {
            // Publishers may fill the next buffer during an ordinary commit, but not during a huge one.
            let huge = if buffer.size() > HUGE { buffer.size() } else { 0 };
            pressure.add_backlog(huge);
            if self.end_congestion() {
                pressure.changed();
            }
            let committed = self.commit_with_retries(&mut *log, ticket, buffer.seal(ticket), pressure);
            // The pressure is the disk's, and outlives this broker.
            pressure.remove_backlog(huge);
            committed?;
        }
        log.flush();
        if self.tickets.committed().get() + 1 == self.open().get() { Ok(()) } else { Err(StoreError::Stopped) }
    }
}
