//! One queue: its figures, messages, consumers, bindings and arguments.

use maud::{Markup, html};

use super::{alter, attention, bindings, browse, consumers, publish, queues, unacked, waits};
use crate::manage::admin::{DryRun, Permission, QueueType, QueueView, Result, Statistic};
use crate::manage::console::ui::chart::ChartSpan;
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::{dry_run, format, forms, icons, settings, stat};
use crate::manage::console::url::Url;
use crate::manage::console::visit::{ActionReply, Visit};
use crate::resource::ResourceKind;

pub async fn page(visit: &Visit) -> Result<ConsolePage> {
    let (vhost, name) = visit.subject();
    let span = ChartSpan::new(visit, false);
    let mut queue = span.admin()?.queues().get(vhost, name)?;
    let messages = html! { (browse::card(visit, &queue).await) (unacked::card(visit, &queue).await) };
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
        (waits::card(&queue.contents.wait_seconds))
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
    let purging = format!("This removes the waiting messages of the queue {name}, for good.");
    let deleting = format!("This deletes the queue {name}, for good.");
    html! {
        a.button href=(Url::new("/topology").with("vhost", &queue.vhost).with("near", name)) { "Topology" }
        @if visit.admin.may(&queue.vhost, Permission::Write, ResourceKind::Exchange, "") {
            (publish::dialog(Url::hosted("/exchange/publish", &queue.vhost, "").with("routing_key", name)))
        }
        @if is_shared && visit.may(Permission::Configure, ResourceKind::Queue) { (alter::dialogs(visit, queue)) }
        @if is_shared && queue.kind != QueueType::Stream && visit.may(Permission::Read, ResourceKind::Queue) {
            (forms::previewed("Purge", visit.about("/queue/purge"), "/queue/purge/preview", purging))
        }
        @if is_shared && visit.may(Permission::Configure, ResourceKind::Queue) {
            (forms::previewed("Delete", visit.about("/queue/delete"), "/queue/delete/preview", deleting))
        }
    }
}

pub async fn preview_purge(visit: &Visit) -> Result<Markup> {
    Ok(dry_run::preview(&visit.admin.queues().dry_run_purge(visit.vhost(), visit.name())?))
}

pub async fn purge(visit: &Visit) -> Result<ActionReply> {
    let (vhost, name) = visit.subject();
    let purged = visit.admin.queues().purge(vhost, name).await?;
    Ok(ActionReply::new(format!("Purged {}.", format::counted(purged, "message"))))
}

async fn dry_run_delete(visit: &Visit) -> Result<DryRun> {
    visit.spawn_blocking(|visit| visit.admin.queues().dry_run_delete(visit.vhost(), visit.name(), false, false)).await
}

pub async fn preview_delete(visit: &Visit) -> Result<Markup> {
    Ok(dry_run::preview(&dry_run_delete(visit).await?))
}

pub async fn delete(visit: &Visit) -> Result<ActionReply> {
    let (vhost, name) = visit.subject();
    let run = dry_run_delete(visit).await?;
    visit.admin.queues().delete(vhost, name, false, false).await?;
    Ok(ActionReply::new(format!("Deleted the queue {name}."))
        .and(dry_run::losses(&run))
        .then(&Url::new("/queues").with("vhost", vhost)))
}
