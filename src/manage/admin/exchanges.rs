//! Exchanges: their views, and declaring and deleting them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::caller::vhost_missing;
use super::figures::{self, StatSubject};
use super::input::{self, Object};
use super::policies::AppliedView;
use super::queues::AppliedFields;
use super::stats::Stats;
use super::{Admin, Error, Named, Outcome, Result, fields};
use crate::broker::access::Permission;
use crate::resource::ResourceKind;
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
pub struct Declared {
    pub name: Arc<str>,
    pub vhost: Arc<str>,
    #[serde(rename = "type")]
    pub kind: Box<str>,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Object,
}

impl Declared {
    pub(super) fn new(vhost: &Vhost, exchange: &ExchangeDeclaration) -> Self {
        let ExchangeDeclaration { name, type_name: kind, durable, auto_delete, internal, arguments } = exchange.clone();
        let arguments = fields::from_table(arguments.view());
        Self { name, vhost: vhost.name.clone(), kind, durable, auto_delete, internal, arguments }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ExchangeView {
    #[serde(flatten)]
    pub declared: Declared,
    #[serde(flatten, deserialize_with = "AppliedFields::deserialize")]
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
    exchanges.sort_unstable_by(|left, right| left.name.cmp(&right.name));
    exchanges
}

impl Admin {
    fn view_exchange(&self, vhost: &Vhost, exchange: &HostedExchange) -> ExchangeView {
        let (messages_scheduled, half_messages) = exchange.held_counts();
        ExchangeView {
            declared: Declared::new(vhost, exchange),
            policies: exchange.applied().into(),
            messages_scheduled,
            messages_delayed: messages_scheduled,
            half_messages,
            duplicates_dropped: exchange.duplicates.load(Relaxed),
            message_stats: self.figures(&StatSubject::Hosted(exchange.id), &figures::exchange_flow(exchange)),
        }
    }

    pub fn exchanges(&self, vhost: Option<&str>) -> Result<Vec<ExchangeView>> {
        let views =
            |vhost: Arc<Vhost>| exchanges_of(&vhost).into_iter().map(move |each| self.view_exchange(&vhost, &each));
        Ok(self.visible_vhosts(vhost)?.into_iter().flat_map(views).collect())
    }

    pub fn exchange(&self, vhost: &str, name: &str) -> Result<ExchangeView> {
        let vhost = self.visible_vhost(vhost)?;
        vhost.exchange(name).map(|exchange| self.view_exchange(&vhost, &exchange)).map_err(|_| Error::NotFound)
    }

    pub async fn declare_exchange(&self, vhost: &str, name: &str, spec: ExchangeSpec) -> Result<Outcome> {
        let (_, authorizer) = self.enter(vhost).map_err(vhost_missing)?;
        let created = authorizer.declare_exchange(spec.declaration(name)?)?;
        self.synced(Outcome::new(created)).await
    }

    /// An exchange that the caller has `permission` for.
    pub(super) fn usable_exchange(
        &self,
        vhost: &str,
        name: &str,
        permission: Permission,
    ) -> Result<(Arc<Vhost>, Arc<HostedExchange>)> {
        let (vhost, authorizer) = self.enter(vhost)?;
        let exchange = vhost.exchange(name).map_err(|_| Error::NotFound)?;
        authorizer.check(permission, ResourceKind::Exchange, name)?;
        Ok((vhost, exchange))
    }

    pub async fn delete_exchange(&self, vhost: &str, name: &str, if_unused: bool) -> Result<()> {
        let (vhost, _) = self.usable_exchange(vhost, name, Permission::Configure)?;
        vhost.delete_exchange(name, if_unused)?;
        tracing::info!(exchange = name, vhost = &*vhost.name, by = self.caller.name(), "exchange deleted");
        self.synced(()).await
    }
}
