//! The drawing of a virtual host, and the way that a message would take through it.

mod draw;
mod graph;
mod layers;

use maud::{Markup, html};

use super::problem;
use crate::manage::admin::input::Object;
use crate::manage::admin::sort::sort_by;
use crate::manage::admin::{Result, RouteSpec, RouteView, StepView, TopologyView};
use crate::manage::console::ui::forms::{self, FormField};
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self, Tone, format, icons};
use crate::manage::console::visit::Visit;
use graph::Graph;

const MAX_QUEUES_NAMED: usize = 10;

pub fn page(visit: &Visit) -> Result<ConsolePage> {
    let vhosts = visit.admin.vhost_names();
    let Some(vhost) = visit.scope().or(vhosts.first().map(AsRef::as_ref)) else {
        let nothing = ui::empty("Nothing to draw", "You have no permissions in any virtual host.");
        return Ok(ConsolePage::new(NavSection::TOPOLOGY, html! { section.card { (nothing) } }));
    };
    let topology = visit.admin.topology().of_vhost(vhost)?;
    let start = visit.query().find("exchange");
    let mut route = start.map(|exchange| explain(visit, vhost, exchange));
    let traced = start.zip(route.as_ref().and_then(|route| route.as_ref().ok()));
    let graph = Graph::new(&topology, traced, visit.query().get("near").trim());
    let content = html! {
        @if graph.nodes.is_empty() {
            (ui::empty("Nothing to draw", "Queues, exchanges and the bindings between them show here."))
        } @else {
            div.canvas tabindex="0" role="group" aria-label="Drawing" { (draw::drawing(&graph, vhost, traced.is_some())) }
            (legend(graph.left_out))
        }
    };
    let body = html! {
        section #trace.card aria-label="Trace a message" { (form(visit, vhost, &topology)) (verdict(vhost, route.as_ref())) }
        (ui::card("drawing", "Exchanges and queues", near(visit, vhost), content))
        @if let Some(Ok(route)) = route.take() { (steps(visit, vhost, route.steps)) }
    };
    Ok(ConsolePage::new(NavSection::TOPOLOGY, body).in_vhost(vhost))
}

fn explain(visit: &Visit, vhost: &str, exchange: &str) -> Result<RouteView> {
    let headers = forms::read_lines(visit.query().get("headers"), "Headers")?;
    let properties = Object::from_iter([("headers".into(), headers.into())]);
    visit.admin.messages().explain(
        vhost,
        exchange,
        &RouteSpec { routing_key: visit.query().get("key").into(), properties },
    )
}

fn form(visit: &Visit, vhost: &str, topology: &TopologyView) -> Markup {
    let query = visit.query();
    let offered = if visit.is_poll { &[][..] } else { &topology.exchanges };
    let exchanges: Vec<_> = offered.iter().map(|each| (&*each.name, ui::exchange_label(&each.name))).collect();
    let start = query.find("exchange").unwrap_or_else(|| graph::busiest(topology));
    let rest = ["exchange", "key", "headers"].iter().fold(visit.url.clone(), |url, field| url.without(field));
    html! {
        form.trace action="/topology" data-auto data-key=(vhost) data-still {
            (FormField::new("exchange", "Exchange").value(start).select(&exchanges))
            (FormField::new("key", "Routing key").value(query.get("key")).placeholder("Type a key to light its path").text())
            (FormField::new("headers", "Headers").value(query.get("headers")).placeholder("name = value, one on each line").lines(1))
            button.primary { "Trace" }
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

fn verdict(vhost: &str, route: Option<&Result<RouteView>>) -> Markup {
    html! {
        div #verdict role="status" {
            @match route {
                None => {}
                Some(Err(error)) => p.banner.bad { (icons::ALERT) span { (problem::explain(error)) } },
                Some(Ok(route)) if route.queues.is_empty() => p.banner.warning {
                    (icons::ALERT) span { "It would reach no queue. The steps below say why." }
                },
                Some(Ok(route)) => p.banner.good {
                    (icons::CHECK)
                    span {
                        "It would reach " (format::counted(route.queues.len() as u64, "queue")) ": "
                        @for (index, queue) in route.queues.iter().take(MAX_QUEUES_NAMED).enumerate() {
                            @if index > 0 { ", " } (ui::queue_link(vhost, queue))
                        }
                        @if route.queues.len() > MAX_QUEUES_NAMED { ", …" }
                    }
                },
            }
        }
    }
}

fn legend(left_out: usize) -> Markup {
    html! {
        p.key-line {
            span.binding { "binding" } span.alternate { "alternate exchange" } span.dead-letter { "dead letters" }
            @if left_out > 0 { strong { (format::count(left_out as u64)) " more are not drawn. Type a name above to see around it." } }
        }
    }
}

fn steps(visit: &Visit, vhost: &str, mut steps: Vec<StepView>) -> Markup {
    sort_by(&mut steps, |one, other| other.matched.cmp(&one.matched));
    let destination = |step: &StepView| match (step.destination_type, &step.destination) {
        (Some(kind), Some(name)) => ui::target_link(vhost, kind, name),
        _ => html! {},
    };
    let table =
        HtmlTable::new(visit, "step", &steps, |step: &StepView| format!("{}\n{:?}", step.exchange, step.destination))
            .part("steps_")
            .searched_by(|step| format!("{}\n{}", step.destination.as_deref().unwrap_or(""), step.reason))
            .column("Match", |step| if step.matched { Tone::Good.badge("yes") } else { Tone::Plain.badge("no") })
            .column("From", |step| ui::exchange_link(vhost, &step.exchange))
            .minor()
            .column("To", destination)
            .column("Why", |step| html! { span.name { (step.reason) } });
    ui::card("steps", "Steps", html! {}, table.render(html! {}))
}
