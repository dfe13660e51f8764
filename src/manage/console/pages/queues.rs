//! The list of queues, and adding one.

use maud::{Markup, html};

use crate::manage::admin::input::Object;
use crate::manage::admin::{QueueSpec, QueueView, Result, Statistic};
use crate::manage::console::ui::arguments::Arguments;
use crate::manage::console::ui::forms::{self, Dialog, FormField};
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self, Tone, hidden, settings};
use crate::manage::console::url::{Params, Url};
use crate::manage::console::visit::{ActionReply, Visit};

const TYPES: [(&str, &str); 4] =
    [("", "the virtual host's default"), ("classic", "classic"), ("quorum", "quorum"), ("stream", "stream")];

pub fn features(queue: &QueueView) -> Markup {
    let has = |key: &str| {
        queue.arguments.contains_key(&format!("x-{key}"))
            || queue.policies.effective_policy_definition.contains_key(key)
    };
    html! {
        (Tone::Plain.badge(queue.kind.name()))
        @if queue.is_paused() { (Tone::Warning.badge("paused")) }
        (ui::flags(&[
            ("transient", !queue.durable),
            ("exclusive", queue.exclusive),
            ("auto-delete", queue.auto_delete),
            ("TTL", has("message-ttl")),
            ("limit", has("max-length") || has("max-length-bytes")),
            ("rate", has("delivery-rate") || has("group-rate")),
            ("dead-letters", has("dead-letter-exchange")),
            ("policy", queue.policies.policy.is_some()),
        ]))
    }
}

pub fn page(visit: &Visit) -> Result<ConsolePage> {
    let queues = visit.admin.queues().list(visit.scope())?;
    let table = HtmlTable::new(visit, "queue", &queues, |queue: &QueueView| format!("{}\n{}", queue.vhost, queue.name))
        .searched_by(|queue| queue.name.to_string())
        .sorted("Name", |queue| &queue.name, |queue| ui::queue_link(&queue.vhost, &queue.name))
        .vhost(|queue| &queue.vhost)
        .sorted("Type", |queue| queue.kind.name(), features)
        .minor()
        .count("Ready", |queue| queue.depths.value(Statistic::MessagesReady))
        .count("Unacked", |queue| queue.depths.value(Statistic::MessagesUnacknowledged))
        .count("Retrying", |queue| queue.contents.messages_delayed)
        .minor()
        .count("Total", |queue| queue.depths.value(Statistic::Messages))
        .minor()
        .age("Oldest", |queue| queue.contents.oldest_message_age_seconds)
        .count("Consumers", |queue| queue.contents.consumers as u64)
        .rate("In", |queue| queue.message_stats.rate(Statistic::Publish))
        .minor()
        .rate("Out", |queue| queue.message_stats.rate(Statistic::DeliverGet))
        .minor();
    let nothing = ui::empty(
        "No queues yet",
        "A queue holds messages until a consumer takes them. Clients usually declare their own.",
    );
    let body = html! {
        @if !queues.is_empty() { (hidden::note(visit, "queues")) }
        section #queues.card { (table.render(hidden::or_empty(visit, "queues", nothing))) }
    };
    Ok(ConsolePage::new(NavSection::QUEUES, body).actions(add(visit)))
}

fn add(visit: &Visit) -> Markup {
    let vhosts = visit.admin.configurable_vhosts();
    let kind =
        FormField::new("type", "Type").hint("A quorum queue limits redeliveries. A stream keeps messages for replay.");
    let defaults = serde_json::json!(visit.admin.effective_settings().default_queue_types());
    let fields = html! {
        (FormField::new("name", "Name").required().text())
        div.grid {
            (forms::vhost_field(visit, &vhosts))
            div data-defaults=(defaults) { (kind.select(&TYPES)) }
            fieldset data-types="classic" {
                (FormField::new("transient", "Transient").hint("It is gone after a restart, with its messages.").checkbox(false))
            }
            fieldset data-types="classic" {
                (FormField::new("auto_delete", "Auto-delete").hint("It is deleted when its last consumer leaves.").checkbox(false))
            }
        }
        (Arguments::QUEUE.fields(&Object::new()))
    };
    let dialog = Dialog::new("add-queue", "Add a queue", "Add queue", Url::new("/queues/create"));
    let dialog = dialog.primary().echo(Url::new("/queues/create/preview"));
    html! { @if !vhosts.is_empty() { (dialog.render(fields)) } }
}

fn read(form: &Params) -> Result<QueueSpec> {
    let mut arguments = Arguments::QUEUE.read(form)?;
    arguments.extend(form.filled("type").map(|kind| ("x-queue-type".into(), kind.into())));
    Ok(QueueSpec { durable: Some(!form.has("transient")), auto_delete: Some(form.has("auto_delete")), arguments })
}

pub fn preview(visit: &Visit) -> Result<Markup> {
    let form = visit.form();
    let (_, draft) =
        visit.admin.effective_settings().of_draft_queue(form.get("vhost"), form.trimmed("name"), &read(&form)?)?;
    Ok(settings::preview(&draft))
}

pub async fn create(visit: &Visit) -> Result<ActionReply> {
    let form = visit.form();
    let (vhost, name) = (form.get("vhost"), form.trimmed("name"));
    let outcome = visit.admin.queues().declare(vhost, name, read(&form)?).await?;
    let remarks = settings::remarks(&visit.admin.effective_settings().of_queue(vhost, name).unwrap_or_default());
    Ok(super::declared(outcome, "queue", name, &Url::hosted("/queue", vhost, name)).warn(remarks))
}
