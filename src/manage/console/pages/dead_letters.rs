//! A queue's dead letters, grouped by why they died. Each group can be redriven alone.

use maud::{Markup, html};

use super::moves;
use crate::manage::admin::{DeadLettersView, DeathGroupView, QueueView, Result, Statistic};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self, Tone, format, message};
use crate::manage::console::visit::Visit;

/// How many messages, and bytes of their bodies, are read to see whether a queue has dead letters at all.
const MAX_GLANCE: (u64, u64) = (10_000, 4 << 20);
/// How many are then grouped, unless the user asks for all.
const MAX_GROUPED: (u64, u64) = (100_000, 64 << 20);
/// A longer reason for rejecting is shown in full only when it is opened.
const MAX_REASON_SHOWN: usize = 160;

async fn read(visit: &Visit, queue: &QueueView) -> Result<DeadLettersView> {
    let (vhost, name) = visit.subject();
    let messages = visit.admin.messages();
    if visit.query().has("group_all") {
        return messages.dead_letters(vhost, name, None).await;
    }
    let average = queue.contents.message_bytes_ready / queue.depths.value(Statistic::MessagesReady).max(1);
    let within = |(count, bytes): (u64, u64)| Some((bytes / average.max(1)).clamp(1, count));
    let glance = messages.dead_letters(vhost, name, within(MAX_GLANCE)).await?;
    if glance.groups.is_empty() || glance.unread == 0 {
        return Ok(glance);
    }
    messages.dead_letters(vhost, name, within(MAX_GROUPED)).await
}

fn reason(group: &DeathGroupView) -> Markup {
    html! {
        (Tone::Bad.badge(message::death_label(&group.reason)))
        @match &group.reject_reason {
            Some(text) if text.chars().count() > MAX_REASON_SHOWN => {
                details.reject-reason { summary { (format::shorten(text, MAX_REASON_SHOWN)) } (text) }
            }
            Some(text) => div.reject-reason { (text) },
            None => {}
        }
    }
}

fn count_all(visit: &Visit) -> Markup {
    html! { a href=(visit.url.clone().with("group_all", "on")) data-swap { "Count all" } }
}

fn remarks(visit: &Visit, view: &DeadLettersView) -> Markup {
    html! {
        @if view.other_dead_letters > 0 {
            "Smaller groups, which a search does not cover, hold "
            (format::counted(view.other_dead_letters, "more dead letter")) ". "
        }
        @if view.never_died > 0 { (format::counted(view.never_died, "message")) " never died. " }
        @if view.unread > 0 {
            "The counts leave out the last " (format::counted(view.unread, "message")) ", but a redrive does not. "
            (count_all(visit))
        }
    }
}

/// There is no card if the queue is known to have no dead letters, unless the user has asked for a count.
pub async fn card(visit: &Visit, queue: &QueueView) -> Result<Markup> {
    let view = read(visit, queue).await?;
    if view.groups.is_empty() {
        if view.unread == 0 && !visit.query().has("group_all") {
            return Ok(html! {});
        }
        let read = format::counted(view.never_died, "message");
        let content = html! {
            p.remarks {
                @if view.unread > 0 { "There is no dead letter among the first " (read) ". " (count_all(visit)) }
                @else { "There is no dead letter among the " (read) "." }
            }
        };
        return Ok(ui::card("dead-letters", "Dead letters by reason", html! {}, content));
    }
    let died_in = |group: &DeathGroupView| match group.queue_exists {
        true => ui::queue_link(&queue.vhost, &group.queue),
        false => html! { span.name { (group.queue) } " " (Tone::Warning.badge("deleted")) },
    };
    let may_move = moves::is_offered(visit, queue);
    let table = HtmlTable::new(visit, "group", &view.groups, |group: &DeathGroupView| group.id.clone())
        .part("groups_")
        .searched_by(|group| {
            [&*group.reason, &group.queue, group.reject_reason.as_deref().unwrap_or_default()].join("\n")
        })
        .column("Reason", reason)
        .column("Died in", died_in)
        .count("Messages", |group| group.count)
        .actions(|group| html! { @if may_move { (moves::group_dialog(visit, group)) } });
    let remarks = remarks(visit, &view);
    let content = html! { (table.render(html! {})) @if !remarks.0.is_empty() { p.remarks { (remarks) } } };
    Ok(ui::card("dead-letters", "Dead letters by reason", html! {}, content))
}
