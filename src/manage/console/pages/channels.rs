//! Open channels.

use maud::{Markup, html};

use super::{connections, consumers};
use crate::manage::admin::{ChannelView, Result, Statistic};
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self, format, stat};
use crate::manage::console::visit::Visit;

fn mode(channel: &ChannelView) -> Markup {
    ui::flags(&[("confirms", channel.confirm), ("transactions", channel.transactional)])
}

fn rate(channel: &ChannelView, statistic: Statistic) -> f64 {
    channel.message_stats.rate(statistic)
}

fn title(channel: &ChannelView) -> &str {
    connections::title(channel.client_name.as_deref(), &channel.name)
}

pub fn table(visit: &Visit, channels: &[ChannelView], is_one_connection: bool) -> Markup {
    let table = HtmlTable::new(visit, "channel", channels, |each: &ChannelView| each.name.clone())
        .searched_by(|each| [title(each), &each.name, &each.user].join("\n"))
        .sorted("Name", title, move |each| {
            let client_name = each.client_name.as_deref().filter(|_| !is_one_connection);
            html! { (connections::client(Some("/channel"), client_name, &each.name)) " " (mode(each)) }
        });
    let table = match is_one_connection {
        true => table.part("channels_"),
        false => table.vhost(|each| &each.vhost).text("User", |each| &each.user).minor(),
    };
    let nothing = ui::empty("No channels", "A client opens channels on its connection, to publish and consume.");
    table
        .count("Consumers", |each| each.consumer_count)
        .minor()
        .count("Prefetch", |each| each.prefetch_count)
        .minor()
        .count("Unacked", |each| each.messages_unacknowledged)
        .count("Published", |each| each.message_stats.value(Statistic::Publish))
        .rate("Publishing", |each| rate(each, Statistic::Publish))
        .rate("Delivering", |each| rate(each, Statistic::DeliverGet))
        .minor()
        .rate("Acking", |each| rate(each, Statistic::Ack))
        .minor()
        .render(if is_one_connection { nothing } else { ui::hidden::or_no_clients(visit, "channels", nothing) })
}

pub fn list(visit: &Visit) -> Result<ConsolePage> {
    let rows = table(visit, &visit.admin.channels().list(visit.scope())?, false);
    Ok(ConsolePage::new(NavSection::CHANNELS, html! { section #channels.card { (rows) } }))
}

pub fn page(visit: &Visit) -> Result<ConsolePage> {
    let mut channel = visit.admin.channels().get(visit.name())?;
    let consumers = channel.consumer_details.take().unwrap_or_default();
    let total = |name| format::count(channel.message_stats.value(name));
    let details = ui::facts(&[
        (
            "Connection",
            &connections::client(Some("/connection"), channel.client_name.as_deref(), &channel.connection_details.name),
        ),
        ("User", &channel.user),
        ("Virtual host", &&*channel.vhost),
        ("Prefetch for a consumer", &consumers::prefetch(channel.prefetch_count)),
        ("Prefetch for the channel", &consumers::prefetch(channel.global_prefetch_count)),
        ("Uncommitted messages", &format::count(channel.messages_uncommitted)),
        ("Uncommitted acks", &format::count(channel.acks_uncommitted)),
    ]);
    let totals = ui::facts(&[
        ("Published", &total(Statistic::Publish)),
        ("Confirmed", &total(Statistic::Confirm)),
        ("Unroutable, returned", &total(Statistic::ReturnUnroutable)),
        ("Unroutable, dropped", &total(Statistic::DropUnroutable)),
        ("Delivered", &total(Statistic::DeliverGet)),
        ("Redelivered", &total(Statistic::Redeliver)),
        ("Acked", &total(Statistic::Ack)),
    ]);
    let body = html! {
        dl #totals.stats {
            @for (label, name) in [("Published", Statistic::Publish), ("Delivered", Statistic::DeliverGet), ("Acked", Statistic::Ack)] {
                (stat(label, format::rate(rate(&channel, name))))
            }
            (stat("Unacked", format::count(channel.messages_unacknowledged)))
            (stat("Unconfirmed", format::count(channel.messages_unconfirmed)))
        }
        (consumers::card(visit, &consumers, consumers::ConsumerParent::Channel))
        div #about.halves {
            (ui::card("details", "Details", html! {}, details))
            (ui::card("counts", "Since it opened", html! {}, totals))
        }
    };
    let connection = connections::title(channel.client_name.as_deref(), &channel.connection_details.name);
    let page = ConsolePage::new(NavSection::CHANNELS, body).in_vhost(&channel.vhost);
    Ok(page.about(&format!("{connection} ({})", channel.number), mode(&channel)))
}
