//! The nodes of the cluster, and what each uses of its machine.

use maud::{Markup, html};

use crate::admin::{NodeView, Result};
use crate::console::ui::layout::{Page, Section};
use crate::console::ui::table::Table;
use crate::console::ui::{self, Tone, format};
use crate::console::visit::Visit;

fn state(node: &NodeView) -> Markup {
    html! {
        @if node.running { (Tone::Good.badge("running")) } @else { (Tone::Bad.badge("down")) }
        @if node.resources.mem_alarm { (Tone::Bad.badge("memory alarm")) }
        @if node.resources.disk_free_alarm { (Tone::Bad.badge("disk alarm")) }
    }
}

fn memory(node: &NodeView) -> Markup {
    let (used, limit) = (node.resources.mem_used, node.resources.mem_limit);
    html! {
        (format::bytes(used)) span.faint { " of " (format::bytes(limit)) }
        progress.bad[node.resources.mem_alarm] value=(used) max=(limit.max(1)) aria-label="Memory used" {}
    }
}

fn disk(node: &NodeView) -> Markup {
    let (free, limit) = (node.resources.disk_free, node.resources.disk_free_limit);
    html! { (format::bytes(free)) " free" small.faint { "alarm below " (format::bytes(limit)) } }
}

pub fn list(visit: &Visit) -> Result<Markup> {
    let table = Table::new(visit, "node", |node: &NodeView| node.name.to_string())
        .part("nodes_")
        .column("Name", |node| ui::named_link("/node", &node.name))
        .column("State", state)
        .column("Memory", memory)
        .column("Disk", disk)
        .column("Uptime", |node| html! { (format::duration(node.uptime)) })
        .minor();
    Ok(ui::card("nodes", "Nodes", html! {}, table.render(visit.admin.nodes()?, html! {})))
}

pub fn page(visit: &Visit) -> Result<Page> {
    let (node, mut listeners) = (visit.admin.node(visit.name())?, visit.admin.overview()?.listeners);
    listeners.retain(|listener| listener.node == node.name);
    let files = format!("{} of {}", format::count(node.resources.fd_used), format::count(node.resources.fd_total));
    let usage = ui::facts(&[
        ("Memory", &memory(&node)),
        ("Disk", &disk(&node)),
        ("Open files", &files),
        ("Processors", &node.processors),
    ]);
    let addresses = html! {
        @for listener in &listeners {
            span.pair { (listener.protocol) " " code { (std::net::SocketAddr::new(listener.ip_address, listener.port)) } }
        }
    };
    let process = ui::facts(&[
        ("Version", &node.versions.product_version),
        ("Uptime", &format::duration(node.uptime)),
        ("Process id", &node.os_pid),
        ("Data directory", &node.db_dir),
        ("Listening on", &addresses),
    ]);
    let body = html! {
        div.halves { (ui::card("usage", "Resources", html! {}, usage)) (ui::card("process", "Process", html! {}, process)) }
    };
    Ok(Page::new(Section::OVERVIEW, body).about(&node.name, state(&node)))
}
