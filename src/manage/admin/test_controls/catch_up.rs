//! Waiting until a test broker has nothing left to do at its present time.
//!
//! Work passes between the connections, the timers, the journal's writer and the pager, and any of them can give
//! another more. So the broker has caught up when two looks, one after the other, find them all idle and find that none
//! has finished anything in between. This relies on running on the one thread that serves the connections.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::task::yield_now;

use crate::broker::{Broker, Client, Gauge};
use crate::ids::ConnectionId;
use crate::manage::admin::{Error, Result};
use crate::sys::clock::{Instant, sleep};
use crate::sys::hash::HashSet;
use crate::sys::thread;

/// Clients that never stop sending are waited for this long.
const BUSY_CLIENTS_WAIT: Duration = Duration::from_millis(250);
/// A wait polls without sleeping for this long, which is enough for most.
const SPIN_TIME: Duration = Duration::from_millis(2);
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// While the broker does its own work, the connections get the thread this often.
const YIELD_INTERVAL: Duration = Duration::from_millis(20);
const FAILING_DISK_WAIT: Duration = Duration::from_secs(5);

pub struct CatchUp<'a> {
    broker: &'a Broker,
    /// Clients have been waited for in vain. From then on they get the thread only at intervals, or what they publish at
    /// each step of a skip would give it further steps without end.
    has_busy_clients: bool,
    /// The channels that did not settle their deliveries in time, and are not waited for again.
    holding: HashSet<(ConnectionId, u16)>,
    /// When the connections last had the thread.
    yielded_at: Instant,
}

impl<'a> CatchUp<'a> {
    pub fn new(broker: &'a Broker) -> Self {
        Self { broker, has_busy_clients: false, holding: HashSet::default(), yielded_at: Instant::now() }
    }

    /// Returns once everything that is due has been done, and all that clients have sent has been handled.
    pub async fn run(&mut self) -> Result<()> {
        let began = Instant::now();
        while !self.has_busy_clients {
            if self.has_caught_up().await? {
                return Ok(());
            }
            self.has_busy_clients = began.elapsed() > BUSY_CLIENTS_WAIT;
            pause(began).await;
        }
        self.finish_own_work().await.map(drop)
    }

    /// As [`Self::run`], and gives consumers up to `limit` to settle their deliveries.
    pub async fn run_with_consumers(&mut self, limit: Duration) -> Result<()> {
        self.run().await?;
        let began = Instant::now();
        loop {
            let mut awaited = holding_channels(self.broker);
            awaited.retain(|channel| !self.holding.contains(channel));
            if awaited.is_empty() || began.elapsed() >= limit {
                self.holding.extend(awaited);
                return Ok(());
            }
            pause(began).await;
            self.run().await?;
        }
    }

    /// Does the broker's own work, and then lets each connection handle its input. Returns whether that led to no more.
    pub async fn has_caught_up(&mut self) -> Result<bool> {
        let before = self.finish_own_work().await?;
        // The runtime polls the sockets before it comes back, and then runs the connections that they have woken.
        yield_now().await;
        yield_now().await;
        self.yielded_at = Instant::now();
        let is_at_rest = |client: &Client| client.is_at_rest.load(SeqCst) && !client.mailbox.is_notified();
        let clients_are_at_rest = self.broker.clients.all().iter().all(|client| is_at_rest(client));
        Ok(clients_are_at_rest && self.work_or_count() == Some(before))
    }

    /// Fires a timer that is due. If nothing is due or under way, it returns how many pieces of work have been finished.
    fn work_or_count(&self) -> Option<u64> {
        let services = &self.broker.services;
        let [timers, background] = [&services.timers, &services.background].map(|timers| timers.fire_or_count());
        Some(timers? + background? + services.store.finished_waits()?)
    }

    async fn finish_own_work(&mut self) -> Result<u64> {
        let began = Instant::now();
        let mut last_count = None;
        loop {
            match self.work_or_count() {
                Some(count) if last_count == Some(count) => return Ok(count),
                None => thread::yield_now(),
                count => last_count = count,
            }
            if self.yielded_at.elapsed() > YIELD_INTERVAL {
                self.check_progress(began)?;
                yield_now().await;
                self.yielded_at = Instant::now();
            }
        }
    }

    /// Fails if the work that began at `began` may never end.
    fn check_progress(&self, began: Instant) -> Result<()> {
        let store = self.broker.store();
        if store.has_crashed() || store.disk().failure.has_happened() {
            Err(Error::NotRunning)
        } else if store.disk().is_failing_to_write() && began.elapsed() > FAILING_DISK_WAIT {
            Err(Error::Unavailable("the broker cannot write to the temporary directory".into()))
        } else {
            Ok(())
        }
    }
}

/// The channels that have unsettled deliveries.
pub fn holding_channels(broker: &Broker) -> Vec<(ConnectionId, u16)> {
    let mut holding = Vec::new();
    for client in broker.clients.all() {
        for (number, stats) in client.channels() {
            if stats.get(Gauge::Unacked) + stats.get(Gauge::UncommittedAcks) > 0 {
                holding.push((client.id, number));
            }
        }
    }
    holding
}

/// The pause between two looks, in a wait that began at `began`.
pub async fn pause(began: Instant) {
    if began.elapsed() < SPIN_TIME { thread::yield_now() } else { sleep(POLL_INTERVAL).await }
}
