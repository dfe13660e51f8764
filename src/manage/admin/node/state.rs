//! The states of a node, and the events that lead from one to the next.

use std::sync::Arc;

use super::App;
use crate::broker::Broker;
use crate::cluster::Member;

/// What a node is doing. One that needs no other node goes from `Starting` straight to `Serving`.
#[derive(Clone)]
pub enum NodeState {
    /// Only the management API answers.
    Stopped,
    /// A start is under way, and can still fail. There is an `app` while its definitions are loaded.
    Starting { app: Option<Arc<App>> },
    /// It is empty, and looks for the nodes in `cluster_peers`.
    SeekingPeers,
    /// It is a member of a cluster, and passes its clients on to the leader.
    Following { member: Arc<Member> },
    /// It has been elected, and its broker can be managed but takes no clients yet.
    TakingOver { member: Arc<Member>, app: Arc<App> },
    /// Its broker takes clients. A node without a cluster secret has no `member`.
    Serving { member: Option<Arc<Member>>, app: Arc<App> },
    /// It is closing its clients and flushing.
    Stopping,
}

pub enum NodeEvent {
    StartBegan,
    PeersNeeded,
    MemberStarted(Arc<Member>),
    BrokerOpened(Arc<App>),
    BrokerReady(Option<Arc<Member>>),
    BrokerClosing,
    StopBegan,
    /// The stop is complete, or the start has failed.
    Ended,
}

impl NodeState {
    pub(super) fn after(self, event: NodeEvent) -> Self {
        use NodeEvent::{
            BrokerClosing, BrokerOpened, BrokerReady, Ended, MemberStarted, PeersNeeded, StartBegan, StopBegan,
        };
        match (self, event) {
            (_, StartBegan) => Self::Starting { app: None },
            (_, StopBegan) => Self::Stopping,
            (_, Ended) => Self::Stopped,
            (Self::Starting { .. }, PeersNeeded) => Self::SeekingPeers,
            (Self::Starting { .. } | Self::SeekingPeers, MemberStarted(member)) => Self::Following { member },
            (Self::Starting { .. }, BrokerOpened(app)) => Self::Starting { app: Some(app) },
            (Self::Following { member }, BrokerOpened(app)) => Self::TakingOver { member, app },
            (Self::Starting { app: Some(app) } | Self::TakingOver { app, .. }, BrokerReady(member)) => {
                Self::Serving { member, app }
            }
            (Self::Starting { .. }, BrokerClosing) => Self::Starting { app: None },
            (Self::TakingOver { member, .. } | Self::Serving { member: Some(member), .. }, BrokerClosing) => {
                Self::Following { member }
            }
            (Self::Serving { member: None, .. }, BrokerClosing) => Self::Stopping,
            // An election can end while the node stops, and must not bring it back.
            (state, _) => state,
        }
    }

    pub fn is_starting(&self) -> bool {
        matches!(self, Self::Starting { .. })
    }

    /// Whether it has been started and not stopped, whichever node of its cluster runs the broker.
    pub fn is_running(&self) -> bool {
        !matches!(self, Self::Stopped | Self::Starting { .. } | Self::Stopping)
    }

    /// Its part in a cluster.
    pub fn member(&self) -> Option<&Arc<Member>> {
        match self {
            Self::Following { member } | Self::TakingOver { member, .. } => Some(member),
            Self::Serving { member, .. } => member.as_ref(),
            _ => None,
        }
    }

    /// The broker that can be managed here.
    pub fn app(&self) -> Option<&Arc<App>> {
        match self {
            Self::Starting { app } => app.as_ref(),
            Self::TakingOver { app, .. } | Self::Serving { app, .. } => Some(app),
            _ => None,
        }
    }

    /// The broker that takes clients here.
    pub fn serving_broker(&self) -> Option<&Arc<Broker>> {
        if let Self::Serving { app, .. } = self { Some(&app.broker) } else { None }
    }
}
