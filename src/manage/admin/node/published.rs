//! Where the server publishes the state of its node, for management and the cluster's router to read and wait on.

use std::sync::Arc;

use tokio::sync::watch;

use super::{BoundListener, NodeEvent, NodeState};
use crate::broker::access::Access;
use crate::cluster::Member;
use crate::net::Drain;
use crate::sys::sync::Mutex;

/// A node at one moment.
#[derive(Clone)]
pub struct NodeSnapshot {
    pub state: NodeState,
    /// The users to go by while no broker runs here, so that a remote administrator can still log in and start one.
    pub known_users: Arc<Access>,
    /// The name to go by while the node is not a running member of a cluster.
    pub known_name: Arc<str>,
    /// These are open in every state.
    pub management_listeners: Vec<BoundListener>,
    /// These are open only while the node is running.
    pub service_listeners: Vec<BoundListener>,
}

impl NodeSnapshot {
    pub fn name(&self) -> Arc<str> {
        self.state.member().map_or_else(|| self.known_name.clone(), |member| member.name().into())
    }

    pub fn listeners(&self) -> impl Iterator<Item = &BoundListener> {
        let service_listeners = if self.state.is_running() { &self.service_listeners[..] } else { &[] };
        self.management_listeners.iter().chain(service_listeners)
    }
}

pub struct PublishedState {
    /// Whether the node is out of service, and the clients that a drain would close.
    pub drain: Arc<Drain>,
    current: watch::Sender<Arc<NodeSnapshot>>,
    /// Held through an update. The channel's own lock cannot be, since an update takes the broker's locks.
    updating: Mutex<()>,
}

impl PublishedState {
    pub fn new(name: &str) -> Self {
        let snapshot = NodeSnapshot {
            state: NodeState::Stopped,
            known_users: Arc::default(),
            known_name: name.into(),
            management_listeners: Vec::new(),
            service_listeners: Vec::new(),
        };
        Self { drain: Arc::default(), current: watch::Sender::new(Arc::new(snapshot)), updating: Mutex::default() }
    }

    pub fn snapshot(&self) -> Arc<NodeSnapshot> {
        self.current.borrow().clone()
    }

    pub fn is_running(&self) -> bool {
        self.snapshot().state.is_running()
    }

    pub fn member(&self) -> Option<Arc<Member>> {
        self.snapshot().state.member().cloned()
    }

    /// Waits for a state that meets `condition`, which must not take a lock.
    pub async fn wait_for(&self, condition: impl Fn(&NodeState) -> bool) -> Arc<NodeSnapshot> {
        let mut changes = self.current.subscribe();
        let met = changes.wait_for(|snapshot| condition(&snapshot.state)).await;
        met.expect("this holds the sender").clone()
    }

    /// Moves to the next state, and remembers the users and the name that would be lost with the last one.
    pub fn apply(&self, event: NodeEvent) {
        self.update(|snapshot| {
            let next = snapshot.state.clone().after(event);
            if let Some(app) = snapshot.state.app()
                && next.app().is_none()
            {
                snapshot.known_users = Arc::new(app.broker.access().clone());
            }
            if next.member().is_none() {
                snapshot.known_name = snapshot.name();
            }
            snapshot.state = next;
        });
    }

    /// Changes what is published beside the state. The state itself changes through [`Self::apply`].
    pub fn update(&self, change: impl FnOnce(&mut NodeSnapshot)) {
        let updating = self.updating.lock();
        let mut snapshot = NodeSnapshot::clone(&self.snapshot());
        change(&mut snapshot);
        let replaced = self.current.send_replace(Arc::new(snapshot));
        // It may hold the last reference to a broker, which is slow to drop.
        drop(updating);
        drop(replaced);
    }
}
