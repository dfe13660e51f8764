//! Reads the query and the body of a request.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{Query, Request};
use axum::http::{StatusCode, Uri, header};
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;

use super::ReadTimeout;
use super::reply::failure;
use crate::manage::admin::{DefinitionsFile, Error, Result};
use crate::sys::clock::{Instant, timeout_at};

pub const MIB: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) fn query<T: DeserializeOwned>(uri: &Uri) -> Result<T> {
    Query::try_from_uri(uri).map(|Query(query)| query).map_err(|rejection| Error::Invalid(rejection.body_text()))
}

/// This much of a body past its limit is read before the refusal. Closing a socket with unread input resets it, and a
/// client that is still writing then never sees the answer.
const MAX_DISCARDED: usize = MIB;

/// A body of at most `limit` bytes.
pub async fn read_body(request: Request, limit: usize) -> Result<Bytes, Response> {
    let too_large = || {
        let reason = format!("the body is cut short, or larger than the limit of {limit} bytes");
        failure(StatusCode::PAYLOAD_TOO_LARGE, "payload_too_large", &reason)
    };
    let too_slow = |_| failure(StatusCode::REQUEST_TIMEOUT, "request_timeout", "the body took too long to arrive");
    let ReadTimeout(pause) = *request.extensions().get().expect("Site::serve gives the timeout");
    if request.body().size_hint().lower() > (limit + MAX_DISCARDED) as u64 {
        return Err(too_large());
    }
    let deadline = Instant::now() + BODY_TIMEOUT;
    let mut parts = request.into_body().into_data_stream();
    let mut body = Vec::new();
    let mut size = 0;
    while let Some(part) = timeout_at(deadline.min(Instant::now() + pause), parts.next()).await.map_err(too_slow)? {
        let part = part.map_err(|_| too_large())?;
        size += part.len();
        if size > limit + MAX_DISCARDED {
            break;
        } else if size <= limit {
            body.extend_from_slice(&part);
        }
    }
    if size > limit { Err(too_large()) } else { Ok(body.into()) }
}

/// A file that is the whole body, or the fields named `file` of a form as `curl -F` sends it.
pub(super) async fn read_files(request: Request, limit: usize) -> Result<Vec<DefinitionsFile>, Response> {
    let content_type = request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let boundary = content_type.and_then(|content_type| multer::parse_boundary(content_type).ok());
    let body = read_body(request, limit).await?;
    let Some(boundary) = boundary else { return Ok(vec![DefinitionsFile::unnamed(body)]) };
    let mut form = multer::Multipart::new(stream::iter([Ok::<_, Infallible>(body)]), boundary);
    let malformed = |error: multer::Error| Error::Invalid(format!("the form is malformed: {error}"));
    let mut files = Vec::new();
    while let Some(field) = form.next_field().await.map_err(malformed)? {
        if field.name() == Some("file") {
            let name = field.file_name().unwrap_or_default().into();
            files.push(DefinitionsFile { name, bytes: field.bytes().await.map_err(malformed)? });
        }
    }
    if files.is_empty() { Err(Error::invalid("the form has no field named 'file'").into()) } else { Ok(files) }
}
