//! Who is logged in. Sessions are kept in memory, and end with the run of the broker that they began in.
//!
//! A session has to know its password or its tokens, to check them again. It keeps them XORed with a stream that comes
//! from its cookie, and of the cookie only a digest. So they can be read only during a request, unless the
//! principal has the password too, for a directory that is asked as the user.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, header};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use cookie::{Cookie, SameSite};
use sha2::{Digest, Sha256};

use super::guard::text;
use crate::auth::Credentials;
use crate::manage::admin::{Caller, Error, Management, Result, StandingLogin};
use crate::sys::clock::Instant;
use crate::sys::hash::HashMap;
use crate::sys::sync::Mutex;

const LIFETIME: Duration = crate::config::LONGEST_CONSOLE_SESSION.to_duration();
/// One more login ends the user's oldest session.
const MAX_PER_USER: usize = 100;

type TokenDigest = [u8; 32];

fn digest(token: &str) -> TokenDigest {
    Sha256::digest(token).into()
}

pub fn random_token() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(crate::sys::random::secret::<32>())
}

struct Masked {
    salt: [u8; 16],
    bytes: Vec<u8>,
}

impl Masked {
    fn new(secret: &[u8], token: &str) -> Self {
        let plain = Self { salt: crate::sys::random::secret(), bytes: secret.into() };
        Self { bytes: plain.reveal(token), ..plain }
    }

    fn reveal(&self, token: &str) -> Vec<u8> {
        let block = |number: u64| {
            Sha256::new().chain_update(self.salt).chain_update(number.to_be_bytes()).chain_update(token).finalize()
        };
        self.bytes.iter().zip((0..).flat_map(block)).map(|(byte, key)| byte ^ key).collect()
    }
}

/// What a session was opened with.
pub struct ConsoleLogin {
    standing: StandingLogin,
    user: String,
    secret: Masked,
    refresh_token: Option<Masked>,
}

impl ConsoleLogin {
    pub fn new(standing: StandingLogin, credentials: Credentials, refresh_token: Option<String>, token: &str) -> Self {
        Self {
            standing,
            user: credentials.user,
            secret: Masked::new(&credentials.secret.unwrap_or_default(), token),
            refresh_token: refresh_token.map(|refresh_token| Masked::new(refresh_token.as_bytes(), token)),
        }
    }

    /// Fails as [`Error::LoginFailed`] if the session is over.
    pub async fn readmit(&mut self, management: &Management, token: &str, address: SocketAddr) -> Result<Caller> {
        if let Some((refresh_token, provider)) =
            self.refresh_token.as_ref().zip(management.authenticator.sign_in.as_ref())
            && self.standing.has_expired()
        {
            let tokens =
                provider.refresh(&String::from_utf8_lossy(&refresh_token.reveal(token))).await.map_err(|error| {
                    tracing::info!(
                        user = self.standing.name(),
                        reason = format!("{error:#}"),
                        "a console session cannot be renewed"
                    );
                    Error::LoginFailed
                })?;
            self.secret = Masked::new(tokens.access.as_bytes(), token);
            if let Some(rotated) = tokens.refresh {
                self.refresh_token = Some(Masked::new(rotated.as_bytes(), token));
            }
        }
        let credentials = Credentials { user: self.user.clone(), secret: Some(self.secret.reveal(token)) };
        management.readmit(&mut self.standing, credentials, address).await
    }
}

struct ConsoleSession<T> {
    user: String,
    /// One request at a time checks it, since a refresh token may work only once.
    login: Arc<tokio::sync::Mutex<T>>,
    opened: Instant,
}

pub struct Sessions<T = ConsoleLogin>(Mutex<HashMap<TokenDigest, ConsoleSession<T>>>);

impl<T> Sessions<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn open(&self, token: &str, user: &str, login: T, now: Instant) {
        let mut sessions = self.0.lock();
        sessions.retain(|_, session| now < session.opened + LIFETIME);
        let own = sessions.iter().filter(|(_, session)| session.user == user);
        if own.clone().count() >= MAX_PER_USER {
            let oldest = own.min_by_key(|(_, session)| session.opened).map(|(digest, _)| *digest);
            sessions.remove(&oldest.unwrap_or_default());
        }
        sessions
            .insert(digest(token), ConsoleSession { user: user.into(), login: Arc::new(login.into()), opened: now });
    }

    /// `None` too if it was opened before `since`.
    ///
    /// A node that leads again must not honour its old sessions: it has not heard of the logouts in between.
    pub fn find(
        &self,
        token: &str,
        since: Instant,
        lifetime: Duration,
        now: Instant,
    ) -> Option<Arc<tokio::sync::Mutex<T>>> {
        let is_current = |session: &&ConsoleSession<T>| since <= session.opened && now < session.opened + lifetime;
        Some(self.0.lock().get(&digest(token)).filter(is_current)?.login.clone())
    }

    /// Returns its user, if there was such a session.
    pub fn close(&self, token: &str) -> Option<String> {
        Some(self.0.lock().remove(&digest(token))?.user)
    }
}

pub fn cookie(headers: &HeaderMap, name: &str) -> Option<String> {
    // Other programs on the same host may set cookies that are not UTF-8, and those must not hide the console's.
    let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let found = lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == name)?;
    Some(found.value().into())
}

/// A cookie that scripts cannot read.
#[derive(Clone, Copy)]
pub struct PrivateCookie(&'static str);

impl PrivateCookie {
    pub const SESSION: Self = Self("session");
    pub const SIGN_IN: Self = Self("sign_in");

    /// A host's cookies go to all of its ports, so brokers that share one need a name each.
    fn name(self, headers: &HeaderMap) -> String {
        let port = text(headers, "host").and_then(|host| host.rsplit_once(':')?.1.parse::<u16>().ok());
        format!("leveret_{}_{}", self.0, port.unwrap_or(0))
    }

    pub fn get(self, headers: &HeaderMap) -> String {
        cookie(headers, &self.name(headers)).unwrap_or_default()
    }

    /// The `Set-Cookie` that stores `value`, or with `None` removes it. `origin` is the console's, as the browser has it,
    /// which shows HTTPS even where a proxy ends the TLS.
    pub fn set(self, headers: &HeaderMap, origin: &str, value: Option<&str>) -> String {
        let mut cookie = Cookie::build((self.name(headers), value.unwrap_or_default()))
            .path("/")
            .http_only(true)
            .same_site(SameSite::Lax)
            .secure(origin.starts_with("https:"));
        if value.is_none() {
            cookie = cookie.max_age(cookie::time::Duration::ZERO);
        }
        cookie.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_is_found_beside_one_that_is_not_text() {
        let line = header::HeaderValue::from_bytes(b"other=\xff; theme=dark").unwrap();
        assert_eq!(cookie(&HeaderMap::from_iter([(header::COOKIE, line)]), "theme").as_deref(), Some("dark"));
    }

    #[test]
    fn a_secret_of_any_length_can_be_read_only_with_the_cookie() {
        let secret = vec![0; 1000];
        let masked = Masked::new(&secret, "cookie");
        assert_eq!(masked.reveal("cookie"), secret);
        assert!(masked.bytes[968..] != [0; 32] && masked.reveal("other") != secret);
    }

    #[test]
    fn a_session_ends_with_its_lifetime() {
        let sessions = Sessions::new();
        let now = Instant::now();
        sessions.open("token", "ann", (), now);
        assert!(sessions.find("token", now, LIFETIME, now + LIFETIME / 2).is_some());
        assert!(sessions.find("token", now, LIFETIME, now + LIFETIME).is_none());
    }

    #[test]
    fn many_logins_end_only_that_users_oldest_session() {
        let sessions = Sessions::new();
        let now = Instant::now();
        sessions.open("other", "bob", (), now);
        for count in 0..=MAX_PER_USER {
            sessions.open(&count.to_string(), "ann", (), now + Duration::from_secs(count as u64));
        }
        let is_open = |token: &str| sessions.find(token, now, LIFETIME, now).is_some();
        assert!(!is_open("0") && is_open("other"));
        assert!((1..=MAX_PER_USER).all(|count| is_open(&count.to_string())));
    }
}
