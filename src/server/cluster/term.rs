//! One term of a broker on a cluster's leader: taking over the last leader's sessions, and leaving them to the next.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::hub::{HubEvent, SessionHub};
use super::router::HttpRouter;
use super::sessions::start_sessions;
use crate::auth::Authenticator;
use crate::broker::{Broker, CLUSTER_NAME};
use crate::cluster::{Leadership, Member};
use crate::manage::http::Site;
use crate::net::relay::RelayedClients;
use crate::server::run::BrokerTerm;
use crate::store::{StoreError, blocking};
use crate::sys::blocking::in_place_if;
use crate::sys::clock::{sleep, timeout};
use crate::sys::failure::{self, guard};

/// How long the clients of a node that stops get to close, and then how long the last commit gets to succeed.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// By then, a consumer that was subscribing at the failover has done so again.
const AUTO_DELETE_DELAY: Duration = Duration::from_secs(2);

/// The HTTP clients that other nodes have passed on. They outlast a term by a moment, to be answered.
pub struct ForwardedRequests {
    pub router: Arc<HttpRouter>,
    pub site: Site,
    /// Dropping it aborts them. A cancellation token would cost each of them a lock every time it is polled.
    pub tasks: JoinSet<()>,
}

pub struct ElectedTerm<'run> {
    pub member: &'run Arc<Member>,
    pub leadership: Leadership,
    pub authenticator: Arc<Authenticator>,
    pub own_clients: &'run RelayedClients,
    pub forwarded: &'run mut ForwardedRequests,
    pub stop: CancellationToken,
    /// `None` once the broker has stopped serving.
    pub hub: Option<SessionHub>,
    /// What has come before the broker was opened.
    pub waiting: Vec<HubEvent>,
    pub sessions: JoinSet<()>,
}

impl ElectedTerm<'_> {
    fn take_in(&mut self, events: Vec<HubEvent>, broker: &Arc<Broker>) {
        let ForwardedRequests { router, site, tasks } = &mut *self.forwarded;
        let mut attached = Vec::new();
        for event in events {
            match event {
                HubEvent::Session(session) => attached.push(*session),
                HubEvent::Http(client) => {
                    tasks.spawn(guard(router.clone().serve_forwarded(*client, broker.clone(), site.clone())));
                }
                HubEvent::AllAttached { .. } => {}
            }
        }
        let resumes = attached.iter().any(|session| session.attachment.record.login.is_some());
        in_place_if(resumes, || start_sessions(attached, broker, &self.authenticator, &mut self.sessions));
    }

    async fn serve_until_ended(&mut self, broker: &Arc<Broker>) {
        let waiting = std::mem::take(&mut self.waiting);
        self.take_in(waiting, broker);
        let own_clients = self.own_clients;
        let stop = self.stop.clone();
        let mut stopped = std::pin::pin!(async {
            stop.cancelled().await;
            timeout(CLOSE_TIMEOUT, own_clients.all_gone()).await.ok();
        });
        let mut tidying = std::pin::pin!(tidy_up(broker));
        while let Some(hub) = &mut self.hub {
            tokio::select! {
                biased;
                () = self.leadership.ended() => break,
                () = &mut stopped => break,
                () = &mut tidying => {}
                Some(_) = self.sessions.join_next() => {}
                Some(_) = self.forwarded.tasks.join_next() => {}
                event = hub.next() => self.take_in(vec![event], broker),
            }
        }
    }

    /// The entry nodes keep their clients, and resume the sessions on the next leader.
    fn leave_sessions(&mut self, broker: &Broker) {
        broker.sessions.leave_to_next_leader();
        self.sessions.abort_all();
        self.hub = None;
    }
}

/// Removes what the clients that have not come back have left behind. This never returns.
async fn tidy_up(broker: &Arc<Broker>) {
    sleep(AUTO_DELETE_DELAY).await;
    let vhosts = broker.vhosts();
    failure::spawn_blocking(move || vhosts.iter().for_each(|vhost| vhost.delete_abandoned_queues())).await.ok();
    let longest_absence = 2 * broker.config.cluster_failover_timeout.to_duration();
    loop {
        sleep(longest_absence / 4).await;
        broker.sessions.forget_old(broker.store(), longest_absence);
    }
}

impl BrokerTerm for ElectedTerm<'_> {
    fn prepare<'a>(&'a mut self, broker: &'a Broker) -> BoxFuture<'a, Result<bool, StoreError>> {
        // The default is the node's name, which would change with the leader.
        if broker.globals.get(CLUSTER_NAME).is_none() {
            broker.globals.set(CLUSTER_NAME, Some(broker.config.node_name().into()));
        }
        Box::pin(async {
            tokio::select! {
                synced = broker.store().synced(broker.store().latest()) => Ok(synced.is_ok()),
                () = self.stop.cancelled() => Ok(false),
            }
        })
    }

    fn member(&self) -> Option<Arc<Member>> {
        Some(self.member.clone())
    }

    fn serve<'a>(&'a mut self, broker: &'a Arc<Broker>) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            tracing::info!("this node leads, and serves the cluster's clients");
            self.serve_until_ended(broker).await;
            self.leave_sessions(broker);
            tracing::info!("this node has stopped serving the cluster's clients");
        })
    }

    /// A last commit that fails is no error, since the next leader recovers from that as from a crash.
    fn close(&mut self, broker: Arc<Broker>) -> BoxFuture<'_, Result<(), StoreError>> {
        self.leave_sessions(&broker);
        Box::pin(async move {
            self.sessions.shutdown().await;
            let mut closed = std::pin::pin!(blocking(move || broker.close()));
            if timeout(CLOSE_TIMEOUT, &mut closed).await.is_err() {
                self.leadership.abandon();
                closed.await.ok();
            }
            Ok(())
        })
    }
}
