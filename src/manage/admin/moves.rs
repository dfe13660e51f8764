//! Moving ready messages to another queue, or back to the queues that they died in.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::dead_letters::parse_group_id;
use super::messages::MessageAdmin;
use super::wording::counted;
use super::{Admin, Error, ErrorView, Result, error_text, input, messages};
use crate::audit::AuditRecord;
use crate::auth::Authorizer;
use crate::broker::access::Permission;
use crate::protocol::amqp091::codec::ProtocolError;
use crate::resource::ResourceKind;
use crate::vhost::{HostedQueue, LeftBehind, MoveObstacle, MoveReport, MoveSelection, MoveTarget, Vhost, VhostError};

/// The most queues that take no more which an answer names.
const MAX_NAMED_BLOCKED: usize = 20;

/// Which messages to move. A misspelt field is refused, since leaving it out would move them all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    pub filter: Option<String>,
    /// The id of a group of dead letters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(deserialize_with = "input::optional_integer")]
    pub count: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MoveSpec {
    pub to_queue: String,
    pub filter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(default, deserialize_with = "input::optional_integer")]
    pub count: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeftReason {
    NeverDied,
    QueueDeleted,
    QueueFull,
    WouldExpire,
}

/// Selected messages that a redrive left where they were, for one reason.
#[derive(Debug, Serialize, Deserialize)]
pub struct LeftView {
    pub reason: LeftReason,
    /// The queue that they died in, unless there are too many to name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    pub count: u64,
    pub text: String,
}

impl LeftView {
    pub(super) fn all(left: &LeftBehind) -> Vec<Self> {
        let view = |reason, queue: Option<&String>, count, why: &str| Self {
            reason,
            queue: queue.cloned(),
            count,
            text: format!("{} that {why}", counted(count, "message")),
        };
        let orphans = left.orphans.iter().map(|(queue, count)| {
            view(
                LeftReason::QueueDeleted,
                Some(queue),
                *count,
                &format!("died in queue '{queue}', which no longer exists"),
            )
        });
        let blocked = left.blocked.iter().take(MAX_NAMED_BLOCKED).map(|(queue, (obstacle, count))| {
            let (reason, why) = match obstacle {
                MoveObstacle::Full => (LeftReason::QueueFull, "is at its length limit"),
                MoveObstacle::Expiry => (LeftReason::WouldExpire, "has a message TTL of 0 and delivers to no consumer"),
            };
            view(reason, Some(&queue.to_string()), *count, &format!("died in queue '{queue}', which {why}"))
        });
        let other_blocked = left.blocked.values().skip(MAX_NAMED_BLOCKED).map(|(_, count)| count).sum();
        let others = [
            view(LeftReason::QueueFull, None, other_blocked, "died in other queues that take no more"),
            view(LeftReason::QueueDeleted, None, left.other_orphans, "died in other queues that no longer exist"),
            view(LeftReason::NeverDied, None, left.never_died, "never died"),
        ];
        blocked.chain(orphans).chain(others).filter(|view| view.count > 0).collect()
    }
}

/// What a move or a redrive has done.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct MoveView {
    pub moved: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left: Vec<LeftView>,
    /// The queue whose length limit stopped it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub full_queue: Option<Arc<str>>,
    /// The queue that stopped it because messages would expire there at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expiring_queue: Option<Arc<str>>,
    /// Only in an answer that reports its progress. It is true in the last line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub done: Option<bool>,
    /// Why it stopped early, for an answer of the HTTP API.
    #[serde(flatten)]
    pub failure: Option<ErrorView>,
}

/// A move that has been checked, and not yet begun.
pub struct CheckedMove {
    admin: Admin,
    pub(super) vhost: Arc<Vhost>,
    authorizer: Authorizer,
    /// The caller may write to the default exchange, which reaches every queue.
    may_write_anywhere: bool,
    pub(super) source: Arc<HostedQueue>,
    /// `None` for a redrive.
    pub(super) target: Option<Arc<HostedQueue>>,
    pub(super) selection: MoveSelection,
}

impl CheckedMove {
    pub fn is_redrive(&self) -> bool {
        self.target.is_none()
    }

    pub(super) fn check_target(&self, target: &HostedQueue) -> Result<(), Box<VhostError>> {
        if self.may_write_anywhere {
            Ok(())
        } else {
            self.authorizer.check(Permission::Write, ResourceKind::Queue, &target.name)
        }
    }

    /// Returns what was done, and whether that was all. `progress` follows the number that are moved and synced.
    pub async fn run(self, progress: watch::Sender<u64>) -> (MoveView, Result<()>) {
        let check = |target: &HostedQueue| self.check_target(target);
        let target = self.target.clone().map_or(MoveTarget::LastDeath(&check), MoveTarget::Queue);
        let mut report = MoveReport::default();
        let tell = |moved| {
            progress.send_replace(moved);
        };
        let result = self.vhost.move_messages(&self.source, target, &self.selection, &mut report, tell).await;
        let moved = *progress.borrow();
        let to = self.target.as_ref().map(|target| &*target.name);
        let details =
            [("vhost", &*self.vhost.name), ("queue", &self.source.name), ("to_queue", to.unwrap_or_default())];
        let record = AuditRecord::action(self.admin.caller.actor(), "move messages");
        let record = details
            .iter()
            .fold(record, |record, (name, value)| record.with(name, value))
            .with("moved", &moved.to_string());
        self.admin.broker().audit.record(match &result {
            Ok(()) => record,
            Err(error) => record.failed(&error.to_string()),
        });
        let result = result.map_err(|error| {
            let plain = error_text::of_vhost_error(&error);
            let error = ProtocolError::from(error);
            Error::from(error.code.because(format!("{}; {moved} messages had been moved", error.text))).explained(plain)
        });
        let mut view = MoveView { moved, left: LeftView::all(&report.left), ..MoveView::default() };
        match report.stopped_at {
            Some((queue, MoveObstacle::Full)) => view.full_queue = Some(queue),
            Some((queue, MoveObstacle::Expiry)) => view.expiring_queue = Some(queue),
            None => {}
        }
        (view, result)
    }
}

impl MessageAdmin<'_> {
    pub fn plan_redrive(self, vhost: &str, queue: &str, selection: Selection) -> Result<CheckedMove> {
        let plan = self.plan(vhost, queue, selection)?;
        // A redrive cannot stop at each queue for a backend's answer.
        if plan.authorizer.principal().asks_backend() {
            plan.authorizer.check(Permission::Write, ResourceKind::Exchange, "")?;
        }
        Ok(plan)
    }

    fn plan(self, vhost: &str, queue: &str, selection: Selection) -> Result<CheckedMove> {
        let (vhost, source) = self.admin.usable_queue(vhost, queue, Permission::Read)?;
        let (_, authorizer) = self.admin.enter(&vhost.name)?;
        let may_write_anywhere = match authorizer.check(Permission::Write, ResourceKind::Exchange, "") {
            Err(error) if error.is_undecided() => return Err(Error::Undecided),
            checked => checked.is_ok(),
        };
        Ok(CheckedMove {
            admin: self.admin.clone(),
            may_write_anywhere,
            vhost,
            authorizer,
            source,
            target: None,
            selection: MoveSelection {
                filter: messages::filter(selection.filter.as_deref())?,
                group: selection.group.as_deref().map(parse_group_id).transpose()?,
                limit: selection.count.unwrap_or(u64::MAX),
            },
        })
    }

    pub fn plan_move(self, vhost: &str, queue: &str, spec: MoveSpec) -> Result<CheckedMove> {
        let plan = self.plan(vhost, queue, Selection { filter: spec.filter, group: spec.group, count: spec.count })?;
        let target = plan.vhost.queue(&spec.to_queue)?;
        plan.check_target(&target)?;
        if target.id == plan.source.id {
            return Err(Error::invalid("to_queue is the queue that the messages are in"));
        }
        Ok(CheckedMove { target: Some(target), ..plan })
    }
}
