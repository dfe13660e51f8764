//! Shovels and federation links, with their states.

use maud::{Markup, html};
use serde_json::{Value as Json, json};

use crate::bridge::{SHOVEL, UPSTREAM};
use crate::manage::admin::{FederatedSubject, FederationLinkView, ParameterView, Result, ShovelView, Tag};
use crate::manage::console::ui::forms::{self, Dialog, FormField};
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self, Tone};
use crate::manage::console::url::Url;
use crate::manage::console::visit::{ActionReply, Visit};

const URI_HINT: &str = "As in amqp://user:password@host/vhost. With no host, amqp:///vhost is this broker.";

pub fn state(name: &str, error: Option<&str>) -> Markup {
    let tone = match name {
        _ if error.is_some() => Tone::Bad,
        "running" | "linked" => Tone::Good,
        _ => Tone::Warning,
    };
    html! { (tone.badge(name)) @if let Some(error) = error { small.name { (error) } } }
}

fn end(uri: &str, queue: Option<&str>, exchange: Option<&str>, key: Option<&str>) -> Markup {
    html! {
        @if let Some(queue) = queue { "queue " strong.name { (queue) } }
        @if let Some(exchange) = exchange { "exchange " strong.name { (ui::exchange_label(exchange)) } }
        @if let Some(key) = key { " with the key " (ui::routing_key(key)) }
        small.faint.name { (uri) }
    }
}

fn for_monitors_only(what: &str) -> Markup {
    ui::empty(&format!("You cannot see {what}"), "That takes the tag monitoring.")
}

pub fn shovels(visit: &Visit) -> Result<ConsolePage> {
    let shovels = if visit.is(Tag::Monitoring) { visit.admin.links().shovels(visit.scope())? } else { Vec::new() };
    let actions = |shovel: &ShovelView| {
        let url = |path| Url::hosted(path, &shovel.vhost, &shovel.name);
        html! {
            (Dialog::confirmation("Restart", url("/shovel/restart")).warning("It finishes what is in flight, and connects anew.").render(html! {}))
            @if visit.is(Tag::Policymaker) {
                (forms::confirmed("Delete", &url("/shovel/delete"), "It stops, and its definition is lost. Its queues stay."))
            }
        }
    };
    let table =
        HtmlTable::new(visit, "shovel", &shovels, |shovel: &ShovelView| format!("{}\n{}", shovel.vhost, shovel.name))
            .searched_by(|shovel| shovel.name.to_string())
            .text("Name", |shovel| &shovel.name)
            .vhost(|shovel| &shovel.vhost)
            .sorted("State", |shovel| &shovel.state, |shovel| state(&shovel.state, shovel.reason.as_deref()))
            .column("From", |ShovelView { src_uri, ends, .. }| {
                end(src_uri, ends.src_queue.as_deref(), ends.src_exchange.as_deref(), ends.src_exchange_key.as_deref())
            })
            .minor()
            .column("To", |ShovelView { dest_uri, ends, .. }| {
                end(
                    dest_uri,
                    ends.dest_queue.as_deref(),
                    ends.dest_exchange.as_deref(),
                    ends.dest_exchange_key.as_deref(),
                )
            })
            .minor()
            .count_if_known("Waiting", |shovel| shovel.reason.is_none().then(|| shovel.figures.waiting()))
            .count("Moved", |shovel| shovel.figures.forwarded)
            .minor()
            .actions(actions);
    let nothing = match visit.is(Tag::Monitoring) {
        true => {
            ui::empty("No shovels", "A shovel moves the messages of a queue to another, on this broker or elsewhere.")
        }
        false => for_monitors_only("shovels"),
    };
    let add = Dialog::new("add", "Add a shovel", "Add", Url::new("/shovels/create")).primary().render(html! {
        (forms::vhost_field(visit, &visit.admin.vhost_names()))
        (FormField::new("name", "Name").required().text())
        (FormField::new("src-uri", "Source broker").hint(URI_HINT).required().text())
        (FormField::new("src-queue", "Source queue").required().text())
        (FormField::new("dest-uri", "Destination broker").required().text())
        (FormField::new("dest-queue", "Destination queue").hint("A queue that is missing is declared.").required().text())
        (FormField::new("once", "Move what the queue has now, and then delete the shovel").checkbox(false))
    });
    let page = ConsolePage::new(NavSection::SHOVELS, ui::card("shovels", "Shovels", html! {}, table.render(nothing)));
    Ok(if visit.is(Tag::Policymaker) { page.actions(add) } else { page })
}

pub fn federation(visit: &Visit) -> Result<ConsolePage> {
    let links = if visit.is(Tag::Monitoring) { visit.admin.links().federation(visit.scope())? } else { Vec::new() };
    let subject = |link: &FederationLinkView| match &link.subject {
        FederatedSubject::Exchange { exchange, .. } => html! { "exchange " (ui::exchange_link(&link.vhost, exchange)) },
        FederatedSubject::Queue { queue, .. } => html! { "queue " (ui::queue_link(&link.vhost, queue)) },
    };
    let origin = |link: &FederationLinkView| match &link.subject {
        FederatedSubject::Exchange { upstream_exchange, .. } => end(&link.uri, None, Some(upstream_exchange), None),
        FederatedSubject::Queue { upstream_queue, .. } => end(&link.uri, Some(upstream_queue), None, None),
    };
    let restart = |link: &FederationLinkView| {
        let url = Url::new("/federation/restart").with("vhost", &link.vhost).with("id", &link.id);
        let name = crate::manage::admin::Named::name(link);
        Dialog::confirmation("Restart", url)
            .about(name)
            .warning("Its link finishes what is in flight, and connects anew.")
            .render(html! {})
    };
    let table = HtmlTable::new(visit, "link", &links, |link: &FederationLinkView| link.id.clone())
        .searched_by(|link| format!("{} {}", crate::manage::admin::Named::name(link), link.upstream))
        .sorted("Federated", crate::manage::admin::Named::name, subject)
        .vhost(|link| &link.vhost)
        .sorted("State", |link| &link.status, |link| state(&link.status, link.error.as_deref()))
        .text("Upstream", |link| &link.upstream)
        .minor()
        .column("From", origin)
        .minor()
        .count_if_known("Waiting", |link| link.error.is_none().then(|| link.figures.waiting()))
        .count("Moved", |link| link.figures.forwarded)
        .minor()
        .actions(restart);
    let nothing = match visit.is(Tag::Monitoring) {
        true => {
            ui::empty("No links", "Add an upstream, and name it in a policy for the exchanges or queues to federate.")
        }
        false => for_monitors_only("federation links"),
    };
    let body = html! {
        (ui::card("links", "Links", html! {}, table.render(nothing)))
        @if visit.is(Tag::Policymaker) { (upstreams(visit)?) }
    };
    Ok(ConsolePage::new(NavSection::FEDERATION, body))
}

/// Their URIs are left out, since those have passwords.
fn upstreams(visit: &Visit) -> Result<Markup> {
    let upstreams = visit.admin.parameters().list(Some(UPSTREAM), visit.scope())?;
    let settings = |upstream: &ParameterView| {
        let mut keys = upstream.value.as_object().cloned().unwrap_or_default();
        keys.shift_remove("uri");
        ui::pairs(&keys)
    };
    let delete = |upstream: &ParameterView| {
        let url = Url::hosted("/upstream/delete", &upstream.vhost, &upstream.name);
        forms::confirmed(
            "Delete",
            &url,
            "Its links stop. The messages that wait upstream for a federated exchange are lost.",
        )
    };
    let table =
        HtmlTable::new(visit, "upstream", &upstreams, |each: &ParameterView| format!("{}\n{}", each.vhost, each.name))
            .part("upstreams_")
            .text("Name", |upstream| &upstream.name)
            .vhost(|upstream| &upstream.vhost)
            .column("Settings", settings)
            .actions(delete);
    let add = Dialog::new("add", "Add an upstream", "Add", Url::new("/upstreams/create")).render(html! {
        (forms::vhost_field(visit, &visit.admin.vhost_names()))
        (FormField::new("name", "Name").required().text())
        (FormField::new("uri", "Broker").hint(URI_HINT).required().text())
        (FormField::new("max-hops", "Most hops").hint("How many links a message may pass. The default is 1.").text())
    });
    Ok(ui::card(
        "upstreams",
        "Upstreams",
        add,
        table.render(ui::empty("No upstreams", "An upstream is a broker to federate from.")),
    ))
}

async fn create(visit: &Visit, component: &str, noun: &str, value: Json) -> Result<ActionReply> {
    let form = visit.form();
    let (vhost, name) = (form.get("vhost"), form.get("name"));
    super::require_new(visit.admin.parameters().get(component, vhost, name), noun, name)?;
    visit.admin.parameters().put(component, vhost, name, value).await?;
    Ok(ActionReply::new(format!("Created the {noun} {name}.")))
}

pub async fn create_shovel(visit: &Visit) -> Result<ActionReply> {
    let form = visit.form();
    let mut value: Json =
        ["src-uri", "src-queue", "dest-uri", "dest-queue"].into_iter().map(|key| (key, form.get(key).trim())).collect();
    if form.has("once") {
        value["src-delete-after"] = "queue-length".into();
    }
    create(visit, SHOVEL, "shovel", value).await
}

pub async fn create_upstream(visit: &Visit) -> Result<ActionReply> {
    let form = visit.form();
    let mut value = json!({ "uri": form.get("uri").trim() });
    if let Some(hops) = forms::read_number::<u64>(&form, "max-hops", "Most hops")? {
        value["max-hops"] = hops.into();
    }
    create(visit, UPSTREAM, "federation upstream", value).await
}

pub async fn delete(visit: &Visit, component: &str) -> Result<ActionReply> {
    visit.admin.parameters().delete(component, visit.vhost(), visit.name()).await?;
    Ok(ActionReply::new(format!("Deleted {}.", visit.name())))
}

pub async fn restart_shovel(visit: &Visit) -> Result<ActionReply> {
    visit.admin.links().restart_shovel(visit.vhost(), visit.name())?;
    Ok(ActionReply::new(format!("Restarted the shovel {}.", visit.name())))
}

pub async fn restart_federation_link(visit: &Visit) -> Result<ActionReply> {
    visit.admin.links().restart_federation_link(visit.vhost(), visit.query().get("id"))?;
    Ok(ActionReply::new("Restarted the link."))
}
