//! Skipping time. The clock steps from one deadline to the next, and the broker catches up at each.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{CatchUp, TestControls, wait_of};
use crate::broker::{Broker, Client};
use crate::manage::admin::{Error, Result};
use crate::services::testing::TestClock;
use crate::time::{Deadline, Millis};

/// For all the skips since the start or the last reset together.
const MAX_SKIPPED: Millis = Millis::from_mins(100 * 366 * 24 * 60);
const DEFAULT_CONSUMER_WAIT: Duration = Duration::from_millis(50);

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClockSpec {
    pub advance_ms: Option<u64>,
    /// How long each step waits, in real time, for deliveries to be settled.
    pub consumer_wait_ms: Option<u64>,
    pub frozen: Option<bool>,
}

#[derive(Debug, Serialize)]
pub struct ClockView {
    /// The broker's time, counted from 1970.
    pub now_ms: u64,
    pub frozen: bool,
}

/// A skip ends even if its request is dropped.
struct SkipGuard<'a>(&'a TestClock, &'a Broker);

impl Drop for SkipGuard<'_> {
    fn drop(&mut self) {
        self.0.end_skip();
        self.1.services.notice_clock();
    }
}

impl TestControls<'_> {
    /// Returns once everything that falls due in the time skipped has happened.
    pub async fn set_clock(self, spec: ClockSpec) -> Result<ClockView> {
        let consumer_wait = wait_of("consumer_wait_ms", spec.consumer_wait_ms, DEFAULT_CONSUMER_WAIT)?;
        let clock = &*self.host.state.clock;
        let view = || ClockView { now_ms: clock.now().get(), frozen: clock.is_frozen() };
        if spec.advance_ms.is_none() && spec.frozen.is_none() {
            return Ok(view());
        }
        let reset_wanted = self.host.reset_wanted.notified();
        let _turn = self.host.turn.lock().await;
        let broker = self.caught_up_broker().await?;
        let span = spec.advance_ms.map(Millis::new);
        if span.is_some_and(|span| clock.skipped() + span > MAX_SKIPPED) {
            return Err(Error::invalid("advance_ms: the clock can be moved by at most 100 years in all"));
        }
        if let Some(is_frozen) = spec.frozen {
            clock.set_frozen(is_frozen);
            broker.services.notice_clock();
        }
        if let Some(span) = span {
            tokio::select! {
                skipped = skip(&broker, clock, span, consumer_wait) => skipped?,
                () = reset_wanted => return Err(Error::Unavailable("a reset has ended the skip".into())),
            }
        }
        Ok(view())
    }
}

async fn skip(broker: &Broker, clock: &TestClock, span: Millis, consumer_wait: Duration) -> Result<()> {
    let services = &broker.services;
    let end = clock.begin_skip(span);
    let _guard = SkipGuard(clock, broker);
    let mut catch_up = CatchUp::new(broker);
    loop {
        // A consumer's answer can start the next delay.
        catch_up.run_with_consumers(consumer_wait).await?;
        let reached = clock.now();
        if reached == end {
            return Ok(());
        }
        let clients = broker.clients.all();
        let ack_timeouts = clients.iter().map(|client| ack_timeout(client)).filter(|due| *due > reached);
        let next = ack_timeouts.fold(services.timers.next_due().min(services.background.next_due()), Ord::min);
        let now = next.time().min(end);
        clock.step_to(now);
        for client in clients.iter().filter(|client| ack_timeout(client) <= now) {
            client.mailbox.notify();
        }
    }
}

/// The first moment at which a delivery of `client` may have waited too long for its ack.
fn ack_timeout(client: &Client) -> Deadline {
    Deadline::new(client.ack_deadline.load(SeqCst)) + Millis::TICK
}
