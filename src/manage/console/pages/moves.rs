//! Moving a queue's messages to another queue, and redriving its dead letters.

use maud::{Markup, html};
use tokio::sync::watch;

use crate::manage::admin::{
    CheckedMove, DeathGroupView, MoveSpec, Permission, QueueType, QueueView, Result, Selection, Statistic,
};
use crate::manage::console::ui::forms::{self, Dialog, FormField};
use crate::manage::console::ui::{dry_run, format, message};
use crate::manage::console::url::Url;
use crate::manage::console::visit::{ActionReply, Visit};

/// How much of a reason for rejecting a dialog repeats.
const MAX_REASON_SHOWN: usize = 160;

pub fn is_offered(visit: &Visit, queue: &QueueView) -> bool {
    queue.kind != QueueType::Stream && visit.admin.may_some(&queue.vhost, Permission::Write)
}

fn limit_field() -> Markup {
    FormField::new("count", "At most").hint("Leave this empty to take them all.").text()
}

fn target_field() -> Markup {
    FormField::new("to_queue", "To queue").suggesting("queue-names").required().text()
}

/// Each starts with the text of the card's selector field, whether or not that has been applied.
pub fn dialogs(visit: &Visit, queue: &QueueView, has_dead_letters: bool) -> Markup {
    let selection = html! {
        (FormField::new("filter", "Only those that match").hint("Leave this empty for every ready message.").text())
        (limit_field())
    };
    let moving = Dialog::new("move", "Move", "Move messages", visit.about("/queue/move"))
        .preview(visit.about("/queue/move/preview"))
        .takes("filter");
    let redrive = Dialog::new("redrive", "Redrive", "Redrive messages", visit.about("/queue/redrive"))
        .warning("Each dead letter goes back to the queue that it last died in.")
        .preview(visit.about("/queue/redrive/preview"))
        .takes("filter");
    html! {
        @if is_offered(visit, queue) && queue.depths.value(Statistic::MessagesReady) > 0 {
            (moving.render(html! { (target_field()) (selection) }))
            (if has_dead_letters { redrive.primary() } else { redrive }.render(selection.clone()))
        }
    }
}

/// A group whose queue has been deleted has nowhere to go back to, so it can be moved instead.
pub fn group_dialog(visit: &Visit, group: &DeathGroupView) -> Markup {
    let about = |path| -> Url { visit.about(path).with("group", &group.id) };
    let which = html! {
        "Only the dead letters from the queue " (group.queue) " with the reason " strong { (message::death_label(&group.reason)) }
        @if let Some(text) = &group.reject_reason { ": " (format::shorten(text, MAX_REASON_SHOWN)) }
    };
    if group.queue_exists {
        Dialog::new(&group.id, "Redrive group", "Redrive messages", about("/queue/redrive"))
            .warning(which)
            .preview(about("/queue/redrive/preview"))
            .render(limit_field())
    } else {
        Dialog::new(&group.id, "Move group", "Move messages", about("/queue/move"))
            .warning(which)
            .preview(about("/queue/move/preview"))
            .render(html! { (target_field()) (limit_field()) })
    }
}

fn selection(visit: &Visit) -> Result<Selection> {
    let form = visit.form();
    Ok(Selection {
        filter: form.filled("filter").map(String::from),
        group: visit.query().filled("group").map(String::from),
        count: forms::read_number(&form, "count", "At most")?,
    })
}

fn plan_move(visit: &Visit) -> Result<CheckedMove> {
    let Selection { filter, group, count } = selection(visit)?;
    let spec = MoveSpec { to_queue: visit.form().trimmed("to_queue").into(), filter, group, count };
    visit.admin.messages().plan_move(visit.vhost(), visit.name(), spec)
}

fn plan_redrive(visit: &Visit) -> Result<CheckedMove> {
    visit.admin.messages().plan_redrive(visit.vhost(), visit.name(), selection(visit)?)
}

/// `done` words what happened to a number of messages.
async fn run(visit: &Visit, plan: CheckedMove, done: impl FnOnce(String) -> String) -> Result<ActionReply> {
    let is_redrive = plan.is_redrive();
    let (view, result) = plan.run(watch::Sender::new(0)).await;
    let full = view.full_queue.as_ref().map(|queue| format!("It stopped at the length limit of the queue {queue}."));
    let expiring = view.expiring_queue.as_ref().map(|queue| {
        format!("It stopped because the queue {queue} has a message TTL of 0 and delivers to no consumer.")
    });
    let stop = match (result, full.or(expiring)) {
        (Ok(()), _) => None,
        // A redrive goes on with its other queues, and lists what it left.
        (Err(_), Some(_)) if is_redrive => None,
        (Err(_), Some(why)) => Some(format!("{why} The rest stay in {}.", visit.name())),
        (Err(error), None) if view.moved > 0 => Some(format!("It stopped early: {}", error.plain())),
        (Err(error), None) => return Err(error),
    };
    let is_idle = view.moved == 0 && stop.is_none() && view.left.is_empty();
    Ok(ActionReply::new(done(format::counted(view.moved, "message")))
        .warn(stop)
        .warn(view.left.iter().map(|left| format!("Left {}.", left.text)))
        .warn(is_idle.then_some("No ready message was selected.")))
}

pub async fn preview_move(visit: &Visit) -> Result<Markup> {
    Ok(dry_run::preview(&plan_move(visit)?.dry_run().await?))
}

pub async fn move_messages(visit: &Visit) -> Result<ActionReply> {
    run(visit, plan_move(visit)?, |messages| format!("Moved {messages} to {}.", visit.form().trimmed("to_queue"))).await
}

pub async fn preview_redrive(visit: &Visit) -> Result<Markup> {
    Ok(dry_run::preview(&plan_redrive(visit)?.dry_run().await?))
}

pub async fn redrive(visit: &Visit) -> Result<ActionReply> {
    run(visit, plan_redrive(visit)?, |messages| format!("Redrove {messages}.")).await
}
