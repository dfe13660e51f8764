//! Calls to the management API. Each blocks, and has a connection of its own.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::http::{HeaderMap, Method, StatusCode, header, request};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde_json::Value as Json;
use tokio::runtime::Runtime;

use super::failure::{Cause, CtlError, CtlExit, Result};
use super::target::Target;

/// How long a request that only reads may take, unless `--timeout` says otherwise.
pub const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// A name as part of a path. Its first byte is always escaped, so that a user called `bulk-delete` is not taken
/// for the route of that name. An empty name would lead to another route too.
pub fn segment(name: &str) -> Result<String> {
    let (first, rest) = name.as_bytes().split_first().ok_or_else(|| CtlError::bad_argument("a name is empty"))?;
    Ok(format!("%{first:02X}{}", percent_encode(rest, NON_ALPHANUMERIC)))
}

pub struct Api {
    target: Target,
    timeout: Option<Duration>,
    runtime: Runtime,
}

impl Api {
    pub fn new(target: Target, timeout: Option<Duration>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self { target, timeout, runtime: runtime.map_err(|error| CtlExit::Software.because(error))? })
    }

    pub fn get(&self, path: &str) -> Result<Json> {
        self.call(self.request(Method::GET, path), Vec::new())
    }

    pub fn list(&self, path: &str) -> Result<Vec<Json>> {
        serde_json::from_value(self.get(path)?).map_err(strange)
    }

    pub fn put(&self, path: &str, body: &Json) -> Result<Json> {
        self.call(self.request(Method::PUT, path), body.to_string().into())
    }

    pub fn patch(&self, path: &str, body: &Json) -> Result<Json> {
        self.call(self.request(Method::PATCH, path), body.to_string().into())
    }

    pub fn post(&self, path: &str, body: &Json) -> Result<Json> {
        self.call(self.request(Method::POST, path), body.to_string().into())
    }

    pub fn delete(&self, path: &str) -> Result<Json> {
        self.call(self.request(Method::DELETE, path), Vec::new())
    }

    pub fn request(&self, method: Method, path: &str) -> request::Builder {
        self.target.request(path).method(method).header(header::CONTENT_TYPE, "application/json")
    }

    /// An answer without a body is `null`.
    pub fn call(&self, request: request::Builder, body: Vec<u8>) -> Result<Json> {
        let mut answer = Vec::new();
        let time_limit = if request.method_ref().is_some_and(Method::is_safe) { READ_TIMEOUT } else { Duration::MAX };
        self.receive(request, body, time_limit, |_, piece| {
            answer.extend_from_slice(piece);
            Ok(())
        })?;
        if answer.is_empty() { Ok(Json::Null) } else { serde_json::from_slice(&answer).map_err(strange) }
    }

    /// Posts to a route that answers with lines of JSON, and hands over each as it comes.
    pub fn follow(&self, path: &str, body: &Json, mut take: impl FnMut(Json) -> Result<()>) -> Result<()> {
        let mut line = Vec::new();
        self.receive(self.request(Method::POST, path), body.to_string().into(), Duration::MAX, |_, piece| {
            for part in piece.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(part);
                if line.ends_with(b"\n") {
                    take(serde_json::from_slice(&std::mem::take(&mut line)).map_err(strange)?)?;
                }
            }
            Ok(())
        })
    }

    /// Gets an answer of any size, which takes as long as it takes unless `--timeout` says otherwise.
    pub fn download(&self, path: &str, take: impl FnMut(&HeaderMap, &[u8]) -> Result<()>) -> Result<()> {
        self.receive(self.request(Method::GET, path), Vec::new(), Duration::MAX, take)
    }

    /// Hands over the body of a successful answer, piece by piece, with its headers.
    fn receive(
        &self,
        request: request::Builder,
        body: Vec<u8>,
        usual_time_limit: Duration,
        mut take: impl FnMut(&HeaderMap, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let request = request.body(Full::new(Bytes::from(body))).map_err(CtlError::bad_argument)?;
        let time_limit = self.timeout.unwrap_or(usual_time_limit);
        let exchange = async {
            let stream = TokioIo::new(self.target.connect().await?);
            let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.map_err(lost)?;
            tokio::spawn(connection);
            let (head, mut body) = sender.send_request(request).await.map_err(lost)?.into_parts();
            if !head.status.is_success() {
                return Err(refusal(head.status, body).await);
            }
            while let Some(frame) = body.frame().await {
                take(&head.headers, &frame.map_err(lost)?.into_data().unwrap_or_default())?;
            }
            Ok(())
        };
        let timed = self.runtime.block_on(async { crate::sys::clock::timeout(time_limit, exchange).await });
        timed.unwrap_or_else(|_| Err(timed_out(time_limit)))
    }
}

pub fn timed_out(time_limit: Duration) -> CtlError {
    CtlExit::Timeout
        .because(format!("operation timed out after {} seconds; it may still be going on", time_limit.as_secs_f64()))
}

fn lost(error: hyper::Error) -> CtlError {
    CtlExit::Unavailable.because(format!("no whole answer came from the broker: {:#}", anyhow::Error::from(error)))
}

fn strange(error: impl Display) -> CtlError {
    CtlExit::Software.because(format!("the answer is not that of a management API: {error}"))
}

async fn refusal(status: StatusCode, body: Incoming) -> CtlError {
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let json: Json = serde_json::from_slice(&body).unwrap_or_default();
    let Some(reason) = json["reason"].as_str() else { return strange(status) };
    match status {
        StatusCode::NOT_FOUND => CtlError { cause: Cause::NotFound, ..CtlExit::Unavailable.because(reason) },
        StatusCode::BAD_REQUEST => {
            CtlError { cause: Cause::Invalid, ..CtlExit::Unavailable.because(reason.trim_end()) }
        }
        _ if json["error"] == "not_authorized" => {
            CtlExit::NoPermission.because("the user name or the password is wrong")
        }
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => CtlExit::NoPermission.because(reason),
        _ if json["error"] == "not_running" => CtlExit::Usage.because(reason),
        StatusCode::INTERNAL_SERVER_ERROR => CtlExit::Software.because(reason),
        _ => CtlExit::Unavailable.because(reason),
    }
}
