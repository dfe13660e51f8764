//! One queue: its figures, messages, consumers, bindings and arguments.

use maud::{Markup, html};

use super::{attention, bindings, browse, consumers, publish, queues};
use crate::manage::admin::{Permission, QueueType, QueueView, Result, Statistic};
use crate::manage::console::ui::chart::ChartSpan;
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::{format, forms, icons, settings, stat};
use crate::manage::console::url::Url;
use crate::manage::console::visit::{ActionReply, Visit};
use crate::resource::ResourceKind;

pub async fn page(visit: &Visit) -> Result<ConsolePage> {
    let (vhost, name) = visit.subject();
    let span = ChartSpan::new(visit, false);
    let mut queue = span.admin()?.queues().get(vhost, name)?;
    let messages = browse::card(visit, &queue).await;
    let charts = span.depths_and_rates(&queue.depths, &queue.message_stats);
    visit.spawn_blocking(move |visit| assemble(visit, &mut queue, &messages, &charts)).await
}

fn assemble(visit: &Visit, queue: &mut QueueView, messages: &Markup, charts: &Markup) -> Result<ConsolePage> {
    let (vhost, name) = visit.subject();
    let consumers = queue.consumer_details.take().unwrap_or_default();
    let symptoms = visit.admin.attention().symptoms(vhost, name)?;
    let effective = visit.admin.effective_settings().of_queue(vhost, name)?;
    let body = html! {
        (settings::missing_targets(&effective))
        @if !symptoms.is_empty() {
            p #symptoms.banner.warning { (icons::ALERT) span { @for each in &symptoms { (attention::describe(each).1) " " } } }
        }
        (figures(visit, queue))
        (messages)
        (charts)
        (consumers::card(visit, &consumers, consumers::ConsumerParent::Queue))
        div #wiring.halves {
            (bindings::incoming(visit, ResourceKind::Queue)?)
            (settings::card(vhost, &effective))
        }
        (forms::suggestions(visit))
    };
    Ok(ConsolePage::new(NavSection::QUEUES, body).about(name, queues::features(queue)).actions(actions(visit, queue)))
}

fn figures(visit: &Visit, queue: &QueueView) -> Markup {
    let depth = |statistic| format::count(queue.depths.value(statistic));
    let contents = &queue.contents;
    let age = contents.head_message_enqueued_at.map(|time| format::age(visit.admin.wall_time().since(time)));
    let occasional = [
        ("Waiting to retry", contents.messages_delayed),
        ("Dead letters held", contents.messages_dlx),
        ("Duplicates dropped", contents.duplicates_dropped),
    ];
    html! {
        dl #totals.stats {
            (stat("Ready", depth(Statistic::MessagesReady)))
            (stat("Unacked", depth(Statistic::MessagesUnacknowledged)))
            (stat("Total", depth(Statistic::Messages)))
            (stat("Consumers", format::count(contents.consumers as u64)))
            (stat("Size", format::bytes(contents.message_bytes)))
            (stat("Oldest", age.unwrap_or("–".into())))
            @for (label, count) in occasional { @if count > 0 { (stat(label, format::count(count))) } }
        }
    }
}

fn actions(visit: &Visit, queue: &QueueView) -> Markup {
    let name = &queue.name;
    let is_shared = !queue.exclusive;
    let waiting = queue.depths.value(Statistic::MessagesReady) + queue.contents.messages_delayed;
    let purging = format!(
        "This removes {} from the queue {name}, for good. Unacknowledged messages stay.",
        format::counted(waiting, "waiting message")
    );
    let deleting = format!(
        "This deletes the queue {name} with {} and its bindings, for good, and cancels {}.",
        format::counted(queue.depths.value(Statistic::Messages), "message"),
        format::counted(queue.contents.consumers as u64, "consumer")
    );
    html! {
        a.button href=(Url::new("/topology").with("vhost", &queue.vhost).with("near", name)) { "Topology" }
        @if visit.admin.may(&queue.vhost, Permission::Write, ResourceKind::Exchange, "") {
            (publish::dialog(Url::hosted("/exchange/publish", &queue.vhost, "").with("routing_key", name)))
        }
        @if is_shared && queue.kind != QueueType::Stream && visit.may(Permission::Read, ResourceKind::Queue) {
            (forms::confirmed("Purge", &visit.about("/queue/purge"), purging))
        }
        @if is_shared && visit.may(Permission::Configure, ResourceKind::Queue) {
            (forms::confirmed("Delete", &visit.about("/queue/delete"), deleting))
        }
    }
}

pub async fn purge(visit: &Visit) -> Result<ActionReply> {
    let (vhost, name) = visit.subject();
    let purged = visit.admin.queues().purge(vhost, name).await?;
    Ok(ActionReply::new(format!("Purged {}.", format::counted(purged, "message"))))
}

pub async fn delete(visit: &Visit) -> Result<ActionReply> {
    let (vhost, name) = visit.subject();
    visit.admin.queues().delete(vhost, name, false, false).await?;
    Ok(ActionReply::new(format!("Deleted the queue {name}.")).then(&Url::new("/queues").with("vhost", vhost)))
}
