//! A queue's messages, read without taking them.

use maud::{Markup, html};

use super::{dead_letters, moves, problem};
use crate::manage::admin::{MessageView, MessageWindow, Permission, QueueView, Result, Statistic};
use crate::manage::console::ui::forms;
use crate::manage::console::ui::message::{self, MessageEntry};
use crate::manage::console::ui::pagination::Pagination;
use crate::manage::console::ui::{self, format};
use crate::manage::console::visit::Visit;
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
    let (mut tools, mut groups) = (html! {}, html! {});
    let content = if visit.is_poll {
        html! {}
    } else if !visit.may(Permission::Read, ResourceKind::Queue) {
        ui::empty("Not yours to read", "Seeing messages takes read permission for this queue.")
    } else if queue.exclusive {
        ui::empty("Exclusive", "Only the connection that declared it can read it.")
    } else {
        // If the queue cannot be read, the card of messages says why.
        groups = dead_letters::card(visit, queue).await.unwrap_or_default();
        tools = moves::dialogs(visit, queue, !groups.0.is_empty());
        match read(visit, queue).await {
            Ok(reading) => {
                html! { (filter(visit, &reading.tally)) (list(visit, &reading)) }
            }
            Err(error) => html! { (filter(visit, "")) p.failure role="alert" { (problem::explain(&error)) } },
        }
    };
    html! { div #browser.stack data-still { (groups) (ui::card("messages", "Messages", tools, content)) } }
}

fn filter(visit: &Visit, tally: &str) -> Markup {
    html! {
        div.toolbar data-key="toolbar" {
            form.wide role="search" action="/queue" {
                input.selector type="search" name="filter" value=(visit.query().get("filter")) aria-label="Selector"
                    placeholder="A message id, or a selector such as routing_key = 'eu'" autocomplete="off" spellcheck="false";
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
