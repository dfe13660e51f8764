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

/// Adds the headers that keep a browser from framing, caching or mixing the console with other sites.
pub fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
