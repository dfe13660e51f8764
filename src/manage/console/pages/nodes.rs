//! The nodes of the cluster: which one leads, how far the others lag, and what each uses of its machine.

use maud::{Markup, Render, html};

use crate::manage::admin::{NodeView, Result, Role};
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self, Tone, format, icons};
use crate::manage::console::visit::Visit;

fn is_in_cluster(node: &NodeView) -> bool {
    node.place.cluster_address.is_some()
}

fn state(node: &NodeView) -> Markup {
    html! {
        @match node.place.role {
            _ if !node.running => (Tone::Bad.badge("down")),
            _ if !is_in_cluster(node) => (Tone::Good.badge("running")),
            Role::Leader => (Tone::Good.badge("leader")),
            Role::Follower => (Tone::Plain.badge("follower")),
            Role::Joining => (Tone::Warning.badge("joining")),
        }
        @if node.place.being_drained { (Tone::Warning.badge("drained")) }
        @if node.resources.mem_alarm { (Tone::Bad.badge("memory alarm")) }
        @if node.resources.disk_free_alarm { (Tone::Bad.badge("disk alarm")) }
    }
}

/// A node that is down reports no figures.
fn reported(node: &NodeView, figure: impl Render) -> Markup {
    html! { @if node.running { (figure) } @else { span.faint { "–" } } }
}

fn lag(node: &NodeView) -> Markup {
    html! {
        @match node.place.lag.filter(|_| node.running) {
            _ if node.running && node.place.role == Role::Leader => span.faint { "–" },
            None => span.faint { "unknown" },
            Some(0) => "up to date",
            Some(entries) => { (format::counted(entries, "commit")) " behind" }
        }
    }
}

fn memory(node: &NodeView) -> Markup {
    let used = node.resources.mem_used;
    let limit = node.resources.mem_limit;
    let figure = html! {
        (format::bytes(used))
        // Only the leader holds queues in memory, so only its limit blocks publishers.
        @if node.place.role == Role::Leader {
            span.faint { " of " (format::bytes(limit)) }
            progress.bad[node.resources.mem_alarm] value=(used) max=(limit.max(1)) aria-label="Memory used" {}
        }
    };
    reported(node, figure)
}

fn disk(node: &NodeView) -> Markup {
    let free = node.resources.disk_free;
    let limit = node.resources.disk_free_limit;
    reported(node, html! { (format::bytes(free)) " free" small.faint { "alarm below " (format::bytes(limit)) } })
}

fn uptime(node: &NodeView) -> Markup {
    reported(node, format::age(node.uptime))
}

/// Names the nodes that are down, and says how many more the cluster can lose.
pub fn warning(nodes: &[NodeView]) -> Markup {
    let down: Vec<_> = nodes.iter().filter(|node| !node.running).collect();
    let voters = || nodes.iter().filter(|node| node.place.role != Role::Joining);
    let spare = voters().filter(|node| node.running).count().saturating_sub(voters().count() / 2 + 1);
    html! {
        @if !down.is_empty() {
            p #nodes-down.banner.warning {
                (icons::ALERT)
                span {
                    strong { (format::counted(down.len() as u64, "node")) @if down.len() == 1 { " is" } @else { " are" } " down: " }
                    @for (index, node) in down.iter().enumerate() { @if index > 0 { ", " } (ui::named_link("/node", &node.name)) }
                    @if spare == 0 { ". The cluster stops if it loses another." } @else { ". The cluster can lose " (spare) " more." }
                }
            }
        }
    }
}

pub fn list(visit: &Visit, nodes: &[NodeView]) -> Markup {
    let table = HtmlTable::new(visit, "node", nodes, |node: &NodeView| node.name.to_string())
        .part("nodes_")
        .column("Name", |node| ui::named_link("/node", &node.name))
        .column("State", state);
    let table = if nodes.len() > 1 { table.column("Lag", lag) } else { table };
    let table = table.column("Memory", memory).column("Disk", disk).column("Uptime", uptime).minor();
    ui::card("nodes", "Nodes", html! {}, table.render(html! {}))
}

pub fn page(visit: &Visit) -> Result<ConsolePage> {
    let node = visit.admin.node(visit.name())?;
    let mut listeners = visit.admin.overview()?.listeners;
    listeners.retain(|listener| listener.node == node.name);
    // The page comes from the leader, which knows the open files, the version and the listeners only of itself.
    let is_leader = node.place.role == Role::Leader;
    let files = format!("{} of {}", format::count(node.resources.fd_used), format::count(node.resources.fd_total));
    let usage = html! {
        (ui::facts(&[("Memory", &memory(&node)), ("Disk", &disk(&node)), ("Processors", &reported(&node, node.processors))]))
        @if is_leader { (ui::facts(&[("Open files", &files)])) }
    };
    let addresses = html! {
        @for listener in &listeners {
            span.pair { (listener.protocol) " " code { (std::net::SocketAddr::new(listener.ip_address, listener.port)) } }
        }
    };
    let process = html! {
        (ui::facts(&[("Uptime", &uptime(&node)), ("Process id", &reported(&node, &node.os_pid))]))
        @if let Some(address) = &node.place.cluster_address { (ui::facts(&[("Cluster address", &html! { code { (address) } })])) }
        @if is_leader {
            (ui::facts(&[
                ("Version", &node.versions.product_version),
                ("Data directory", &node.db_dir),
                ("Listening on", &addresses),
            ]))
        } @else {
            (ui::facts(&[("Lag", &lag(&node))]))
        }
    };
    let body = html! {
        div.halves { (ui::card("usage", "Resources", html! {}, usage)) (ui::card("process", "Process", html! {}, process)) }
    };
    Ok(ConsolePage::new(NavSection::OVERVIEW, body).about(&node.name, state(&node)))
}
