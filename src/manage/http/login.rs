//! Finds out who sends a request to the API.

use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::HttpPeer;
use super::reply::failure;
use crate::auth::Credentials;
use crate::manage::admin::{Caller, Management};

/// A bearer token, or the name and the password of HTTP's Basic scheme.
fn credentials(headers: &HeaderMap) -> Option<Credentials> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(Credentials::of_token(encoded.trim().as_bytes()));
    }
    let decoded = BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let (name, password) = decoded.split_at(memchr::memchr(b':', &decoded)?);
    Credentials::of_password(name, &password[1..]).ok()
}

/// Browsers send `Sec-Fetch-Site` only over HTTPS and to localhost, so elsewhere `Origin` has to tell.
pub fn is_from_another_site(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, host)| Some(host) != text("host")),
        (None, None) => false,
    }
}

/// The sender of a request, or the answer that refuses them. A test broker's controls are `for_tests`.
pub async fn caller(management: &Management, request: &Parts, for_tests: bool) -> Result<Caller, Response> {
    let address = match request.extensions.get::<HttpPeer>().expect("Site::serve names the peer") {
        HttpPeer::Owner => return Ok(Caller::OWNER),
        HttpPeer::Network(address) => *address,
    };
    // A browser that was once given a password sends it with any site's requests.
    if !request.method.is_safe() && is_from_another_site(&request.headers) {
        return Err(failure(StatusCode::FORBIDDEN, "forbidden", "a page of another site may not change anything"));
    }
    let takes_passwords = management.config.http_basic_auth;
    match credentials(&request.headers) {
        Some(credentials) if for_tests && management.is_test_login(&credentials, address) => Ok(Caller::OWNER),
        Some(credentials) if takes_passwords || credentials.token().is_some() => {
            Ok(management.login(credentials, address).await?)
        }
        _ => {
            let mut refusal = failure(StatusCode::UNAUTHORIZED, "not_authorized", "Login required");
            // Some clients keep their password under the name of this realm.
            let challenge = if takes_passwords { "Basic realm=\"RabbitMQ Management\"" } else { "Bearer" };
            refusal.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
            Err(refusal)
        }
    }
}
