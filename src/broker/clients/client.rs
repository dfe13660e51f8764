//! One open connection, as operators see it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::{ChannelStats, HeldQuery, Peer};
use crate::audit::{Actor, Interface};
use crate::broker::CloseReason;
use crate::broker::access::LinkUser;
use crate::collections::ChannelMap;
use crate::ids::ConnectionId;
use crate::message::{FieldTable, Value};
use crate::queue::Mailbox;
use crate::services::Count;
use crate::sys::sync::Mutex;
use crate::time::WallTime;
use crate::vhost::Vhost;

/// The names by which operators see the protocols, which are RabbitMQ's.
pub const PROTOCOLS: [&str; 14] = [
    "AMQP 0-9-1",
    "AMQP 1-0",
    "MQTT 3-1",
    "MQTT 3-1-1",
    "MQTT 5-0",
    "STOMP 1.0",
    "STOMP 1.1",
    "STOMP 1.2",
    "Web MQTT 3-1",
    "Web MQTT 3-1-1",
    "Web MQTT 5-0",
    "Web STOMP 1.0",
    "Web STOMP 1.1",
    "Web STOMP 1.2",
];

/// For a name that may have come from another node. It is empty if it is no protocol's.
pub fn known_protocol(name: &str) -> &'static str {
    PROTOCOLS.into_iter().find(|known| *known == name).unwrap_or_default()
}

/// The same for a mechanism of SASL.
pub fn known_mechanism(name: &str) -> &'static str {
    crate::config::MECHANISMS.into_iter().find(|known| *known == name).unwrap_or_default()
}

/// What the handshake settled.
#[derive(Clone, Debug, Default)]
pub struct Negotiated {
    /// The name and version of the protocol, such as `AMQP 0-9-1`.
    pub protocol: &'static str,
    pub user: String,
    /// The user is another backend's, and not the broker's own user of that name.
    pub is_outsider: bool,
    /// Only the local end of a link has this. It has not logged in.
    pub link_user: Option<LinkUser>,
    pub mechanism: &'static str,
    /// Only MQTT has this.
    pub client_id: Option<Arc<str>>,
    pub properties: FieldTable,
    /// 0 for no limit.
    pub channel_max: u16,
    pub frame_max: u32,
    /// Seconds; 0 for none.
    pub heartbeat: u16,
}

impl Negotiated {
    /// The name of the broker's own user that the client is.
    pub fn own_user(&self) -> Option<&String> {
        (!self.is_outsider).then_some(&self.user)
    }

    pub fn interface(&self) -> Interface {
        match self.protocol.trim_start_matches("Web ").split_once(' ') {
            Some(("AMQP", "1-0")) => Interface::Amqp10,
            Some(("MQTT", _)) => Interface::Mqtt,
            Some(("STOMP", _)) => Interface::Stomp,
            _ => Interface::Amqp,
        }
    }

    pub fn has_capability(&self, name: &str) -> bool {
        has_capability(&self.properties, name)
    }
}

/// Whether a client with these `properties` says that it understands `name`.
pub fn has_capability(properties: &FieldTable, name: &str) -> bool {
    matches!(properties.get("capabilities"), Some(Value::Table(all)) if all.get(name) == Some(Value::Bool(true)))
}

pub struct Client {
    pub id: ConnectionId,
    pub peer: Peer,
    pub negotiated: Negotiated,
    pub vhost: Arc<Vhost>,
    pub connected_at: WallTime,
    pub mailbox: Arc<Mailbox>,
    /// In a cluster, the number of the node that has its socket.
    pub entry_node: AtomicU64,
    pub received_bytes: AtomicU64,
    pub sent_bytes: AtomicU64,
    /// It tried to publish during an alarm.
    pub blocked: AtomicBool,
    /// It has done all that it can until its client sends more or its mailbox is notified. Only a test broker keeps
    /// this and the next up to date.
    pub is_at_rest: AtomicBool,
    /// The earliest deadline at which one of its deliveries can have waited too long for its ack.
    pub ack_deadline: AtomicU64,
    pub(super) channels: Mutex<ChannelMap<Arc<ChannelStats>>>,
    /// `None` once its session has closed.
    pub(super) held_queries: Mutex<Option<Vec<HeldQuery>>>,
    pub(super) published_on_closed_channels: AtomicU64,
    pub(super) close_request: Mutex<Option<Box<CloseReason>>>,
}

impl Client {
    pub fn channels(&self) -> Vec<(u16, Arc<ChannelStats>)> {
        self.channels.lock().iter().map(|(number, stats)| (number, stats.clone())).collect()
    }

    pub fn actor(&self) -> Actor<'_> {
        self.peer.actor(&self.negotiated.user, self.negotiated.interface())
    }

    /// How many messages it has published since it connected.
    pub fn published(&self) -> u64 {
        let channels = self.channels.lock();
        let on_open: u64 = channels.values().map(|stats| stats.traffic.get(Count::Published)).sum();
        on_open + self.published_on_closed_channels.load(Relaxed)
    }

    /// Asks the connection to close with `reason`.
    pub fn close(&self, reason: CloseReason) {
        self.close_request.lock().get_or_insert(reason.into());
        self.mailbox.notify();
    }

    pub fn is_cut(&self) -> bool {
        self.close_request.lock().as_deref() == Some(&CloseReason::Cut)
    }

    /// Why it has been asked to close, if it has.
    pub fn close_request(&self) -> Option<CloseReason> {
        self.close_request.lock().as_deref().cloned()
    }
}
