//! Open connections, and closing one.

use maud::{Markup, html};

use super::{channels, overview};
use crate::manage::admin::{ConnectionState, ConnectionView, DryRun, Result, Statistic, Tag};
use crate::manage::console::ui::forms::{Dialog, FormField};
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self, Tone, dry_run, format, stat};
use crate::manage::console::url::Url;
use crate::manage::console::visit::{ActionReply, Visit};

fn state(connection: &ConnectionView) -> Markup {
    let tone = match connection.state {
        ConnectionState::Running => Tone::Good,
        ConnectionState::Blocking => Tone::Warning,
        ConnectionState::Blocked => Tone::Bad,
    };
    html! { (tone.badge(connection.state.name())) (ui::flags(&[("TLS", connection.security.ssl)])) }
}

/// The name that a client gave itself, or else the address of its connection or channel.
pub fn title<'a>(client_name: Option<&'a str>, address: &'a str) -> &'a str {
    client_name.filter(|name| !name.trim().is_empty()).unwrap_or(address)
}

/// The [`title`] of a connection or channel, above its address. It is a link if there is a `path`.
pub fn client(path: Option<&'static str>, client_name: Option<&str>, address: &str) -> Markup {
    let title = title(client_name, address);
    let text = html! { (title) @if title != address { small.faint { (address) } } };
    html! { @if let Some(path) = path { a.name href=(Url::named(path, address)) { (text) } } @else { span.name { (text) } } }
}

fn title_of(connection: &ConnectionView) -> &str {
    title(connection.user_provided_name.as_deref(), &connection.remote.name)
}

pub fn list(visit: &Visit) -> Result<ConsolePage> {
    let connections = visit.admin.connections().list(visit.scope())?;
    let table = HtmlTable::new(visit, "connection", &connections, |each: &ConnectionView| each.remote.name.clone())
        .searched_by(|each| {
            [&each.remote.name, each.user_provided_name.as_deref().unwrap_or(""), &each.user, &each.protocol].join("\n")
        })
        .sorted("Name", title_of, |each| {
            client(Some("/connection"), each.user_provided_name.as_deref(), &each.remote.name)
        })
        .vhost(|each| &each.vhost)
        .text("User", |each| &each.user)
        .text("Protocol", |each| &each.protocol)
        .minor()
        .sorted("State", |each| each.state.name(), state)
        .count("Channels", |each| each.channels as u64)
        .minor()
        .count("Published", |each| each.published)
        .count("Unacked", |each| each.unacked)
        .byte_rate("From client", |each| each.data.rate(Statistic::BytesReceived))
        .minor()
        .byte_rate("To client", |each| each.data.rate(Statistic::BytesSent))
        .minor()
        .moment("Connected", |each| each.connected_at)
        .minor();
    let advice = html! {
        @if !visit.is(Tag::Monitoring) { "You see only your own. " }
        "Clients connect to " code { (overview::amqp_url(visit)) }
    };
    let rows = table.render(ui::empty_with("No connections", advice));
    Ok(ConsolePage::new(NavSection::CONNECTIONS, html! { section #connections.card { (rows) } }))
}

pub fn page(visit: &Visit) -> Result<ConsolePage> {
    let connection = visit.admin.connections().get(visit.name())?;
    let channels = visit.admin.channels().of_connection(visit.name())?;
    let heartbeat = if connection.timeout == 0 { "none".into() } else { format!("{} s", connection.timeout) };
    let details = ui::facts(&[
        ("Address", &connection.remote.name),
        ("Protocol", &connection.protocol),
        ("User", &connection.user),
        ("Virtual host", &&*connection.vhost),
        ("Connected", &format::moment(visit, connection.connected_at)),
        ("Authentication", &connection.auth_mechanism),
        ("Heartbeat", &heartbeat),
        ("Largest frame", &format::bytes(connection.frame_max.into())),
        ("Channel limit", &format::count(connection.channel_max.into())),
    ]);
    let closing = close_dialog(visit, &connection);
    let body = html! {
        dl #totals.stats {
            (stat("Published", format::count(connection.published)))
            (stat("Unacked", format::count(connection.unacked)))
            @for (name, rate, total) in [(Statistic::BytesReceived, "From client", "Received"), (Statistic::BytesSent, "To client", "Sent")] {
                @let figure = connection.data.get(name);
                (stat(rate, format::bytes(figure.details.rate as u64) + "/s"))
                (stat(total, format::bytes(figure.value)))
            }
        }
        (ui::card("channels", "Channels", html! {}, channels::table(visit, &channels, true)))
        div #about.halves {
            (ui::card("details", "Details", html! {}, details))
            (ui::card("client", "Client properties", html! {}, ui::fields(&connection.client_properties)))
        }
    };
    Ok(ConsolePage::new(NavSection::CONNECTIONS, body)
        .about(title_of(&connection), state(&connection))
        .actions(closing))
}

fn close_dialog(visit: &Visit, connection: &ConnectionView) -> Markup {
    let warning = format!(
        "This closes the connection of {} with {}.",
        connection.user,
        format::counted(connection.channels as u64, "channel")
    );
    let reason = FormField::new("reason", "Reason").hint("The client is told this.").value("Closed from the console");
    let dialog = Dialog::new("close", "Close", "Close connection", Url::named("/connection/close", visit.name()))
        .in_vhost(&connection.vhost)
        .preview(Url::named("/connection/close/preview", visit.name()));
    let may_close = visit.is(Tag::Administrator) || visit.admin.caller().name() == connection.user;
    html! { @if may_close { (dialog.about(title_of(connection)).danger().warning(warning).render(reason.text())) } }
}

async fn dry_run_close(visit: &Visit) -> Result<DryRun> {
    visit.admin.connections().dry_run_close(visit.name()).await
}

pub async fn preview_close(visit: &Visit) -> Result<Markup> {
    Ok(dry_run::preview(&dry_run_close(visit).await?))
}

pub async fn close(visit: &Visit) -> Result<ActionReply> {
    let connection = visit.admin.connections().get(visit.name())?;
    let run = dry_run_close(visit).await?;
    visit.admin.connections().close(visit.name(), visit.form().get("reason"))?;
    Ok(ActionReply::new(format!("Closed {}.", title_of(&connection)))
        .and(dry_run::losses(&run))
        .warn(dry_run::repeated(&run, dry_run::DROPS))
        .then(&Url::new("/connections")))
}
