//! Takes each client of a cluster's node to the broker: the one that runs here, or the leader's.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::broker::{Broker, Peer};
use crate::cluster::{Guest, Member};
use crate::connection::{self, Destination};
use crate::http::{self, Passage, Site};

/// How long a client waits for a broker that a leader is still starting.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long the clients of a broker that has stopped get to hear why.
const FAREWELL: Duration = Duration::from_secs(3);

/// A client as the node that it connected to saw it.
#[derive(Serialize, Deserialize)]
enum Note {
    Amqp(Peer),
    Http(http::Peer),
}

enum Way {
    Here(Arc<Broker>),
    There(Box<Passage>),
}

#[derive(Default)]
pub struct Usher {
    /// Empty while the node looks for its peers.
    pub member: watch::Sender<Option<Arc<Member>>>,
    /// The broker, while this node leads and serves.
    pub broker: watch::Sender<Option<Arc<Broker>>>,
    pub stopping: watch::Sender<bool>,
}

impl Usher {
    pub async fn stopped(&self) {
        self.stopping.subscribe().wait_for(|stopping| *stopping).await.ok();
    }

    async fn find_way(&self, note: &Note) -> Option<Way> {
        let (member, mut broker) = (self.member.borrow().clone()?, self.broker.subscribe());
        let there = member.reach_leader(postcard::to_stdvec(note).ok()?.into());
        tokio::select! {
            biased;
            broker = broker.wait_for(Option::is_some) => broker.ok()?.clone().map(Way::Here),
            () = self.stopped() => None,
            there = timeout(PATIENCE, there) => there.ok()?.ok().map(|(stream, deposed)| Way::There(Box::new((stream, Box::pin(deposed))))),
        }
    }

    /// The way for an HTTP request, unless this node is to answer it.
    pub async fn reach_leader(&self, peer: http::Peer) -> Option<Passage> {
        if let Way::There(passage) = self.find_way(&Note::Http(peer)).await? { Some(*passage) } else { None }
    }

    /// Completes a while after `broker` has stopped serving.
    async fn outstayed(&self, broker: &Arc<Broker>) {
        let gone = |now: &Option<Arc<Broker>>| now.as_ref().is_none_or(|now| !Arc::ptr_eq(now, broker));
        self.broker.subscribe().wait_for(gone).await.ok();
        sleep(FAREWELL).await;
    }

    /// Serves a client that another node has passed on.
    pub async fn receive(self: Arc<Self>, Guest { stream, note, escort }: Guest, broker: Arc<Broker>, site: Site) {
        let serve = async {
            match postcard::from_bytes(&note) {
                Ok(Note::Amqp(peer)) => broker.clone().serve(stream, peer).await,
                Ok(Note::Http(peer)) => site.serve(stream, peer, std::future::pending::<()>()).await,
                Err(error) => tracing::warn!(%error, "another node describes a client in a form that is not known"),
            }
        };
        tokio::select! {
            () = serve => {}
            () = escort.lost() => {}
            () = self.outstayed(&broker) => {}
        }
    }
}

impl Destination for Usher {
    async fn serve(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin + Send, peer: Peer) {
        match Box::pin(self.find_way(&Note::Amqp(peer.clone()))).await {
            Some(Way::Here(broker)) => tokio::select! {
                biased;
                () = broker.clone().serve(stream, peer) => {}
                () = self.outstayed(&broker) => {}
            },
            Some(Way::There(passage)) => {
                let (leader, deposed) = *passage;
                let interrupted = async {
                    tokio::select! {
                        biased;
                        () = self.stopped() => connection::shutting_down(),
                        () = deposed => connection::leader_changed(),
                    }
                };
                Box::pin(connection::relay(stream, leader, interrupted)).await;
            }
            None => tracing::debug!(connection = %peer, "hanging up, since no leader is in touch with this node"),
        }
    }

    /// They are all watching for the stop already.
    fn close_clients(&self) {}
}
