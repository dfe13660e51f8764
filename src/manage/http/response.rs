//! Writes answers and errors in the shapes of RabbitMQ's management API.

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::json;
use tokio::sync::Semaphore;

use super::request::Query;
use crate::manage::admin::{Error, Listing, ListingError, Named, Outcome, Result};

pub fn failure(status: StatusCode, error: &str, reason: &str) -> Response {
    (status, Json(json!({ "error": error, "reason": reason }))).into_response()
}

/// The status of an error, and the word for its kind.
pub fn classify(error: &Error) -> (StatusCode, &'static str) {
    match error {
        Error::NotFound => (StatusCode::NOT_FOUND, "Object Not Found"),
        Error::Missing(_) => (StatusCode::NOT_FOUND, "not_found"),
        Error::LoginFailed => (StatusCode::UNAUTHORIZED, "not_authorized"),
        Error::Refused(_) => (StatusCode::UNAUTHORIZED, "not_authorised"),
        Error::Invalid(_) => (StatusCode::BAD_REQUEST, "bad_request"),
        Error::Protected(_) => (StatusCode::PRECONDITION_FAILED, "precondition_failed"),
        Error::NotRunning => (StatusCode::SERVICE_UNAVAILABLE, "not_running"),
        Error::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        Error::Blocked(_) => (StatusCode::SERVICE_UNAVAILABLE, "blocked"),
        Error::Internal(_) => (StatusCode::INTERNAL_SERVER_ERROR, "internal_error"),
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (status, kind) = classify(&self);
        failure(status, kind, &self.to_string())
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

impl IntoResponse for Outcome {
    fn into_response(self) -> Response {
        match self {
            Self::Created => StatusCode::CREATED.into_response(),
            Self::Existed => StatusCode::NO_CONTENT.into_response(),
        }
    }
}

/// The answer to an operation that has nothing to tell.
pub fn done<T>(result: Result<T>) -> Result<StatusCode> {
    result.map(|_| StatusCode::NO_CONTENT)
}

/// Runs work that grows with the broker off the threads that carry messages. Only a few such
/// requests run at once, so that a flood of them takes neither the processors nor the memory.
pub async fn spawn_blocking<T: IntoResponse>(work: impl FnOnce() -> T + Send + 'static) -> Response {
    run_blocking(Box::new(move || work().into_response())).await
}

/// This is compiled once, however many routes there are.
async fn run_blocking(work: Box<dyn FnOnce() -> Response + Send>) -> Response {
    static TURNS: Semaphore = Semaphore::const_new(4);
    let turn = TURNS.acquire().await;
    let answer = crate::sys::failure::spawn_blocking(move || {
        let _turn = turn;
        work()
    });
    let answer = answer.await;
    answer.unwrap_or_else(|error| Error::Internal(error.to_string()).into_response())
}

/// Shows views with the columns, order and page that the query asks for.
pub struct Show(Listing);

impl<S: Sync + Send> FromRequestParts<S> for Show {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        Query::from_request_parts(parts, state).await.map(|Query(listing)| Self(listing))
    }
}

impl Show {
    pub fn one(&self, view: Result<impl Serialize>) -> Response {
        view.map(|view| Json(self.0.select(view))).into_response()
    }

    pub async fn list<T: Named>(self, fetch: impl FnOnce() -> Result<Vec<T>> + Send + 'static) -> Response {
        spawn_blocking(move || fetch().map(|items| self.items(items))).await
    }

    fn items<T: Named>(&self, items: Vec<T>) -> Response {
        let select = |item| self.0.select(item);
        match self.0.page {
            None => Json(self.0.sorted(items).into_iter().map(select).collect::<Vec<_>>()).into_response(),
            Some(_) => self.0.paged(items).map(|page| Json(page.map(select))).into_response(),
        }
    }
}
