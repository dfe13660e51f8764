//! Writes answers and errors in the shapes of RabbitMQ's management API.

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;

use crate::manage::admin::{DeclareOutcome, Error, ErrorView, JsonView, ListingError, Result};

/// What a handler gives: an answer, or an operation to wait for. Build one with the functions below.
pub enum Reply<'a> {
    Ready(Response),
    Done(BoxFuture<'a, Result<()>>),
    Declared(BoxFuture<'a, Result<DeclareOutcome>>),
    Later(BoxFuture<'a, Result<Response>>),
}

/// Answers with a view.
pub fn json(view: &dyn JsonView) -> Result<Reply<'static>> {
    Ok(Reply::Ready(json_response(view)))
}

/// Answers 204 if an operation has succeeded.
pub fn no_content(result: Result<()>) -> Result<Reply<'static>> {
    result?;
    Ok(Reply::Ready(StatusCode::NO_CONTENT.into_response()))
}

/// Waits for an operation, and answers 204.
pub fn done<'a>(operation: impl Future<Output = Result<()>> + Send + 'a) -> Result<Reply<'a>> {
    Ok(Reply::Done(Box::pin(operation)))
}

/// Waits for a declaration, and answers 201 if it created something and 204 if not.
pub fn declared<'a>(operation: impl Future<Output = Result<DeclareOutcome>> + Send + 'a) -> Result<Reply<'a>> {
    Ok(Reply::Declared(Box::pin(operation)))
}

/// Waits for an operation, and answers with the view that it gives.
pub fn viewed<'a>(operation: impl Future<Output = Result<impl JsonView>> + Send + 'a) -> Result<Reply<'a>> {
    later(async { Ok(json_response(&operation.await?)) })
}

/// Waits for an operation that makes its own answer.
pub fn later<'a>(operation: impl Future<Output = Result<Response>> + Send + 'a) -> Result<Reply<'a>> {
    Ok(Reply::Later(Box::pin(operation)))
}

/// The response for what a handler gave.
pub(super) async fn finish(reply: Result<Reply<'_>>) -> Response {
    let response = match reply {
        Err(error) => Err(error),
        Ok(Reply::Ready(response)) => Ok(response),
        Ok(Reply::Later(operation)) => operation.await,
        Ok(Reply::Done(operation)) => operation.await.map(|()| StatusCode::NO_CONTENT.into_response()),
        Ok(Reply::Declared(operation)) => operation.await.map(|outcome| match outcome {
            DeclareOutcome::Created => StatusCode::CREATED.into_response(),
            DeclareOutcome::Existed => StatusCode::NO_CONTENT.into_response(),
        }),
    };
    response.unwrap_or_else(Response::from)
}

pub fn with_content_type(content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn with_status(status: StatusCode, mut response: Response) -> Response {
    *response.status_mut() = status;
    response
}

pub(super) fn json_bytes(text: Vec<u8>) -> Response {
    with_content_type("application/json", text.into())
}

pub fn json_response(view: &dyn JsonView) -> Response {
    let mut text = Vec::new();
    view.write_json(&mut text);
    json_bytes(text)
}

pub(super) fn failure(status: StatusCode, error: &str, reason: &str) -> Response {
    with_status(status, json_response(&ErrorView { error: error.into(), reason: reason.into() }))
}

/// The status of an error, and the word for its kind.
pub fn classify(error: &Error) -> (StatusCode, &'static str) {
    match error {
        Error::NotFound => (StatusCode::NOT_FOUND, "Object Not Found"),
        Error::Missing(_) => (StatusCode::NOT_FOUND, "not_found"),
        Error::LoginFailed => (StatusCode::UNAUTHORIZED, "not_authorized"),
        Error::Refused(_) => (StatusCode::UNAUTHORIZED, "not_authorised"),
        Error::Throttled => (StatusCode::TOO_MANY_REQUESTS, "too_many_requests"),
        Error::Invalid(_) | Error::RefusedAsInvalid(_) => (StatusCode::BAD_REQUEST, "bad_request"),
        Error::WouldDrop(_) => (StatusCode::CONFLICT, "conflict"),
        Error::Protected(_) => (StatusCode::PRECONDITION_FAILED, "precondition_failed"),
        Error::NotRunning => (StatusCode::SERVICE_UNAVAILABLE, "not_running"),
        Error::Unavailable(_) | Error::Undecided => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        Error::Blocked(_) => (StatusCode::SERVICE_UNAVAILABLE, "blocked"),
        Error::Internal(_) => (StatusCode::INTERNAL_SERVER_ERROR, "internal_error"),
        Error::Explained { terse, .. } => classify(terse),
    }
}

/// The response keeps the error among its extensions.
impl From<Error> for Response {
    fn from(error: Error) -> Self {
        let (status, kind) = classify(&error);
        if let Error::WouldDrop(count) = error {
            let view = serde_json::json!({ "error": kind, "reason": error.to_string(), "count": count });
            return with_status(status, json_response(&view));
        }
        let mut response = failure(status, kind, &error.to_string());
        response.extensions_mut().insert(error);
        response
    }
}

impl IntoResponse for ListingError {
    fn into_response(self) -> Response {
        let kind = match self {
            Self::Pagination => "invalid_pagination_parameters",
            Self::OutOfRange { .. } => "page_out_of_range",
            Self::Pattern(_) => "bad_request",
        };
        failure(StatusCode::BAD_REQUEST, kind, &self.to_string())
    }
}
