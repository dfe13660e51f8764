//! What every link has: a status that operators see, and a loop that connects it again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::error::Result;
use super::returns::ReturnedDeliveries;
use crate::log::clip;
use crate::services::Services;
use crate::sys::clock::{Instant, sleep};
use crate::sys::sync::Mutex;
use crate::time::WallTime;

/// The wait before connecting again doubles with each failure in a row, up to this or the link's own delay.
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// A link that has lasted this long has not failed in a row.
const STABLE_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkKind {
    Shovel,
    FederatedExchange,
    FederatedQueue,
    Migration,
}

impl LinkKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Shovel => "shovel",
            Self::FederatedExchange => "federated_exchange",
            Self::FederatedQueue => "federated_queue",
            Self::Migration => "migration",
        }
    }
}

/// No two links have the same.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkName {
    pub vhost: Arc<str>,
    pub kind: LinkKind,
    /// Of the shovel, the exchange or the queue.
    pub name: Arc<str>,
    /// For federation: the upstream, and the name of the exchange or the queue there.
    pub upstream: Option<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkState {
    Starting,
    Running,
    /// The destination has an alarm, or refuses the messages.
    Blocked,
    /// It stays so while it tries to connect again.
    Failed(String),
}

#[derive(Clone, Debug)]
pub struct LinkStatus {
    pub state: LinkState,
    pub since: WallTime,
    /// Those that it has last used, without their logins.
    pub source_uri: String,
    pub destination_uri: String,
    /// The messages that it has taken from the source and that the destination has not confirmed.
    pub pending: u64,
    /// The messages that waited for it at the source when it last asked.
    pub backlog: u64,
    /// How many more it moves before it deletes itself.
    pub remaining: Option<u64>,
}

impl LinkStatus {
    pub fn enter(&mut self, state: LinkState) {
        if state != self.state {
            self.state = state;
            self.since = WallTime::now();
        }
    }

    pub fn error(&self) -> Option<&str> {
        if let LinkState::Failed(error) = &self.state { Some(error) } else { None }
    }

    pub fn is_up(&self) -> bool {
        matches!(self.state, LinkState::Running | LinkState::Blocked)
    }
}

pub struct Link {
    pub name: LinkName,
    status: Mutex<LinkStatus>,
    forwarded: AtomicU64,
    pub(super) returns: Mutex<ReturnedDeliveries>,
    /// Once this is cancelled, the link finishes what is in flight and ends.
    pub stop: CancellationToken,
    /// Present if its changes of state are events.
    services: Option<Arc<Services>>,
}

impl Link {
    pub fn new(name: LinkName, source_uri: String, destination_uri: String) -> Self {
        let (state, since) = (LinkState::Starting, WallTime::now());
        let status = LinkStatus { state, since, source_uri, destination_uri, pending: 0, backlog: 0, remaining: None };
        Self {
            name,
            status: Mutex::new(status),
            forwarded: 0.into(),
            returns: Mutex::default(),
            stop: CancellationToken::new(),
            services: None,
        }
    }

    pub fn with_events(self, services: &Arc<Services>) -> Self {
        let link = Self { services: Some(services.clone()), ..self };
        link.report(Some(&LinkState::Starting));
        link
    }

    /// Reports its state, or with `None` that it has been removed.
    pub(super) fn report(&self, state: Option<&LinkState>) {
        let Some(services) = &self.services else { return };
        let LinkName { vhost, kind, name, upstream } = &self.name;
        let key = match (upstream, state) {
            (None, Some(_)) => "shovel.worker.status",
            (None, None) => "shovel.worker.removed",
            (Some(_), Some(_)) => "federation.link.status",
            (Some(_), None) => "federation.link.removed",
        };
        services.report(key, || {
            let kind = if *kind == LinkKind::FederatedQueue { "queue" } else { "exchange" };
            let mut headers = match upstream {
                None => json!({ "vhost": vhost, "name": name }),
                Some((upstream, there)) => {
                    json!({ "vhost": vhost, "type": kind, kind: name, "upstream": upstream, format!("upstream_{kind}"): there })
                }
            };
            match state {
                None => {}
                Some(LinkState::Starting) => headers["status"] = "starting".into(),
                Some(LinkState::Running | LinkState::Blocked) => headers["status"] = "running".into(),
                Some(LinkState::Failed(error)) => {
                    let (status, field) = if upstream.is_some() { ("error", "error") } else { ("terminated", "reason") };
                    (headers["status"], headers[field]) = (status.into(), error.as_str().into());
                }
            }
            headers
        });
    }

    pub fn status(&self) -> LinkStatus {
        self.status.lock().clone()
    }

    pub(super) fn update(&self, update: impl FnOnce(&mut LinkStatus)) {
        let mut status = self.status.lock();
        let was_up = status.is_up();
        update(&mut status);
        let has_come_up = status.is_up() && !was_up;
        drop(status);
        if has_come_up {
            self.report(Some(&LinkState::Running));
        }
    }

    /// How many messages it has moved since it was defined or the broker started.
    pub fn forwarded(&self) -> u64 {
        self.forwarded.load(Relaxed)
    }

    pub(super) fn count_forwarded(&self, count: u64) {
        self.forwarded.fetch_add(count, Relaxed);
    }

    pub(super) fn note_running(&self) {
        self.update(|status| status.enter(LinkState::Running));
    }

    /// A failure is logged when it differs from the last.
    pub(super) fn fail(&self, error: impl std::fmt::Display) {
        let error = clip(&error.to_string()).into_owned();
        if self.status().error() != Some(&error) {
            let LinkName { vhost, kind, name, .. } = &self.name;
            tracing::warn!(kind = kind.name(), name = &**name, vhost = &**vhost, error, "a link is down");
            self.report(Some(&LinkState::Failed(error.clone())));
        }
        self.update(|status| {
            status.pending = 0;
            status.enter(LinkState::Failed(error));
        });
    }

    /// `None` if the link is told to stop first.
    pub(super) async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => None,
            outcome = work => Some(outcome),
        }
    }

    /// Repeats `attempt` until it succeeds or the link is told to stop. With a `delay` of zero it tries once.
    pub(super) async fn keep_trying<F: Future<Output = Result<()>>>(&self, delay: Duration, attempt: impl Fn() -> F) {
        let mut pause = delay;
        loop {
            let (began, forwarded) = (Instant::now(), self.forwarded());
            let Err(error) = attempt().await else { return };
            if self.stop.is_cancelled() {
                return;
            }
            self.fail(error);
            if began.elapsed() >= STABLE_AFTER || self.forwarded() > forwarded {
                pause = delay;
            }
            if delay.is_zero() || self.unless_stopped(sleep(pause)).await.is_none() {
                return;
            }
            pause = (2 * pause).min(MAX_BACKOFF.max(delay));
        }
    }
}
