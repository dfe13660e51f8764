//! Dry runs of moving and getting messages, and of deciding about those that an exchange holds.

use super::{DryRun, EffectKind};
use crate::arguments::QueueType;
use crate::broker::access::Permission;
use crate::manage::admin::held::HeldMessageAdmin;
use crate::manage::admin::message_views::{AckMode, GetSpec, MAX_MESSAGES};
use crate::manage::admin::messages::MessageAdmin;
use crate::manage::admin::moves::{LeftReason, LeftView};
use crate::manage::admin::wording::{counted, duration, listed};
use crate::manage::admin::{CheckedMove, Decision, Error, ExchangeAction, Reception, Result, ScheduledChoice};
use crate::queue::dead_letter::Reason;
use crate::time::Millis;
use crate::vhost::{Forecaster, HostedQueue, MoveObstacle, MoveTarget, ReadAllowance};

/// Moved messages are at risk in a queue whose time to live is no longer than this.
const MAX_SHORT_TTL: Millis = Millis::new(10 * 60 * 1000);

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
            let Ok(target) = self.vhost.queue(queue) else { continue };
            let ttl = target.inspect(|queue| queue.settings().message_ttl);
            if let Some(ttl) = ttl.filter(|ttl| *ttl <= MAX_SHORT_TTL && target.kind() != QueueType::Stream) {
                let (messages, ttl) = (counted(*count, "moved message"), duration(ttl));
                let text =
                    format!("{messages}, which queue '{queue}' lets expire unless a consumer takes them within {ttl}");
                run.add(EffectKind::AtRisk, *count, text);
            }
        }
        if self.is_redrive() {
            for left in LeftView::all(&forecast.report.left) {
                let is_blocked = matches!(left.reason, LeftReason::QueueFull | LeftReason::WouldExpire);
                match is_blocked {
                    true => run.add(EffectKind::Warning, left.count, format!("It leaves {}", left.text)),
                    false => run.add(EffectKind::Stays, left.count, left.text),
                }
            }
        } else if let Some((queue, (obstacle, count))) = forecast.report.left.blocked.first_key_value() {
            let rest = counted(*count, "message");
            let text = match obstacle {
                MoveObstacle::Full => {
                    format!(
                        "It stops at the length limit of queue '{queue}', and leaves {rest}, unless consumers make room"
                    )
                }
                MoveObstacle::Expiry => {
                    format!(
                        "It leaves {rest}, because queue '{queue}' has a message TTL of 0 and delivers to no consumer"
                    )
                }
            };
            run.add(EffectKind::Warning, *count, text);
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
    pub async fn dry_run_get(self, vhost: &str, name: &str, spec: GetSpec) -> Result<DryRun> {
        let usable = self.admin.usable_queue(vhost, name, Permission::Read);
        let (vhost, queue) = usable.map_err(|error| error.or_missing("queue_not_found"))?;
        vhost.check_get(&queue)?;
        let mut run = DryRun::new(format!("Get messages from queue '{name}'"), Some(&vhost.name));
        let (ready, allowed, settings) =
            queue.inspect(|queue| (queue.ready, queue.allowance(), queue.settings().clone()));
        let taken = ready.part(allowed.min(spec.count.min(MAX_MESSAGES) as u64));
        let (count, messages) = (taken.count, counted(taken.count, "message"));
        // A group at its limit gives no more.
        run.estimated = count > 0 && settings.groups.is_some();
        let death = match (spec.ackmode, settings.delivery_limit) {
            (AckMode::AckRequeueFalse, _) => {
                run.add(EffectKind::Lost, count, format!("{messages}, which only the answer would have"));
                return Ok(run);
            }
            (AckMode::RejectRequeueFalse, _) => Some((Reason::Rejected, ", rejected")),
            (_, Some(0)) => Some((Reason::DeliveryLimit, ", past a delivery limit of 0")),
            _ => None,
        };
        if let Some((reason, which)) = death {
            let mut allowance = ReadAllowance::default();
            let fates = Forecaster::new(&vhost, &mut allowance).fates(&queue, &settings, reason, taken, true).await?;
            run.add_fates(which, &fates.counts, fates.is_estimate);
            return Ok(run);
        }
        let mut at_risk = 0;
        if settings.delivery_limit.is_some() && count > 0 {
            let first = vhost.peek(&queue, None, 0, count as usize).await?;
            at_risk = count.saturating_sub(first.iter().filter(|browsed| !browsed.redelivered).count() as u64);
        }
        run.add(
            EffectKind::AtRisk,
            at_risk,
            format!("{} that may have reached the delivery limit", counted(at_risk, "message")),
        );
        run.add(EffectKind::Stays, count - at_risk, format!("{}, requeued", counted(count - at_risk, "message")));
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
