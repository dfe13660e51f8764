//! The bindings of a queue or an exchange, and adding and removing them.

use maud::{Markup, html};

use crate::manage::admin::input::Object;
use crate::manage::admin::{BindingSpec, BindingView, DryRun, EffectKind, ExchangeView, Permission, Result};
use crate::manage::console::ui::arguments::Arguments;
use crate::manage::console::ui::forms::{self, Dialog, FormField};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self, dry_run, settings};
use crate::manage::console::url::{Params, Url};
use crate::manage::console::visit::{ActionReply, Visit};
use crate::resource::ResourceKind;

const KEY_HINT: &str =
    "On a topic exchange, * stands for one word and # for any number. A consistent hash takes a weight.";

fn table<'a>(visit: &'a Visit, prefix: &'static str, bindings: &'a [BindingView]) -> HtmlTable<'a, BindingView> {
    let identity = |each: &BindingView| {
        [&*each.source, each.destination_type.name(), &each.destination, &each.properties_key].join("\n")
    };
    HtmlTable::new(visit, "binding", bindings, identity).part(prefix)
}

/// Adds the columns that follow the other end.
fn finish<'a>(visit: &'a Visit, table: HtmlTable<'a, BindingView>) -> HtmlTable<'a, BindingView> {
    let key = |each: &BindingView| {
        let spec = BindingSpec { routing_key: Some(each.routing_key.clone()), arguments: each.arguments.clone() };
        let remarks =
            visit.admin.effective_settings().binding_remarks(&each.vhost, &each.source, &spec).unwrap_or_default();
        html! {
            (ui::routing_key(&each.routing_key)) (ui::pairs(&each.arguments))
            @for remark in remarks { small.reason { (remark) } }
        }
    };
    table.sorted("Routing key", |each| &each.routing_key, key).actions(|each| unbind(visit, each))
}

fn unbind(visit: &Visit, binding: &BindingView) -> Markup {
    let BindingView { vhost, source, destination, routing_key, .. } = binding;
    let destination_type = binding.destination_type.name();
    let action = Url::new("/bindings/delete")
        .with("vhost", vhost)
        .with("source", source)
        .with("kind", destination_type)
        .with("destination", destination)
        .with("key", &binding.properties_key);
    let consequence = format!(
        "This removes the binding with the key '{routing_key}' from {source} to the {destination_type} {destination}. \
         Messages stop going that way."
    );

    let may = visit.admin.may(vhost, Permission::Read, ResourceKind::Exchange, source)
        && visit.admin.may(vhost, Permission::Write, binding.destination_type, destination);
    html! { @if may && !source.is_empty() { (forms::previewed("Unbind", action, "/bindings/delete/preview", consequence)) } }
}

/// `ends` are the fields for the end that `action` does not name.
fn dialog(id: &str, title: &str, action: Url, ends: &Markup, arguments: Arguments) -> Markup {
    let key = FormField::new("routing_key", "Routing key").hint(KEY_HINT).text();
    let preview = Url { path: "/bindings/create/preview", ..action.clone() };
    Dialog::new(id, title, "Bind", action)
        .echo(preview)
        .render(html! { (ends) (key) (arguments.fields(&Object::new())) })
}

/// The bindings that lead to the page's queue or exchange.
pub fn incoming(visit: &Visit, kind: ResourceKind) -> Result<Markup> {
    let (vhost, name) = visit.subject();
    let is_queue = kind == ResourceKind::Queue;
    let bindings = visit.admin.bindings().between(vhost, None, Some((kind, name)))?;
    let table = table(visit, "from_", &bindings)
        .searched_by(|each| format!("{}\n{}", each.source, each.routing_key))
        .sorted("From exchange", |each| &each.source, |each| ui::exchange_link(&each.vhost, &each.source));
    let nothing = ui::empty("No exchange feeds this one", "No binding leads to it.");
    let rows = finish(visit, table).render(nothing);
    let action = Url::new("/bindings/create").with("vhost", vhost).with("destination", name);
    let source = FormField::new("source", "From exchange").suggesting("exchange-names").required().text();
    let may_bind =
        is_queue && visit.may(Permission::Write, ResourceKind::Queue) && visit.admin.may_some(vhost, Permission::Read);
    let tools = html! { @if may_bind { (dialog("bind", "Add a binding", action, &source, Arguments::BINDING)) } };
    Ok(ui::card("incoming", if is_queue { "Bindings" } else { "Fed by" }, tools, rows))
}

/// The bindings of the page's exchange.
pub fn outgoing(visit: &Visit, exchange: &ExchangeView) -> Result<Markup> {
    let (vhost, name) = visit.subject();
    let destination = |each: &BindingView| {
        let kind = each.destination_type;
        html! { (ui::target_link(&each.vhost, kind, &each.destination)) " " (ui::flags(&[("exchange", kind == ResourceKind::Exchange)])) }
    };
    let bindings = visit.admin.bindings().between(vhost, Some(name), None)?;
    let table = table(visit, "to_", &bindings)
        .searched_by(|each| format!("{}\n{}", each.destination, each.routing_key))
        .sorted("To", |each| &each.destination, destination);
    let nothing = ui::empty("No bindings", "Until it has one, it routes nothing to any queue.");
    let rows = finish(visit, table).render(nothing);
    let action = Url::new("/bindings/create").with("vhost", vhost).with("source", name);
    let ends = html! {
        div.grid {
            (FormField::new("type", "To a").choice(&["queue", "exchange"]))
            @for (kind, label, list) in [("queue", "Queue", "queue-names"), ("exchange", "Exchange", "exchange-names")] {
                fieldset data-types=(kind) { (FormField::new("destination", label).suggesting(list).required().text()) }
            }
        }
    };
    let declared = &exchange.declared;
    let compares_headers =
        &*declared.kind == "headers" || declared.arguments.get("x-delayed-type").is_some_and(|kind| kind == "headers");
    let arguments = if compares_headers { Arguments::BINDING } else { Arguments::KEY_BINDING };
    let may_bind = !name.is_empty()
        && visit.may(Permission::Read, ResourceKind::Exchange)
        && visit.admin.may_some(vhost, Permission::Write);
    let tools = html! { @if may_bind { (dialog("bind", "Add a binding", action, &ends, arguments)) } };
    Ok(ui::card("outgoing", "Bindings", tools, rows))
}

fn target_kind(name: &str) -> ResourceKind {
    if name == "exchange" { ResourceKind::Exchange } else { ResourceKind::Queue }
}

fn read(form: &Params) -> Result<BindingSpec> {
    Ok(BindingSpec { routing_key: Some(form.trimmed("routing_key").into()), arguments: Arguments::BINDING.read(form)? })
}

/// The name of one end. The address gives the page's own exactly, and the other is typed.
fn end(visit: &Visit, field: &str) -> String {
    visit.query().find(field).map_or_else(|| visit.form().trimmed(field).into(), String::from)
}

pub fn preview(visit: &Visit) -> Result<Markup> {
    let spec = read(&visit.form())?;
    let remarks = match end(visit, "source").as_str() {
        "" => Vec::new(),
        source => visit.admin.effective_settings().binding_remarks(visit.vhost(), source, &spec)?,
    };
    Ok(html! { (settings::warnings(remarks)) (settings::echo(&spec.arguments)) })
}

pub async fn create(visit: &Visit) -> Result<ActionReply> {
    let form = visit.form();
    let [source, destination] = ["source", "destination"].map(|field| end(visit, field));
    let spec = read(&form)?;
    let remarks = visit.admin.effective_settings().binding_remarks(visit.vhost(), &source, &spec).unwrap_or_default();
    visit.admin.bindings().create(visit.vhost(), &source, (target_kind(form.get("type")), &destination), spec).await?;
    Ok(ActionReply::new(format!("Bound {destination} to {source}.")).warn(remarks))
}

async fn dry_run_delete(visit: &Visit) -> Result<DryRun> {
    visit
        .spawn_blocking(|visit| {
            let [vhost, source, kind, destination, key] =
                ["vhost", "source", "kind", "destination", "key"].map(|name| visit.query().get(name));
            visit.admin.bindings().dry_run_delete(vhost, source, (target_kind(kind), destination), key)
        })
        .await
}

pub async fn preview_delete(visit: &Visit) -> Result<Markup> {
    Ok(dry_run::preview(&dry_run_delete(visit).await?))
}

pub async fn delete(visit: &Visit) -> Result<ActionReply> {
    let [vhost, source, kind, destination, key] =
        ["vhost", "source", "kind", "destination", "key"].map(|name| visit.query().get(name));
    let run = dry_run_delete(visit).await?;
    visit.admin.bindings().delete(vhost, source, (target_kind(kind), destination), key).await?;
    Ok(ActionReply::new(format!("Unbound {destination} from {source}."))
        .warn(dry_run::repeated(&run, &[EffectKind::Lost, EffectKind::Removed])))
}
