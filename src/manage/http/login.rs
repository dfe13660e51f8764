//! Finds out who sends a request to the API.

use std::net::SocketAddr;

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::HttpPeer;
use super::reply::failure;
use crate::manage::admin::{self, Caller, Management};

/// The name and the password of HTTP's Basic scheme.
fn credentials(headers: &HeaderMap) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded = BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let (name, password) = decoded.split_at(memchr::memchr(b':', &decoded)?);
    Some((str::from_utf8(name).ok()?.into(), password[1..].into()))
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

type CheckPassword = fn(&Management, &str, &[u8], SocketAddr) -> admin::Result<Caller>;

/// The sender of a request, or the answer that refuses them.
pub fn caller(management: &Management, request: &Request, log_in: CheckPassword) -> Result<Caller, Box<Response>> {
    let address = match request.extensions().get::<HttpPeer>().expect("Site::serve names the peer") {
        HttpPeer::Owner => return Ok(Caller::Owner),
        HttpPeer::Network(address) => *address,
    };
    // A browser that was once given a password sends it with any site's requests.
    if !request.method().is_safe() && is_from_another_site(request.headers()) {
        return Err(
            failure(StatusCode::FORBIDDEN, "forbidden", "a page of another site may not change anything").into()
        );
    }
    let Some((name, password)) = credentials(request.headers()) else {
        let mut refusal = failure(StatusCode::UNAUTHORIZED, "not_authorized", "Login required");
        // Some clients keep their password under the name of this realm.
        let challenge = HeaderValue::from_static("Basic realm=\"RabbitMQ Management\"");
        refusal.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        return Err(refusal.into());
    };
    log_in(management, &name, &password, address).map_err(|error| Box::new(error.into()))
}
