//! Who is logged in. Sessions are kept in memory, and end with the run of the broker that they began in.
//!
//! A session has to know its password, to tell a new password from a new hash of the same one. It keeps the password
//! XORed with its token, and of the token only a digest. So the password can be read only during a request.

use std::time::Duration;

use axum::http::{HeaderMap, header};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use cookie::{Cookie, SameSite};
use sha2::{Digest, Sha256};

use super::guard::text;
use crate::manage::admin::Caller;
use crate::sys::clock::Instant;
use crate::sys::hash::HashMap;
use crate::sys::sync::Mutex;

const LIFETIME: Duration = crate::config::LONGEST_CONSOLE_SESSION.to_duration();
/// One more login ends the user's oldest session.
const MAX_PER_USER: usize = 100;
/// A longer password is not kept, so any new hash of it ends the session.
const TOKEN_BYTES: usize = 96;

type TokenDigest = [u8; 32];

fn digest(token: &str) -> TokenDigest {
    Sha256::digest(token).into()
}

/// Doing it twice gives `bytes` back.
fn mask(bytes: &[u8], secret: &[u8]) -> Vec<u8> {
    bytes.iter().zip(secret).map(|(byte, key)| byte ^ key).collect()
}

struct ConsoleSession {
    caller: Caller,
    masked_password: Vec<u8>,
    opened: Instant,
}

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<TokenDigest, ConsoleSession>>);

impl Sessions {
    /// Returns the new session's token.
    pub fn open(&self, caller: Caller, password: &[u8], now: Instant) -> String {
        let secret = crate::sys::random::secret::<TOKEN_BYTES>();
        let token = BASE64_URL_SAFE_NO_PAD.encode(secret);
        let mut sessions = self.0.lock();
        sessions.retain(|_, session| now < session.opened + LIFETIME);
        let own = sessions.iter().filter(|(_, session)| session.caller.name() == caller.name());
        if own.clone().count() >= MAX_PER_USER {
            let oldest = own.min_by_key(|(_, session)| session.opened).map(|(digest, _)| *digest);
            sessions.remove(&oldest.unwrap_or_default());
        }
        let masked_password = if password.len() <= TOKEN_BYTES { mask(password, &secret) } else { Vec::new() };
        sessions.insert(digest(&token), ConsoleSession { caller, masked_password, opened: now });
        token
    }

    /// The caller and their password as they were at the login, unless that was before `since`.
    ///
    /// A node that leads again must not honour its old sessions: it has not heard of the logouts in between.
    pub fn find(&self, token: &str, since: Instant, lifetime: Duration, now: Instant) -> Option<(Caller, Vec<u8>)> {
        let is_current = |session: &&ConsoleSession| since <= session.opened && now < session.opened + lifetime;
        let secret = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?;
        let sessions = self.0.lock();
        let session = sessions.get(&digest(token)).filter(is_current)?;
        Some((session.caller.clone(), mask(&session.masked_password, &secret)))
    }

    pub fn close(&self, token: &str) {
        self.0.lock().remove(&digest(token));
    }
}

pub fn cookie(headers: &HeaderMap, name: &str) -> Option<String> {
    // Other programs on the same host may set cookies that are not UTF-8, and those must not hide the console's.
    let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let found = lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == name)?;
    Some(found.value().into())
}

/// A host's cookies go to all of its ports, so brokers that share one need a name each.
fn cookie_name(headers: &HeaderMap) -> String {
    let port = text(headers, "host").and_then(|host| host.rsplit_once(':')?.1.parse::<u16>().ok());
    format!("leveret_session_{}", port.unwrap_or(0))
}

pub fn token(headers: &HeaderMap) -> String {
    cookie(headers, &cookie_name(headers)).unwrap_or_default()
}

/// The `Set-Cookie` that stores `token`, or with `None` removes it.
pub fn set_cookie(headers: &HeaderMap, token: Option<&str>) -> String {
    // The origin shows that the browser uses HTTPS, even where a proxy ends the TLS.
    let is_secure = text(headers, "origin").is_some_and(|origin| origin.starts_with("https:"));
    let mut cookie = Cookie::build((cookie_name(headers), token.unwrap_or_default()))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(is_secure);
    if token.is_none() {
        cookie = cookie.max_age(cookie::time::Duration::ZERO);
    }
    cookie.to_string()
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
    fn a_session_ends_with_its_lifetime() {
        let sessions = Sessions::default();
        let now = Instant::now();
        let token = sessions.open(Caller::Owner, b"secret", now);
        assert_eq!(sessions.find(&token, now, LIFETIME, now + LIFETIME / 2).unwrap().1, b"secret");
        assert!(sessions.find(&token, now, LIFETIME, now + LIFETIME).is_none());
    }

    #[test]
    fn many_logins_end_only_that_users_oldest_session() {
        let sessions = Sessions::default();
        let now = Instant::now();
        let other = sessions.open(Caller::anonymous(), b"", now);
        let open = |count| sessions.open(Caller::Owner, b"secret", now + Duration::from_secs(count as u64));
        let tokens: Vec<_> = (0..=MAX_PER_USER).map(open).collect();
        assert!(sessions.find(&tokens[0], now, LIFETIME, now).is_none());
        assert!(tokens[1..].iter().chain([&other]).all(|token| sessions.find(token, now, LIFETIME, now).is_some()));
    }
}
