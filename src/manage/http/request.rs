//! Reads a request: who sends it, its query and its body.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;

use super::response::failure;
use super::{HttpPeer, ReadTimeout};
use crate::manage::admin::{Admin, Caller, Error, Management, NodeAdmin, input};
use crate::sys::clock::{Instant, timeout_at};

pub const MIB: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

fn credentials(parts: &Parts) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = parts.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded = BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let (name, password) = decoded.split_at(memchr::memchr(b':', &decoded)?);
    Some((str::from_utf8(name).ok()?.into(), password[1..].into()))
}

/// Browsers say so outright only over HTTPS and to localhost. Elsewhere they name the page's origin.
pub fn is_from_another_site(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, host)| Some(host) != text("host")),
        (None, None) => false,
    }
}

impl FromRequestParts<Arc<Management>> for Caller {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, management: &Arc<Management>) -> Result<Self, Response> {
        let address = match parts.extensions.get::<HttpPeer>().expect("Site::serve names the peer") {
            HttpPeer::Owner => return Ok(Self::Owner),
            HttpPeer::Network(address) => *address,
        };
        // A browser that was once given a password sends it with any site's requests.
        if !parts.method.is_safe() && is_from_another_site(&parts.headers) {
            return Err(failure(StatusCode::FORBIDDEN, "forbidden", "a page of another site may not change anything"));
        }
        let Some((name, password)) = credentials(parts) else {
            let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"Leveret\", charset=\"UTF-8\"")];
            return Err(
                (challenge, failure(StatusCode::UNAUTHORIZED, "not_authorized", "Login required")).into_response()
            );
        };
        management.login(&name, &password, address).map_err(IntoResponse::into_response)
    }
}

impl FromRequestParts<Arc<Management>> for Admin {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, management: &Arc<Management>) -> Result<Self, Response> {
        let caller = Caller::from_request_parts(parts, management).await?;
        let Query(ranges) = Query::from_request_parts(parts, management).await.map_err(IntoResponse::into_response)?;
        management.admin(caller).and_then(|admin| admin.with_samples(ranges)).map_err(IntoResponse::into_response)
    }
}

impl FromRequestParts<Arc<Management>> for NodeAdmin {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, management: &Arc<Management>) -> Result<Self, Response> {
        Ok(management.node(Caller::from_request_parts(parts, management).await?))
    }
}

/// The query string, refused in the API's own shape.
pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|rejection| Error::invalid(rejection.body_text()))
    }
}

/// A body of at most `limit` bytes.
pub async fn read_body(request: Request, limit: usize) -> Result<Bytes, Response> {
    let refuse = || {
        let reason = format!("the body is cut short, or larger than the limit of {limit} bytes");
        failure(StatusCode::PAYLOAD_TOO_LARGE, "payload_too_large", &reason)
    };
    let too_slow = |_| failure(StatusCode::REQUEST_TIMEOUT, "request_timeout", "the body took too long to arrive");
    let ReadTimeout(pause) = *request.extensions().get().expect("Site::serve gives the patience");
    if request.body().size_hint().lower() > limit as u64 {
        return Err(refuse());
    }
    let (deadline, mut parts, mut body) =
        (Instant::now() + BODY_TIMEOUT, request.into_body().into_data_stream(), Vec::new());
    while let Some(part) = timeout_at(deadline.min(Instant::now() + pause), parts.next()).await.map_err(too_slow)? {
        body.extend_from_slice(&part.ok().filter(|part| body.len() + part.len() <= limit).ok_or_else(refuse)?);
    }
    Ok(body.into())
}

/// A file that is the whole body, or the field `file` of a form as `curl -F` sends it.
pub async fn read_file(request: Request, limit: usize) -> Result<Bytes, Response> {
    let content_type = request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let boundary = content_type.and_then(|content_type| multer::parse_boundary(content_type).ok());
    let body = read_body(request, limit).await?;
    let Some(boundary) = boundary else { return Ok(body) };
    let mut form = multer::Multipart::new(stream::iter([Ok::<_, Infallible>(body)]), boundary);
    let malformed = |error: multer::Error| Error::Invalid(format!("the form is malformed: {error}")).into_response();
    while let Some(field) = form.next_field().await.map_err(malformed)? {
        if field.name() == Some("file") {
            return field.bytes().await.map_err(malformed);
        }
    }
    Err(Error::invalid("the form has no field named 'file'").into_response())
}

/// A JSON body of at most `LIMIT` bytes, whatever content type it claims.
pub struct JsonBody<T, const LIMIT: usize = MIB>(pub T);

impl<S: Sync, T: DeserializeOwned, const LIMIT: usize> FromRequest<S> for JsonBody<T, LIMIT> {
    type Rejection = Response;

    async fn from_request(request: Request, _: &S) -> Result<Self, Response> {
        input::parse(&read_body(request, LIMIT).await?).map(Self).map_err(IntoResponse::into_response)
    }
}
