//! What management may ask of a node.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::{ServerError, ServerNode};
use crate::cluster::{ClusterStatus, Member};
use crate::manage::admin::{BoundListener, ClusterRequest, Error, NodeHost, Result};
use crate::manage::http::{HttpPeer, LeaderStream, Upstream};
use crate::time::WallTime;

impl From<ServerError> for Error {
    fn from(error: ServerError) -> Self {
        Self::Internal(error.0)
    }
}

impl NodeHost for ServerNode {
    fn listeners(&self) -> Vec<BoundListener> {
        self.listeners.read().clone()
    }

    fn certificate_expiry(&self) -> Option<WallTime> {
        self.tls.as_ref().map(|tls| tls.expires_at())
    }

    fn node_name(&self) -> String {
        self.name()
    }

    fn is_running(&self) -> bool {
        self.is_running()
    }

    fn member(&self) -> Option<Arc<Member>> {
        self.member()
    }

    fn cluster_status(&self) -> BoxFuture<'_, Result<Option<ClusterStatus>>> {
        Box::pin(self.cluster_status())
    }

    fn change_cluster(&self, command: ClusterRequest) -> BoxFuture<'_, Result<Option<String>>> {
        Box::pin(self.change_cluster(command))
    }

    fn start_app(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            self.start_app().await?;
            self.await_service().await
        })
    }

    fn stop_app(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(self.stop_app().await?) })
    }

    fn reset(&self) -> BoxFuture<'_, Result<()>> {
        let running = || Error::invalid("the broker is running on this node; stop it with stop_app first");
        Box::pin(async move { self.reset().await?.then_some(()).ok_or_else(running) })
    }

    fn request_stop(&self) {
        self.stop_request.notify_one();
    }
}

impl Upstream for ServerNode {
    fn reach_leader(self: Arc<Self>, peer: HttpPeer) -> BoxFuture<'static, Option<LeaderStream>> {
        let router = self.router.read().clone();
        Box::pin(async move { router?.reach_leader(peer).await })
    }

    fn disk_is_failing(&self) -> bool {
        self.member().is_some_and(|member| member.disk_is_failing())
    }
}
