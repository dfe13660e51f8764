//! An operator's commands for the cluster, as this node carries them out.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::node::{NodeResources, shutting_down};
use super::{ServerError, ServerNode};
use crate::broker::Broker;
use crate::cluster::{self, ClusterCommand, ClusterError, ClusterStatus, Contact, Member, MembershipRecord, Setup};
use crate::config::NodeAddress;
use crate::manage::admin::{ClusterRequest, Error, Result};
use crate::store::{Replica, blocking};
use crate::sys::net::TcpListener;

/// How long `start_app` waits for the other nodes of a cluster that has no leader.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const ALREADY_JOINED: &str = "The node is already a member of this cluster.";
const HOLDS_DATA: &str = "this node holds data, which joining would erase; erase it with stop_app and reset first";

impl From<ClusterError> for ServerError {
    fn from(error: ClusterError) -> Self {
        Self(error.to_string())
    }
}

/// Runs blocking work on a directory that no member is using.
async fn at_rest<T: Send + 'static>(
    parts: &NodeResources,
    work: impl FnOnce(&Replica) -> Result<T, ClusterError> + Send + 'static,
) -> Result<T, ClusterError> {
    let replica = Replica::new(parts.disk.clone());
    blocking(move || Ok(work(&replica))).await?
}

async fn membership(parts: &NodeResources) -> Result<Option<MembershipRecord>, ClusterError> {
    at_rest(parts, |replica| Ok(MembershipRecord::read(replica)?)).await
}

/// Whether the node is in the cluster at `address`. If it is not free to join it either, that is an error.
async fn is_joined(membership: Option<MembershipRecord>, setup: &Setup, address: &str) -> Result<bool> {
    match membership.filter(|membership| !membership.is_alone()) {
        _ if address == setup.contact.address => Err(Error::invalid("a node cannot join itself")),
        Some(membership) if membership.includes(setup, address).await? => Ok(true),
        Some(_) => Err(Error::invalid("this node is in another cluster; have it leave with stop_app and reset first")),
        None => Ok(false),
    }
}

impl ServerNode {
    /// Opens the cluster port, and gathers what a member needs. `None` if there is no cluster secret.
    pub(super) fn open_cluster_port(
        &self,
        parts: &mut NodeResources,
    ) -> Result<Option<(Setup, TcpListener)>, ServerError> {
        let config = &self.config;
        let refuse = |reason: &str| Err(ServerError(reason.into()));
        let tls = match self.cluster_tls.clone() {
            None if config.cluster_peers.is_empty() => return Ok(None),
            None => return refuse("cluster_peers needs a cluster_secret"),
            Some(_) if config.memory => {
                return refuse("a cluster needs a data directory: drop memory or cluster_secret");
            }
            Some(tls) => tls,
        };
        let Some(port) = parts.cluster_port.or(config.cluster_port()) else {
            return refuse("amqp_port plus 20000 is past the last port: set cluster_port");
        };
        let (address, listener) = super::listen("the cluster", SocketAddr::new(config.bind, port))?;
        parts.cluster_port = Some(address.port());
        parts.disk.set_free_limit(config.disk_free_limit);
        let setup = Setup {
            replica: Replica::new(parts.disk.clone()),
            tls,
            contact: Contact { name: config.node_name(), address: config.advertised(address.port()) },
            timeout: config.cluster_election_timeout.to_duration(),
            log_size: config.cluster_log_size,
            memory_used: crate::sys::memory::resident,
            clients: tokio::runtime::Handle::current(),
        };
        Ok(Some((setup, listener)))
    }

    /// Makes the directory an ordinary one, if it was a cluster's and no other node has a say in it.
    pub(super) async fn stand_alone(&self, parts: &NodeResources) -> Result<(), ServerError> {
        at_rest(parts, cluster::leave_if_alone).await.map_err(|error| match error {
            ClusterError::Store(error) => super::node::unusable(&self.config)(error),
            refusal => ServerError(format!("{refusal}: set its cluster_secret again")),
        })
    }

    fn require_cluster_port(&self, parts: &mut NodeResources) -> Result<(Setup, TcpListener)> {
        let no_secret = || Error::invalid("this node has no cluster secret: start it with LEVERET_CLUSTER_SECRET set");
        self.open_cluster_port(parts)?.ok_or_else(no_secret)
    }

    /// Leaves the port closed, or the cluster would take this node's former self for running.
    fn setup_at_rest(&self, parts: &mut NodeResources) -> Result<Setup> {
        if self.router.read().is_some() {
            return Err(Error::invalid("the broker has been started again meanwhile"));
        }
        self.require_cluster_port(parts).map(|(setup, _)| setup)
    }

    /// Waits until this node votes, and clients can be served through it.
    pub(super) async fn await_service(&self) -> Result<()> {
        let Some(router) = self.router.read().clone() else { return Ok(()) };
        let mut members = router.member.subscribe();
        let serving = async {
            let found = crate::sys::clock::timeout(START_TIMEOUT, async {
                members.wait_for(Option::is_some).await.ok()?.clone()
            });
            found.await.ok().flatten().ok_or(ClusterError::NoLeader)?.serving(START_TIMEOUT).await
        };
        tokio::select! {
            () = router.stopped() => Err(Error::NotRunning),
            serving = serving => serving.map_err(|error| Error::Unavailable(format!("the node has started, and is waiting: {error}"))),
        }
    }

    pub(super) async fn cluster_status(&self) -> Result<Option<ClusterStatus>> {
        if let Some(member) = self.member() {
            return Ok(Some(member.status().await));
        } else if self.config.cluster_secret.is_none() {
            return Ok(None);
        } else if self.router.read().is_some() {
            return Err(Error::Unavailable("this node is still looking for the nodes in cluster_peers".into()));
        }
        let parts = self.parts.lock().await;
        Ok(membership(parts.as_ref().ok_or_else(shutting_down)?).await?.map(|membership| membership.status()))
    }

    /// Returns a notice for the operator, if there is one.
    pub(super) async fn change_cluster(&self, command: ClusterRequest) -> Result<Option<String>> {
        let command = match command {
            ClusterRequest::Join { address } => return self.join(&address).await,
            ClusterRequest::ForceStandalone {} => return self.give_up_on(None).await,
            ClusterRequest::Forget { node, offline: true } => return self.give_up_on(Some(node)).await,
            ClusterRequest::Forget { node, .. } => return self.forget(node).await,
            ClusterRequest::Rename { names } => ClusterCommand::Rename(names),
            ClusterRequest::TransferLeadership { .. } if !self.is_running() => return Err(Error::NotRunning),
            ClusterRequest::TransferLeadership { to } => {
                to.map_or_else(|| ClusterCommand::StepDown(self.name()), ClusterCommand::Lead)
            }
        };
        let transfer = !matches!(command, ClusterCommand::Rename(_));
        let status = self.with_member(async |member| member.command(command).await).await?;
        if transfer {
            self.await_service().await?;
        }
        Ok(status.leader().filter(|_| transfer).map(|leader| format!("The leader is {}", leader.contact.name)))
    }

    /// Gives `work` the running member or, while the broker is stopped, one that runs for as long as it takes.
    async fn with_member<T>(&self, work: impl AsyncFnOnce(Arc<Member>) -> Result<T, ClusterError>) -> Result<T> {
        if let Some(member) = self.member() {
            return Ok(work(member).await?);
        }
        self.briefly(self.parts.lock().await.as_mut().ok_or_else(shutting_down)?, work).await
    }

    async fn briefly<T>(
        &self,
        parts: &mut NodeResources,
        work: impl AsyncFnOnce(Arc<Member>) -> Result<T, ClusterError>,
    ) -> Result<T> {
        if self.router.read().is_some() {
            return Err(ClusterError::NoLeader.into());
        }
        let (setup, listener) = self.require_cluster_port(parts)?;
        let member = setup.start(listener).await?;
        let outcome = work(member.clone()).await;
        member.stop().await;
        *self.name.write() = member.name();
        Ok(outcome?)
    }

    /// Runs `work` with the broker stopped, and starts it again if it was running.
    async fn while_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let is_running = self.router.read().is_some();
        if !is_running {
            return work.await;
        }
        self.stop_app().await?;
        let outcome = work.await;
        self.start_app().await?;
        outcome
    }

    /// A running node is stopped only once nothing that it knows speaks against joining.
    async fn join(&self, address: &str) -> Result<Option<String>> {
        let malformed = || Error::Invalid(format!("{address:?} is not HOST or HOST:PORT"));
        let address = NodeAddress::parse(address).ok_or_else(malformed)?.address();
        if let Some(member) = self.member() {
            if is_joined(Some(member.membership()), member.setup(), &address).await? {
                return Ok(Some(ALREADY_JOINED.into()));
            }
            let broker = self.router.read().as_ref().and_then(|router| router.broker.borrow().clone());
            if broker.is_some_and(|broker| !broker.is_blank()) {
                return Err(Error::invalid(HOLDS_DATA));
            }
        }
        let notice = self.while_stopped(self.join_at_rest(&address)).await?;
        self.await_service().await.map(|()| notice)
    }

    async fn join_at_rest(&self, address: &str) -> Result<Option<String>> {
        let mut parts = self.parts.lock().await;
        let parts = parts.as_mut().ok_or_else(shutting_down)?;
        let setup = self.setup_at_rest(parts)?;
        if is_joined(membership(parts).await?, &setup, address).await? {
            return Ok(Some(ALREADY_JOINED.into()));
        }
        let config = self.config.clone();
        let is_blank = at_rest(parts, move |replica| {
            cluster::leave_if_alone(replica)?;
            if replica.is_empty()? {
                return Ok(true);
            }
            let broker = Broker::open(config, replica.disk().clone(), replica.disk().local_log()?)?;
            let is_blank = broker.is_blank();
            Ok(broker.close().map(|()| is_blank)?)
        });
        if !is_blank.await? {
            return Err(Error::invalid(HOLDS_DATA));
        }
        let admission = setup.apply_to(address).await?;
        self.erase(parts).await?;
        at_rest(parts, |replica| Ok(admission.take_up(replica)?)).await?;
        Ok(None)
    }

    /// Asks the others to forget this stopped node, which is about to be erased.
    pub(super) async fn leave(&self, parts: &mut NodeResources) {
        if self.config.cluster_secret.is_some()
            && membership(parts)
                .await
                .is_ok_and(|membership| membership.is_some_and(|membership| !membership.is_alone()))
            && let Err(error) = self.briefly(parts, async |member| member.leave().await).await
        {
            tracing::warn!(%error, "the cluster has not heard that this node leaves: run forget_cluster_node there");
        }
        *self.name.write() = self.config.node_name();
    }

    async fn forget(&self, node: String) -> Result<Option<String>> {
        let forget = async |member: Arc<Member>| match member.command(ClusterCommand::Forget(node.clone())).await {
            // Of two nodes, each has everything that was confirmed, and neither can go on without the other.
            Err(ClusterError::NoLeader) if member.voters_heard().len() == 2 => Ok(false),
            Err(error @ ClusterError::NoLeader) => {
                Err(ClusterError::Refused(format!("{error}; if they are gone for good, add --offline")))
            }
            outcome => outcome.map(|_| true),
        };
        if self.with_member(forget).await? { Ok(None) } else { self.give_up_on(Some(node)).await }
    }

    /// Removes a node, or all the others, without asking a majority.
    async fn give_up_on(&self, node: Option<String>) -> Result<Option<String>> {
        // A refusal should not cost a running node its clients.
        if let Some(member) = self.member() {
            member.membership().give_up_on(member.setup(), node.as_deref()).await?;
        }
        let note = async {
            let mut parts = self.parts.lock().await;
            let parts = parts.as_mut().ok_or_else(shutting_down)?;
            let setup = self.setup_at_rest(parts)?;
            let mut membership =
                membership(parts).await?.ok_or_else(|| Error::invalid("this node is in no cluster"))?;
            membership.give_up_on(&setup, node.as_deref()).await?;
            Ok(at_rest(parts, move |replica| membership.save(replica).map(|()| membership)).await?)
        };
        let membership = self.while_stopped(note).await?;
        let hint = "Too few nodes are left for a majority. To go on with this node alone, also forget";
        Ok((!membership.can_start()).then(|| format!("{hint} {}", membership.others().join(", "))))
    }
}
