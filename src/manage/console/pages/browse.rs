//! A queue's messages, read without taking them, and moving those that a selector matches.

use maud::{Markup, html};
use tokio::sync::watch;

use super::problem;
use crate::manage::admin::{
    MessageView, MessageWindow, MoveSpec, Permission, QueueType, QueueView, Result, Selection, Statistic,
};
use crate::manage::console::ui::forms::{self, Dialog, FormField};
use crate::manage::console::ui::message::{self, MessageEntry};
use crate::manage::console::ui::pagination::Pagination;
use crate::manage::console::ui::{self, format};
use crate::manage::console::visit::{ActionReply, Visit};
use crate::resource::ResourceKind;
use crate::time::WallTime;

/// Counting stops here, so that a wide selector need not read a whole backlog.
const MAX_MATCHES: u64 = 10_000;

struct MessagePage {
    messages: Vec<MessageView>,
    pager: Pagination,
    /// How many there are, in words.
    tally: String,
}

fn selector(visit: &Visit) -> Option<&str> {
    Some(visit.query().get("filter").trim()).filter(|text| !text.is_empty())
}

async fn read(visit: &Visit, queue: &QueueView) -> Result<MessagePage> {
    let (vhost, name) = visit.subject();
    let filter = selector(visit);
    let (total, noun) = match filter {
        Some(text) => (visit.admin.messages().count_matches(vhost, name, text, MAX_MATCHES).await?, "matching message"),
        None => (queue.depths.value(Statistic::MessagesReady), "ready message"),
    };
    let pager = Pagination::new(visit, "page".into(), message::PAGE_SIZE, total as usize);
    let window = MessageWindow { filter: filter.map(String::from), ..message::window(pager.offset()) };
    let messages = if total == 0 { Vec::new() } else { visit.admin.messages().peek(vhost, name, window).await? };
    let bound = if filter.is_some() && total == MAX_MATCHES { "at least " } else { "" };
    Ok(MessagePage { messages, pager, tally: format!("{bound}{}", format::counted(total, noun)) })
}

/// A poll leaves it as it is, so that a message does not vanish while it is being read.
pub async fn card(visit: &Visit, queue: &QueueView) -> Markup {
    let mut tools = html! {};
    let content = if visit.is_poll {
        html! {}
    } else if !visit.may(Permission::Read, ResourceKind::Queue) {
        ui::empty("Not yours to read", "Seeing messages takes read permission for this queue.")
    } else if queue.exclusive {
        ui::empty("Exclusive", "Only the connection that declared it can read it.")
    } else {
        match read(visit, queue).await {
            Ok(reading) => {
                tools = move_dialogs(visit, queue, &reading);
                html! { (filter(visit, &reading.tally)) (list(visit, &reading)) }
            }
            Err(error) => html! { (filter(visit, "")) p.failure role="alert" { (problem::explain(&error)) } },
        }
    };
    html! { div #browser data-still { (ui::card("messages", "Messages", tools, content)) } }
}

fn filter(visit: &Visit, tally: &str) -> Markup {
    html! {
        div.toolbar data-key="toolbar" {
            form.wide role="search" action="/queue" {
                input.selector type="search" name="filter" value=(visit.query().get("filter")) aria-label="Selector"
                    placeholder="A message id, or a selector such as routing_key = 'eu' AND amount > 100" autocomplete="off" spellcheck="false";
                button { "Filter" }
                (forms::hidden(&visit.url.clone().without("filter").without("page")))
            }
            p.tally { (tally) }
            a.button href=(visit.url) data-swap { "Reload" }
        }
    }
}

fn list(visit: &Visit, reading: &MessagePage) -> Markup {
    let entry = |(index, message): (usize, &MessageView)| {
        let place = reading.pager.offset() + index + 1;
        let key = format!("{place} {}", message.enqueued_at.unwrap_or(WallTime::EPOCH));
        let label = html! { "#" (format::count(place as u64)) };
        MessageEntry { key, label, is_open: index == 0, actions: html! {}, message }.render(visit)
    };
    html! {
        @if !reading.messages.is_empty() {
            ol.messages { @for each in reading.messages.iter().enumerate() { (entry(each)) } }
            (reading.pager.render())
        } @else if selector(visit).is_some() {
            (ui::empty("No message matches", &message::search_advice(selector(visit).unwrap_or_default())))
        } @else {
            // The script reads this card again for as long as it finds the mark.
            div data-awaiting { (ui::empty("No message is waiting", "Ready messages show here. Looking does not take them or change their order.")) }
        }
    }
}

fn move_dialogs(visit: &Visit, queue: &QueueView, reading: &MessagePage) -> Markup {
    let action = |path| visit.about(path).with("filter", selector(visit).unwrap_or_default());
    let which = selector(visit).map(|text| format!(" that matches {text}")).unwrap_or_default();
    let warning =
        |to| format!("Every ready message{which} leaves {} for {to}. At the last look: {}.", queue.name, reading.tally);
    let limit = FormField::new("count", "At most").hint("Leave this empty to take them all.").text();
    let target = FormField::new("to_queue", "To queue").suggesting("queue-names").required().text();
    let has_dead_letters = reading.messages.iter().any(|each| !message::deaths(each).is_empty());
    let may_move = queue.kind != QueueType::Stream && visit.admin.may_some(&queue.vhost, Permission::Write);
    html! {
        @if may_move && !reading.messages.is_empty() {
            (Dialog::new("move", "Move", "Move messages", action("/queue/move"))
                .warning(warning("the queue that you name"))
                .render(html! { (target) (limit) }))
            @let redrive = Dialog::new("redrive", "Redrive", "Redrive messages", action("/queue/redrive"))
                .warning(warning("the queue that it last died in, if it is a dead letter"));
            (if has_dead_letters { redrive.primary() } else { redrive }.render(limit.clone()))
        }
    }
}

fn selection(visit: &Visit) -> Result<Selection> {
    let count = forms::read_number(&visit.form(), "count", "At most")?;
    Ok(Selection { filter: selector(visit).map(String::from), count })
}

pub async fn move_messages(visit: &Visit) -> Result<ActionReply> {
    let (vhost, name) = visit.subject();
    let Selection { filter, count } = selection(visit)?;
    let to_queue = visit.form().get("to_queue").to_owned();
    let plan = visit.admin.messages().plan_move(vhost, name, MoveSpec { to_queue: to_queue.clone(), filter, count })?;
    let moved = plan.run(watch::Sender::new(0)).await?;
    Ok(ActionReply::new(format!("Moved {} to {to_queue}.", format::counted(moved, "message"))))
}

pub async fn redrive(visit: &Visit) -> Result<ActionReply> {
    let (vhost, name) = visit.subject();
    Ok(match visit.admin.messages().plan_redrive(vhost, name, selection(visit)?)?.run(watch::Sender::new(0)).await? {
        0 => {
            ActionReply::warning("Nothing was redriven: none of these is a dead letter from a queue that still exists.")
        }
        moved => ActionReply::new(format!("Redrove {}.", format::counted(moved, "message"))),
    })
}
