//! The management API under `/api` and the metrics under `/metrics`, on TCP and on the control socket.
//!
//! This is a face of [`super::admin`]: it reads requests and writes answers, and decides nothing.

mod api;
mod forward;
mod metrics;
pub mod request;
pub mod response;

use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, Request, Uri, header};
use axum::response::Response;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};

pub use forward::{LeaderStream, Upstream};

use super::admin::{Error, Management};

const MAX_HEADER_BYTES: usize = 64 * 1024;

/// Where a connection comes from.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub enum HttpPeer {
    /// The control socket, which only the owner of the data directory can open.
    Owner,
    Network(SocketAddr),
}

/// How long a client may take over a request's headers, stay idle between requests, or pause in a body.
#[derive(Clone, Copy)]
struct ReadTimeout(Duration);

pub type Routes = Router<Arc<Management>>;

/// Every route, ready to serve connections.
#[derive(Clone)]
pub struct Site {
    routes: TowerToHyperService<Router>,
    upstream: Option<Weak<dyn Upstream>>,
    read_timeout: ReadTimeout,
}

impl Site {
    /// `faces` are the routes of the other faces, which lie outside `/api` and `/metrics`.
    pub fn new(management: Arc<Management>, faces: Routes) -> Self {
        let routes = faces.nest("/api", api::routes()).merge(metrics::routes());
        let read_timeout = ReadTimeout(management.config.handshake_timeout.to_duration());
        let routes = TowerToHyperService::new(routes.fallback(async || Error::NotFound).with_state(management));
        Self { routes, upstream: None, read_timeout }
    }

    /// Has requests passed on to a cluster's leader while that is another node.
    pub fn with_upstream(self, upstream: Weak<dyn Upstream>) -> Self {
        Self { upstream: Some(upstream), ..self }
    }

    async fn answer(self, request: Request<Incoming>, peer: HttpPeer) -> Response {
        if let Some(upstream) = self.upstream.and_then(|upstream| upstream.upgrade())
            && !forward::is_local(request.uri().path(), &*upstream)
            && let Some(leader_stream) = upstream.reach_leader(peer).await
        {
            return forward::pass_on(request, leader_stream).await;
        }
        let Ok(response) = self.routes.call(request).await;
        response
    }

    /// Answers the requests of one connection until it closes, or until it is idle after `stop`.
    pub async fn serve(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: HttpPeer,
        stop: impl Future,
    ) {
        let read_timeout = self.read_timeout;
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(peer);
            request.extensions_mut().insert(read_timeout);
            if let Some(uri) = normalise(request.uri()) {
                *request.uri_mut() = uri;
            }
            let (changes, answer) = (!request.method().is_safe(), self.clone().answer(request, peer));
            async move {
                // A change is a task of its own, so that a client that hangs up cannot leave it half done.
                let mut response = if changes { crate::sys::failure::spawn(answer).await? } else { answer.await };
                let headers = response.headers_mut();
                headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache"));
                headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
                Ok::<_, tokio::task::JoinError>(response)
            }
        });
        let connection = http1::Builder::new()
            .timer(crate::sys::clock::HttpTimer)
            .header_read_timeout(read_timeout.0)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        let mut connection = std::pin::pin!(connection);
        let served = tokio::select! {
            served = &mut connection => served,
            () = async { drop(stop.await) } => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = served {
            tracing::debug!(?peer, %error, "HTTP connection ended");
        }
    }
}

/// RabbitMQ's clients end paths with a slash at will, and name the default exchange by an empty segment.
fn normalise(uri: &Uri) -> Option<Uri> {
    let path = uri.path().trim_start_matches('/').strip_prefix("api/")?;
    let path = path.trim_matches('/').replace("//", "/amq.default/");
    format!("/api/{path}?{}", uri.query().unwrap_or_default()).parse().ok()
}
