//! On a node of a cluster that is not the leader, requests go on to the leader.

use std::sync::Arc;

use axum::body::Body;
use axum::http::{Request, header};
use axum::response::Response;
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;

use super::route::AnsweredBy;
use super::site::HttpStream;
use super::{HttpPeer, api, metrics, probes};
use crate::manage::admin::Error;

/// A stream on which the leader serves one client, and a future that completes when it no longer leads.
pub type LeaderStream = (Box<dyn HttpStream>, BoxFuture<'static, ()>);

pub trait ProxyUpstream: Send + Sync {
    /// `None` if this node is the one to answer, or there is no leader.
    fn reach_leader(self: Arc<Self>, peer: HttpPeer) -> BoxFuture<'static, Option<LeaderStream>>;
    /// Whether this node is drained, or its disk is failing.
    fn is_out_of_service(&self) -> bool;
}

/// Whether the node that gets a request for `path` has to answer it itself.
pub fn is_local(path: &str, upstream: &dyn ProxyUpstream) -> bool {
    let Some(path) = path.strip_prefix(api::PREFIX) else {
        return metrics::ROUTES.iter().chain(probes::ROUTES).any(|route| route.path == path);
    };
    api::routes().any(|route| match route.answered_by {
        AnsweredBy::Leader => false,
        AnsweredBy::ThisNode => matches_route(path, route.path),
        AnsweredBy::LeaderIfInService => matches_route(path, route.path) && upstream.is_out_of_service(),
    })
}

/// Compares a path with a route's, up to the route's first `{part}`.
fn matches_route(path: &str, route: &str) -> bool {
    route.split_once('{').map_or(path == route, |(start, _)| path.starts_with(start))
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
                .into()
        }
    }
}
