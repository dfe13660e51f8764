//! Starting, draining, stopping and resetting a node, which management asks the server to do.

use tokio::sync::oneshot;

use super::NodeAdmin;
use crate::broker::access::Tag;
use crate::cluster::ClusterStatus;
use crate::manage::admin::{ClusterRequest, Error, Result};

pub type NodeReply<T> = oneshot::Sender<Result<T>>;

/// What management can ask of the server. A change is finished even if nobody waits for the reply any more.
pub enum NodeRequest {
    /// Starts the broker, and replies once clients can be served.
    StartApp(NodeReply<()>),
    StopApp(NodeReply<()>),
    /// Takes the node out of service, and replies once its clients have gone.
    Drain(NodeReply<()>),
    Revive(NodeReply<()>),
    /// Erases everything stored. The broker has to be stopped.
    Reset(NodeReply<()>),
    /// Crashes a test broker, and starts another on the same ports. With `erase`, that one is as new.
    Crash {
        erase: bool,
        reply: NodeReply<()>,
    },
    /// Asks the program that runs the node to end.
    Stop,
    /// The reply is `None` if the node is in no cluster.
    ClusterStatus(NodeReply<Option<ClusterStatus>>),
    /// The reply is a notice for the operator, if there is one.
    ChangeCluster(ClusterRequest, NodeReply<Option<String>>),
}

impl NodeAdmin {
    pub async fn start_app(&self) -> Result<()> {
        self.authorize_command("start_app")?;
        self.ask(NodeRequest::StartApp).await
    }

    pub async fn stop_app(&self) -> Result<()> {
        self.authorize_command("stop_app")?;
        self.ask(NodeRequest::StopApp).await
    }

    pub async fn drain(&self) -> Result<()> {
        self.authorize_command("drain")?;
        self.ask(NodeRequest::Drain).await
    }

    pub async fn revive(&self) -> Result<()> {
        self.authorize_command("revive")?;
        self.ask(NodeRequest::Revive).await
    }

    pub async fn reset(&self) -> Result<()> {
        self.authorize_command("reset")?;
        self.ask(NodeRequest::Reset).await
    }

    pub fn stop(&self) -> Result<()> {
        self.authorize_command("stop")?;
        self.send(NodeRequest::Stop)
    }

    /// Checks that the caller is an administrator, and logs who gave the command.
    pub(in crate::manage::admin) fn authorize_command(&self, command: &str) -> Result<()> {
        self.caller.require(Tag::Administrator)?;
        tracing::info!(command, by = self.caller.name(), "node command");
        Ok(())
    }

    /// Sends a request, and waits for the reply.
    pub(in crate::manage::admin) async fn ask<T>(
        &self,
        request: impl FnOnce(NodeReply<T>) -> NodeRequest,
    ) -> Result<T> {
        let (reply, replied) = oneshot::channel();
        self.send(request(reply))?;
        replied.await.unwrap_or(Err(Error::NotRunning))
    }

    fn send(&self, request: NodeRequest) -> Result<()> {
        self.management.host.requests.send(request).map_err(|_| Error::NotRunning)
    }
}
