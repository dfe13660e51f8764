//! A broker for tests, with a clock that skips and faults on request. `docs/testing.md` is its manual.
//!
//! ```
//! use std::time::Duration;
//! use leveret::testing::{Fault, TestBroker};
//!
//! let broker = TestBroker::start()?;
//! // Connect the code under test to `broker.amqp_url()`.
//! broker.inject(Fault::nack().queue("orders").count(1)).wait()?;
//! broker.advance(Duration::from_hours(2)).wait()?;
//! broker.idle().wait()?;
//! assert!(broker.published_to("orders").wait()?.is_empty());
//! # Ok::<(), leveret::testing::TestError>(())
//! ```

mod control;
mod published;

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use crate::services::testing::{Fault, PublishOutcome};
pub use control::{Control, TestError};
pub use published::PublishedMessage;

use crate::config::Config;
use crate::manage::admin::test_controls::{ClockSpec, IdleSpec, PublishFilter, TestControls};
use crate::manage::admin::{self, Caller, Management};
use crate::server::{Server, ServerError};
use crate::services::testing::TestFaultKind;
use crate::sys::channel::{Sender, channel};
use crate::sys::failure::Failure;
use crate::sys::thread::Thread;
use crate::sys::{process, runtime};
use crate::time::Millis;

/// The real broker, on free loopback ports and with nothing left behind. Dropping it stops it.
///
/// It runs on threads of its own, so it needs no async runtime and works under any. Each control returns a [`Control`],
/// to `.await` in async code and to [`wait`](Control::wait) for elsewhere.
pub struct TestBroker {
    handles: ServerHandles,
    stop: Option<DropGuard>,
    thread: Option<Thread<()>>,
}

/// What the broker's thread hands over once the broker serves.
struct ServerHandles {
    amqp_url: String,
    http_url: String,
    amqp_port: u16,
    http_port: u16,
    protocol_ports: Vec<(&'static str, u16)>,
    management: Arc<Management>,
    failure: Failure,
    runtime: Handle,
}

impl TestBroker {
    /// Returns once clients can connect.
    pub fn start() -> Result<Self, TestError> {
        Self::start_with(&[])
    }

    /// As [`Self::start`], with settings that are named as in the configuration file.
    ///
    /// ```no_run
    /// let broker = leveret::testing::TestBroker::start_with(&[("load_definitions", "tests/definitions.json")]);
    /// ```
    pub fn start_with(settings: &[(&str, &str)]) -> Result<Self, TestError> {
        let config = settings.iter().try_fold(Config::test_defaults(), |config, (name, value)| config.set(name, value));
        let config = config.and_then(Config::for_test).map_err(TestError::new)?;
        // Each broker takes about a dozen descriptors, and the usual soft limit would be reached by tests that run at once.
        process::raise_descriptor_limit().ok();
        let stop = CancellationToken::new();
        let (started, outcome) = channel();
        let main = serve(config, started.clone(), stop.clone());
        let thread = Failure::default().spawn_thread("leveret-test", move || {
            if let Err(error) = runtime::run_on_this_thread("leveret-blocking", main) {
                started.send(Err(TestError::new(error))).ok();
            }
        });
        let thread = thread.map_err(TestError::new)?;
        match outcome.recv().unwrap_or_else(|_| Err(TestError::stopped())) {
            Ok(handles) => Ok(Self { handles, stop: Some(stop.drop_guard()), thread: Some(thread) }),
            Err(error) => {
                thread.join().ok();
                Err(error)
            }
        }
    }

    /// A URL for AMQP clients, with the user, the password and the virtual host.
    pub fn amqp_url(&self) -> &str {
        &self.handles.amqp_url
    }

    /// The root URL of the HTTP API, such as `http://127.0.0.1:40123`.
    pub fn http_url(&self) -> &str {
        &self.handles.http_url
    }

    /// It stays the same through crashes and resets.
    pub fn amqp_port(&self) -> u16 {
        self.handles.amqp_port
    }

    /// The port that `mqtt_port`, `stomp_port`, `web_mqtt_port` or `web_stomp_port` has got. Set it to 0 to have a
    /// free one. `None` if that listener is off.
    pub fn port_of(&self, setting: &str) -> Option<u16> {
        self.handles.protocol_ports.iter().find(|(name, _)| *name == setting).map(|(_, port)| *port)
    }

    /// It stays the same through crashes and resets.
    pub fn http_port(&self) -> u16 {
        self.handles.http_port
    }

    /// Skips `span`, and ends when everything that falls due in it has happened, in order. At each step, consumers
    /// get 50 ms of real time to settle what they hold.
    pub fn advance(&self, span: Duration) -> Control<()> {
        self.set_clock(ClockSpec { advance_ms: Some(millis(span)), ..ClockSpec::default() }, drop)
    }

    /// As [`Self::advance`], but consumers get up to `consumer_wait`. One call then runs a whole ladder of retries,
    /// however slow the consumer or the machine is.
    pub fn advance_with_consumers(&self, span: Duration, consumer_wait: Duration) -> Control<()> {
        let spec =
            ClockSpec { advance_ms: Some(millis(span)), consumer_wait_ms: Some(millis(consumer_wait)), frozen: None };
        self.set_clock(spec, drop)
    }

    /// Stops the clock, so that only [`Self::advance`] moves it.
    pub fn freeze(&self) -> Control<()> {
        self.set_clock(ClockSpec { frozen: Some(true), ..ClockSpec::default() }, drop)
    }

    /// Lets the clock run with real time again.
    pub fn unfreeze(&self) -> Control<()> {
        self.set_clock(ClockSpec { frozen: Some(false), ..ClockSpec::default() }, drop)
    }

    /// The broker's time, which is ahead of the real one by all that has been skipped.
    pub fn now(&self) -> Control<SystemTime> {
        self.set_clock(ClockSpec::default(), |now_ms| UNIX_EPOCH + Duration::from_millis(now_ms))
    }

    /// Arms a fault or, for [`Fault::cut`], brings it about.
    pub fn inject(&self, fault: Fault) -> Control<()> {
        self.control(|controls| async move { controls.inject(fault).await.map(drop) }.boxed())
    }

    /// Raises the memory alarm, which blocks publishers.
    pub fn block(&self) -> Control<()> {
        self.inject(Fault::new(TestFaultKind::Block))
    }

    /// Clears that alarm.
    pub fn unblock(&self) -> Control<()> {
        self.inject(Fault::new(TestFaultKind::Unblock))
    }

    /// Disarms every fault, and clears the alarm.
    pub fn clear_faults(&self) -> Control<()> {
        self.inject(Fault::new(TestFaultKind::Clear))
    }

    /// Drops every connection, and starts again with only what a real crash keeps.
    pub fn crash(&self) -> Control<()> {
        self.control(|controls| controls.crash().boxed())
    }

    /// Drops every connection, and goes back to the state at the start.
    pub fn reset(&self) -> Control<()> {
        self.control(|controls| controls.reset().boxed())
    }

    /// Ends when no message is ready for a consumer or unacknowledged. After 5 seconds it fails, and says what is in the way.
    pub fn idle(&self) -> Control<()> {
        self.await_idle(IdleSpec::default())
    }

    /// As [`Self::idle`], with another time limit.
    pub fn idle_within(&self, timeout: Duration) -> Control<()> {
        self.await_idle(IdleSpec { timeout_ms: Some(millis(timeout)) })
    }

    /// The latest messages that clients have published, oldest first.
    pub fn published(&self) -> Control<Vec<PublishedMessage>> {
        self.find_published(PublishFilter::default())
    }

    /// Those of them that were published to `exchange`.
    pub fn published_to(&self, exchange: &str) -> Control<Vec<PublishedMessage>> {
        self.find_published(PublishFilter { exchange: Some(exchange.into()), ..PublishFilter::default() })
    }

    fn set_clock<T: Send + 'static>(&self, spec: ClockSpec, from_now_ms: fn(u64) -> T) -> Control<T> {
        self.control(move |controls| async move { Ok(from_now_ms(controls.set_clock(spec).await?.now_ms)) }.boxed())
    }

    fn await_idle(&self, spec: IdleSpec) -> Control<()> {
        self.control(|controls| {
            let outcome = controls.idle(spec).map(|view| view.map(|view| (view.idle, view.reason)));
            async {
                outcome.await.and_then(|(idle, reason)| idle.then_some(()).ok_or(admin::Error::Unavailable(reason)))
            }
            .boxed()
        })
    }

    fn find_published(&self, filter: PublishFilter) -> Control<Vec<PublishedMessage>> {
        self.control(|controls| {
            async move { Ok(controls.publish_records(filter).await?.0.into_iter().map(PublishedMessage::new).collect()) }.boxed()
        })
    }

    /// Runs `work` on the broker's thread.
    fn control<T: Send + 'static>(
        &self,
        work: impl for<'a> FnOnce(TestControls<'a>) -> BoxFuture<'a, admin::Result<T>> + Send + 'static,
    ) -> Control<T> {
        let ServerHandles { management, failure, runtime, .. } = &self.handles;
        let node = management.node(Caller::OWNER);
        let task = async move { work(node.test_controls()?).await };
        Control::new(runtime.spawn(failure.guard(task)), failure.clone())
    }
}

impl Drop for TestBroker {
    fn drop(&mut self) {
        self.stop = None;
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}

fn millis(span: Duration) -> u64 {
    Millis::from_duration(span).get()
}

async fn serve(config: Config, started: Sender<Result<ServerHandles, TestError>>, stop: CancellationToken) {
    let run = async {
        let server = Server::start_for_test(config).await?;
        started
            .send(Ok(ServerHandles {
                amqp_url: server.amqp_url(),
                http_url: server.http_url(),
                amqp_port: server.amqp_addr().port(),
                http_port: server.http_addr().port(),
                protocol_ports: server.protocol_ports(),
                management: server.management().clone(),
                failure: server.failure().clone(),
                runtime: Handle::current(),
            }))
            .ok();
        stop.cancelled().await;
        server.stop().await
    };
    let outcome: Result<(), ServerError> = run.await;
    if let Err(error) = outcome {
        started.send(Err(TestError::new(error))).ok();
    }
}
