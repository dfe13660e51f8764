//! Who holds which of a queue's messages, and since when.

use maud::{Markup, html};

use super::{connections, problem};
use crate::manage::admin::{Permission, QueueView, Statistic, UnackedView};
use crate::manage::console::ui::message::{self, MessageEntry};
use crate::manage::console::ui::pagination::Pagination;
use crate::manage::console::ui::{self, format};
use crate::manage::console::visit::Visit;
use crate::resource::ResourceKind;

/// There is no card while no message is held.
pub async fn card(visit: &Visit, queue: &QueueView) -> Markup {
    let total = queue.depths.value(Statistic::MessagesUnacknowledged);
    if total == 0 || queue.exclusive || !visit.may(Permission::Read, ResourceKind::Queue) {
        return html! {};
    }
    let (vhost, name) = visit.subject();
    let pager = Pagination::new(visit, "unacked_page".into(), message::PAGE_SIZE, total as usize);
    let content = match visit.admin.messages().unacked(vhost, name, message::window(pager.offset())).await {
        Ok(held) if held.is_empty() => ui::empty("None are held", "They have just been settled."),
        Ok(held) => html! { ol.messages { @for each in &held { (entry(visit, each)) } } (pager.render()) },
        Err(error) => html! { p.failure role="alert" { (problem::explain(&error)) } },
    };
    let tally = html! { p.tally { (format::counted(total, "message")) ", the longest held first" } };
    ui::card("unacked", "Unacknowledged messages", tally, content)
}

fn entry(visit: &Visit, held: &UnackedView) -> Markup {
    let label = html! { "Held for " (format::age(visit.admin.wall_time().since(held.delivered_at))) };
    let holder = html! {
        p.holder {
            @match &held.consumer_tag {
                Some(tag) => { "Consumer " code { (tag) } }
                None => "A get",
            }
            " of " (held.user) " on " (connections::client(Some("/channel"), held.client_name.as_deref(), &held.channel))
        }
    };
    let key = format!("{} {} {:?}", held.channel, held.delivered_at, held.delivery_tag);
    MessageEntry { key, label, is_open: false, actions: holder, message: &held.message }.render(visit)
}
