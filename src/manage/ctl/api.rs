//! Calls to the management API. Each blocks, and has a connection of its own.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::http::{HeaderMap, Method, StatusCode, header, request};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use tokio::runtime::Runtime;

use super::error::{Cause, CtlError, CtlExit, Result};
use super::target::Target;
use crate::manage::admin::ErrorView;

/// How long a request that only reads may take, unless `--timeout` says otherwise.
pub const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// A name as part of a path. Its first byte is always escaped, so that a user called `bulk-delete` is not taken
/// for the route of that name. An empty name is refused, because it too would lead to another route.
pub fn segment(name: &str) -> Result<String> {
    let (first, rest) = name.as_bytes().split_first().ok_or_else(|| CtlError::bad_argument("a name is empty"))?;
    Ok(format!("%{first:02X}{}", percent_encode(rest, NON_ALPHANUMERIC)))
}

/// Takes each chunk of a successful answer's body, with the answer's headers.
type ChunkHandler<'a> = &'a mut dyn FnMut(&HeaderMap, &[u8]) -> Result<()>;

/// The body of a request whose path says everything.
#[derive(Serialize)]
pub struct EmptySpec {}

pub struct Api {
    target: Target,
    timeout: Option<Duration>,
    /// Every request that could change something asks for a dry run.
    dry_run: bool,
    runtime: Runtime,
}

impl Api {
    pub fn new(target: Target, timeout: Option<Duration>, dry_run: bool) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self { target, timeout, dry_run, runtime: runtime.map_err(|error| CtlExit::Software.because(error))? })
    }

    /// The host in `--url`, if the broker is reached by that.
    pub fn remote_host(&self) -> Option<&str> {
        self.target.remote_host()
    }

    /// Gets one of the API's views, or a list of them.
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        read_view(&self.get_json(path)?)
    }

    pub fn get_json(&self, path: &str) -> Result<Json> {
        self.call(self.request(Method::GET, path), Vec::new())
    }

    /// Gets a list whose items stay JSON.
    pub fn rows(&self, path: &str) -> Result<Vec<Json>> {
        serde_json::from_value(self.get_json(path)?).map_err(unexpected_answer)
    }

    pub fn put(&self, path: &str, body: &impl Serialize) -> Result<Json> {
        self.send(Method::PUT, path, &json!(body))
    }

    pub fn patch(&self, path: &str, body: &impl Serialize) -> Result<Json> {
        self.send(Method::PATCH, path, &json!(body))
    }

    pub fn post(&self, path: &str, body: &impl Serialize) -> Result<Json> {
        self.send(Method::POST, path, &json!(body))
    }

    pub fn delete(&self, path: &str) -> Result<Json> {
        self.call(self.request(Method::DELETE, path), Vec::new())
    }

    fn send(&self, method: Method, path: &str, body: &Json) -> Result<Json> {
        self.call(self.request(method, path), body.to_string().into())
    }

    pub fn request(&self, method: Method, path: &str) -> request::Builder {
        self.request_with_type(method, path, "application/json")
    }

    pub fn request_with_type(&self, method: Method, path: &str, content_type: &str) -> request::Builder {
        let flag = match (self.dry_run && !method.is_safe(), path.contains('?')) {
            (false, _) => "",
            (true, false) => "?dry_run=true",
            (true, true) => "&dry_run=true",
        };
        self.target.request(&format!("{path}{flag}")).method(method).header(header::CONTENT_TYPE, content_type)
    }

    /// Sends a request and parses the answer. An answer without a body is `null`.
    pub fn call(&self, request: request::Builder, body: Vec<u8>) -> Result<Json> {
        let mut answer = Vec::new();
        let time_limit = if request.method_ref().is_some_and(Method::is_safe) { READ_TIMEOUT } else { Duration::MAX };
        self.exchange(request, body, time_limit, &mut |_, chunk| {
            answer.extend_from_slice(chunk);
            Ok(())
        })?;
        if answer.is_empty() { Ok(Json::Null) } else { parse_json(&answer) }
    }

    /// Posts to a route that answers with lines of JSON, and passes each to `on_line` as it arrives.
    pub fn post_for_lines(&self, path: &str, body: &Json, on_line: &mut dyn FnMut(&Json) -> Result<()>) -> Result<()> {
        let mut line = Vec::new();
        self.exchange(self.request(Method::POST, path), body.to_string().into(), Duration::MAX, &mut |_, chunk| {
            for part in chunk.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(part);
                if line.ends_with(b"\n") {
                    on_line(&parse_json(&line)?)?;
                    line.clear();
                }
            }
            Ok(())
        })
    }

    /// Gets an answer of any size. There is no time limit unless `--timeout` sets one.
    pub fn download(&self, path: &str, on_chunk: ChunkHandler<'_>) -> Result<()> {
        self.exchange(self.request(Method::GET, path), Vec::new(), Duration::MAX, on_chunk)
    }

    fn exchange(
        &self,
        request: request::Builder,
        body: Vec<u8>,
        default_time_limit: Duration,
        on_chunk: ChunkHandler<'_>,
    ) -> Result<()> {
        let request = request.body(Full::new(Bytes::from(body))).map_err(CtlError::bad_argument)?;
        let time_limit = self.timeout.unwrap_or(default_time_limit);
        let exchange = async {
            let stream = TokioIo::new(self.target.connect().await?);
            let (mut sender, connection) = http1::handshake(stream).await.map_err(connection_lost)?;
            tokio::spawn(connection);
            let (head, mut body) = sender.send_request(request).await.map_err(connection_lost)?.into_parts();
            if !head.status.is_success() {
                return Err(read_error(head.status, body).await);
            }
            while let Some(frame) = body.frame().await {
                let chunk = frame.map_err(connection_lost)?.into_data().unwrap_or_default();
                on_chunk(&head.headers, &chunk)?;
            }
            Ok(())
        };
        let timed = self.runtime.block_on(async { crate::sys::clock::timeout(time_limit, exchange).await });
        timed.unwrap_or_else(|_| Err(timed_out(time_limit)))
    }
}

/// Every view is read through this one deserializer, so that its code is generated only once.
pub fn read_view<T: DeserializeOwned>(answer: &Json) -> Result<T> {
    T::deserialize(answer).map_err(unexpected_answer)
}

fn parse_json(bytes: &[u8]) -> Result<Json> {
    serde_json::from_slice(bytes).map_err(unexpected_answer)
}

pub fn timed_out(time_limit: Duration) -> CtlError {
    CtlExit::Timeout
        .because(format!("operation timed out after {} seconds; it may still be going on", time_limit.as_secs_f64()))
}

fn connection_lost(error: hyper::Error) -> CtlError {
    CtlExit::Unavailable.because(format!("no whole answer came from the broker: {:#}", anyhow::Error::from(error)))
}

fn unexpected_answer(error: impl Display) -> CtlError {
    CtlExit::Software.because(format!("the answer is not that of a management API: {error}"))
}

/// Reads an unsuccessful answer, and chooses the exit code for it.
async fn read_error(status: StatusCode, body: Incoming) -> CtlError {
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let json = parse_json(&body).unwrap_or_default();
    if let (Some("failed"), Some(reason)) = (json["status"].as_str(), json["reason"].as_str()) {
        return CtlError { cause: Cause::CheckFailed, ..CtlExit::Unavailable.because(reason) };
    }
    let Ok(ErrorView { error, reason }) = read_view(&json) else {
        return unexpected_answer(status);
    };
    match status {
        StatusCode::NOT_FOUND => CtlError { cause: Cause::NotFound, ..CtlExit::Unavailable.because(reason) },
        StatusCode::BAD_REQUEST => {
            CtlError { cause: Cause::Invalid, ..CtlExit::Unavailable.because(reason.trim_end()) }
        }
        // As in RabbitMQ, this spelling means a failed login, and `not_authorised` means a missing permission.
        _ if error == "not_authorized" => CtlExit::NoPermission.because("the user name or the password is wrong"),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => CtlExit::NoPermission.because(reason),
        _ if error == "not_running" => CtlExit::Usage.because(reason),
        StatusCode::CONFLICT => CtlExit::BadData.because(reason),
        StatusCode::INTERNAL_SERVER_ERROR => CtlExit::Software.because(reason),
        _ => CtlExit::Unavailable.because(reason),
    }
}
