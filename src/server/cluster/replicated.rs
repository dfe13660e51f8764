//! The running life of a node that has a cluster secret: it follows, and runs a broker for each reign.
//!
//! Winning an election is a start-up from the store, so a failover has no recovery path of its own.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::ServerError;
use super::node::{StartError, load_definitions, unusable};
use super::router::ClientRouter;
use crate::broker::access::Access;
use crate::broker::{Broker, CLUSTER_NAME, CloseReason};
use crate::cluster::{ClusterCommand, Leadership, Member, Setup};
use crate::config::{Config, NodeAddress};
use crate::manage::admin::Management;
use crate::manage::http::Site;
use crate::services::Section;
use crate::store::{OwnerId, Replica, StoreError, blocking};
use crate::sys::clock::{sleep, timeout};
use crate::sys::failure::guard;
use crate::sys::net::TcpListener;

/// How long clients get to let go of their messages, and then the last commit to succeed.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const FAILURE_PAUSE: Duration = Duration::from_secs(1);
const USERS_INTERVAL: Duration = Duration::from_millis(250);

pub struct Replicated {
    pub config: Arc<Config>,
    pub management: Arc<Management>,
    pub router: Arc<ClientRouter>,
    /// For other nodes' clients.
    pub site: Site,
    pub setup: Setup,
}

impl Replicated {
    /// Runs until the usher is told to stop. `started` hears once the node takes part in its cluster or,
    /// if it needs no other node, once it serves. After a failure there, this returns.
    pub async fn run(self, listener: TcpListener, started: oneshot::Sender<Result<(), StartError>>) {
        let mut started = Some(started);
        let member = match self.take_part(listener, &mut started).await {
            Ok(Some(member)) => member,
            Ok(None) => return,
            Err(error) if started.is_some() => return tell(&mut started, Err(error.into())),
            Err(error) => {
                return self.setup.replica.failure().report(format_args!("cannot take part in the cluster: {error}"));
            }
        };
        self.router.member.send_replace(Some(member.clone()));
        if !member.is_alone() {
            // The API opens next, and must not refuse a good login.
            self.learn_users(&mut Vec::new()).await;
            tell(&mut started, Ok(()));
        }
        tokio::select! {
            () = self.lead(&member, &mut started) => {}
            () = self.follow_users() => {}
        }
        member.stop().await;
    }

    /// `None` if the node is stopped while it looks for its peers.
    async fn take_part(
        &self,
        listener: TcpListener,
        started: &mut Started,
    ) -> Result<Option<Arc<Member>>, ServerError> {
        let peers: Vec<_> = self.config.cluster_peers.iter().map(NodeAddress::address).collect();
        if self.setup.needs_peers(&peers).map_err(unusable(&self.config))? {
            tell(started, Ok(()));
            tokio::select! {
                found = self.setup.find_peers(&peers, &listener) => found?,
                () = self.router.stopped() => return Ok(None),
            }
        }
        Ok(Some(self.setup.clone().start(listener).await?))
    }

    async fn lead(&self, member: &Arc<Member>, started: &mut Started) {
        // Guests outlast their reign by a moment, to hear why it ended.
        let (mut forwarded, mut first) = (JoinSet::new(), true);
        loop {
            let leadership = tokio::select! {
                biased;
                () = self.router.stopped() => break,
                leadership = member.await_leadership() => leadership,
            };
            match self.open(&leadership, first).await {
                Ok(Some(broker)) => {
                    first = false;
                    self.router.broker.send_replace(Some(broker.clone()));
                    tell(started, Ok(()));
                    self.serve(&leadership, &broker, &mut forwarded).await;
                    self.close(&leadership, broker).await;
                }
                Ok(None) => {}
                Err(failure) if started.is_some() => return tell(started, Err(failure)),
                Err(StartError(error, _)) => {
                    tracing::error!(%error, "this node leads, but cannot start the broker");
                    drop(leadership);
                    member.command(ClusterCommand::StepDown(member.name())).await.ok();
                    sleep(FAILURE_PAUSE).await;
                }
            }
        }
        timeout(CLOSE_TIMEOUT / 4, async { while forwarded.join_next().await.is_some() {} }).await.ok();
    }

    /// `None` if the reign ends first.
    async fn open(&self, leadership: &Leadership, first: bool) -> Result<Option<Arc<Broker>>, StartError> {
        let (config, disk, log) = (self.config.clone(), self.setup.replica.disk().clone(), leadership.log());
        let opened = blocking(move || Broker::open(config, disk, log)).await;
        let broker = opened.map_err(unusable(&self.config))?;
        // The default is the node's name, which would change with the leader.
        if broker.globals.get(CLUSTER_NAME).is_none() {
            broker.globals.set(CLUSTER_NAME, Some(self.config.node_name().into()));
        }
        let ready = tokio::select! {
            synced = broker.store().synced(broker.store().latest()) => synced.is_ok(),
            () = self.router.stopped() => false,
        };
        self.management.attach(broker.clone());
        let loaded = if ready && first { load_definitions(&self.config, &self.management).await } else { Ok(()) };
        if ready && loaded.is_ok() {
            tracing::info!("this node leads, and serves the cluster's clients");
            return Ok(Some(broker));
        }
        let is_new = broker.is_new;
        self.close(leadership, broker).await;
        loaded.map(|()| None).map_err(|error| StartError(error, is_new))
    }

    async fn serve(&self, leadership: &Leadership, broker: &Arc<Broker>, forwarded: &mut JoinSet<()>) {
        let mut incoming = leadership.accept_forwarded_clients();
        let reason = loop {
            tokio::select! {
                Some(client) = incoming.recv() => {
                    forwarded.spawn(guard(self.router.clone().receive(client, broker.clone(), self.site.clone())));
                }
                Some(_) = forwarded.join_next() => {}
                () = leadership.ended() => break CloseReason::LeaderChanged,
                () = self.router.stopped() => break CloseReason::Shutdown,
            }
        };
        self.router.broker.send_replace(None);
        broker.clients.close_all(&reason);
        tracing::info!("this node has stopped serving the cluster's clients");
    }

    /// If the lead is not lost, this commits what was delivered, and the next leader marks nothing else as redelivered.
    async fn close(&self, leadership: &Leadership, broker: Arc<Broker>) {
        self.management.detach();
        let released = async {
            while !broker.clients.all().is_empty() {
                sleep(Duration::from_millis(2)).await;
            }
        };
        timeout(CLOSE_TIMEOUT, released).await.ok();
        let mut closed = std::pin::pin!(blocking(move || broker.close()));
        if timeout(CLOSE_TIMEOUT, &mut closed).await.is_err() {
            leadership.abandon();
            closed.await.ok();
        }
    }

    /// Keeps management's users up to date while no broker runs here, for the requests that this node answers itself.
    async fn follow_users(&self) {
        let (mut known, mut broker) = (Vec::new(), self.router.broker.subscribe());
        loop {
            // A broker leaves its own users behind, with changes that may never have been committed.
            if broker.borrow_and_update().has_changed() {
                known.clear();
            }
            self.learn_users(&mut known).await;
            sleep(USERS_INTERVAL).await;
        }
    }

    /// Tells management of the stored users, unless their records are the `known` ones.
    async fn learn_users(&self, known: &mut Vec<Vec<u8>>) {
        let replica = self.setup.replica.clone();
        if self.router.broker.borrow().is_none()
            && let Ok(records) = blocking(move || stored_users(&replica)).await
            && !records.is_empty()
            && records != *known
        {
            let mut access = Access::default();
            records.iter().for_each(|record| access.restore(record).unwrap_or(()));
            self.management.remember(access);
            *known = records;
        }
    }
}

fn stored_users(replica: &Replica) -> Result<Vec<Vec<u8>>, StoreError> {
    replica.records(Section::Access.of(OwnerId::BROKER))
}

type Started = Option<oneshot::Sender<Result<(), StartError>>>;

fn tell(started: &mut Started, outcome: Result<(), StartError>) {
    started.take().map(|started| started.send(outcome));
}
