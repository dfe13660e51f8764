//! The streams on which a follower takes its clients to the leader, and what each of the two needs to know of the other.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;

use super::leader::{Leader, LeaderState};
use super::member::RETRY_PAUSE;
use super::messages::ConnectionPurpose;
use super::network::PeerNetwork;
use super::peer::{NodeId, NodeStream};
use super::types::Blob;
use super::{Member, Result};
use crate::sys::clock::{Instant, sleep, timeout};
use crate::sys::net::TcpStream;

/// A stream that another node has opened for its clients.
pub struct ForwardedClient {
    pub stream: NodeStream,
    /// That node's description of what it is for, which this module does not read.
    pub client_info: Bytes,
    pub entry_node: EntryNode,
}

/// The node that a forwarded client is connected to.
pub struct EntryNode {
    node: NodeId,
    address: Option<String>,
    network: PeerNetwork,
}

impl ForwardedClient {
    pub(super) fn new(stream: NodeStream, client_info: Bytes, node: NodeId, member: &Member) -> Self {
        let entry_node = EntryNode { node, address: member.address_of(node), network: member.network.clone() };
        Self { stream, client_info, entry_node }
    }
}

impl EntryNode {
    pub fn number(&self) -> u64 {
        self.node.get()
    }

    /// Completes when the node has long been silent. Its clients are then gone, and should not hold on to messages.
    pub async fn lost(&self) {
        let silence_timeout = 2 * self.network.setup.silence_timeout();
        let mut heard = Instant::now();
        while heard.elapsed() < silence_timeout {
            sleep(silence_timeout.saturating_sub(heard.elapsed())).await;
            if let Some(heartbeat) = self.network.heartbeats.lock().get(&self.node) {
                heard = heard.max(heartbeat.at);
            }
        }
    }

    /// Whether its host says that nothing listens on its port. A process that is ending gets a moment to close that.
    pub async fn has_stopped(&self) -> bool {
        let Some(address) = &self.address else { return false };
        sleep(RETRY_PAUSE).await;
        TcpStream::connect(address).await.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    }
}

impl Member {
    /// What tells this node from every other, whatever their names.
    pub fn number(&self) -> u64 {
        self.id().get()
    }

    pub fn other_nodes(&self) -> Vec<u64> {
        let nodes =
            self.observe(|metrics| metrics.membership_config.nodes().map(|(id, _)| id.get()).collect::<Vec<_>>());
        nodes.into_iter().filter(|node| *node != self.number()).collect()
    }

    pub fn name_of(&self, node: u64) -> Option<String> {
        self.observe(|metrics| Some(metrics.membership_config.get_node(&NodeId::new(node))?.name.clone()))
    }

    pub fn silence_timeout(&self) -> Duration {
        self.setup.silence_timeout()
    }

    fn address_of(&self, node: NodeId) -> Option<String> {
        self.observe(|metrics| Some(metrics.membership_config.get_node(&node)?.address.clone()))
    }

    /// For a new leader: whether `node` answers. The leader whose silence has caused the election gets less time, since
    /// all clients wait for this. `last_term` is the last in which this node has led.
    pub async fn may_be_running(&self, node: u64, last_term: u64) -> bool {
        let node = NodeId::new(node);
        let Some(address) = self.address_of(node) else { return false };
        let patience = if self.has_fallen_silent_as_leader(node, last_term) {
            self.setup.timeout / 4
        } else {
            self.silence_timeout()
        };
        let asked = Instant::now();
        timeout(patience, self.network.reaches(node, &address)).await.unwrap_or(false)
            || self.network.last_heartbeat(node).is_some_and(|heartbeat| heartbeat.at >= asked)
    }

    /// The channel that takes clients to this node's broker. It waits a while for a broker that is about to serve.
    pub(super) async fn await_broker(&self) -> Option<mpsc::Sender<ForwardedClient>> {
        let mut forwarded_clients = self.forwarded_clients.subscribe();
        let open = forwarded_clients.wait_for(|sender| sender.as_ref().is_some_and(|sender| !sender.is_closed()));
        timeout(self.setup.timeout, open).await.ok()?.ok()?.clone()
    }

    /// Waits until another node leads.
    pub async fn other_leader(&self) -> Leader {
        let is_other = |state: &LeaderState| state.as_ref().is_ok_and(|leader| leader.id != self.id());
        match self.known_leader.subscribe().wait_for(is_other).await.map(|state| state.clone()) {
            Ok(Ok(leader)) => leader,
            _ => std::future::pending().await,
        }
    }

    /// Completes when there is a leader other than `leader`, or at another address. Its silence alone is not enough.
    pub async fn superseded(&self, leader: &Leader) {
        let is_other = |state: &LeaderState| state.as_ref().is_ok_and(|known| known != leader);
        self.known_leader.subscribe().wait_for(is_other).await.ok();
    }

    pub async fn dial_leader(&self, leader: &Leader, client_info: Bytes) -> io::Result<NodeStream> {
        self.network.dial(leader.id, &leader.address, ConnectionPurpose::Client(Blob(client_info))).await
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
                self.dial_leader(&leader, client_info.clone()).await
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
