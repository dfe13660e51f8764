//! The management API under `/api`, the metrics under `/metrics` and the probes under `/health`, on TCP and on the control socket.
//!
//! This is a face of [`super::admin`]: it reads requests and writes answers, and decides nothing.
//! The routes are the tables in [`api`], and [`route`] has the steps that a request to one goes through.

mod api;
pub mod audit;
mod call;
mod forward;
pub mod login;
mod metrics;
mod probes;
pub mod reply;
pub mod request;
mod route;
mod site;
mod test_controls;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::{MethodFilter, on};
use futures_util::future::BoxFuture;

pub use forward::{LeaderStream, ProxyUpstream};
pub use site::Site;

use super::admin::Management;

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

/// Whatever answers the requests of one route.
pub trait HttpEndpoint: Send + Sync {
    fn answer(&self, management: Arc<Management>, request: Request) -> BoxFuture<'_, Response>;
}

/// Every route is added here, so that axum's handler and its wrappers are compiled only once.
pub fn add_route(routes: Routes, method: MethodFilter, path: &str, endpoint: Arc<dyn HttpEndpoint>) -> Routes {
    routes.route(path, on(method, async move |State(management), request| endpoint.answer(management, request).await))
}
