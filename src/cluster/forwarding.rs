//! Clients that connect to a follower. It forwards their connections to the leader, whose broker serves them.

use bytes::Bytes;
use tokio::sync::mpsc;

use super::member::RETRY_PAUSE;
use super::messages::ConnectionPurpose;
use super::network::PeerNetwork;
use super::peer::{NodeId, NodeStream};
use super::types::Blob;
use super::{Member, Result};
use crate::sys::clock::{Instant, sleep, timeout};

/// A client that another node has passed on.
pub struct ForwardedClient {
    pub stream: NodeStream,
    /// That node's description of the client, which this module does not read.
    pub client_info: Bytes,
    pub entry_node: EntryNode,
}

/// The node that a forwarded client is connected to.
pub struct EntryNode {
    node: NodeId,
    network: PeerNetwork,
}

impl ForwardedClient {
    pub(super) fn new(stream: NodeStream, client_info: Bytes, node: NodeId, member: &Member) -> Self {
        Self { stream, client_info, entry_node: EntryNode { node, network: member.network.clone() } }
    }
}

impl EntryNode {
    /// Completes when the node has long been silent. Its client is then gone, and should not hold on to messages.
    pub async fn lost(self) {
        let silence_timeout = 2 * self.network.setup.silence_timeout();
        let mut heard = Instant::now();
        while heard.elapsed() < silence_timeout {
            sleep(silence_timeout.saturating_sub(heard.elapsed())).await;
            if let Some(heartbeat) = self.network.heartbeats.lock().get(&self.node) {
                heard = heard.max(heartbeat.at);
            }
        }
    }
}

impl Member {
    /// The channel that takes clients to this node's broker. It waits a while for a broker that is about to serve.
    pub(super) async fn await_broker(&self) -> Option<mpsc::Sender<ForwardedClient>> {
        let mut forwarded_clients = self.forwarded_clients.subscribe();
        let open = forwarded_clients.wait_for(|sender| sender.as_ref().is_some_and(|sender| !sender.is_closed()));
        timeout(self.setup.timeout, open).await.ok()?.ok()?.clone()
    }

    /// Opens a stream on which another node, as leader, serves the client that `client_info` describes. The
    /// future completes when that node is no longer the leader. While this node leads, the call only waits.
    pub async fn reach_leader(&self, client_info: Bytes) -> Result<(NodeStream, impl Future<Output = ()> + use<>)> {
        loop {
            let leader = self.leader().await?;
            let dial = async {
                if leader.id == self.id() {
                    return std::future::pending().await;
                }
                self.network
                    .dial(leader.id, &leader.address, ConnectionPurpose::Client(Blob(client_info.clone())))
                    .await
            };
            tokio::select! {
                () = self.leader_lost(&leader) => {}
                dialled = dial => match dialled {
                    Ok(stream) => return Ok((stream, self.leader_lost(&leader))),
                    Err(_) => sleep(RETRY_PAUSE).await,
                },
            }
        }
    }
}
