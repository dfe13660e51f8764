//! The scheduled messages and half messages that an exchange holds.

use maud::{Markup, html};

use super::exchanges::has;
use crate::manage::admin::{Decision, Error, ExchangeView, Permission, Resolution, Result, ScheduledChoice};
use crate::manage::console::ui::forms::{self, Dialog, FormField};
use crate::manage::console::ui::message::{self, MessageEntry};
use crate::manage::console::ui::pagination::Pagination;
use crate::manage::console::ui::{self, Tone, dry_run, format, icons};
use crate::manage::console::visit::{ActionReply, Visit};
use crate::resource::ResourceKind;

/// A card for each kind of message that the exchange can hold.
pub fn cards(visit: &Visit, exchange: &ExchangeView) -> Result<Markup> {
    let schedules = has(exchange, "x-delayed-exchange") || &*exchange.declared.kind == "x-delayed-message";
    let held = exchange.messages_scheduled + exchange.half_messages;
    let is_dead_end = held > 0 && visit.admin.held_messages().would_be_unroutable(visit.vhost(), visit.name())?;
    Ok(html! {
        @if is_dead_end {
            p #dead-end.banner.warning {
                (icons::ALERT)
                span { "This exchange has no binding, so the " (format::counted(held, "message")) " that it holds would be lost on release." }
            }
        }
        @if visit.may(Permission::Read, ResourceKind::Exchange) {
            @if schedules || exchange.messages_scheduled > 0 { (scheduled(visit, exchange.messages_scheduled)?) }
            @if has(exchange, "x-transaction-check-queue") || exchange.half_messages > 0 {
                (half_messages(visit, exchange.half_messages)?)
            }
        }
    })
}

fn list(visit: &Visit, entries: &[MessageEntry<'_>], pager: &Pagination, advice: &str) -> Markup {
    html! {
        @if entries.is_empty() {
            (ui::empty("None are held", advice))
        } @else {
            ol.messages { @for entry in entries { (entry.render(visit)) } }
            (pager.render())
        }
    }
}

fn scheduled(visit: &Visit, total: u64) -> Result<Markup> {
    let (vhost, name) = visit.subject();
    let pager = Pagination::new(visit, "scheduled_page".into(), message::PAGE_SIZE, total as usize);
    let held = visit.admin.held_messages().scheduled(vhost, name, &message::window(pager.offset()))?;
    let may_cancel = visit.may(Permission::Write, ResourceKind::Exchange);
    let entries = held.iter().map(|each| {
        let id = each.message.properties.get("message_id").and_then(|id| id.as_str());
        let action = visit.about("/exchange/cancel").with("key", &each.key);
        let which = id.map(|id| format!(" with the id {id}")).unwrap_or_default();
        let consequence = format!("This drops this one scheduled message{which}, which is then never delivered.");
        let actions = html! {
            @if may_cancel { (forms::previewed("Cancel delivery", action, "/exchange/cancel/preview", consequence)) }
        };
        let label = html! { (format::moment(visit, each.deliver_at)) @if let Some(id) = id { " · " (id) } };
        MessageEntry { key: each.key.clone(), label, is_open: false, actions, message: &each.message }
    });
    let advice = "A message published with the header x-delay or x-deliver-at waits here until it is due.";
    let by_id = Dialog::new("cancel", "Cancel by id", "Cancel delivery", visit.about("/exchange/cancel"))
        .warning("This drops every scheduled message with this id, which is then never delivered.")
        .preview(visit.about("/exchange/cancel/preview"));
    let tools = html! {
        @if may_cancel && total > 0 { (by_id.danger().render(FormField::new("id", "Message id").required().text())) }
    };
    Ok(ui::card("scheduled", "Scheduled messages", tools, list(visit, &entries.collect::<Vec<_>>(), &pager, advice)))
}

fn half_messages(visit: &Visit, total: u64) -> Result<Markup> {
    let (vhost, name) = visit.subject();
    let pager = Pagination::new(visit, "half_page".into(), message::PAGE_SIZE, total as usize);
    let held = visit.admin.held_messages().transactions(vhost, name, &message::window(pager.offset()))?;
    let may_decide = visit.may(Permission::Write, ResourceKind::Exchange);
    let entries = held.iter().map(|each| {
        let id = &each.id;
        let about = |path, decision| visit.about(path).with("id", id).with("decision", decision);
        let commit = Dialog::confirmation("Commit", about("/exchange/resolve", "commit"))
            .warning(format!("This routes the half message {id}. It cannot be called back."))
            .preview(about("/exchange/resolve/preview", "commit"));
        let dropping = format!("This drops the half message {id}, for good.");
        let actions = html! {
            @if may_decide {
                (commit.render(html! {}))
                (forms::previewed("Roll back", about("/exchange/resolve", "rollback"), "/exchange/resolve/preview", dropping))
            }
        };
        let label = html! {
            (id) " " span.faint { (format::counted(each.checks, "check")) }
            @if each.parked { " " (Tone::Warning.badge("parked")) }
        };
        MessageEntry { key: id.clone(), label, is_open: false, actions, message: &each.message }
    });
    let advice = "A message published with x-transaction = prepare waits here for its commit or rollback.";
    let by_id = Dialog::new("resolve", "Resolve by id", "Resolve", visit.about("/exchange/resolve"))
        .warning("A commit routes the half message to its queues, and a rollback drops it. Neither can be undone.")
        .preview(visit.about("/exchange/resolve/preview"));
    let fields = html! {
        (FormField::new("id", "Transaction id").required().text())
        (FormField::new("decision", "Decision").choice(&["commit", "rollback"]))
    };
    let tools = html! { @if may_decide && total > 0 { (by_id.render(fields)) } };
    Ok(ui::card("half", "Half messages", tools, list(visit, &entries.collect::<Vec<_>>(), &pager, advice)))
}

/// A row names its message by a key in the address, and the dialog's field gives an `id`.
fn choice<'a>(visit: &'a Visit, id: &'a str) -> ScheduledChoice<'a> {
    visit.query().filled("key").map_or(ScheduledChoice::MessageId(id), ScheduledChoice::Key)
}

fn not_held(error: Error) -> Error {
    match error {
        Error::NotFound => Error::Missing("The exchange does not hold this message, or no longer does.".into()),
        other => other,
    }
}

pub async fn preview_cancel(visit: &Visit) -> Result<Markup> {
    let run = visit.spawn_blocking(|visit| {
        visit.admin.held_messages().dry_run_cancel(visit.vhost(), visit.name(), choice(visit, &visit.field("id")))
    });
    Ok(dry_run::preview(&run.await.map_err(not_held)?))
}

pub async fn cancel(visit: &Visit) -> Result<ActionReply> {
    let (vhost, name) = visit.subject();
    let id = visit.field("id");
    let view = visit.admin.held_messages().cancel_scheduled(vhost, name, choice(visit, &id)).await.map_err(not_held)?;
    Ok(ActionReply::new(format!("Cancelled {}.", format::counted(view.cancelled, "scheduled message"))))
}

fn decision(visit: &Visit) -> Result<Decision> {
    match visit.field("decision").as_str() {
        "commit" => Ok(Decision::Commit),
        "rollback" => Ok(Decision::Rollback),
        _ => Err(Error::invalid("The decision has to be commit or rollback.")),
    }
}

pub async fn preview_resolve(visit: &Visit) -> Result<Markup> {
    let run = visit.spawn_blocking(|visit| {
        visit.admin.held_messages().dry_run_resolve(visit.vhost(), visit.name(), &visit.field("id"), decision(visit)?)
    });
    Ok(dry_run::preview(&run.await.map_err(not_held)?))
}

pub async fn resolve(visit: &Visit) -> Result<ActionReply> {
    let (vhost, name) = visit.subject();
    let id = visit.field("id");
    let view = visit.admin.held_messages().resolve_transaction(vhost, name, &id, decision(visit)?).await;
    Ok(match view.map_err(not_held)?.outcome {
        Resolution::Routed => ActionReply::new(format!("Committed {id}.")),
        Resolution::RolledBack => ActionReply::new(format!("Rolled back {id}.")),
        Resolution::Unroutable => ActionReply::warning(format!(
            "Committed {id}, but no binding matches it, so it reached no queue and is lost. It counts as unroutable."
        )),
    })
}
