//! The clients of an entry node, and the session link that they share.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;

use super::inbox::RelayInbox;
use super::messages::{FromSession, LinkSender, ToEntry, ToLeader};
use crate::broker::CloseReason;
use crate::ids::SessionId;
use crate::net::kept::SharedRoom;
use crate::store::Disk;
use crate::sys::clock::Instant;
use crate::sys::hash::HashMap;
use crate::sys::sync::Mutex;

#[derive(Clone, Copy, Debug)]
pub struct RelayLimits {
    /// The largest frame before the client has agreed on one.
    pub frame_max: usize,
    /// How many bytes of input all clients together may keep in memory, and how many of output.
    pub shared_room: usize,
    /// How long the node is without a leader before its clients are told that they are blocked.
    pub blocked_after: Duration,
    /// The same before those that have not logged in are closed, and before all are.
    pub login_timeout: Duration,
    pub failover_timeout: Duration,
}

#[derive(Clone)]
pub(super) struct Uplink {
    /// Tells it from the node's earlier links.
    pub number: u64,
    pub send: LinkSender<ToLeader>,
}

/// Tells the leader that all clients are attached, when the last of them drops it.
pub(super) struct RollCall {
    link: Uplink,
    has_had_a_leader: bool,
}

impl Drop for RollCall {
    fn drop(&mut self) {
        (self.link.send)(ToLeader::AllAttached { has_had_a_leader: self.has_had_a_leader });
    }
}

pub(super) enum EntryEvent {
    Linked(Uplink, Option<Arc<RollCall>>),
    /// Since when nothing reaches a leader, or that the link works again.
    Interrupted(Option<Instant>),
    FromLink(u64, FromSession),
    Close(CloseReason),
}

struct EntryTable {
    inboxes: HashMap<SessionId, Arc<RelayInbox<EntryEvent>>>,
    link: Option<Uplink>,
    links_made: u64,
    interrupted_since: Option<Instant>,
    closed: Option<CloseReason>,
}

impl EntryTable {
    fn tell_all(&self, event: impl Fn() -> EntryEvent) {
        for inbox in self.inboxes.values() {
            inbox.push(event());
        }
    }

    fn interrupt(&mut self, since: Option<Instant>) {
        if self.interrupted_since.is_some() != since.is_some() {
            self.interrupted_since = since;
            self.tell_all(|| EntryEvent::Interrupted(since));
        }
    }
}

pub struct RelayedClients {
    table: Mutex<EntryTable>,
    count: watch::Sender<usize>,
    pub(super) limits: RelayLimits,
    pub(super) input_room: Arc<SharedRoom>,
    pub(super) output_room: Arc<SharedRoom>,
    /// How many bytes of input the leader has been sent and has not consumed.
    pub(super) unconsumed: AtomicU64,
}

impl RelayedClients {
    pub fn new(disk: Arc<Disk>, limits: RelayLimits) -> Arc<Self> {
        let table = EntryTable {
            inboxes: HashMap::default(),
            link: None,
            links_made: 0,
            interrupted_since: Some(Instant::now()),
            closed: None,
        };
        Arc::new(Self {
            table: table.into(),
            count: watch::Sender::new(0),
            limits,
            input_room: SharedRoom::new(disk.clone(), limits.shared_room),
            output_room: SharedRoom::new(disk, limits.shared_room),
            unconsumed: 0.into(),
        })
    }

    /// Whether this node has been linked to a leader since it started.
    pub fn has_had_a_leader(&self) -> bool {
        self.table.lock().links_made > 0
    }

    /// Moves every client to a new link. `connect` is given the way back, and returns the way there. The way back is
    /// also returned.
    pub fn link(
        self: &Arc<Self>,
        connect: impl FnOnce(LinkSender<ToEntry>) -> LinkSender<ToLeader>,
    ) -> (LinkGuard, LinkSender<ToEntry>) {
        let mut table = self.table.lock();
        let has_had_a_leader = table.links_made > 0;
        table.links_made += 1;
        let number = table.links_made;
        let clients = Arc::downgrade(self);
        let to_clients: LinkSender<ToEntry> = Arc::new(move |message| pass_on(&clients, number, message));
        let link = Uplink { number, send: connect(to_clients.clone()) };
        let roll_call = Arc::new(RollCall { link: link.clone(), has_had_a_leader });
        table.tell_all(|| EntryEvent::Linked(link.clone(), Some(roll_call.clone())));
        table.link = Some(link);
        table.interrupt(None);
        drop(table);
        (LinkGuard { clients: self.clone(), number }, to_clients)
    }

    pub(super) fn add(&self, id: SessionId) -> Arc<RelayInbox<EntryEvent>> {
        let mut table = self.table.lock();
        let inbox = Arc::<RelayInbox<_>>::default();
        inbox.push(EntryEvent::Interrupted(table.interrupted_since));
        match (&table.closed, &table.link) {
            (Some(reason), _) => inbox.push(EntryEvent::Close(reason.clone())),
            (None, Some(link)) => inbox.push(EntryEvent::Linked(link.clone(), None)),
            (None, None) => {}
        }
        table.inboxes.insert(id, inbox.clone());
        self.count.send_replace(table.inboxes.len());
        inbox
    }

    pub(super) fn remove(&self, id: SessionId) {
        let mut table = self.table.lock();
        table.inboxes.remove(&id);
        self.count.send_replace(table.inboxes.len());
    }

    /// Closes every client, and those that come later.
    pub fn close_all(&self, reason: &CloseReason) {
        let mut table = self.table.lock();
        if table.closed.replace(reason.clone()).is_none() {
            table.tell_all(|| EntryEvent::Close(reason.clone()));
        }
    }

    pub async fn all_gone(&self) {
        self.count.subscribe().wait_for(|count| *count == 0).await.ok();
    }
}

fn pass_on(clients: &Weak<RelayedClients>, link: u64, ToEntry(id, message): ToEntry) {
    if let Some(inbox) = clients.upgrade().and_then(|clients| clients.table.lock().inboxes.get(&id).cloned()) {
        inbox.push(EntryEvent::FromLink(link, message));
    }
}

/// Dropping it leaves the clients without a link, unless they have a newer one.
pub struct LinkGuard {
    clients: Arc<RelayedClients>,
    number: u64,
}

impl LinkGuard {
    pub fn set_working(&self, is_working: bool) {
        let mut table = self.clients.table.lock();
        if table.links_made == self.number {
            table.interrupt((!is_working).then(Instant::now));
        }
    }
}

impl Drop for LinkGuard {
    fn drop(&mut self) {
        self.set_working(false);
        let ended = self.clients.table.lock().link.take_if(|link| link.number == self.number);
        drop(ended);
    }
}
