//! Consumers: all of them, those of a queue or a channel, and one.

use maud::{Markup, html};

use super::connections;
use crate::manage::admin::{ConsumerView, Error, Result, Tag};
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self, Tone, format};
use crate::manage::console::url::Url;
use crate::manage::console::visit::Visit;

/// Whose page a list is on, and so need not be named in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ConsumerParent {
    Queue,
    Channel,
}

pub fn prefetch(limit: u64) -> String {
    if limit == 0 { "no limit".into() } else { format::count(limit) }
}

fn state(consumer: &ConsumerView) -> Markup {
    let is_full = consumer.prefetch_count > 0 && consumer.messages_unacknowledged >= consumer.prefetch_count.into();
    html! {
        @match consumer.stuck_for {
            _ if consumer.is_paused => (Tone::Warning.badge("queue paused")),
            Some(time) => (Tone::Warning.badge(&format!("no ack for {}", format::age(time)))),
            None if consumer.has_timed_out => (Tone::Warning.badge("timed out")),
            None if !consumer.active => (Tone::Plain.badge("standing by")),
            None if is_full => (Tone::Warning.badge("at prefetch")),
            None => (Tone::Good.badge("ready")),
        }
        (ui::flags(&[("auto-ack", !consumer.ack_required), ("exclusive", consumer.exclusive)]))
    }
}

fn link(consumer: &ConsumerView) -> Markup {
    let url = Url::hosted("/consumer", &consumer.queue.vhost, &consumer.consumer_tag);
    ui::link(&url.with("channel", &consumer.channel_details.name), &consumer.consumer_tag)
}

fn channel(visit: &Visit, consumer: &ConsumerView) -> Markup {
    let details = &consumer.channel_details;
    let may_see = visit.is(Tag::Monitoring) || visit.admin.caller().name() == details.user;
    connections::client(may_see.then_some("/channel"), details.client_name.as_deref(), &details.name)
}

fn client_title(consumer: &ConsumerView) -> &str {
    connections::title(consumer.channel_details.client_name.as_deref(), &consumer.channel_details.name)
}

fn queue(consumer: &ConsumerView) -> Markup {
    ui::queue_link(&consumer.queue.vhost, &consumer.queue.name)
}

fn rows(visit: &Visit, consumers: &[ConsumerView], owner: Option<ConsumerParent>) -> Markup {
    let identity = |each: &ConsumerView| format!("{}\n{}", each.channel_details.name, each.consumer_tag);
    let mut table = HtmlTable::new(visit, "consumer", consumers, identity)
        .searched_by(|each| {
            [&*each.consumer_tag, &each.queue.name, client_title(each), &each.channel_details.name].join("\n")
        })
        .sorted("Tag", |each| &each.consumer_tag, link);
    table = if owner.is_some() { table.part("consumers_") } else { table.vhost(|each| &each.queue.vhost) };
    if owner != Some(ConsumerParent::Queue) {
        table = table.sorted("Queue", |each| &each.queue.name, queue);
    }
    if owner != Some(ConsumerParent::Channel) {
        table = table.sorted("Client", client_title, |each| channel(visit, each));
    }
    let nothing = ui::empty("No consumers", "A client that subscribes to a queue shows here.");
    let sees_all = owner.is_some() || visit.is(Tag::Monitoring);
    table
        .column("State", state)
        .count("Unacked", |each| each.messages_unacknowledged.into())
        .count("Prefetch", |each| each.prefetch_count.into())
        .minor()
        .render(if sees_all { nothing } else { ui::hidden::or_empty(visit, "consumers", nothing) })
}

pub fn card(visit: &Visit, consumers: &[ConsumerView], owner: ConsumerParent) -> Markup {
    ui::card("consumers", "Consumers", html! {}, rows(visit, consumers, Some(owner)))
}

pub fn list(visit: &Visit) -> Result<ConsolePage> {
    let rows = rows(visit, &visit.admin.consumers().list(visit.scope())?, None);
    Ok(ConsolePage::new(NavSection::CONSUMERS, html! { section #consumers.card { (rows) } }))
}

pub fn page(visit: &Visit) -> Result<ConsolePage> {
    let is_wanted = |each: &ConsumerView| {
        &*each.consumer_tag == visit.name() && each.channel_details.name == visit.query().get("channel")
    };
    let consumer = visit.admin.consumers().list(visit.scope())?.into_iter().find(is_wanted).ok_or(Error::NotFound)?;
    let details = ui::facts(&[
        ("Queue", &queue(&consumer)),
        ("Channel", &channel(visit, &consumer)),
        ("User", &consumer.channel_details.user),
        ("Unacked", &format::count(consumer.messages_unacknowledged.into())),
        ("Prefetch", &prefetch(consumer.prefetch_count.into())),
        ("Time to acknowledge", &format::duration(consumer.consumer_timeout)),
        (
            "Arguments",
            &if consumer.arguments.is_empty() {
                html! { "none" }
            } else {
                ui::pairs(&consumer.arguments)
            },
        ),
    ]);
    Ok(ConsolePage::new(NavSection::CONSUMERS, ui::card("details", "Details", html! {}, details))
        .about(visit.name(), state(&consumer)))
}
