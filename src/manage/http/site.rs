//! Serves HTTP connections, and hands each request to its route or to the cluster's leader.

use std::sync::{Arc, LazyLock, Weak};

use axum::Router;
use axum::http::{HeaderValue, Request, StatusCode, Uri, header};
use axum::response::Response;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinError;

use super::{
    HttpPeer, ProxyUpstream, ReadTimeout, Routes, add_route, api, forward, metrics, probes, reply, test_controls,
};
use crate::config::Config;
use crate::manage::admin::{Error, Management};
use crate::sys::{clock, failure};

const MAX_HEADER_BYTES: usize = 64 * 1024;

/// A connection of any kind. Hyper's server is large, and as a trait object it is compiled for only one.
pub trait HttpStream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> HttpStream for T {}

type RouteService = TowerToHyperService<Router>;
type BuildRoutes = Box<dyn FnOnce() -> RouteService + Send>;

/// Every route, ready to serve connections.
#[derive(Clone)]
pub struct Site {
    /// They are put together for the first request, since that takes long and many test brokers never get one.
    routes: Arc<LazyLock<RouteService, BuildRoutes>>,
    upstream: Option<Weak<dyn ProxyUpstream>>,
    config: Arc<Config>,
    /// Whether a path may begin with `http_path_prefix`.
    has_path_prefix: bool,
}

impl Site {
    /// `faces` are the routes of the other faces, which lie outside `/api` and `/metrics`.
    pub fn new(management: Arc<Management>, faces: impl FnOnce() -> Routes + Send + 'static) -> Self {
        let controls = if management.is_test_broker() { test_controls::ROUTES } else { &[] };
        Self::with_probes(management, move || {
            let mut routes = faces();
            for route in api::routes() {
                routes = add_route(routes, route.method, &format!("{}{}", api::PREFIX, route.path), Arc::new(*route));
            }
            for route in metrics::ROUTES.iter().chain(controls) {
                routes = add_route(routes, route.method, route.path, Arc::new(*route));
            }
            routes
        })
    }

    /// The site of a Prometheus port, which has only the metrics and the probes.
    pub fn for_prometheus(management: Arc<Management>) -> Self {
        let mut routes = Routes::new();
        for (path, route) in metrics::prometheus_routes(&management.config) {
            if probes::ROUTES.iter().all(|probe| probe.path != path) {
                routes = add_route(routes, route.method, &path, Arc::new(route));
            }
        }
        Self::with_probes(management, || routes)
    }

    fn with_probes(management: Arc<Management>, others: impl FnOnce() -> Routes + Send + 'static) -> Self {
        let config = management.config.clone();
        let build: BuildRoutes = Box::new(move || {
            let mut routes = others();
            for route in probes::ROUTES {
                routes = add_route(routes, route.method, route.path, Arc::new(*route));
            }
            let wrong_method = async || {
                reply::failure(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", "the route has other methods")
            };
            let routes =
                routes.fallback(async || Response::from(Error::NotFound)).method_not_allowed_fallback(wrong_method);
            TowerToHyperService::new(routes.with_state(management))
        });
        Self { routes: Arc::new(LazyLock::new(build)), upstream: None, config, has_path_prefix: false }
    }

    /// Answers under the setting `http_path_prefix` too.
    pub fn with_path_prefix(self) -> Self {
        Self { has_path_prefix: !self.config.http_path_prefix.is_empty(), ..self }
    }

    fn read_timeout(&self) -> ReadTimeout {
        ReadTimeout(self.config.handshake_timeout.to_duration())
    }

    fn without_prefix(&self, uri: &Uri) -> Option<Uri> {
        let rest = uri.path().strip_prefix(&self.config.http_path_prefix).filter(|_| self.has_path_prefix)?;
        let rest = if rest.is_empty() { rest } else { rest.strip_prefix('/')? };
        format!("/{rest}?{}", uri.query().unwrap_or_default()).parse().ok()
    }

    /// Forwards requests to a cluster's leader while that is another node.
    pub fn with_upstream(self, upstream: Weak<dyn ProxyUpstream>) -> Self {
        Self { upstream: Some(upstream), ..self }
    }

    async fn route(self, request: Request<Incoming>, peer: HttpPeer) -> Response {
        if let Some(upstream) = self.upstream.and_then(|upstream| upstream.upgrade())
            && !forward::is_local(request.uri().path(), &*upstream)
            && let Some(leader_stream) = upstream.reach_leader(peer).await
        {
            return forward::pass_on(request, leader_stream).await;
        }
        let Ok(response) = self.routes.call(request).await;
        response
    }

    async fn answer(self, mut request: Request<Incoming>, peer: HttpPeer) -> Result<Response, JoinError> {
        request.extensions_mut().insert(peer);
        request.extensions_mut().insert(self.read_timeout());
        if let Some(uri) = self.without_prefix(request.uri()) {
            *request.uri_mut() = uri;
        }
        let hsts = self.config.http_hsts.as_deref().and_then(|policy| HeaderValue::from_str(policy).ok());
        if let Some(uri) = normalise(request.uri()) {
            *request.uri_mut() = uri;
        }
        let is_change = !request.method().is_safe();
        let answer = self.route(request, peer).boxed();
        // A change is a task of its own, so that a client that hangs up cannot leave it half done.
        let mut response = if is_change { failure::spawn(answer).await? } else { answer.await };
        let headers = response.headers_mut();
        headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache"));
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        headers.extend(hsts.map(|policy| (header::STRICT_TRANSPORT_SECURITY, policy)));
        Ok(response)
    }

    /// Answers the requests of one connection until it closes, or until it is idle after `stop`.
    pub fn serve<'a>(
        self,
        stream: impl HttpStream + 'static,
        peer: HttpPeer,
        stop: impl Future + Send + 'a,
    ) -> BoxFuture<'a, ()> {
        self.serve_boxed(Box::new(stream), peer, stop.map(drop).boxed()).boxed()
    }

    async fn serve_boxed(self, stream: Box<dyn HttpStream>, peer: HttpPeer, stop: BoxFuture<'_, ()>) {
        let ReadTimeout(read_timeout) = self.read_timeout();
        let service = service_fn(move |request| self.clone().answer(request, peer));
        let connection = http1::Builder::new()
            .timer(clock::HttpTimer)
            .header_read_timeout(read_timeout)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        let mut connection = std::pin::pin!(connection);
        let served = tokio::select! {
            served = &mut connection => served,
            () = stop => {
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
