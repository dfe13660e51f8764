//! Logging in to manage the broker, and staying logged in.

use std::net::SocketAddr;
use std::sync::Arc;

use subtle::ConstantTimeEq;

use super::{Caller, Error, Management, Result};
use crate::audit::Interface;
use crate::auth::{Authenticator, Credentials, Login, LoginError, Principal, Users};
use crate::sys::clock::Instant;

impl From<LoginError> for Error {
    fn from(error: LoginError) -> Self {
        match error {
            LoginError::NotFromLocalhost => Self::refused("User can only log in via localhost"),
            LoginError::NoManagementTag => Self::refused("Not management user"),
            LoginError::Throttled => Self::Throttled,
            _ => Self::LoginFailed,
        }
    }
}

/// A login that lasts, and when it was last checked.
pub struct StandingLogin {
    principal: Arc<Principal>,
    checked_at: Instant,
    access_generation: Option<u64>,
}

impl StandingLogin {
    pub fn name(&self) -> &str {
        &self.principal.name
    }

    pub fn has_expired(&self) -> bool {
        self.principal.has_expired()
    }
}

impl Management {
    fn users(&self) -> Users {
        let snapshot = self.snapshot();
        match snapshot.state.app() {
            Some(app) => Users::Of(app.broker.clone()),
            None => Users::LastKnown(snapshot.known_users.clone(), self.config.clone()),
        }
    }

    fn access_generation(&self) -> Option<u64> {
        self.snapshot().state.app().map(|app| app.broker.access_generation())
    }

    async fn authenticate(
        &self,
        credentials: Credentials,
        address: SocketAddr,
        via: Interface,
    ) -> Result<Arc<Principal>> {
        let users = self.users();
        // A node that has only just joined or started may not know the users yet, and the password may well be right.
        if matches!(&users, Users::LastKnown(known, _) if known.users().next().is_none()) {
            return Err(self.no_broker_error());
        }
        Ok(self.authenticator.log_in(&users, &Login { credentials, via, address, connection: None }).await?.into())
    }

    /// Checks the credentials of one request, and that their user may manage anything from `address`.
    pub async fn login(&self, credentials: Credentials, address: SocketAddr) -> Result<Caller> {
        Ok(Caller::new(self.authenticate(credentials, address, Interface::Api).await?, address, Interface::Api))
    }

    /// Whether these are the name and the password in a test broker's URL. They always work for its controls, or a
    /// test that changed that user could not even reset the broker.
    pub fn is_test_login(&self, credentials: &Credentials, address: SocketAddr) -> bool {
        let config = &self.config;
        let has_password =
            credentials.secret.as_ref().is_some_and(|given| given.ct_eq(config.default_pass.as_bytes()).into());
        credentials.user == config.default_user
            && has_password
            && config.admits_from(&credentials.user, address.ip().to_canonical().is_loopback())
    }

    /// As [`Self::login`], for a session of the console.
    pub async fn begin_session(&self, credentials: Credentials, address: SocketAddr) -> Result<StandingLogin> {
        let access_generation = self.access_generation();
        let principal = self.authenticate(credentials, address, Interface::Console).await?;
        Ok(StandingLogin { principal, checked_at: Instant::now(), access_generation })
    }

    /// The caller of a session with the tags that they have now, unless `credentials` no longer work. Another backend than
    /// the broker's own is asked only when its last answer has aged.
    pub async fn readmit(
        &self,
        standing: &mut StandingLogin,
        credentials: Credentials,
        address: SocketAddr,
    ) -> Result<Caller> {
        let users = self.users();
        let login = Login { credentials, via: Interface::Console, address, connection: None };
        let access_generation = self.access_generation();
        let has_aged = standing.checked_at.elapsed() >= self.config.auth_cache_ttl.to_duration();
        let has_changed = standing.principal.is_stored() && access_generation != standing.access_generation;
        if standing.principal.is_internal() {
            let Credentials { user, secret } = &login.credentials;
            let user = users.read(|all| all.login(user, secret.as_deref()?)).ok_or(Error::LoginFailed)?;
            standing.principal = Principal::of_user(&user).into();
        } else if has_aged || has_changed || standing.has_expired() {
            let principal = match self.authenticator.check(&users, &login.credentials, login.via).await {
                Err(LoginError::Unavailable(_)) => {
                    return Err(Error::Unavailable("a backend for logins does not answer".into()));
                }
                checked => {
                    checked.ok().filter(|principal| principal.name == standing.name()).ok_or(Error::LoginFailed)?
                }
            };
            *standing = StandingLogin { principal: principal.into(), checked_at: Instant::now(), access_generation };
        }
        Authenticator::admit(&users, &login, &standing.principal)?;
        Ok(Caller::new(standing.principal.clone(), address, login.via))
    }
}
