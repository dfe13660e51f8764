//! The scheduled messages and half messages that an exchange holds.

use maud::{Markup, html};

use super::exchanges::has;
use crate::manage::admin::{Decision, Error, ExchangeView, Permission, Result};
use crate::manage::console::ui::forms::{self, Dialog, FormField};
use crate::manage::console::ui::message::{self, MessageEntry};
use crate::manage::console::ui::pagination::Pagination;
use crate::manage::console::ui::{self, Tone, format};
use crate::manage::console::visit::{ActionReply, Visit};
use crate::resource::ResourceKind;

/// A card for each kind of message that the exchange can hold.
pub fn cards(visit: &Visit, exchange: &ExchangeView) -> Result<Markup> {
    let schedules = has(exchange, "x-delayed-exchange") || &*exchange.declared.kind == "x-delayed-message";
    Ok(html! {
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
        let actions = html! {
            @match id {
                Some(id) if may_cancel => (forms::confirmed(
                    "Cancel delivery",
                    &visit.about("/exchange/cancel").with("id", id),
                    format!("This drops every scheduled message with the id {id}, which is then never delivered."),
                )),
                Some(_) => {}
                None => span.faint title="Only a message with a message id can be cancelled" { "no id" },
            }
        };
        let key = format!("{} {}", each.deliver_at, id.unwrap_or_default());
        let label = html! { (format::moment(visit, each.deliver_at)) @if let Some(id) = id { " · " (id) } };
        MessageEntry { key, label, is_open: false, actions, message: &each.message }
    });
    let advice = "A message published with the header x-delay or x-deliver-at waits here until it is due.";
    let by_id = Dialog::new("cancel", "Cancel by id", "Cancel delivery", visit.about("/exchange/cancel"))
        .warning("This drops every scheduled message with this id, which is then never delivered.");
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
let action = visit.about("/exchange/resolve").with("id", id);
        let actions = html! {
            @if may_decide {
                (Dialog::confirmation("Commit", action.clone().with("decision", "commit"))
                    .warning(format!("This routes the half message {id} to its queues. It cannot be called back."))
                    .render(html! {}))
                (forms::confirmed("Roll back", &action.with("decision", "rollback"), format!("This drops the half message {id}, for good.")))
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
        .warning("A commit routes the half message to its queues, and a rollback drops it. Neither can be undone.");
    let fields = html! {
        (FormField::new("id", "Transaction id").required().text())
        (FormField::new("decision", "Decision").choice(&["commit", "rollback"]))
    };
    let tools = html! { @if may_decide && total > 0 { (by_id.render(fields)) } };
    Ok(ui::card("half", "Half messages", tools, list(visit, &entries.collect::<Vec<_>>(), &pager, advice)))
}

pub async fn cancel(visit: &Visit) -> Result<ActionReply> {
    let (vhost, name) = visit.subject();
    let id = visit.field("id");
    visit.admin.held_messages().cancel_scheduled(vhost, name, &id).await?;
    Ok(ActionReply::new(format!("Cancelled {id}.")))
}

pub async fn resolve(visit: &Visit) -> Result<ActionReply> {
    let (vhost, name) = visit.subject();
    let id = visit.field("id");
    let (decision, verb) = match visit.field("decision").as_str() {
        "commit" => (Decision::Commit, "Committed"),
        "rollback" => (Decision::Rollback, "Rolled back"),
        _ => return Err(Error::invalid("The decision has to be commit or rollback.")),
    };
    visit.admin.held_messages().resolve_transaction(vhost, name, &id, decision).await?;
    Ok(ActionReply::new(format!("{verb} {id}.")))
}
