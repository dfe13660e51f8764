//! Open channels.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::connections::{ConnectionRef, client_name};
use super::history::StatSubject;
use super::stats::Stats;
use super::{Admin, ConsumerView, Error, Named, Result, readings};
use crate::broker::access::Tag;
use crate::broker::{ChannelStats, Client, Gauge};

#[derive(Debug, Serialize, Deserialize)]
pub struct ChannelView {
    pub name: String,
    pub number: u16,
    pub node: Arc<str>,
    pub vhost: Arc<str>,
    pub user: String,
    pub state: Cow<'static, str>,
    pub connection_details: ConnectionRef,
    /// What the client calls its connection.
    #[serde(skip)]
    pub client_name: Option<String>,
    pub confirm: bool,
    pub transactional: bool,
    pub consumer_count: u64,
    pub prefetch_count: u64,
    pub global_prefetch_count: u64,
    pub messages_unacknowledged: u64,
    pub messages_unconfirmed: u64,
    pub messages_uncommitted: u64,
    pub acks_uncommitted: u64,
    pub message_stats: Stats,
    /// Only in the view of a single channel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumer_details: Option<Vec<ConsumerView>>,
}

named!(ChannelView => name);

pub(super) fn channel_name(client: &Client, number: u16) -> String {
    format!("{} ({number})", client.peer)
}

#[derive(Clone, Copy)]
pub struct ChannelAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl ChannelAdmin<'_> {
    fn view(self, client: &Client, number: u16, stats: &ChannelStats) -> ChannelView {
        ChannelView {
            name: channel_name(client, number),
            number,
            node: self.admin.node_of(client),
            vhost: client.vhost.name.clone(),
            user: client.negotiated.user.clone(),
            state: "running".into(),
            connection_details: ConnectionRef::of(client),
            client_name: client_name(client),
            confirm: stats.get(Gauge::Confirming) != 0,
            transactional: stats.get(Gauge::Transactional) != 0,
            consumer_count: stats.get(Gauge::Consumers),
            prefetch_count: stats.get(Gauge::Prefetch),
            global_prefetch_count: stats.get(Gauge::GlobalPrefetch),
            messages_unacknowledged: stats.get(Gauge::Unacked),
            messages_unconfirmed: stats.get(Gauge::Unconfirmed),
            messages_uncommitted: stats.get(Gauge::UncommittedMessages),
            acks_uncommitted: stats.get(Gauge::UncommittedAcks),
            message_stats: self
                .admin
                .stats(&StatSubject::Channel(client.id, number), &readings::traffic(&stats.traffic)),
            consumer_details: None,
        }
    }

    fn of_client(self, client: &Client) -> Vec<ChannelView> {
        client.channels().iter().map(|(number, stats)| self.view(client, *number, stats)).collect()
    }

    pub fn list(self, vhost: Option<&str>) -> Result<Vec<ChannelView>> {
        Ok(self.admin.visible_clients(vhost)?.iter().flat_map(|client| self.of_client(client)).collect())
    }

    pub fn of_connection(self, name: &str) -> Result<Vec<ChannelView>> {
        let client = self.admin.visible_client(name, Tag::Monitoring)?;
        Ok(self.of_client(&client))
    }

    pub fn get(self, name: &str) -> Result<ChannelView> {
        let (connection, _) = name.rsplit_once(" (").ok_or(Error::NotFound)?;
        let view = self.of_connection(connection)?.into_iter().find(|view| view.name == name).ok_or(Error::NotFound)?;
        let mut consumers = self.admin.consumers().list(Some(&view.vhost)).unwrap_or_default();
        consumers.retain(|consumer| consumer.channel_details.name == name);
        Ok(ChannelView { consumer_details: Some(consumers), ..view })
    }
}
