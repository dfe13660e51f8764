//! Open connections. A user sees their own; the `monitoring` tag shows everyone's.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::history::StatSubject;
use super::input::Object;
use super::stats::Stats;
use super::{Admin, Named, Result, fields, readings};
use crate::broker::access::Tag;
use crate::broker::{Client, CloseReason, Gauge, Peer};
use crate::time::WallTime;

/// A connection, as other views refer to it.
#[derive(Debug, Serialize, Deserialize)]
pub struct ConnectionRef {
    pub name: String,
    pub peer_host: IpAddr,
    pub peer_port: u16,
}

impl ConnectionRef {
    pub(super) fn of(client: &Client) -> Self {
        let remote = client.peer.remote;
        Self { name: client.peer.to_string(), peer_host: remote.ip().to_canonical(), peer_port: remote.port() }
    }
}

/// What the client calls its connection.
pub(super) fn client_name(client: &Client) -> Option<String> {
    text_property(client, "connection_name").or_else(|| client.negotiated.client_id.as_deref().map(Into::into))
}

fn text_property(client: &Client, name: &str) -> Option<String> {
    client.negotiated.properties.get(name).and_then(|name| name.as_text()).map(fields::text)
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ConnectionSecurity {
    pub ssl: bool,
    pub ssl_protocol: Option<String>,
    pub ssl_cipher: Option<String>,
    pub peer_cert_subject: Option<String>,
    pub peer_cert_issuer: Option<String>,
    pub peer_cert_validity: Option<String>,
}

impl ConnectionSecurity {
    fn of(peer: &Peer) -> Self {
        let tls = peer.tls.as_ref();
        let certificate = peer.certificate();
        Self {
            ssl: tls.is_some(),
            ssl_protocol: tls.map(|tls| tls.protocol.clone()),
            ssl_cipher: tls.map(|tls| tls.cipher.clone()),
            peer_cert_subject: certificate.map(|certificate| certificate.subject.clone()),
            peer_cert_issuer: certificate.map(|certificate| certificate.issuer.clone()),
            peer_cert_validity: certificate.map(|certificate| certificate.validity.clone()),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ConnectionView {
    #[serde(flatten)]
    pub remote: ConnectionRef,
    pub host: IpAddr,
    pub port: u16,
    pub node: Arc<str>,
    pub vhost: Arc<str>,
    pub user: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_provided_name: Option<String>,
    /// Only AMQP 1.0 has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_id: Option<String>,
    pub state: ConnectionState,
    #[serde(rename = "type")]
    pub kind: Cow<'static, str>,
    pub protocol: Cow<'static, str>,
    pub auth_mechanism: Cow<'static, str>,
    #[serde(flatten)]
    pub security: ConnectionSecurity,
    pub connected_at: WallTime,
    pub channels: usize,
    pub channel_max: u16,
    pub frame_max: u32,
    /// The heartbeat, in seconds.
    pub timeout: u16,
    pub client_properties: Object,
    #[serde(flatten)]
    pub data: Stats,
    /// Since it opened, on any channel.
    #[serde(skip)]
    pub published: u64,
    #[serde(skip)]
    pub unacked: u64,
}

named!(ConnectionView => remote.name);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ConnectionState {
    Running,
    /// An alarm is raised, so it will be blocked if it publishes.
    Blocking,
    /// It has tried to publish during an alarm.
    Blocked,
}

impl ConnectionState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Blocking => "blocking",
            Self::Blocked => "blocked",
        }
    }
}

#[derive(Clone, Copy)]
pub struct ConnectionAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl ConnectionAdmin<'_> {
    fn view(self, client: &Client) -> ConnectionView {
        let negotiated = &client.negotiated;
        let channels = client.channels();
        let alarmed = self.admin.broker().alarms.raised().next().is_some();
        ConnectionView {
            remote: ConnectionRef::of(client),
            host: client.peer.local.ip().to_canonical(),
            port: client.peer.local.port(),
            node: self.admin.node_of(client),
            vhost: client.vhost.name.clone(),
            user: negotiated.user.clone(),
            user_provided_name: client_name(client),
            container_id: text_property(client, "container_id"),
            state: match (client.blocked.load(Relaxed), alarmed) {
                (true, _) => ConnectionState::Blocked,
                (false, true) => ConnectionState::Blocking,
                (false, false) => ConnectionState::Running,
            },
            kind: "network".into(),
            protocol: negotiated.protocol.into(),
            auth_mechanism: negotiated.mechanism.into(),
            security: ConnectionSecurity::of(&client.peer),
            connected_at: client.connected_at,
            channels: channels.len(),
            channel_max: negotiated.channel_max,
            frame_max: negotiated.frame_max,
            timeout: negotiated.heartbeat,
            client_properties: fields::from_table(negotiated.properties.view()),
            data: self.admin.stats(&StatSubject::Connection(client.id), &readings::data(client)),
            published: client.published(),
            unacked: channels.iter().map(|(_, stats)| stats.get(Gauge::Unacked)).sum(),
        }
    }

    /// The caller's own connections, or with `tag` those of any user.
    pub(super) fn clients_of(self, user: &str, tag: Tag) -> Result<Vec<Arc<Client>>> {
        self.admin.caller.require_self_or(user, tag)?;
        let mut clients = self.admin.broker().clients.all();
        clients.retain(|client| client.negotiated.user == user && self.admin.caller.has_tag_or_owns(tag, client));
        Ok(clients)
    }

    pub fn list(self, vhost: Option<&str>) -> Result<Vec<ConnectionView>> {
        Ok(self.admin.visible_clients(vhost)?.iter().map(|client| self.view(client)).collect())
    }

    pub fn get(self, name: &str) -> Result<ConnectionView> {
        self.admin.visible_client(name, Tag::Monitoring).map(|client| self.view(&client))
    }

    pub fn of_user(self, user: &str) -> Result<Vec<ConnectionView>> {
        Ok(self.clients_of(user, Tag::Monitoring)?.iter().map(|client| self.view(client)).collect())
    }

    /// Closes a connection with 320 and `reason`.
    pub fn close(self, name: &str, reason: &str) -> Result<()> {
        let client = self.admin.visible_client(name, Tag::Administrator)?;
        self.close_client(&client, reason);
        Ok(())
    }

    pub fn close_all_of(self, user: &str, reason: &str) -> Result<()> {
        for client in self.clients_of(user, Tag::Administrator)? {
            self.close_client(&client, reason);
        }
        Ok(())
    }

    fn close_client(self, client: &Client, reason: &str) {
        let by = self.admin.caller.name();
        tracing::info!(connection = %client.peer, by, reason = &*crate::log::clip(reason), "closing a connection");
        client.close(CloseReason::ByOperator(reason.into()));
    }
}
