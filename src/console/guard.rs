//! What keeps other sites away from the console.

use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::Response;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// The console's script sends this header. A page of another origin cannot, since no preflight is granted.
pub const SCRIPT_HEADER: &str = "x-leveret";

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Whether the console's own script sent the request.
pub fn is_from_script(headers: &HeaderMap) -> bool {
    headers.contains_key(SCRIPT_HEADER) && text(headers, "sec-fetch-site").is_none_or(|site| site == "same-origin")
}

/// Whether a plain form was sent from one of the console's pages. Browsers name its site only over HTTPS and loopback.
pub fn is_from_own_page(headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) == text(headers, "host"),
        (None, None) => true,
    }
}

pub async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
