//! The drawing of a virtual host, and the way that a message would take through it.

mod draw;
mod graph;
mod labels;
mod layers;

use maud::{Markup, html};

use super::problem;
use crate::manage::admin::sort::sort_by;
use crate::manage::admin::{ExplainSpec, Result, RouteSpec, RouteView, StepView, TopologyView};
use crate::manage::console::ui::forms::{self, FormField};
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self, Tone, format, icons, message_form, publish_outcome};
use crate::manage::console::url::Url;
use crate::manage::console::visit::Visit;
use crate::resource::ResourceKind;
use graph::Graph;

pub fn page(visit: &Visit) -> Result<ConsolePage> {
    let vhosts = visit.admin.vhost_names();
    let Some(vhost) = visit.scope().or(vhosts.first().map(AsRef::as_ref)) else {
        let nothing = ui::empty("Nothing to draw", "You have no permissions in any virtual host.");
        return Ok(ConsolePage::new(NavSection::TOPOLOGY, html! { section.card { (nothing) } }));
    };
    let topology = visit.admin.topology().of_vhost(vhost)?;
    let start = visit.query().find("exchange");
    let spec = read(visit);
    let route =
        start.map(|exchange| visit.admin.messages().explain(vhost, exchange, spec.as_ref().map_err(Clone::clone)?));
    let traced = start.zip(route.as_ref().and_then(|route| route.as_ref().ok()));
    let searched = visit.query().trimmed("near");
    let graph = Graph::new(&topology, traced, searched);
    let content = html! {
        @if !graph.nodes.is_empty() {
            (extent(&graph, searched, traced.is_some()))
            div.canvas data-key="canvas" tabindex="0" role="group" aria-label="Drawing" { (draw::drawing(&graph, vhost, traced.is_some())) }
            p.key-line { span.binding { "binding" } span.alternate { "alternate exchange" } span.dead-letter { "dead letters" } }
        } @else if searched.is_empty() {
            (ui::empty("Nothing to draw", "Queues, exchanges and the bindings between them show here."))
        } @else {
            (ui::empty("No name matches", "Search for any part of the name of a queue or an exchange, in any case."))
        }
    };
    let body = html! {
        section #trace.card aria-label="Trace a message" {
            (form(visit, vhost, &topology))
            div #verdict role="status" { @if let Some(route) = &route { (verdict(vhost, start.unwrap_or_default(), route)) } }
            @if let (Ok(spec), Some(_)) = (&spec, traced) { div #understood { (message_form::echo(&spec.route.properties)) } }
        }
        (ui::card("drawing", "Exchanges and queues", near(visit, vhost), content))
        @if let Some(Ok(route)) = route { (steps(visit, vhost, route)) }
    };
    Ok(ConsolePage::new(NavSection::TOPOLOGY, body).in_vhost(vhost))
}

fn read(visit: &Visit) -> Result<ExplainSpec> {
    let query = visit.query();
    let route = RouteSpec { routing_key: query.get("key").into(), properties: message_form::read_properties(query)? };
    Ok(ExplainSpec { route, payload_bytes: forms::read_number(query, "size", "Body size")? })
}

fn form(visit: &Visit, vhost: &str, topology: &TopologyView) -> Markup {
    let query = visit.query();
    let offered = if visit.is_poll { &[][..] } else { &topology.exchanges };
    let exchanges: Vec<_> = offered.iter().map(|each| (&*each.name, ui::exchange_label(&each.name))).collect();
    let start = query.find("exchange").unwrap_or_else(|| graph::busiest(topology));
    let properties = || message_form::property_names().chain(["persistent", "size"]);
    // Another message has other steps, so their list begins at its first page again.
    let own = ["exchange", "key", "headers", "steps_page"].into_iter().chain(properties());
    let rest = own.fold(visit.url.clone(), Url::without);
    let size = FormField::new("size", "Body size").hint("In bytes, for a queue with a limit of size.");
    html! {
        form.trace action="/topology" data-auto data-key=(vhost) data-still {
            (FormField::new("exchange", "Exchange").value(start).select(&exchanges))
            (FormField::new("key", "Routing key").value(query.get("key")).placeholder("Type a key to light its path").text())
            (FormField::new("headers", "Headers").value(query.get("headers")).placeholder("name = value, one on each line").lines(1))
            button.primary { "Trace" }
            details open[properties().any(|name| name != "persistent" && query.has(name))] {
                summary { "Properties" }
                div.grid {
                    (message_form::property_fields(query))
                    (size.value(query.get("size")).text())
                    (FormField::new("persistent", "Persistent").hint("JMSDeliveryMode in a selector.").checkbox(query.has("persistent")))
                }
            }
            (forms::hidden(&rest.with("vhost", vhost)))
        }
    }
}

fn near(visit: &Visit, vhost: &str) -> Markup {
    html! {
        form role="search" action="/topology" data-auto data-key=(vhost) {
            input type="search" name="near" value=(visit.query().get("near")) placeholder="Only around a name"
                aria-label="Only around a name" autocomplete="off";
            (forms::hidden(&visit.url.clone().without("near").with("vhost", vhost)))
        }
    }
}

fn verdict(vhost: &str, start: &str, route: &Result<RouteView>) -> Markup {
    let refusal = |text: String| html! { p.banner.bad { (icons::ALERT) span { (text) } } };
    match route {
        Err(error) => refusal(problem::explain(error)),
        Ok(route) if route.internal => refusal(format!(
            "A publish would be refused, because {start} is internal. Below is the way of a message that another exchange \
             or a dead-lettering queue passes to it."
        )),
        Ok(route) => publish_outcome::prediction(&route.outcome, Some(vhost)),
    }
}

/// Says what the drawing leaves out, if anything.
fn extent(graph: &Graph<'_>, searched: &str, is_traced: bool) -> Markup {
    let left_out = format::count(graph.left_out as u64);
    let text = match (graph.matches, graph.left_out) {
        (None, 0) => return html! {},
        (None, _) if is_traced => format!("Only the route is drawn, without {left_out} other queues and exchanges."),
        (None, _) => format!("{left_out} more queues and exchanges are not drawn. Type a name to see around it."),
        (Some(0), _) => format!("No name has '{searched}' in it."),
        (Some(matches), hidden) => {
            let names = format::counted(matches as u64, "name");
            let rest = if hidden > 0 { format!(" {left_out} more are not drawn.") } else { String::new() };
            format!(
                "{names} with '{searched}', and the direct neighbours. A box counts its links that are not drawn.{rest}"
            )
        }
    };
    html! { p.extent data-key="extent" { (text) } }
}

fn steps(visit: &Visit, vhost: &str, RouteView { mut steps, outcome, .. }: RouteView) -> Markup {
    sort_by(&mut steps, |one, other| other.matched.cmp(&one.matched));
    let destination = |step: &StepView| match (step.destination_type, &step.destination) {
        (Some(kind), Some(name)) => ui::target_link(vhost, kind, name),
        _ => html! {},
    };
    let binding = |step: &StepView| {
        html! {
            @if let (Some(key), Some(arguments)) = (&step.routing_key, &step.arguments) {
                @if !key.is_empty() || arguments.is_empty() { (ui::routing_key(key)) }
                (ui::pairs(arguments))
            }
        }
    };
    let why = |step: &StepView| {
        let name =
            step.destination.as_deref().filter(|_| step.matched && step.destination_type == Some(ResourceKind::Queue));
        let index = name.and_then(|name| outcome.queues.binary_search_by(|queue| (*queue.name).cmp(name)).ok());
        let is_turned_away = index.is_some_and(|index| !outcome.queues[index].outcome.is_kept());
        html! { span.name { (step.reason) @if is_turned_away { ", but the queue would not keep the message" } } }
    };
    let identity = |step: &StepView| {
        format!("{}\n{:?}\n{:?}\n{:?}", step.exchange, step.destination, step.routing_key, step.arguments)
    };
    let table = HtmlTable::new(visit, "step", &steps, identity)
        .part("steps_")
        .searched_by(|step| {
            let [destination, key] = [&step.destination, &step.routing_key].map(|text| text.as_deref().unwrap_or(""));
            format!("{destination}\n{key}\n{}", step.reason)
        })
        .column("Match", |step| if step.matched { Tone::Good.badge("yes") } else { Tone::Plain.badge("no") })
        .column("From", |step| ui::exchange_link(vhost, &step.exchange))
        .minor()
        .column("To", destination)
        .column("Binding", binding)
        .column("Why", why);
    ui::card("steps", "Steps", html! {}, table.render(html! {}))
}
