//! Dry runs of moving and getting messages, and of deciding about those that an exchange holds.

use super::{DryRun, EffectKind};
use crate::broker::access::Permission;
use crate::manage::admin::held::HeldMessageAdmin;
use crate::manage::admin::message_views::{AckMode, GetSpec, MAX_MESSAGES};
use crate::manage::admin::messages::MessageAdmin;
use crate::manage::admin::moves::LeftView;
use crate::manage::admin::wording::{counted, listed};
use crate::manage::admin::{CheckedMove, Decision, Error, ExchangeAction, Reception, Result, ScheduledChoice};
use crate::vhost::{HostedQueue, MoveTarget};

impl CheckedMove {
    pub async fn dry_run(self) -> Result<DryRun> {
        let check = |target: &HostedQueue| self.check_target(target);
        let target = self.target.clone().map_or(MoveTarget::LastDeath(&check), MoveTarget::Queue);
        let forecast = self.vhost.forecast_move(&self.source, target, &self.selection).await?;
        let source = &self.source.name;
        let operation = match &self.target {
            Some(target) => format!("Move messages from queue '{source}' to queue '{}'", target.name),
            None => format!("Redrive the dead letters of queue '{source}'"),
        };
        let mut run = DryRun::new(operation, Some(&self.vhost.name));
        for (queue, count) in &forecast.targets {
            run.add(EffectKind::Moved, *count, format!("{} to queue '{queue}'", counted(*count, "message")));
        }
        if let Some(queue) = &forecast.report.full_queue {
            let rest = counted(forecast.without_room, "message");
            let text = format!(
                "It stops at the length limit of queue '{queue}', and leaves {rest}, unless consumers make room"
            );
            run.add(EffectKind::Warning, forecast.without_room, text);
        }
        for left in LeftView::all(&forecast.report.left) {
            run.add(EffectKind::Stays, left.count, left.text);
        }
        if forecast.is_cut_short {
            run.estimated = true;
            run.note(
                EffectKind::Warning,
                "The queue is too long to read here, so more messages may be moved than this says",
            );
        } else if run.effects.is_empty() {
            run.note(EffectKind::Warning, "No ready message is selected");
        }
        Ok(run)
    }
}

impl MessageAdmin<'_> {
    pub fn dry_run_get(self, vhost: &str, name: &str, spec: &GetSpec) -> Result<DryRun> {
        let usable = self.admin.usable_queue(vhost, name, Permission::Read);
        let (vhost, queue) = usable.map_err(|error| error.or_missing("queue_not_found"))?;
        vhost.check_get(&queue)?;
        let mut run = DryRun::new(format!("Get messages from queue '{name}'"), Some(&vhost.name));
        let (available, settings) =
            queue.inspect(|queue| (queue.ready.count.min(queue.allowance()), queue.settings().clone()));
        let count = available.min(spec.count.min(MAX_MESSAGES) as u64);
        let messages = counted(count, "message");
        let target = settings.dead_letter.as_ref().filter(|target| vhost.exchange(&target.exchange).is_ok());
        let (kind, text) = match (spec.ackmode, target) {
            (AckMode::AckRequeueFalse, _) => {
                (EffectKind::Lost, format!("{messages}, which only the answer would have"))
            }
            (AckMode::RejectRequeueFalse, None) => {
                (EffectKind::Lost, format!("{messages}, with no dead-letter exchange"))
            }
            (AckMode::RejectRequeueFalse, Some(target)) => {
                (EffectKind::DeadLettered, format!("{messages}, to exchange '{}'", target.exchange))
            }
            _ if settings.delivery_limit.is_some() => {
                (EffectKind::Stays, format!("{messages}, requeued, except any that has reached the delivery limit"))
            }
            _ => (EffectKind::Stays, format!("{messages}, requeued")),
        };
        // A group at its limit gives no more.
        run.estimated = count > 0 && settings.groups.is_some();
        run.add(kind, count, text);
        Ok(run)
    }
}

impl HeldMessageAdmin<'_> {
    pub fn dry_run_cancel(self, vhost: &str, exchange: &str, choice: ScheduledChoice<'_>) -> Result<DryRun> {
        let (vhost, hosted) = self.admin.usable_exchange(vhost, exchange, Permission::Write)?;
        let count = vhost.count_scheduled(&hosted, choice)?;
        if count == 0 {
            return Err(Error::NotFound);
        }
        let which = match choice {
            ScheduledChoice::MessageId(id) => format!("every scheduled message with the id '{id}'"),
            ScheduledChoice::Key(_) => "one scheduled message".into(),
        };
        let mut run = DryRun::new(format!("Cancel {which} of exchange '{exchange}'"), Some(&vhost.name));
        run.add(EffectKind::Lost, count, counted(count, "scheduled message"));
        Ok(run)
    }

    pub fn dry_run_resolve(self, vhost: &str, exchange: &str, id: &str, decision: Decision) -> Result<DryRun> {
        let (vhost, hosted) = self.admin.usable_exchange(vhost, exchange, Permission::Write)?;
        let message = vhost.as_committed(&hosted, id.as_bytes())?.ok_or(Error::NotFound)?;
        let verb = if decision == Decision::Commit { "Commit" } else { "Roll back" };
        let mut run = DryRun::new(format!("{verb} half message '{id}' of exchange '{exchange}'"), Some(&vhost.name));
        if decision == Decision::Rollback {
            run.note(EffectKind::Lost, "1 half message");
            return Ok(run);
        }
        let report = vhost.explain(&message)?.report;
        // A committed message is never refused, since its publisher has had a confirm.
        let takers =
            report.queues.iter().filter(|queue| queue.outcome.is_kept() || queue.outcome == Reception::Refused);
        let takers: Vec<_> = takers.map(|queue| format!("'{}'", queue.name)).collect();
        let is_duplicate = report.exchanges.iter().any(|exchange| exchange.action == ExchangeAction::Duplicate);
        if !takers.is_empty() {
            let queues = counted(takers.len() as u64, "queue");
            run.note(EffectKind::Moved, format!("1 half message, to {queues}: {}", listed(takers.into_iter())));
        } else if is_duplicate {
            run.note(EffectKind::Lost, "1 half message, which an exchange drops as a duplicate");
        } else if report.queues.is_empty() {
            run.note(EffectKind::Lost, "1 half message, which no binding routes to a queue");
        } else {
            run.note(EffectKind::Lost, "1 half message, which none of the queues that it reaches would keep");
        }
        for queue in report.queues.iter().filter(|queue| queue.outcome == Reception::Displacing) {
            run.note(EffectKind::Warning, format!("Queue '{}' is full, so older messages leave it", queue.name));
        }
        Ok(run)
    }
}
