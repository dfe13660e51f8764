//! On a node of a cluster that is not the leader, requests go on to the leader.

use std::sync::Arc;

use axum::body::Body;
use axum::http::{Request, header};
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;

use super::HttpPeer;
use crate::cluster::NodeStream;
use crate::manage::admin::Error;

/// The requests that are about the node that gets them, by how their paths begin.
const LOCAL: [&str; 11] = [
    "/api/node/status",
    "/api/node/stop",
    "/api/node/start_app",
    "/api/node/reset",
    "/api/node/cluster",
    "/api/node/disk-free-limit",
    "/api/health/checks/certificate-expiration",
    "/api/health/checks/port-listener",
    "/api/health/checks/protocol-listener",
    "/api/health/checks/node-is-quorum-critical",
    "/api/health/checks/local-alarms",
];

/// The requests that ask whether a node can serve. The leader's answer holds only for a node with no fault of its own.
const SERVICE_CHECKS: [&str; 2] = ["/api/health/checks/is-in-service", "/api/health/checks/ready-to-serve-clients"];

/// A stream on which the leader serves one client, and a future that completes when it no longer leads.
pub type LeaderStream = (NodeStream, BoxFuture<'static, ()>);

pub trait Upstream: Send + Sync {
    /// `None` if this node is the one to answer, or there is no leader.
    fn reach_leader(self: Arc<Self>, peer: HttpPeer) -> BoxFuture<'static, Option<LeaderStream>>;
    fn disk_is_failing(&self) -> bool;
}

pub fn is_local(path: &str, upstream: &dyn Upstream) -> bool {
    LOCAL.iter().any(|start| path.starts_with(start)) || (SERVICE_CHECKS.contains(&path) && upstream.disk_is_failing())
}

pub async fn pass_on(request: Request<Incoming>, (stream, leader_lost): LeaderStream) -> Response {
    let exchange = async {
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        crate::sys::failure::spawn(async {
            tokio::select! {
                _ = connection => {}
                () = leader_lost => {}
            }
        });
        sender.send_request(request).await
    };
    match exchange.await {
        Ok(mut response) => {
            response.headers_mut().remove(header::CONNECTION);
            response.map(Body::new)
        }
        Err(_) => {
            Error::Unavailable("the cluster's leader changed, so the request may or may not have been done".into())
                .into_response()
        }
    }
}
