//! Exchanges: their views, and declaring and deleting them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::caller::vhost_missing;
use super::history::StatSubject;
use super::input::{self, Object};
use super::policies::AppliedView;
use super::sort::sort_by;
use super::stats::Stats;
use super::{Admin, DeclareOutcome, Error, Named, Result, fields, readings};
use crate::broker::access::Permission;
use crate::vhost::{ExchangeDeclaration, HostedExchange, Vhost};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ExchangeSpec {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    #[serde(deserialize_with = "input::boolean")]
    pub durable: Option<bool>,
    #[serde(deserialize_with = "input::boolean")]
    pub auto_delete: Option<bool>,
    #[serde(deserialize_with = "input::boolean")]
    pub internal: Option<bool>,
    #[serde(deserialize_with = "input::object")]
    pub arguments: Object,
}

impl ExchangeSpec {
    pub(super) fn declaration(&self, name: &str) -> Result<ExchangeDeclaration> {
        input::short("exchange's name", name)?;
        Ok(ExchangeDeclaration {
            name: name.into(),
            type_name: self.kind.as_deref().unwrap_or("direct").into(),
            durable: self.durable.unwrap_or(false),
            auto_delete: self.auto_delete.unwrap_or(false),
            internal: self.internal.unwrap_or(false),
            arguments: fields::to_arguments(&self.arguments)?,
        })
    }
}

/// An exchange as it was declared.
#[derive(Debug, Serialize, Deserialize)]
pub struct DeclaredExchange {
    pub name: Arc<str>,
    pub vhost: Arc<str>,
    #[serde(rename = "type")]
    pub kind: Box<str>,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Object,
}

impl DeclaredExchange {
    pub(super) fn new(vhost: &Vhost, exchange: &ExchangeDeclaration) -> Self {
        let ExchangeDeclaration { name, type_name: kind, durable, auto_delete, internal, arguments } = exchange.clone();
        let arguments = fields::from_table(arguments.view());
        Self { name, vhost: vhost.name.clone(), kind, durable, auto_delete, internal, arguments }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ExchangeView {
    #[serde(flatten)]
    pub declared: DeclaredExchange,
    #[serde(flatten)]
    pub policies: AppliedView,
    pub messages_scheduled: u64,
    /// The same, as RabbitMQ's delayed-message plugin names it.
    pub messages_delayed: u64,
    pub half_messages: u64,
    pub duplicates_dropped: u64,
    pub message_stats: Stats,
}

named!(ExchangeView => declared.name);

/// In order of name.
pub(super) fn exchanges_of(vhost: &Vhost) -> Vec<Arc<HostedExchange>> {
    let mut exchanges = vhost.exchanges();
    sort_by(&mut exchanges, |left, right| left.name.cmp(&right.name));
    exchanges
}

#[derive(Clone, Copy)]
pub struct ExchangeAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl ExchangeAdmin<'_> {
    fn view(self, vhost: &Vhost, exchange: &HostedExchange) -> ExchangeView {
        let (messages_scheduled, half_messages) = exchange.held_counts();
        ExchangeView {
            declared: DeclaredExchange::new(vhost, exchange),
            policies: exchange.applied().into(),
            messages_scheduled,
            messages_delayed: messages_scheduled,
            half_messages,
            duplicates_dropped: exchange.duplicates.load(Relaxed),
            message_stats: self.admin.stats(&StatSubject::Hosted(exchange.id), &readings::exchange_flow(exchange)),
        }
    }

    pub fn list(self, vhost: Option<&str>) -> Result<Vec<ExchangeView>> {
        let mut views = Vec::new();
        for vhost in self.admin.visible_vhosts(vhost)? {
            views.extend(exchanges_of(&vhost).iter().map(|exchange| self.view(&vhost, exchange)));
        }
        Ok(views)
    }

    pub fn get(self, vhost: &str, name: &str) -> Result<ExchangeView> {
        let vhost = self.admin.visible_vhost(vhost)?;
        vhost.exchange(name).map(|exchange| self.view(&vhost, &exchange)).map_err(|_| Error::NotFound)
    }

    pub async fn declare(self, vhost: &str, name: &str, spec: ExchangeSpec) -> Result<DeclareOutcome> {
        let (_, authorizer) = self.admin.enter(vhost).map_err(vhost_missing)?;
        let created = authorizer.declare_exchange(spec.declaration(name)?)?;
        self.admin.sync().await?;
        Ok(DeclareOutcome::new(created))
    }

    pub async fn delete(self, vhost: &str, name: &str, if_unused: bool) -> Result<()> {
        let (vhost, _) = self.admin.usable_exchange(vhost, name, Permission::Configure)?;
        vhost.delete_exchange(name, if_unused)?;
        tracing::info!(exchange = name, vhost = &*vhost.name, by = self.admin.caller.name(), "exchange deleted");
        self.admin.sync().await
    }
}
