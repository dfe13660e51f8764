//! The open connections and their channels, as operators see them. Each connection's own task
//! writes its figures; anyone may read them, or ask it to close.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};

use serde::{Deserialize, Serialize};

use super::access::User;
use super::{CloseReason, OpenError};
use crate::ids::ConnectionId;
use crate::message::{FieldTable, Value};
use crate::queue::Mailbox;
use crate::services::Traffic;
use crate::sys::hash::HashMap;
use crate::sys::sync::Mutex;
use crate::time::WallTime;
use crate::vhost::Vhost;

/// The two ends of a client's socket.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Peer {
    pub remote: SocketAddr,
    pub local: SocketAddr,
    pub tls: Option<Arc<TlsSession>>,
}

/// What a TLS handshake settled.
#[derive(Debug, Serialize, Deserialize)]
pub struct TlsSession {
    /// Such as `tlsv1.3`.
    pub protocol: String,
    pub cipher: String,
    /// The client's, if it showed one. It has been verified.
    pub certificate: Option<PeerCertificate>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PeerCertificate {
    pub subject: String,
    pub issuer: String,
    pub validity: String,
    /// Whom it logs in as, if it has the name that `tls_login_from` asks for.
    pub user: Option<String>,
}

impl Peer {
    pub fn is_loopback(&self) -> bool {
        self.remote.ip().to_canonical().is_loopback()
    }

    pub fn certificate(&self) -> Option<&PeerCertificate> {
        self.tls.as_ref()?.certificate.as_ref()
    }
}

/// The connection's name, as RabbitMQ writes it.
impl std::fmt::Display for Peer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} -> {}", self.remote, self.local)
    }
}

/// What the handshake settled.
#[derive(Clone, Debug, Default)]
pub struct Negotiated {
    pub user: String,
    pub mechanism: &'static str,
    pub properties: FieldTable,
    /// 0 for no limit.
    pub channel_max: u16,
    pub frame_max: u32,
    /// Seconds; 0 for none.
    pub heartbeat: u16,
}

impl Negotiated {
    pub fn has_capability(&self, name: &str) -> bool {
        matches!(self.properties.get("capabilities"), Some(Value::Table(all)) if all.get(name) == Some(Value::Bool(true)))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Gauge {
    Consumers,
    Unacked,
    Unconfirmed,
    UncommittedMessages,
    UncommittedAcks,
    Prefetch,
    GlobalPrefetch,
    /// These two are 0 or 1.
    Confirming,
    Transactional,
}

#[derive(Debug, Default)]
pub struct ChannelStats {
    pub traffic: Traffic,
    gauges: [AtomicU64; Gauge::Transactional as usize + 1],
}

impl ChannelStats {
    pub fn get(&self, gauge: Gauge) -> u64 {
        self.gauges[gauge as usize].load(Relaxed)
    }

    #[inline]
    pub fn set(&self, gauge: Gauge, value: u64) {
        self.gauges[gauge as usize].store(value, Relaxed);
    }
}

pub struct Client {
    pub id: ConnectionId,
    pub peer: Peer,
    pub negotiated: Negotiated,
    pub vhost: Arc<Vhost>,
    pub connected_at: WallTime,
    pub mailbox: Arc<Mailbox>,
    pub received_bytes: AtomicU64,
    pub sent_bytes: AtomicU64,
    /// It tried to publish during an alarm.
    pub blocked: AtomicBool,
    channels: Mutex<BTreeMap<u16, Arc<ChannelStats>>>,
    close_request: Mutex<Option<CloseReason>>,
}

impl Client {
    pub fn channels(&self) -> Vec<(u16, Arc<ChannelStats>)> {
        self.channels.lock().iter().map(|(number, stats)| (*number, stats.clone())).collect()
    }

    pub fn channel(&self, number: u16) -> Option<Arc<ChannelStats>> {
        self.channels.lock().get(&number).cloned()
    }

    /// Asks the connection to close with `reason`.
    pub fn close(&self, reason: CloseReason) {
        self.close_request.lock().get_or_insert(reason);
        self.mailbox.notify();
    }

    /// Why it has been asked to close, if it has.
    pub fn close_request(&self) -> Option<CloseReason> {
        self.close_request.lock().clone()
    }
}

#[derive(Default)]
struct ClientTable {
    clients: BTreeMap<ConnectionId, Arc<Client>>,
    /// How many connections each virtual host has, and how many connections and channels each user has.
    by_vhost: HashMap<Arc<str>, u64>,
    by_user: HashMap<String, (u64, u64)>,
    /// Why no more are admitted.
    closed: Option<CloseReason>,
}

#[derive(Default)]
pub struct Clients {
    table: Mutex<ClientTable>,
    /// Totals since the start.
    pub connections_opened: AtomicU64,
    pub channels_opened: AtomicU64,
}

impl Clients {
    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<Client>> {
        self.table.lock().clients.values().cloned().collect()
    }

    pub fn get(&self, id: ConnectionId) -> Option<Arc<Client>> {
        self.table.lock().clients.get(&id).cloned()
    }

    /// What the channels of each of `vhosts` have done. No channel closes meanwhile, so the counts never fall.
    pub fn traffic(&self, vhosts: &[Arc<Vhost>]) -> Vec<Traffic> {
        let sums: Vec<_> = vhosts.iter().map(|_| Traffic::default()).collect();
        let by_vhost: HashMap<_, _> = vhosts.iter().map(Arc::as_ptr).zip(&sums).collect();
        let table = self.table.lock();
        vhosts.iter().zip(&sums).for_each(|(vhost, sum)| sum.absorb(&vhost.past_traffic));
        for client in table.clients.values() {
            let Some(sum) = by_vhost.get(&Arc::as_ptr(&client.vhost)) else { continue };
            client.channels.lock().values().for_each(|stats| sum.absorb(&stats.traffic));
        }
        sums
    }

    /// Asks every connection to close with `reason`, and refuses with it those that are still shaking hands.
    pub fn close_all(&self, reason: &CloseReason) {
        self.table.lock().closed = Some(reason.clone());
        self.all().iter().for_each(|client| client.close(reason.clone()));
    }

    /// Adds a connection, unless that would pass a limit of its virtual host or its user.
    pub fn admit(
        &self,
        peer: Peer,
        negotiated: Negotiated,
        user: &User,
        vhost: Arc<Vhost>,
        mailbox: Arc<Mailbox>,
    ) -> Result<Arc<Client>, OpenError> {
        let (vhost_limit, table) = (vhost.profile().max_connections(), &mut *self.table.lock());
        if let Some(reason) = &table.closed {
            return Err(OpenError::Closing(reason.clone()));
        }
        let (name, in_vhost) = (&user.name, table.by_vhost.get(&vhost.name).copied().unwrap_or(0));
        if let Some(limit) = vhost_limit.filter(|limit| in_vhost >= *limit) {
            return Err(OpenError::VhostConnectionLimit { vhost: vhost.name.clone(), user: name.clone(), limit });
        }
        if let Some(limit) =
            user.max_connections().filter(|limit| table.by_user.get(name).map_or(0, |counts| counts.0) >= *limit)
        {
            return Err(OpenError::UserConnectionLimit { user: name.clone(), limit });
        }
        *table.by_vhost.entry(vhost.name.clone()).or_default() += 1;
        table.by_user.entry(name.clone()).or_default().0 += 1;
        let client = Arc::new(Client {
            id: ConnectionId::new(self.connections_opened.fetch_add(1, SeqCst) + 1),
            peer,
            negotiated,
            vhost,
            connected_at: WallTime::now(),
            mailbox,
            received_bytes: 0.into(),
            sent_bytes: 0.into(),
            blocked: false.into(),
            channels: Mutex::default(),
            close_request: Mutex::default(),
        });
        table.clients.insert(client.id, client.clone());
        Ok(client)
    }

    /// Removes a connection whose channels are closed.
    pub fn remove(&self, client: &Client) {
        let ClientTable { clients, by_vhost, by_user, .. } = &mut *self.table.lock();
        clients.remove(&client.id);
        if by_vhost.get_mut(&client.vhost.name).is_some_and(|count| std::mem::replace(count, *count - 1) == 1) {
            by_vhost.remove(&client.vhost.name);
        }
        if by_user.get_mut(&client.negotiated.user).is_some_and(|(count, _)| std::mem::replace(count, *count - 1) == 1)
        {
            by_user.remove(&client.negotiated.user);
        }
    }

    /// Adds a channel, unless that would pass its user's limit.
    pub fn open_channel(
        &self,
        client: &Client,
        number: u16,
        limit: Option<u64>,
    ) -> Result<Arc<ChannelStats>, OpenError> {
        if let Some((_, channels)) = self.table.lock().by_user.get_mut(&client.negotiated.user) {
            if let Some(limit) = limit.filter(|limit| *channels >= *limit) {
                return Err(OpenError::UserChannelLimit { user: client.negotiated.user.clone(), limit });
            }
            *channels += 1;
        }
        self.channels_opened.fetch_add(1, Relaxed);
        Ok(client.channels.lock().entry(number).or_default().clone())
    }

    pub fn close_channel(&self, client: &Client, number: u16) {
        let mut table = self.table.lock();
        let Some(stats) = client.channels.lock().remove(&number) else { return };
        client.vhost.past_traffic.absorb(&stats.traffic);
        if let Some((_, channels)) = table.by_user.get_mut(&client.negotiated.user) {
            *channels -= 1;
        }
    }
}
