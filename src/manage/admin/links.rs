//! Shovels and the links of federation, as they run. Their definitions are parameters.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Admin, Error, Named, Result};
use crate::bridge::{LinkKind, LinkName, LinkPlan, LinkState, PlannedLink, SHOVEL};
use crate::broker::access::Tag;
use crate::time::WallTime;

const PROTOCOL: &str = "amqp091";

/// The figures that every kind of link has.
#[derive(Debug, Serialize, Deserialize)]
pub struct LinkFigures {
    pub node: Arc<str>,
    /// When it entered its state, in UTC.
    pub timestamp: String,
    pub forwarded: u64,
    /// The messages that it has taken, and that the destination has not confirmed.
    pub pending: u64,
    /// The messages that wait for it at the source.
    pub backlog: u64,
}

impl LinkFigures {
    pub fn waiting(&self) -> u64 {
        self.backlog + self.pending
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ShovelView {
    pub name: Arc<str>,
    pub vhost: Arc<str>,
    #[serde(rename = "type")]
    pub kind: String,
    /// `starting`, `running`, `blocked` or `terminated`.
    pub state: String,
    pub blocked_status: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub src_uri: String,
    pub src_protocol: String,
    pub dest_uri: String,
    pub dest_protocol: String,
    #[serde(flatten)]
    pub ends: ShovelEndsView,
    /// A number, or `unlimited`.
    pub remaining: serde_json::Value,
    #[serde(flatten)]
    pub figures: LinkFigures,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ShovelEndsView {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub src_queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub src_exchange: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub src_exchange_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dest_queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dest_exchange: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dest_exchange_key: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FederationLinkView {
    pub id: String,
    pub vhost: Arc<str>,
    pub upstream: String,
    #[serde(flatten)]
    pub subject: FederatedSubject,
    /// `starting`, `running` or `error`.
    pub status: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub uri: String,
    #[serde(flatten)]
    pub figures: LinkFigures,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum FederatedSubject {
    Exchange { exchange: Arc<str>, upstream_exchange: String },
    Queue { queue: Arc<str>, upstream_queue: String, consumer_tag: String },
}

named!(ShovelView => name);

impl Named for FederationLinkView {
    fn name(&self) -> &str {
        let (FederatedSubject::Exchange { exchange: name, .. } | FederatedSubject::Queue { queue: name, .. }) =
            &self.subject;
        name
    }
}

/// RabbitMQ has other words for a shovel's states than for a federation link's.
pub(super) fn state_name(kind: LinkKind, state: &LinkState) -> &'static str {
    match (state, kind == LinkKind::Shovel) {
        (LinkState::Starting, _) => "starting",
        (LinkState::Blocked, true) => "blocked",
        (LinkState::Running | LinkState::Blocked, _) => "running",
        (LinkState::Failed(_), true) => "terminated",
        (LinkState::Failed(_), false) => "error",
    }
}

fn id_of(LinkName { vhost, kind, name, upstream }: &LinkName) -> String {
    let identity = postcard::to_stdvec(&(vhost, kind.name(), name, upstream)).expect("a link's name is text");
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&identity))
}

fn timestamp(time: WallTime) -> String {
    time.to_rfc3339().replace('T', " ").chars().take("2000-01-01 00:00:00".len()).collect()
}

#[derive(Clone, Copy)]
pub struct LinkAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl LinkAdmin<'_> {
    fn visible(self, vhost: Option<&str>, shovels: bool) -> Result<Vec<Arc<PlannedLink>>> {
        self.admin.caller.require(Tag::Monitoring)?;
        let vhosts = self.admin.visible_vhosts(vhost)?;
        let mut links = self.admin.app.bridge.links();
        links.retain(|each| {
            let name = &each.link.name;
            (name.kind == LinkKind::Shovel) == shovels
                && vhosts.binary_search_by(|vhost| vhost.name.cmp(&name.vhost)).is_ok()
        });
        Ok(links)
    }

    fn figures(self, planned: &PlannedLink) -> LinkFigures {
        let status = planned.link.status();
        LinkFigures {
            node: self.admin.node_name(),
            timestamp: timestamp(status.since),
            forwarded: planned.link.forwarded(),
            pending: status.pending,
            backlog: status.backlog,
        }
    }

    pub fn shovels(self, vhost: Option<&str>) -> Result<Vec<ShovelView>> {
        let view = |planned: Arc<PlannedLink>| {
            let status = planned.link.status();
            let ends = match &planned.plan {
                LinkPlan::Shovel(.., shovel) => ShovelEndsView {
                    src_queue: shovel.source.queue.clone(),
                    src_exchange: shovel.source.exchange.clone(),
                    src_exchange_key: shovel.source.exchange_key.clone(),
                    dest_queue: shovel.destination.queue.clone(),
                    dest_exchange: shovel.destination.exchange.clone(),
                    dest_exchange_key: shovel.destination.exchange_key.clone(),
                },
                _ => ShovelEndsView::default(),
            };
            ShovelView {
                name: planned.link.name.name.clone(),
                vhost: planned.link.name.vhost.clone(),
                kind: "dynamic".into(),
                state: state_name(LinkKind::Shovel, &status.state).into(),
                blocked_status: if status.state == LinkState::Blocked { "blocked" } else { "running" }.into(),
                reason: status.error().map(String::from),
                remaining: status.remaining.map_or("unlimited".into(), Into::into),
                src_uri: status.source_uri,
                src_protocol: PROTOCOL.into(),
                dest_uri: status.destination_uri,
                dest_protocol: PROTOCOL.into(),
                ends,
                figures: self.figures(&planned),
            }
        };
        Ok(self.visible(vhost, true)?.into_iter().map(view).collect())
    }

    pub fn shovel(self, vhost: &str, name: &str) -> Result<ShovelView> {
        self.shovels(Some(vhost))?.into_iter().find(|shovel| *shovel.name == *name).ok_or(Error::NotFound)
    }

    pub fn restart_shovel(self, vhost: &str, name: &str) -> Result<()> {
        self.restart(self.visible(Some(vhost), true)?, |link| *link.name == *name)
    }

    /// As in RabbitMQ, a shovel that is gone already is no error.
    pub async fn delete_shovel(self, vhost: &str, name: &str) -> Result<()> {
        self.admin.caller.require(Tag::Policymaker)?;
        self.admin.visible_vhost(vhost)?;
        match self.admin.parameters().delete(SHOVEL, vhost, name).await {
            Err(Error::NotFound) => Ok(()),
            outcome => outcome,
        }
    }

    pub fn federation(self, vhost: Option<&str>) -> Result<Vec<FederationLinkView>> {
        let view = |planned: Arc<PlannedLink>| {
            let (link, status) = (&planned.link.name, planned.link.status());
            let (upstream, there) = link.upstream.clone().unwrap_or_default();
            let subject = match (link.kind, &planned.plan) {
                (LinkKind::FederatedExchange, _) => {
                    FederatedSubject::Exchange { exchange: link.name.clone(), upstream_exchange: there }
                }
                (_, plan) => {
                    let consumer_tag = if let LinkPlan::Queue(_, upstream) = plan {
                        upstream.consumer_tag.clone()
                    } else {
                        String::new()
                    };
                    FederatedSubject::Queue { queue: link.name.clone(), upstream_queue: there, consumer_tag }
                }
            };
            FederationLinkView {
                id: id_of(link),
                vhost: link.vhost.clone(),
                upstream,
                subject,
                status: state_name(link.kind, &status.state).into(),
                error: status.error().map(String::from),
                uri: status.source_uri,
                figures: self.figures(&planned),
            }
        };
        Ok(self.visible(vhost, false)?.into_iter().map(view).collect())
    }

    pub fn federation_down(self, vhost: Option<&str>) -> Result<Vec<FederationLinkView>> {
        Ok(self.federation(vhost)?.into_iter().filter(|link| link.error.is_some()).collect())
    }

    pub fn restart_federation_link(self, vhost: &str, id: &str) -> Result<()> {
        self.restart(self.visible(Some(vhost), false)?, |link| id_of(link) == id)
    }

    fn restart(self, links: Vec<Arc<PlannedLink>>, is_wanted: impl Fn(&LinkName) -> bool) -> Result<()> {
        let name = links.iter().map(|each| &each.link.name).find(|name| is_wanted(name));
        let name = name.filter(|name| self.admin.app.bridge.restart(name)).ok_or(Error::NotFound)?;
        let (by, vhost) = (self.admin.caller.name(), &*name.vhost);
        tracing::info!(kind = name.kind.name(), name = &*name.name, vhost, by, "link restarted");
        Ok(())
    }
}
