//! An operator's commands for the cluster, as this node carries them out.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{BoundClusterPort, offline};
use crate::broker::{Broker, BrokerStart};
use crate::cluster::{self, ClusterCommand, ClusterError, ClusterStatus, Member, MembershipRecord, Setup};
use crate::config::{Config, NodeAddress};
use crate::manage::admin::{ClusterRequest, Error, Result};
use crate::server::node::{NodeResources, ServerNode};
use crate::store::Replica;
use crate::sys::clock::timeout;

/// How long `start_app` waits for the other nodes of a cluster that has no leader.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const ALREADY_JOINED: &str = "The node is already a member of this cluster.";
const HOLDS_DATA: &str = "this node holds data, which joining would erase; erase it with stop_app and reset first";

/// The outcome of a command: a notice for the operator, if there is one.
type CommandResult = Result<Option<String>>;

async fn read_membership(resources: &NodeResources) -> Result<Option<MembershipRecord>, ClusterError> {
    offline(resources, |replica| Ok(MembershipRecord::read(replica)?)).await
}

/// Whether the directory holds no more than a new broker does. This blocks.
fn is_blank(config: Arc<Config>, replica: &Replica) -> Result<bool, ClusterError> {
    cluster::leave_if_alone(replica)?;
    if replica.is_empty()? {
        return Ok(true);
    }
    let disk = replica.disk();
    let broker = Broker::open(config, disk.clone(), disk.local_log()?, &BrokerStart::Alone, Arc::default(), None)?;
    let is_blank = broker.is_blank();
    broker.close()?;
    Ok(is_blank)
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
    fn require_cluster_port(&self, resources: &mut NodeResources) -> Result<BoundClusterPort> {
        let no_secret = || Error::invalid("this node has no cluster secret: start it with LEVERET_CLUSTER_SECRET set");
        self.open_cluster_port(resources)?.ok_or_else(no_secret)
    }

    /// The port is closed again at once, or the cluster would think that this stopped node is running.
    fn offline_setup(&self, resources: &mut NodeResources) -> Result<Setup> {
        if self.is_replicating() {
            return Err(Error::invalid("the broker has been started again meanwhile"));
        }
        Ok(self.require_cluster_port(resources)?.setup)
    }

    /// Waits until this node votes, and clients can be served through it.
    pub async fn await_service(&self) -> Result<()> {
        if !self.is_replicating() {
            return Ok(());
        }
        let serving = async {
            let found = timeout(START_TIMEOUT, self.state.wait_for(|state| state.member().is_some())).await;
            let member = found.ok().and_then(|node| node.state.member().cloned());
            member.ok_or(ClusterError::NoLeader)?.serving(START_TIMEOUT).await
        };
        let still_waiting = |error| Error::Unavailable(format!("the node has started, and is waiting: {error}"));
        tokio::select! {
            _ = self.state.wait_for(|state| !state.is_running()) => Err(Error::NotRunning),
            serving = serving => serving.map_err(still_waiting),
        }
    }

    pub async fn cluster_status(&self) -> Result<Option<ClusterStatus>> {
        if let Some(member) = self.state.member() {
            return Ok(Some(member.status().await));
        } else if self.config.cluster_secret.is_none() {
            return Ok(None);
        } else if self.is_replicating() {
            return Err(Error::Unavailable("this node is still looking for the nodes in cluster_peers".into()));
        }
        let resources = self.lock_resources().await?;
        Ok(read_membership(&resources).await?.map(|membership| membership.status()))
    }

    pub async fn change_cluster(&self, command: ClusterRequest) -> CommandResult {
        match command {
            ClusterRequest::Join { address } => self.join(&address).await,
            ClusterRequest::ForceStandalone {} => self.give_up_on(None).await,
            ClusterRequest::Forget { node, offline: true } => self.give_up_on(Some(&node)).await,
            ClusterRequest::Forget { node, offline: false } => self.forget(&node).await,
            ClusterRequest::Rename { names } => self.rename(names).await,
            ClusterRequest::TransferLeadership { to } => self.transfer_leadership(to).await,
        }
    }

    async fn rename(&self, names: Vec<(String, String)>) -> CommandResult {
        self.with_member(async |member| member.command(ClusterCommand::Rename(names)).await).await?;
        Ok(None)
    }

    async fn transfer_leadership(&self, successor: Option<String>) -> CommandResult {
        if !self.state.is_running() {
            return Err(Error::NotRunning);
        }
        let command = match successor {
            Some(successor) => ClusterCommand::Lead(successor),
            None => ClusterCommand::StepDown(self.state.snapshot().name().to_string()),
        };
        let status = self.with_member(async |member| member.command(command).await).await?;
        self.await_service().await?;
        Ok(status.leader().map(|leader| format!("The leader is {}", leader.contact.name)))
    }

    /// Gives `work` the running member or, while the node is stopped, a temporary one.
    async fn with_member<T>(&self, work: impl AsyncFnOnce(Arc<Member>) -> Result<T, ClusterError>) -> Result<T> {
        if let Some(member) = self.state.member() {
            return Ok(work(member).await?);
        }
        let mut resources = self.lock_resources().await?;
        let member = self.start_temporary_member(&mut resources).await?;
        let outcome = work(member.clone()).await;
        self.stop_temporary_member(&member).await;
        Ok(outcome?)
    }

    /// Starts a member that runs no broker, so that a stopped node can still talk to its cluster.
    async fn start_temporary_member(&self, resources: &mut NodeResources) -> Result<Arc<Member>> {
        if self.is_replicating() {
            return Err(ClusterError::NoLeader.into());
        }
        let BoundClusterPort { socket, setup, .. } = self.require_cluster_port(resources)?;
        Ok(setup.start(socket).await?)
    }

    async fn stop_temporary_member(&self, member: &Member) {
        member.stop().await;
        self.state.update(|node| node.known_name = member.name().into());
    }

    /// Runs `work` with the node stopped, and starts it again if it was running.
    async fn while_stopped(&self, work: BoxFuture<'_, CommandResult>) -> CommandResult {
        if !self.is_replicating() {
            return work.await;
        }
        self.stop_app().await?;
        let outcome = work.await;
        self.start_app().await?;
        outcome
    }

    async fn join(&self, address: &str) -> CommandResult {
        let malformed = || Error::Invalid(format!("{address:?} is not HOST or HOST:PORT"));
        let address = NodeAddress::parse(address).ok_or_else(malformed)?.address();
        // A running node checks what it can before it stops, so that a refusal does not cost it its clients.
        if let Some(member) = self.state.member() {
            if is_joined(Some(member.membership()), member.setup(), &address).await? {
                return Ok(Some(ALREADY_JOINED.into()));
            }
            if self.state.snapshot().state.serving_broker().is_some_and(|broker| !broker.is_blank()) {
                return Err(Error::invalid(HOLDS_DATA));
            }
        }
        let notice = self.while_stopped(self.join_offline(&address).boxed()).await?;
        self.await_service().await?;
        Ok(notice)
    }

    async fn join_offline(&self, address: &str) -> CommandResult {
        let mut resources = self.lock_resources().await?;
        let setup = self.offline_setup(&mut resources)?;
        if is_joined(read_membership(&resources).await?, &setup, address).await? {
            return Ok(Some(ALREADY_JOINED.into()));
        }
        let config = self.config.clone();
        if !offline(&resources, move |replica| is_blank(config, replica)).await? {
            return Err(Error::invalid(HOLDS_DATA));
        }
        let grant = setup.request_to_join(address).await?;
        self.erase(&mut resources).await?;
        offline(&resources, |replica| Ok(grant.save(replica)?)).await?;
        Ok(None)
    }

    /// Asks the others to forget this stopped node, which is about to be erased.
    pub async fn leave_cluster(&self, resources: &mut NodeResources) {
        if self.config.cluster_secret.is_some()
            && let Ok(Some(membership)) = read_membership(resources).await
            && !membership.is_alone()
            && let Err(error) = self.announce_leaving(resources).await
        {
            tracing::warn!(%error, "the cluster has not heard that this node leaves: run forget_cluster_node there");
        }
    }

    async fn announce_leaving(&self, resources: &mut NodeResources) -> Result<()> {
        let member = self.start_temporary_member(resources).await?;
        let outcome = member.leave().await;
        self.stop_temporary_member(&member).await;
        Ok(outcome?)
    }

    async fn forget(&self, node: &str) -> CommandResult {
        let command = ClusterCommand::Forget(node.into());
        let ask_leader = async |member: Arc<Member>| match member.command(command).await {
            Ok(_) => Ok(true),
            // Each of two nodes has everything that was confirmed, so one can safely give up on the other by itself.
            Err(ClusterError::NoLeader) if member.voters_heard().len() == 2 => Ok(false),
            Err(error @ ClusterError::NoLeader) => {
                Err(ClusterError::Refused(format!("{error}; if they are gone for good, add --offline")))
            }
            Err(error) => Err(error),
        };
        let is_forgotten = self.with_member(ask_leader).await?;
        if is_forgotten { Ok(None) } else { self.give_up_on(Some(node)).await }
    }

    /// Removes a node, or all the others, without asking a majority.
    async fn give_up_on(&self, node: Option<&str>) -> CommandResult {
        // This trial on a copy of the record finds a refusal before it costs a running node its clients.
        if let Some(member) = self.state.member() {
            member.membership().give_up_on(member.setup(), node).await?;
        }
        self.while_stopped(self.give_up_offline(node).boxed()).await
    }

    async fn give_up_offline(&self, node: Option<&str>) -> CommandResult {
        let mut resources = self.lock_resources().await?;
        let setup = self.offline_setup(&mut resources)?;
        let membership = read_membership(&resources).await?;
        let mut membership = membership.ok_or_else(|| Error::invalid("this node is in no cluster"))?;
        membership.give_up_on(&setup, node).await?;
        let hint = "Too few nodes are left for a majority. To go on with this node alone, also forget";
        let notice = (!membership.can_start()).then(|| format!("{hint} {}", membership.others().join(", ")));
        offline(&resources, move |replica| membership.save(replica)).await?;
        Ok(notice)
    }
}
