//! Virtual hosts: their list and their pages.

use maud::{Markup, html};

use super::permissions;
use crate::manage::admin::{DryRun, Holder, QueueType, Result, Statistic, VhostSpec, VhostView};
use crate::manage::console::ui::chart::ChartSpan;
use crate::manage::console::ui::forms::{self, Dialog, FormField};
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self, Tone, dry_run};
use crate::manage::console::url::Url;
use crate::manage::console::visit::{ActionReply, Visit};

fn badges(vhost: &VhostView) -> Markup {
    html! {
        @for tag in &vhost.tags { (Tone::Plain.badge(tag)) }
        (ui::flags(&[("protected", vhost.protected_from_deletion), ("tracing", vhost.tracing)]))
    }
}

fn fields(vhost: Option<&VhostView>) -> Markup {
    let description = vhost.map_or("", |vhost| &vhost.description);
    let tags = vhost.map(|vhost| vhost.tags.join(", ")).unwrap_or_default();
    let kind = FormField::new("queue_type", "Default queue type").hint("For queues declared without one.");
    let protected = FormField::new("protected", "Protected").hint("It cannot be deleted.");
    let tracing = FormField::new("tracing", "Tracing").hint("Copies every message to amq.rabbitmq.trace.");
    html! {
        (FormField::new("description", "Description").value(description).text())
        div.grid {
            (FormField::new("tags", "Tags").hint("With commas between them.").value(&tags).text())
            (kind.value(vhost.map_or("", |vhost| vhost.default_queue_type.name())).choice(&["classic", "quorum", "stream"]))
            (protected.checkbox(vhost.is_some_and(|vhost| vhost.protected_from_deletion)))
            (tracing.checkbox(vhost.is_some_and(|vhost| vhost.tracing)))
        }
    }
}

fn read_spec(visit: &Visit) -> VhostSpec {
    let form = visit.form();
    VhostSpec {
        description: Some(form.trimmed("description").into()),
        tags: Some(super::words(form.get("tags")).collect()),
        default_queue_type: QueueType::from_name(form.get("queue_type")),
        tracing: Some(form.has("tracing")),
        protected_from_deletion: Some(form.has("protected")),
    }
}

pub fn list(visit: &Visit) -> Result<ConsolePage> {
    let permissions = visit.admin.permissions().list(Holder::All)?;
    let name = |vhost: &VhostView| {
        html! { (ui::named_link("/vhost", &vhost.name)) " " (badges(vhost)) small.faint.name { (vhost.description) } }
    };
    let users = |vhost: &VhostView| {
        let own = permissions.iter().filter(|each| each.vhost == *vhost.name);
        permissions::names("/user", own.map(|each| each.user.as_str()))
    };
    let vhosts = visit.admin.vhosts().list()?;
    let table = HtmlTable::new(visit, "virtual host", &vhosts, |vhost: &VhostView| vhost.name.to_string())
        .searched_by(|vhost| vhost.name.to_string())
        .sorted("Name", |vhost| &vhost.name, name)
        .column("Users", users)
        .count("Messages", |vhost| vhost.depths.value(Statistic::Messages))
        .rate("Published", |vhost| vhost.message_stats.rate(Statistic::Publish))
        .minor()
        .rate("Delivered", |vhost| vhost.message_stats.rate(Statistic::DeliverGet))
        .minor();
    let nothing =
        ui::hidden::or_empty(visit, "virtual hosts", ui::empty("No virtual hosts", "Clients need one to connect to."));
    let form = html! { (FormField::new("name", "Name").required().text()) (fields(None)) };
    let add = Dialog::new("add-vhost", "Add a virtual host", "Add virtual host", Url::new("/vhosts/create"));
    let body = html! { section #vhosts.card { (table.render(nothing)) } };
    Ok(ConsolePage::new(NavSection::VHOSTS, body).actions(add.primary().render(form)))
}

pub fn page(visit: &Visit) -> Result<ConsolePage> {
    let name = visit.name();
    let span = ChartSpan::new(visit, false);
    let vhost = span.admin()?.vhosts().get(name)?;
    let deleting = format!("This deletes the virtual host {name} with everything in it, for good.");
    let actions = html! {
        a.button href=(Url::new("/queues").with("vhost", name)) { "Queues" }
        (Dialog::new("edit", "Edit", "Save", Url::named("/vhost/edit", name)).edits(vhost.version()).render(fields(Some(&vhost))))
        @if !vhost.protected_from_deletion { (forms::previewed("Delete", Url::named("/vhost/delete", name), "/vhost/delete/preview", deleting)) }
    };
    let body = html! {
        @if !vhost.description.is_empty() { p #description.name { (vhost.description) } }
        (span.depths_and_rates(&vhost.depths, &vhost.message_stats))
        (permissions::cards(visit, Holder::Vhost(name))?)
    };
    Ok(ConsolePage::new(NavSection::VHOSTS, body).about(name, badges(&vhost)).actions(actions))
}

pub async fn create(visit: &Visit) -> Result<ActionReply> {
    let name = visit.form().get("name").to_owned();
    super::require_new(visit.admin.vhosts().get(&name), "virtual host", &name)?;
    let outcome = visit.editor()?.vhosts().put(&name, read_spec(visit)).await?;
    Ok(super::declared(outcome, "virtual host", &name, &Url::named("/vhost", &name)))
}

pub async fn edit(visit: &Visit) -> Result<ActionReply> {
    visit.editor()?.vhosts().put(visit.name(), read_spec(visit)).await?;
    Ok(ActionReply::new(format!("Saved the virtual host {}.", visit.name())))
}

async fn dry_run_delete(visit: &Visit) -> Result<DryRun> {
    visit.spawn_blocking(|visit| visit.admin.vhosts().dry_run_delete(visit.name())).await
}

pub async fn preview_delete(visit: &Visit) -> Result<Markup> {
    Ok(dry_run::preview(&dry_run_delete(visit).await?))
}

pub async fn delete(visit: &Visit) -> Result<ActionReply> {
    let run = dry_run_delete(visit).await?;
    visit.admin.vhosts().delete(visit.name()).await?;
    Ok(ActionReply::new(format!("Deleted the virtual host {}.", visit.name()))
        .and(dry_run::losses(&run))
        .then(&Url::new("/vhosts")))
}
