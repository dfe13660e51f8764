//! Carrying out what management asks of the node.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::mpsc;

use super::node::ServerNode;
use crate::manage::admin::Result;
use crate::manage::admin::node::{NodeReply, NodeRequest};
use crate::sys::failure;

impl ServerNode {
    /// Each request gets a task of its own, since a `start_app` that waits for a leader must not hold up a `stop_app`.
    pub async fn answer_requests(self: Arc<Self>, mut requests: mpsc::UnboundedReceiver<NodeRequest>) {
        while let Some(request) = requests.recv().await {
            failure::spawn(self.clone().answer(request).boxed());
        }
    }

    async fn answer(self: Arc<Self>, request: NodeRequest) {
        match request {
            NodeRequest::StartApp(reply) => send(reply, self.start_and_await_service().await),
            NodeRequest::StopApp(reply) => send(reply, self.stop_app().await.map_err(Into::into)),
            NodeRequest::Drain(reply) => send(reply, self.drain().await),
            NodeRequest::Revive(reply) => send(reply, self.revive().await),
            NodeRequest::Reset(reply) => send(reply, self.reset().await),
            NodeRequest::Crash { erase, reply } => send(reply, self.crash_and_restart(erase).await.map_err(Into::into)),
            NodeRequest::Stop => self.stop_request.notify_one(),
            NodeRequest::ChangeCluster(command, reply) => send(reply, self.change_cluster(command).await),
            // This changes nothing, so it can be dropped when its caller has gone.
            NodeRequest::ClusterStatus(mut reply) => tokio::select! {
                status = self.cluster_status() => send(reply, status),
                () = reply.closed() => {}
            },
        }
    }

    async fn start_and_await_service(&self) -> Result<()> {
        self.start_app().await?;
        self.await_service().await
    }
}

fn send<T>(reply: NodeReply<T>, outcome: Result<T>) {
    reply.send(outcome).ok();
}
