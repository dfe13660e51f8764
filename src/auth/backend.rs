//! What a backend has to do, and the bounds within which it is asked.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

use super::principal::Subject;
use super::{Credentials, Principal};
use crate::config::BackendKind;
use crate::resource::{Permission, ResourceKind};
use crate::sys::clock::{Instant, timeout};
use crate::sys::sync::Mutex;

/// Further requests to one backend wait, within their timeouts.
const MAX_OPEN_REQUESTS: usize = 256;
/// How long a backend counts as unresponsive after a slow failure, unless it answers meanwhile.
const UNRESPONSIVE_FOR: Duration = Duration::from_secs(30);
/// A failure is slow if it has taken this long, or the whole timeout.
const SLOW_FAILURE: Duration = Duration::from_secs(1);

/// Its text must hold no secret, since it is logged.
#[derive(Debug)]
pub enum BackendError {
    Denied(String),
    /// The credentials are not of its kind, so it has nothing to say.
    NotApplicable,
    Unavailable(String),
}

impl From<anyhow::Error> for BackendError {
    fn from(error: anyhow::Error) -> Self {
        Self::Unavailable(format!("{error:#}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Question {
    Vhost { vhost: Arc<str>, address: Option<IpAddr> },
    Resource { vhost: Arc<str>, kind: ResourceKind, name: String, permission: Permission },
    Topic { vhost: Arc<str>, exchange: String, permission: Permission, key: Vec<u8>, client_id: Option<Arc<str>> },
}

#[derive(Clone, Copy)]
pub enum QuestionKind {
    Vhost,
    Resource,
    Topic,
}

impl Question {
    pub fn kind(&self) -> QuestionKind {
        match self {
            Self::Vhost { .. } => QuestionKind::Vhost,
            Self::Resource { .. } => QuestionKind::Resource,
            Self::Topic { .. } => QuestionKind::Topic,
        }
    }
}

/// What a backend is asked to do with credentials.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Authentication,
    /// Another backend has accepted them.
    Authorization,
}

pub trait Backend: Send + Sync {
    fn identify<'a>(&'a self, who: &'a Credentials, purpose: Purpose)
    -> BoxFuture<'a, Result<Principal, BackendError>>;

    /// For a backend that gives [`Grants::Asked`](super::principal::Grants::Asked).
    fn answer<'a>(&'a self, _: &'a Subject, _: &'a Question) -> BoxFuture<'a, Result<bool, BackendError>> {
        Box::pin(async { Err(BackendError::NotApplicable) })
    }

    /// The answer to every question of this kind, if the settings give one.
    fn standing_answer(&self, _: QuestionKind) -> Option<bool> {
        None
    }
}

/// What an OpenID provider gives for a sign-in.
pub struct SignInTokens {
    pub access: String,
    pub refresh: Option<String>,
}

/// The provider's side of a sign-in by authorization code with PKCE.
pub trait SignInProvider: Send + Sync {
    /// Where to send the browser.
    fn authorization_url<'a>(
        &'a self,
        redirect_uri: &'a str,
        state: &'a str,
        verifier: &'a str,
    ) -> BoxFuture<'a, anyhow::Result<String>>;

    fn redeem<'a>(
        &'a self,
        code: &'a str,
        redirect_uri: &'a str,
        verifier: &'a str,
    ) -> BoxFuture<'a, anyhow::Result<SignInTokens>>;

    fn refresh<'a>(&'a self, refresh_token: &'a str) -> BoxFuture<'a, anyhow::Result<SignInTokens>>;
}

/// What the settings ask for besides the broker's own users.
#[derive(Default)]
pub struct Backends {
    pub outside: Vec<(BackendKind, Box<dyn Backend>)>,
    pub sign_in: Option<Arc<dyn SignInProvider>>,
}

/// A backend that can neither keep a client waiting for long nor be sent any number of requests.
pub struct BoundedBackend {
    pub kind: BackendKind,
    pub backend: Box<dyn Backend>,
    timeout: Duration,
    permits: Semaphore,
    failed_slowly_at: Mutex<Option<Instant>>,
}

impl BoundedBackend {
    pub fn new(kind: BackendKind, backend: Box<dyn Backend>, timeout: Duration) -> Self {
        Self { kind, backend, timeout, permits: Semaphore::new(MAX_OPEN_REQUESTS), failed_slowly_at: Mutex::default() }
    }

    pub async fn ask<T>(&self, request: BoxFuture<'_, Result<T, BackendError>>) -> Result<T, BackendError> {
        let in_turn = async {
            // Tokens need no permit: the broker checks them itself, and fetches a key set once for all that wait.
            let _permit = if self.kind == BackendKind::OAuth { None } else { Some(self.permits.acquire().await) };
            request.await
        };
        let start = Instant::now();
        let answer = timeout(self.timeout, in_turn).await.unwrap_or_else(|_| {
            let timeout = humantime::format_duration(self.timeout);
            Err(BackendError::Unavailable(format!("it has not answered within {timeout}")))
        });
        match answer {
            Ok(_) | Err(BackendError::Denied(_)) => *self.failed_slowly_at.lock() = None,
            Err(BackendError::Unavailable(_)) if start.elapsed() >= SLOW_FAILURE.min(self.timeout) => {
                *self.failed_slowly_at.lock() = Some(Instant::now())
            }
            Err(_) => {}
        }
        answer
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub fn is_unresponsive(&self) -> bool {
        self.failed_slowly_at.lock().is_some_and(|time| time.elapsed() < UNRESPONSIVE_FOR)
    }
}
