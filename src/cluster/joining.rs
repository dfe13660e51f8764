//! How an empty node joins a cluster: through a node that an operator names, or by finding its configured peers.

use std::time::Duration;

use futures_util::future::join_all;

use super::commands::{COMMAND_TIMEOUT, CommandOutcome};
use super::identity::MemberIdentity;
use super::messages::{ConnectionPurpose, Hello, ProbeReply};
use super::peer::NodeId;
use super::status::ClusterStatus;
use super::wire::{self, STALL_TIMEOUT};
use super::{ClusterCommand, ClusterError, Result, Setup, blocking, listener};
use crate::store::{Replica, StoreError};
use crate::sys::clock::Instant;
use crate::sys::net::TcpListener;

const WAITING_LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Has the node at `address` forward the command in `hello` to its leader.
pub(super) async fn ask(setup: &Setup, address: &str, hello: &Hello) -> Result<ClusterStatus> {
    let asked = async {
        let mut stream = wire::dial(&setup.tls, address, hello).await?;
        wire::receive::<CommandOutcome>(&mut stream, COMMAND_TIMEOUT + STALL_TIMEOUT).await
    };
    Ok(asked.await.map_err(|error| ClusterError::Unreachable(address.into(), error))??)
}

/// The identity that a cluster has granted to a new node, and that the node has not saved yet.
pub struct JoinGrant {
    identity: MemberIdentity,
    format: u32,
}

impl JoinGrant {
    /// Saves the identity, which makes the directory a member's. The directory has to be empty. This blocks.
    pub fn save(self, replica: &Replica) -> Result<(), StoreError> {
        replica.disk().adopt_format(self.format)?;
        self.identity.save(replica)
    }
}

impl Setup {
    /// Asks the cluster of the node at `address` to admit this node.
    pub async fn request_to_join(&self, address: &str) -> Result<JoinGrant> {
        let node = NodeId::random();
        let hello = Hello::of_stranger(ConnectionPurpose::Command(ClusterCommand::Admit(node, self.contact.clone())));
        let ClusterStatus { cluster, format, .. } = ask(self, address, &hello).await?;
        let configured_name = self.contact.name.clone();
        Ok(JoinGrant {
            identity: MemberIdentity { cluster, node, configured_name, ..MemberIdentity::default() },
            format,
        })
    }

    /// Whether [`Self::start`] has to find `peers` first, which can take any time. This blocks.
    pub fn needs_peers(&self, peers: &[String]) -> Result<bool, StoreError> {
        Ok(!peers.is_empty() && MemberIdentity::load(&self.replica)?.is_none() && self.replica.is_empty()?)
    }

    /// Returns once this empty node has been admitted to the cluster of `peers`, or is the one to found it.
    ///
    /// A cluster is founded only when every peer says that it is in none, and then by the one with the
    /// lowest address, so that two are never founded. If one of the peers is the `seed`, only that one founds it, and
    /// without waiting for peers that do not answer.
    pub async fn find_peers(&self, peers: &[String], seed: Option<&str>, listener: &TcpListener) -> Result<()> {
        let address = self.contact.address.clone();
        let answer: listener::ConnectionHandler =
            Box::new(move |stream, hello| Box::pin(answer_while_searching(stream, hello, address.clone())));
        let search = async {
            let mut log_at = Instant::now() + self.silence_timeout();
            loop {
                match self.ask_peers(peers, seed).await {
                    Ok(grant) => return grant,
                    Err(reason) if log_at <= Instant::now() => {
                        log_at = Instant::now() + WAITING_LOG_INTERVAL;
                        tracing::warn!(%reason, "waiting for the nodes in cluster_peers");
                    }
                    Err(_) => {}
                }
                crate::sys::clock::sleep(self.timeout / 3).await;
            }
        };
        let grant = tokio::select! {
            grant = search => grant,
            () = listener::listen(listener, self, answer) => None,
        };
        let replica = self.replica.clone();
        Ok(blocking(move || grant.map_or(Ok(()), |grant| grant.save(&replica))).await?)
    }

    /// Asks each peer once. `None` means that this node is to found the cluster.
    async fn ask_peers(&self, peers: &[String], seed: Option<&str>) -> Result<Option<JoinGrant>> {
        let answers =
            join_all(peers.iter().map(|peer| wire::probe(&self.tls, peer, None, self.silence_timeout()))).await;
        let mut obstacle = None;
        for (peer, answer) in peers.iter().zip(answers) {
            let is_seed = seed == Some(peer);
            let goes_first = |address: &str| match seed {
                Some(_) => is_seed && address != self.contact.address,
                None => *address < *self.contact.address,
            };
            obstacle = match answer {
                Ok(ProbeReply { cluster: Some(_), .. }) => match self.request_to_join(peer).await {
                    Ok(grant) => return Ok(Some(grant)),
                    Err(error) => Some(error),
                },
                Ok(ProbeReply { address, .. }) if goes_first(&address) => {
                    obstacle.or(Some(ClusterError::Refused(format!("{address} has yet to found the cluster"))))
                }
                Ok(_) => obstacle,
                Err(_) if seed.is_some() && !is_seed => obstacle,
                Err(error) => Some(ClusterError::Unreachable(peer.clone(), error)),
            };
        }
        obstacle.map_or(Ok(None), Err)
    }
}

/// A node that is in no cluster yet answers only probes, with the `address` that it advertises.
async fn answer_while_searching(mut stream: super::NodeStream, hello: Hello, address: String) -> std::io::Result<()> {
    if hello.cluster.is_some() || !matches!(hello.purpose, ConnectionPurpose::Probe) {
        return Err(wire::refuse(&mut stream, "it is still looking for its peers".into()).await);
    }
    wire::welcome(&mut stream).await?;
    wire::send(&mut stream, &ProbeReply { cluster: None, address }).await
}
