//! The controls of a test broker. The HTTP API and [`crate::testing`] both call these.
//!
//! Each control first lets the broker [catch up](catch_up) with what its clients have sent, so that it never overtakes
//! an ack or a publish that has no reply.

mod catch_up;
mod clock;
mod faults;
mod idle;
mod publishes;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::{Mutex, Notify, RwLock};

pub use clock::ClockSpec;
pub use idle::IdleSpec;
pub use publishes::{PublishFilter, PublishView};

use super::node::NodeRequest;
use super::{DefinitionsFile, Error, NodeAdmin, Result, input};
use crate::broker::Broker;
use crate::broker::access::Tag;
use crate::services::testing::TestState;
use catch_up::CatchUp;

/// No control can be asked to wait for longer.
const MAX_WAIT: Duration = Duration::from_mins(10);

/// What a node has only if it runs a test broker.
#[derive(Default)]
pub struct TestHost {
    pub state: Arc<TestState>,
    /// The files of definitions as they were at the start, which a reset goes back to.
    pub(super) definitions: OnceLock<Vec<DefinitionsFile>>,
    /// Held through a skip, a crash or a reset. Other controls do not take it, since a skip may wait for a consumer
    /// that calls one.
    turn: Mutex<()>,
    /// Held for writing while there is no broker between a crash and the next start.
    restart: RwLock<()>,
    /// Ends a skip, which a consumer that keeps starting new delays could make last for hours.
    reset_wanted: Notify,
}

/// The body of a control that takes nothing.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoOptions {}

#[derive(Clone, Copy)]
pub struct TestControls<'a> {
    node: &'a NodeAdmin,
    host: &'a TestHost,
}

impl NodeAdmin {
    pub fn test_controls(&self) -> Result<TestControls<'_>> {
        self.caller.require(Tag::Administrator)?;
        Ok(TestControls { node: self, host: self.management.host.test.as_deref().ok_or(Error::NotFound)? })
    }
}

impl TestControls<'_> {
    async fn broker(self) -> Result<Arc<Broker>> {
        let _not_restarting = self.host.restart.read().await;
        Ok(self.node.management.app()?.broker.clone())
    }

    async fn caught_up_broker(self) -> Result<Arc<Broker>> {
        let _not_restarting = self.host.restart.read().await;
        let broker = self.node.management.app()?.broker.clone();
        CatchUp::new(&broker).run().await?;
        Ok(broker)
    }

    async fn restart(self, erase: bool) -> Result<()> {
        let _restarting = self.host.restart.write().await;
        self.node.ask(|reply| NodeRequest::Crash { erase, reply }).await
    }

    /// Ends the broker without a word to its clients, and starts another from what it had committed.
    pub async fn crash(self) -> Result<()> {
        let _turn = self.host.turn.lock().await;
        let broker = self.caught_up_broker().await?;
        // Acks are committed a few milliseconds late. Whether a crash loses them must not depend on the machine's speed.
        broker.store().synced(broker.store().latest()).await.map_err(|_| Error::NotRunning)?;
        drop(broker);
        self.restart(false).await
    }

    /// As [`Self::crash`], but the next broker starts as the first one did.
    pub async fn reset(self) -> Result<()> {
        self.host.reset_wanted.notify_waiters();
        let _turn = self.host.turn.lock().await;
        self.restart(true).await
    }
}

/// The wait that the field `name` asks for.
fn wait_of(name: &str, millis: Option<u64>, default: Duration) -> Result<Duration> {
    let wait = millis.map_or(default, Duration::from_millis);
    if wait > MAX_WAIT {
        Err(Error::Invalid(format!("{name} must be at most {}", MAX_WAIT.as_millis())))
    } else {
        Ok(wait)
    }
}

/// Checks the names that narrow a control. The default exchange may be named as in the API's paths.
fn check_names(vhost: &Option<String>, queue: &Option<String>, exchange: &mut Option<String>) -> Result<()> {
    if exchange.as_deref() == Some("amq.default") {
        *exchange = Some(String::new());
    }
    for (what, name) in [("vhost", vhost), ("queue", queue), ("exchange", exchange)] {
        input::short(what, name.as_deref().unwrap_or_default())?;
    }
    Ok(())
}
