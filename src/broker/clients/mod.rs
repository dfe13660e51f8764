//! The open connections and their channels, as operators see them. Each connection's own task
//! writes its figures; anyone may read them, or ask it to close.

mod channel_stats;
mod client;
mod held;
mod peer;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::SeqCst};

pub use channel_stats::{ChannelStats, Gauge};
pub use client::{Client, Negotiated, PROTOCOLS, has_capability, known_mechanism, known_protocol};
pub use held::{HeldDelivery, HeldQuery};
pub use peer::{Peer, PeerCertificate, TlsSession};

use super::{CloseReason, OpenError};
use crate::ids::ConnectionId;
use crate::queue::Mailbox;
use crate::services::{Count, Traffic};
use crate::sys::hash::HashMap;
use crate::sys::sync::Mutex;
use crate::time::{Deadline, WallTime};
use crate::vhost::Vhost;

#[derive(Default)]
struct UserCounts {
    connections: u64,
    channels: u64,
}

#[derive(Default)]
struct ClientTable {
    clients: BTreeMap<ConnectionId, Arc<Client>>,
    /// How many connections each virtual host has.
    by_vhost: HashMap<Arc<str>, u64>,
    /// Only the broker's own users have limits.
    by_user: HashMap<String, UserCounts>,
    /// The connections that have a client id.
    by_client_id: BTreeSet<(Arc<str>, ConnectionId)>,
    /// Why no more are admitted.
    closed: Option<CloseReason>,
}

impl ClientTable {
    fn counts_of(&mut self, client: &Client) -> Option<&mut UserCounts> {
        self.by_user.get_mut(client.negotiated.own_user()?)
    }
}

#[derive(Default)]
pub struct Clients {
    table: Mutex<ClientTable>,
    last_id: AtomicU64,
    /// Totals since the start.
    pub connections_opened: AtomicU64,
    pub channels_opened: AtomicU64,
}

/// What a connection keeps of its time under an earlier leader.
#[derive(Clone, Copy, Debug)]
pub struct EarlierConnection {
    pub id: ConnectionId,
    pub connected_at: WallTime,
}

impl Clients {
    pub fn numbered_after(last_id: u64) -> Self {
        Self { last_id: last_id.into(), ..Self::default() }
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<Client>> {
        self.table.lock().clients.values().cloned().collect()
    }

    pub fn get(&self, id: ConnectionId) -> Option<Arc<Client>> {
        self.table.lock().clients.get(&id).cloned()
    }

    /// The connection on the same socket as `peer`. The search begins with the oldest.
    pub fn find_by_socket(&self, peer: &Peer) -> Option<Arc<Client>> {
        let is_same = |client: &&Arc<Client>| client.peer.remote == peer.remote && client.peer.local == peer.local;
        self.table.lock().clients.values().find(is_same).cloned()
    }

    /// The older connections that have the client id of `client`, in its virtual host.
    pub fn predecessors_of(&self, client: &Client) -> Vec<Arc<Client>> {
        let Some(name) = &client.negotiated.client_id else { return Vec::new() };
        let table = self.table.lock();
        let older = table.by_client_id.range((name.clone(), ConnectionId::new(0))..(name.clone(), client.id));
        let older = older.filter_map(|(_, id)| table.clients.get(id));
        older.filter(|other| Arc::ptr_eq(&other.vhost, &client.vhost)).cloned().collect()
    }

    /// What the channels of each of `vhosts` have done. No channel closes meanwhile, so the counts never fall.
    pub fn traffic(&self, vhosts: &[Arc<Vhost>]) -> Vec<Traffic> {
        let sums: Vec<_> = vhosts.iter().map(|_| Traffic::default()).collect();
        let by_vhost: HashMap<_, _> = vhosts.iter().map(Arc::as_ptr).zip(&sums).collect();
        let table = self.table.lock();
        for (vhost, sum) in vhosts.iter().zip(&sums) {
            sum.absorb(&vhost.past_traffic);
        }
        for client in table.clients.values() {
            let Some(sum) = by_vhost.get(&Arc::as_ptr(&client.vhost)) else { continue };
            for stats in client.channels.lock().values() {
                sum.absorb(&stats.traffic);
            }
        }
        sums
    }

    /// Asks every connection to close with `reason`, and refuses with it those that are still shaking hands. The
    /// local ends of links are left to finish what is in flight.
    pub fn close_all(&self, reason: &CloseReason) {
        self.table.lock().closed = Some(reason.clone());
        for client in self.all().iter().filter(|client| client.peer.link.is_none()) {
            client.close(reason.clone());
        }
    }

    /// Adds a connection, unless that would pass a limit of its virtual host or its user. No limit applies to one
    /// that was admitted `earlier`.
    pub fn admit(
        &self,
        peer: Peer,
        negotiated: Negotiated,
        user_limit: Option<u64>,
        vhost: Arc<Vhost>,
        mailbox: Arc<Mailbox>,
        earlier: Option<EarlierConnection>,
    ) -> Result<Arc<Client>, OpenError> {
        let vhost_limit = vhost.profile().max_connections().filter(|_| earlier.is_none());
        let table = &mut *self.table.lock();
        if let Some(reason) = &table.closed {
            return Err(OpenError::Closing(reason.clone()));
        }
        let name = &negotiated.user;
        let in_vhost = table.by_vhost.get(&vhost.name).copied().unwrap_or(0);
        if let Some(limit) = vhost_limit.filter(|limit| in_vhost >= *limit) {
            return Err(OpenError::VhostConnectionLimit { vhost: vhost.name.clone(), user: name.clone(), limit });
        }
        if let Some(limit) = user_limit.filter(|limit| {
            earlier.is_none() && table.by_user.get(name).map_or(0, |counts| counts.connections) >= *limit
        }) {
            return Err(OpenError::UserConnectionLimit { user: name.clone(), limit });
        }
        *table.by_vhost.entry(vhost.name.clone()).or_default() += 1;
        if !negotiated.is_outsider {
            table.by_user.entry(name.clone()).or_default().connections += 1;
        }
        self.connections_opened.fetch_add(1, SeqCst);
        let is_new = earlier.is_none();
        let EarlierConnection { id, connected_at } = earlier.unwrap_or_else(|| EarlierConnection {
            id: ConnectionId::new(self.last_id.fetch_add(1, SeqCst) + 1),
            connected_at: vhost.services.clock.wall_time(),
        });
        let client = Arc::new(Client {
            id,
            peer,
            negotiated,
            connected_at,
            vhost,
            mailbox,
            entry_node: 0.into(),
            received_bytes: 0.into(),
            sent_bytes: 0.into(),
            blocked: false.into(),
            is_at_rest: false.into(),
            ack_deadline: Deadline::NEVER.get().into(),
            channels: Mutex::default(),
            held_queries: Mutex::new(Some(Vec::new())),
            published_on_closed_channels: 0.into(),
            close_request: Mutex::default(),
        });
        table.clients.insert(client.id, client.clone());
        table.by_client_id.extend(client.negotiated.client_id.clone().map(|name| (name, client.id)));
        if is_new {
            client.report_connection("connection.created");
        }
        Ok(client)
    }

    /// Removes a connection whose channels are closed.
    pub fn remove(&self, client: &Client) {
        let ClientTable { clients, by_vhost, by_user, by_client_id, .. } = &mut *self.table.lock();
        clients.remove(&client.id);
        if let Some(name) = &client.negotiated.client_id {
            by_client_id.remove(&(name.clone(), client.id));
        }
        if let Some(count) = by_vhost.get_mut(&client.vhost.name) {
            *count -= 1;
            if *count == 0 {
                by_vhost.remove(&client.vhost.name);
            }
        }
        if let Some(counts) = client.negotiated.own_user().and_then(|name| by_user.get_mut(name)) {
            counts.connections -= 1;
            if counts.connections == 0 {
                by_user.remove(&client.negotiated.user);
            }
        }
    }

    /// Adds a channel, unless that would pass its user's limit.
    pub fn open_channel(
        &self,
        client: &Client,
        number: u16,
        stats: Arc<ChannelStats>,
        limit: Option<u64>,
    ) -> Result<(), OpenError> {
        if let Some(UserCounts { channels, .. }) = self.table.lock().counts_of(client) {
            if let Some(limit) = limit.filter(|limit| *channels >= *limit) {
                return Err(OpenError::UserChannelLimit { user: client.negotiated.user.clone(), limit });
            }
            *channels += 1;
        }
        self.channels_opened.fetch_add(1, Relaxed);
        client.channels.lock().insert(number, stats);
        Ok(())
    }

    /// Returns whether it was listed.
    pub fn close_channel(&self, client: &Client, number: u16) -> bool {
        let mut table = self.table.lock();
        let Some(stats) = client.channels.lock().remove(number) else { return false };
        client.vhost.past_traffic.absorb(&stats.traffic);
        client.published_on_closed_channels.fetch_add(stats.traffic.get(Count::Published), Relaxed);
        if let Some(UserCounts { channels, .. }) = table.counts_of(client) {
            *channels -= 1;
        }
        true
    }
}
