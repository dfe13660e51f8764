//! Every login of a node, by any protocol. It is slowed, taken through the chain of backends, counted and audited here.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use lru::LruCache;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::answers::Answers;
use super::backend::{BackendError, Backends, BoundedBackend, Purpose, SignInProvider};
use super::login::may_be_one_entry;
use super::principal::Grants;
use super::throttle::{GuessTurn, Throttle};
use super::{Credentials, Login, LoginError, Principal, Users};
use crate::audit::{Audit, AuditRecord, Interface};
use crate::config::{BackendKind, BackendPair, Config};
use crate::log::clip;
use crate::sys::clock::Instant;
use crate::sys::hash::RandomState;
use crate::sys::sync::Mutex;

const MAX_CACHED_LOGINS: usize = 10_000;
/// No backend is asked about a longer name or secret.
const MAX_NAME_BYTES: usize = 1024;
const MAX_SECRET_BYTES: usize = 64 * 1024;

/// What logins are counted by. The names are RabbitMQ's.
pub const LOGIN_PROTOCOLS: [&str; 5] = ["amqp091", "amqp10", "mqtt", "stomp", "http"];

#[derive(Default)]
pub struct LoginCounts {
    pub succeeded: AtomicU64,
    pub failed: AtomicU64,
    /// Those of `failed` that were not checked.
    pub throttled: AtomicU64,
}

/// The logins that backends have accepted, by a salted digest of their credentials.
struct LoginCache {
    salt: [u8; 16],
    logins: Mutex<LruCache<[u8; 32], (Principal, Instant), RandomState>>,
}

/// Why a chain has accepted no credentials.
struct ChainFailure {
    error: LoginError,
    /// A backend has judged them, so that their sender has learnt something.
    was_guess: bool,
}

pub struct Authenticator {
    config: Arc<Config>,
    backends: Vec<Arc<BoundedBackend>>,
    pub sign_in: Option<Arc<dyn SignInProvider>>,
    throttle: Option<Throttle>,
    cache: Option<LoginCache>,
    pub audit: Arc<Audit>,
    /// See [`Self::share`].
    last_shared: Mutex<Option<Arc<Principal>>>,
    /// In the order of [`LOGIN_PROTOCOLS`].
    pub logins: [LoginCounts; LOGIN_PROTOCOLS.len()],
}

impl Authenticator {
    pub fn new(config: Arc<Config>, backends: Backends, audit: Arc<Audit>) -> Arc<Self> {
        let bound = |(kind, backend)| Arc::new(BoundedBackend::new(kind, backend, config.auth_timeout.to_duration()));
        let new_cache = || LoginCache {
            salt: crate::sys::random::secret(),
            logins: LruCache::unbounded_with_hasher(RandomState::default()).into(),
        };
        Arc::new(Self {
            backends: backends.outside.into_iter().map(bound).collect(),
            sign_in: backends.sign_in,
            throttle: config.login_throttle.then(Throttle::new),
            cache: config.auth_cache_logins.then(new_cache),
            audit,
            last_shared: Mutex::default(),
            logins: Default::default(),
            config,
        })
    }

    /// Knows only the broker's own users.
    #[cfg(any(test, fuzzing))]
    pub fn internal(config: Arc<Config>, audit: Arc<Audit>) -> Arc<Self> {
        Self::new(config, Backends::default(), audit)
    }

    pub fn takes_tokens(&self) -> bool {
        self.backend(BackendKind::OAuth).is_some()
    }

    /// It is ready at once, unless it has to wait for a backend or is slowed.
    pub async fn log_in(&self, users: &Users, login: &Login) -> Result<Principal, LoginError> {
        let outcome = self.check_slowly(users, login).await;
        let outcome = outcome.and_then(|principal| Self::admit(users, login, &principal).map(|()| principal));
        self.conclude(users, login, outcome.as_ref());
        outcome
    }

    /// Lets a fleet that logs in as one of the broker's own users keep one principal.
    pub fn share(&self, principal: Principal) -> Arc<Principal> {
        if !matches!(principal.grants, Grants::Stored) || principal.authenticated_by != BackendKind::Internal {
            return Arc::new(principal);
        }
        let mut last = self.last_shared.lock();
        last.take_if(|last| last.name != principal.name || last.tags != principal.tags);
        last.get_or_insert_with(|| Arc::new(principal)).clone()
    }

    /// Checks that a principal may come from where the login does, and by that way.
    pub fn admit(users: &Users, login: &Login, principal: &Principal) -> Result<(), LoginError> {
        let (config, name) = (users.config(), &principal.name);
        let may_be_loopback_user = principal.authenticated_by == BackendKind::Ldap
            && config.loopback_users.iter().any(|restricted| may_be_one_entry(name, restricted));
        if !login.is_from_loopback() && (may_be_loopback_user || !config.admits_from(name, false)) {
            Err(LoginError::NotFromLocalhost)
        } else if login.via.manages() && !principal.may_manage() {
            Err(LoginError::NoManagementTag)
        } else {
            Ok(())
        }
    }

    /// Checks credentials that have been accepted before, or that an administrator gives. It is not counted as a login.
    pub async fn check(&self, users: &Users, who: &Credentials, via: Interface) -> Result<Principal, LoginError> {
        self.ask_chain(users, who, via).await.map_err(|failure| failure.error)
    }

    /// Checks a token that is to take the place of the one that gave `current`.
    pub async fn renew(&self, users: &Users, current: &Principal, token: &[u8]) -> Result<Principal, LoginError> {
        let renewed = self.check(users, &Credentials::of_token(token), Interface::Amqp).await?;
        if (&renewed.name, renewed.authenticated_by) != (&current.name, current.authenticated_by) {
            return Err(LoginError::Denied("the token is another user's".into()));
        }
        Ok(renewed)
    }

    /// For a password that is checked outside a login. `None` if logins are not slowed.
    pub async fn turn_to_guess(&self, address: IpAddr, user: &str) -> Result<Option<GuessTurn<'_>>, LoginError> {
        match &self.throttle {
            Some(throttle) => throttle.turn(address, user).await.map(Some),
            None => Ok(None),
        }
    }

    /// Gives a principal that has come from another node its backend here.
    pub fn restore(&self, mut principal: Principal) -> Principal {
        if let Grants::Asked(kind, subject) = &principal.grants {
            let lifetime = self.config.auth_cache_ttl.to_duration();
            principal.answers =
                self.backend(*kind).map(|backend| Answers::new(backend.clone(), (**subject).clone(), lifetime));
        }
        principal
    }

    async fn check_slowly(&self, users: &Users, login: &Login) -> Result<Principal, LoginError> {
        let Login { credentials, via, address, .. } = login;
        let is_token = self.takes_tokens() && credentials.token().is_some();
        let is_password = credentials.secret.is_some() && !is_token;
        // A directory takes many spellings for one name, so all names that are not ASCII are counted as one.
        let has_many_spellings = !credentials.user.is_ascii() && self.backend(BackendKind::Ldap).is_some();
        let name = if has_many_spellings { "\u{fffd}" } else { &credentials.user };
        let turn = if is_password { self.turn_to_guess(address.ip(), name).await? } else { None };
        let outcome = self.ask_chain(users, credentials, *via).await;
        match (&outcome, turn, &self.throttle) {
            (Err(failure), Some(_), _) if !failure.was_guess => {}
            (_, Some(turn), _) => turn.conclude(outcome.is_ok()).await?,
            (Err(_), None, Some(throttle)) if is_token => throttle.note_bad_token(address.ip()).await,
            _ => {}
        }
        outcome.map_err(|failure| failure.error)
    }

    async fn ask_chain(&self, users: &Users, who: &Credentials, via: Interface) -> Result<Principal, ChainFailure> {
        let mut chain =
            if via.manages() { self.config.management_backends() } else { &self.config.auth_backends }.to_vec();
        // A backend that hangs must not hold up the users of those after it.
        chain.sort_by_cached_key(|pair| {
            self.backend(pair.authentication).is_some_and(|backend| backend.is_unresponsive())
        });
        let names_backends = chain != [BackendPair::INTERNAL];
        let mut reasons = Vec::new();
        let (mut was_guess, mut is_unavailable) = (false, false);
        for pair in chain {
            let reason = match self.ask_pair(users, who, pair).await {
                Ok(principal) => return Ok(principal),
                Err((_, BackendError::NotApplicable)) => continue,
                Err((kind, BackendError::Denied(reason))) => {
                    was_guess |= kind != BackendKind::Internal || users.read(|all| all.user(&who.user).is_some());
                    if names_backends { format!("{}: {reason}", kind.name()) } else { reason }
                }
                Err((kind, BackendError::Unavailable(reason))) => {
                    tracing::warn!(
                        backend = kind.name(),
                        reason = &*clip(&reason),
                        "a backend for logins is unavailable"
                    );
                    is_unavailable = true;
                    format!("{}: {reason}", kind.name())
                }
            };
            reasons.push(reason);
        }
        let reasons = if reasons.is_empty() { "no backend takes such credentials".into() } else { reasons.join("; ") };
        let error = if is_unavailable { LoginError::Unavailable(reasons) } else { LoginError::Denied(reasons) };
        // An unknown name counts as a known one does, so that the pauses do not tell which names exist.
        Err(ChainFailure { error, was_guess: was_guess || !is_unavailable })
    }

    async fn ask_pair(
        &self,
        users: &Users,
        who: &Credentials,
        pair: BackendPair,
    ) -> Result<Principal, (BackendKind, BackendError)> {
        let BackendPair { authentication, authorization } = pair;
        let identified = self.identify(users, authentication, who, Purpose::Authentication).await;
        let mut principal = identified.map_err(|error| (authentication, error))?;
        if authorization != authentication {
            let who = Credentials { user: principal.name.clone(), ..who.clone() };
            let found = self.identify(users, authorization, &who, Purpose::Authorization).await;
            let Principal { tags, grants, expires_at, answers, .. } = found.map_err(|error| (authorization, error))?;
            if authentication != BackendKind::Internal {
                principal.outside_tags = principal.tags.clone();
            }
            let more_tags = Vec::from_iter(tags.into_iter().filter(|tag| !principal.tags.contains(tag)));
            principal.tags.extend(more_tags);
            principal = Principal { grants, answers, expires_at: principal.expires_at.or(expires_at), ..principal };
            if let Grants::Asked(_, subject) = &mut principal.grants
                && subject.tags != principal.tags
            {
                subject.tags = principal.tags.clone();
                principal = self.restore(principal);
            }
        }
        Ok(principal)
    }

    async fn identify(
        &self,
        users: &Users,
        kind: BackendKind,
        who: &Credentials,
        purpose: Purpose,
    ) -> Result<Principal, BackendError> {
        let Some(backend) = self.backend(kind) else { return identify_own_user(users, who, purpose) };
        let name_is_ignored = kind == BackendKind::OAuth;
        if (who.user.len() > MAX_NAME_BYTES && !name_is_ignored)
            || who.secret.as_ref().is_some_and(|it| it.len() > MAX_SECRET_BYTES)
        {
            return Err(BackendError::Denied("the name or the password is too long".into()));
        }
        // A token is checked here, and has to be refused as soon as its key has gone.
        let cached = self
            .cache
            .as_ref()
            .filter(|_| kind != BackendKind::OAuth)
            .map(|cache| (cache, cache.key(kind, purpose, who)));
        if let Some(principal) = cached.as_ref().and_then(|(cache, key)| cache.get(key)) {
            return Ok(principal);
        }
        let principal = self.restore(backend.ask(backend.backend.identify(who, purpose)).await?);
        if principal.name.len() > MAX_NAME_BYTES {
            return Err(BackendError::Denied("the token's name is too long".into()));
        }
        if let Some((cache, key)) = cached {
            cache.put(key, principal.clone(), self.config.auth_cache_ttl.to_duration());
        }
        Ok(principal)
    }

    fn backend(&self, kind: BackendKind) -> Option<&Arc<BoundedBackend>> {
        self.backends.iter().find(|backend| backend.kind == kind)
    }

    fn logins_via(&self, via: Interface) -> &LoginCounts {
        let [amqp, amqp10, mqtt, stomp, http] = &self.logins;
        match via {
            Interface::Amqp => amqp,
            Interface::Amqp10 => amqp10,
            Interface::Mqtt => mqtt,
            Interface::Stomp => stomp,
            Interface::Api | Interface::Console | Interface::ControlSocket => http,
        }
    }

    /// Counts and audits a failed HTTP login that has not come through [`Self::log_in`].
    pub fn note_http_refusal(&self, record: AuditRecord, reason: &str) {
        self.logins_via(Interface::Api).failed.fetch_add(1, Relaxed);
        self.audit.record(record.refused(reason));
    }

    /// Counts, logs and audits a login. It is public for one that a protocol refuses before there are credentials.
    pub fn conclude(&self, users: &Users, login: &Login, outcome: Result<&Principal, &LoginError>) {
        let counts = self.logins_via(login.via);
        if outcome.is_ok() { &counts.succeeded } else { &counts.failed }.fetch_add(1, Relaxed);
        counts.throttled.fetch_add((outcome.err() == Some(&LoginError::Throttled)).into(), Relaxed);
        let user = &*clip(outcome.map_or(login.credentials.shown_user(), |principal| &principal.name));
        let mut record = AuditRecord::login(login.actor(user));
        if let Some((_, mechanism)) = &login.connection {
            record = record.with("mechanism", mechanism);
        }
        let refusal = outcome.map(|principal| principal.authenticated_by.name()).map_err(LoginError::to_string);
        match (&refusal, &login.connection) {
            (Ok(backend), _) if login.via == Interface::Api => {
                self.audit.record_unless_repeated(record.with("backend", backend))
            }
            (Ok(backend), _) => self.audit.record(record.with("backend", backend)),
            (Err(reason), Some((peer, mechanism))) => {
                tracing::warn!(connection = %peer, user, mechanism, why = &*clip(reason), "login refused");
                self.audit.record(record.refused(reason));
            }
            (Err(reason), None) => {
                tracing::warn!(user, peer = %login.address, reason = &*clip(reason), "HTTP login refused");
                self.audit.record(record.refused(reason));
            }
        }
        let (Users::Of(broker), Some((peer, mechanism))) = (users, &login.connection) else { return };
        let key = if refusal.is_ok() { "user.authentication.success" } else { "user.authentication.failure" };
        broker.services.report(key, || {
            let mut headers = peer.added_to(json!({
                "name": user,
                "connection_name": peer.to_string(),
                "connection_type": "network",
                "auth_mechanism": mechanism,
            }));
            if let Err(reason) = &refusal {
                headers["error"] = (*clip(reason)).into();
            }
            headers
        });
    }
}

fn identify_own_user(users: &Users, who: &Credentials, purpose: Purpose) -> Result<Principal, BackendError> {
    let (user, reason) = users.read(|all| match &who.secret {
        _ if purpose == Purpose::Authorization => (all.user(&who.user), "there is no such user"),
        Some(password) => (all.login(&who.user, password), "invalid credentials"),
        None => (all.user(&who.user), "no user has the certificate's name"),
    });
    user.map(|user| Principal::of_user(&user)).ok_or_else(|| BackendError::Denied(reason.into()))
}

impl LoginCache {
    fn key(&self, kind: BackendKind, purpose: Purpose, who: &Credentials) -> [u8; 32] {
        let fields = (self.salt, kind, purpose as u8, &who.user, &who.secret);
        Sha256::digest(postcard::to_stdvec(&fields).expect("credentials are bytes")).into()
    }

    fn get(&self, key: &[u8; 32]) -> Option<Principal> {
        self.logins
            .lock()
            .get(key)
            .filter(|(_, expires)| Instant::now() < *expires)
            .map(|(principal, _)| principal.clone())
    }

    fn put(&self, key: [u8; 32], principal: Principal, lifetime: Duration) {
        let now = Instant::now();
        let mut logins = self.logins.lock();
        logins.put(key, (principal, now + lifetime));
        while logins.len() > MAX_CACHED_LOGINS || logins.peek_lru().is_some_and(|(_, (_, expires))| *expires < now) {
            logins.pop_lru();
        }
    }
}
