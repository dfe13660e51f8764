//! The messages that an exchange holds: scheduled ones, and half messages.
//!
//! Looking at them takes read permission for the exchange. Cancelling, committing or rolling one
//! back takes write permission, as publishing it did.

use serde::{Deserialize, Serialize};

use super::message_views::{MessageView, MessageWindow};
use super::{Admin, Decision, Error, Result, fields};
use crate::broker::access::Permission;
use crate::time::WallTime;

#[derive(Debug, Serialize, Deserialize)]
pub struct ScheduledView {
    pub deliver_at: WallTime,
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

#[derive(Clone, Copy)]
pub struct HeldMessageAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl HeldMessageAdmin<'_> {
    /// Soonest first.
    pub fn scheduled(self, vhost: &str, exchange: &str, window: &MessageWindow) -> Result<Vec<ScheduledView>> {
        let (vhost, exchange) = self.admin.usable_exchange(vhost, exchange, Permission::Read)?;
        let held = vhost.scheduled(&exchange, window.offset, window.count())?;
        let (total, _) = exchange.held_counts();
        let views = held.iter().enumerate().map(|(index, (deliver_at, message))| ScheduledView {
            deliver_at: *deliver_at,
            message: window.view(message, index, total),
        });
        Ok(views.collect())
    }

    pub async fn cancel_scheduled(self, vhost: &str, exchange: &str, message_id: &str) -> Result<()> {
        let (vhost, exchange) = self.admin.usable_exchange(vhost, exchange, Permission::Write)?;
        let found = vhost.cancel_scheduled(&exchange, message_id.as_bytes())?;
        self.admin.sync().await?;
        if found { Ok(()) } else { Err(Error::NotFound) }
    }

    pub fn transactions(self, vhost: &str, exchange: &str, window: &MessageWindow) -> Result<Vec<HalfMessageView>> {
        let (vhost, exchange) = self.admin.usable_exchange(vhost, exchange, Permission::Read)?;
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

    pub async fn resolve_transaction(self, vhost: &str, exchange: &str, id: &str, decision: Decision) -> Result<()> {
        let (vhost, exchange) = self.admin.usable_exchange(vhost, exchange, Permission::Write)?;
        let found = vhost.resolve_transaction(&exchange, id.as_bytes(), decision)?;
        tracing::info!(
            id = &*crate::log::clip(id),
            ?decision,
            exchange = &*exchange.name,
            by = self.admin.caller.name(),
            found,
            "transaction resolved"
        );
        self.admin.sync().await?;
        if found { Ok(()) } else { Err(Error::NotFound) }
    }
}
