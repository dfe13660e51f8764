//! How far a migration from another broker has come.

use maud::{Markup, html};

use super::links::state;
use crate::bridge::{MigrationStatus, OldClient, QueueProgress};
use crate::manage::admin::{Error, Result};
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self, format};
use crate::manage::console::visit::Visit;

pub async fn page(visit: &Visit) -> Result<ConsolePage> {
    let body = match visit.admin.migration().status(false).await {
        Ok(status) => progress(visit, &status),
        Err(Error::Missing(_)) => {
            let advice = html! { "To move here from RabbitMQ, run " code { "leveretctl migrate start URL" } "." };
            ui::card("migration", "Migration", html! {}, ui::empty_with("No migration is under way", advice))
        }
        Err(error) => return Err(error),
    };
    Ok(ConsolePage::new(NavSection::MIGRATION, body))
}

fn progress(visit: &Visit, status: &MigrationStatus) -> Markup {
    let total = |count: fn(&QueueProgress) -> u64| format::count(status.queues.iter().map(count).sum());
    // Without an answer from the old broker, zeros would say that all has moved.
    let is_known = status.error.is_none() || !status.queues.is_empty();
    let summary = html! {
        (ui::facts(&[("Old broker", &html! { code { (status.url) } }), ("State", &state(&status.phase, status.error.as_deref()))]))
        @if is_known {
            dl.stats {
                (ui::stat("Messages left there", total(|queue| queue.left)))
                (ui::stat("Clients still there", format::count(status.clients.len() as u64)))
                (ui::stat("Moved here", total(|queue| queue.pulled)))
                (ui::stat("Sent there", total(|queue| queue.pushed)))
            }
        }
    };
    let queues = HtmlTable::new(visit, "queue", &status.queues, |queue: &QueueProgress| {
        format!("{}\n{}", queue.vhost, queue.name)
    })
    .part("queues_")
    .searched_by(|queue| queue.name.to_string())
    .text("Name", |queue| &queue.name)
    .vhost(|queue| &queue.vhost)
    .column("Link", |queue| state(if queue.error.is_some() { "down" } else { "linked" }, queue.error.as_deref()))
    .count("Left there", |queue| queue.left)
    .count("Here", |queue| queue.messages_here)
    .count("Consumers here", |queue| queue.consumers_here)
    .minor();
    let clients = HtmlTable::new(visit, "client", &status.clients, |client: &OldClient| client.address.clone())
        .part("clients_")
        .searched_by(|client| format!("{} {}", client.name, client.address))
        .text("Name", |client| &client.name)
        .text("Address", |client| &client.address)
        .text("User", |client| &client.user)
        .vhost(|client| &client.vhost)
        .text("Protocol", |client| &client.protocol)
        .minor();
    let no_clients = ui::empty_with(
        "No client is left there",
        html! { "Run " code { "leveretctl migrate finish" } " to move the backlogs." },
    );
    html! {
        @for problem in &status.problems { p.banner.warning data-key=(problem) { (problem) } }
        (ui::card("migration", "Progress", html! {}, summary))
        @if is_known {
            (ui::card("clients", "Clients of the old broker", html! {}, clients.render(no_clients)))
            (ui::card("queues", "Queues of the old broker", html! {}, queues.render(ui::empty("No queues", "The old broker has none."))))
        }
    }
}
