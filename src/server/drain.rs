//! The commands `drain` and `revive`.

use super::node::ServerNode;
use crate::manage::admin::{Error, Result};

impl ServerNode {
    /// Returns once this node has no clients. Leadership moves first, so that they reconnect to a cluster that serves.
    pub async fn drain(&self) -> Result<()> {
        self.set_draining(true).await?;
        if !self.state.drain.close_clients().await {
            return Err(Error::Unavailable("the node was revived before all its clients had gone".into()));
        }
        tracing::info!("this node is drained: it has no clients, and takes none");
        Ok(())
    }

    pub async fn revive(&self) -> Result<()> {
        self.set_draining(false).await
    }

    async fn set_draining(&self, is_draining: bool) -> Result<()> {
        if !self.state.is_running() {
            return Err(Error::NotRunning);
        }
        self.state.drain.set_draining(is_draining);
        if let Some(member) = self.state.member() {
            member.await_drain_in_effect().await;
        }
        Ok(())
    }
}
