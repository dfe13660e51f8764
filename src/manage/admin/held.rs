//! The messages that an exchange holds: scheduled ones, and half messages.
//!
//! Looking at them takes read permission for the exchange. Cancelling, committing or rolling one
//! back takes write permission, as publishing it did.

use serde::{Deserialize, Serialize};

use super::message_views::{MessageView, MessageWindow};
use super::{Admin, Decision, Error, Resolution, Result, ScheduledChoice, fields};
use crate::broker::access::Permission;
use crate::time::WallTime;
use crate::vhost::ScheduledMessage;

#[derive(Debug, Serialize, Deserialize)]
pub struct ScheduledView {
    pub deliver_at: WallTime,
    /// Cancels this message alone.
    pub key: String,
    #[serde(flatten)]
    pub message: MessageView,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HalfMessageView {
    pub id: String,
    pub checks: u64,
    pub parked: bool,
    #[serde(flatten)]
    pub message: MessageView,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CancelledView {
    pub cancelled: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ResolvedView {
    pub outcome: Resolution,
}

#[derive(Clone, Copy)]
pub struct HeldMessageAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl HeldMessageAdmin<'_> {
    /// Soonest first.
    pub fn scheduled(self, vhost: &str, exchange: &str, window: &MessageWindow) -> Result<Vec<ScheduledView>> {
        let (vhost, exchange) = self.admin.usable_exchange(vhost, exchange, Permission::Read)?;
        self.admin.audit_read("read scheduled messages", &[("vhost", &vhost.name), ("exchange", &exchange.name)]);
        let held = vhost.scheduled(&exchange, window.offset, window.count())?;
        let (total, _) = exchange.held_counts();
        let views = held.iter().enumerate().map(|(index, each): (usize, &ScheduledMessage)| ScheduledView {
            deliver_at: each.time,
            key: each.key.clone(),
            message: window.view(&each.message, index, total),
        });
        Ok(views.collect())
    }

    pub async fn cancel_scheduled(
        self,
        vhost: &str,
        exchange: &str,
        choice: ScheduledChoice<'_>,
    ) -> Result<CancelledView> {
        let (vhost, exchange) = self.admin.usable_exchange(vhost, exchange, Permission::Write)?;
        let cancelled = vhost.cancel_scheduled(&exchange, choice)?;
        self.admin.sync().await?;
        if cancelled > 0 { Ok(CancelledView { cancelled }) } else { Err(Error::NotFound) }
    }

    /// Whether the exchange has neither a binding nor an alternate exchange, so that whatever it releases is lost.
    pub fn would_be_unroutable(self, vhost: &str, exchange: &str) -> Result<bool> {
        Ok(self.admin.visible_vhost(vhost)?.is_dead_end(exchange))
    }

    pub fn transactions(self, vhost: &str, exchange: &str, window: &MessageWindow) -> Result<Vec<HalfMessageView>> {
        let (vhost, exchange) = self.admin.usable_exchange(vhost, exchange, Permission::Read)?;
        self.admin.audit_read("read half messages", &[("vhost", &vhost.name), ("exchange", &exchange.name)]);
        let held = vhost.half_messages(&exchange, window.offset, window.count())?;
        let (_, total) = exchange.held_counts();
        let views = held.iter().enumerate().map(|(index, half)| HalfMessageView {
            id: fields::text(half.id()),
            checks: half.checks,
            parked: half.parked,
            message: window.view(&half.message, index, total),
        });
        Ok(views.collect())
    }

    pub async fn resolve_transaction(
        self,
        vhost: &str,
        exchange: &str,
        id: &str,
        decision: Decision,
    ) -> Result<ResolvedView> {
        let (vhost, exchange) = self.admin.usable_exchange(vhost, exchange, Permission::Write)?;
        let outcome = vhost.resolve_transaction(&exchange, id.as_bytes(), decision)?;
        tracing::info!(
            id = &*crate::log::clip(id),
            ?decision,
            exchange = &*exchange.name,
            by = self.admin.caller.name(),
            found = outcome.is_some(),
            "transaction resolved"
        );
        self.admin.sync().await?;
        Ok(ResolvedView { outcome: outcome.ok_or(Error::NotFound)? })
    }
}
