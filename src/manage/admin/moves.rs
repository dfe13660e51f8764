//! Moving ready messages to another queue, or back to the queues that they died in.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::messages::MessageAdmin;
use super::{Error, Result, input, messages};
use crate::auth::Authorizer;
use crate::broker::access::Permission;
use crate::protocol::amqp091::codec::ProtocolError;
use crate::resource::ResourceKind;
use crate::selector::Filter;
use crate::vhost::{HostedQueue, MoveTarget, Vhost, VhostError};

/// Which messages to move. A misspelt field is refused, since leaving it out would move them all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    pub filter: Option<String>,
    #[serde(deserialize_with = "input::optional_integer")]
    pub count: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MoveSpec {
    pub to_queue: String,
    pub filter: Option<String>,
    #[serde(default, deserialize_with = "input::optional_integer")]
    pub count: Option<u64>,
}

/// A move that has been checked, and not yet begun.
pub struct CheckedMove {
    by: String,
    vhost: Arc<Vhost>,
    authorizer: Authorizer,
    source: Arc<HostedQueue>,
    /// `None` for a redrive.
    target: Option<Arc<HostedQueue>>,
    filter: Option<Filter>,
    limit: u64,
}

impl CheckedMove {
    /// It takes write permission for the queue, or for the default exchange, which reaches every queue.
    fn check_target(&self, target: &HostedQueue) -> Result<(), Box<VhostError>> {
        let check = |kind, name| self.authorizer.check(Permission::Write, kind, name);
        check(ResourceKind::Exchange, "").or_else(|_| check(ResourceKind::Queue, &target.name))
    }

    /// Returns how many messages were moved. `progress` follows the number that are moved and synced.
    pub async fn run(self, progress: watch::Sender<u64>) -> Result<u64> {
        let check = |target: &HostedQueue| self.check_target(target);
        let target = self.target.clone().map_or(MoveTarget::LastDeath(&check), MoveTarget::Queue);
        let report = |moved| {
            progress.send_replace(moved);
        };
        let result = self.vhost.move_messages(&self.source, target, self.filter.as_ref(), self.limit, report).await;
        let moved = *progress.borrow();
        let to = self.target.as_ref().map(|target| &*target.name);
        tracing::info!(
            queue = &*self.source.name,
            vhost = &*self.vhost.name,
            to,
            by = self.by,
            moved,
            "messages moved"
        );
        let result = result.map_err(ProtocolError::from);
        result.map_err(|error| error.code.because(format!("{}; {moved} messages had been moved", error.text)).into())
    }
}

impl MessageAdmin<'_> {
    pub fn plan_redrive(self, vhost: &str, queue: &str, selection: Selection) -> Result<CheckedMove> {
        let (vhost, source) = self.admin.usable_queue(vhost, queue, Permission::Read)?;
        let (_, authorizer) = self.admin.enter(&vhost.name)?;
        Ok(CheckedMove {
            by: self.admin.caller.name().into(),
            vhost,
            authorizer,
            source,
            target: None,
            filter: messages::filter(selection.filter.as_deref())?,
            limit: selection.count.unwrap_or(u64::MAX),
        })
    }

    pub fn plan_move(self, vhost: &str, queue: &str, spec: MoveSpec) -> Result<CheckedMove> {
        let plan = self.plan_redrive(vhost, queue, Selection { filter: spec.filter, count: spec.count })?;
        let target = plan.vhost.queue(&spec.to_queue)?;
        plan.check_target(&target)?;
        if target.id == plan.source.id {
            return Err(Error::invalid("to_queue is the queue that the messages are in"));
        }
        Ok(CheckedMove { target: Some(target), ..plan })
    }
}
