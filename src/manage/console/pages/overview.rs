//! The first page: totals, what needs attention, charts and nodes.

use maud::{Markup, html};

use super::{attention, nodes};
use crate::manage::admin::{Result, Statistic, Tag};
use crate::manage::console::ui::chart::ChartSpan;
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::{card, format, link, stat};
use crate::manage::console::url::Url;
use crate::manage::console::visit::Visit;

pub fn page(visit: &Visit) -> Result<ConsolePage> {
    let scope = visit.scope();
    let span = ChartSpan::new(visit, scope.is_none() && visit.is(Tag::Monitoring));
    let overview = span.admin()?.overview_of(scope)?;
    let totals = &overview.object_totals;
    let messages = overview.queue_totals.value(Statistic::Messages);
    let figures = [
        ("Messages", messages, Url::new("/queues").with("sort", "-total")),
        ("Queues", totals.queues as u64, Url::new("/queues")),
        ("Exchanges", totals.exchanges as u64, Url::new("/exchanges")),
        ("Connections", totals.connections as u64, Url::new("/connections")),
        ("Channels", totals.channels as u64, Url::new("/channels")),
        ("Consumers", totals.consumers, Url::new("/consumers")),
    ];
    let survey = visit.admin.attention().survey(scope)?;
    let nodes = visit.is(Tag::Monitoring).then(|| visit.admin.nodes()).transpose()?;
    let body = html! {
        @if let Some(nodes) = &nodes { (nodes::warning(nodes)) }
        dl #totals.stats {
            @for (label, count, url) in figures { (stat(link(&url.within(scope), label), format::count(count))) }
        }
        @if totals.queues == 0 && totals.connections == 0 && !survey.vhosts.is_empty() { (welcome(visit)) }
        (span.depths_and_rates(&overview.queue_totals, &overview.message_stats))
        (attention::list(visit, &survey))
        @if let Some(nodes) = &nodes { (nodes::list(visit, nodes)) }
    };
    Ok(ConsolePage::new(NavSection::OVERVIEW, body))
}

/// The address for an AMQP client of this user, with the password left for them to fill in.
pub fn amqp_url(visit: &Visit) -> String {
    let escape =
        |text: &str| percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string();
    let (is_tls, port) = visit.admin.amqp_listener().map_or((false, 5672), |listener| (listener.tls, listener.port));
    let vhosts = visit.admin.vhost_names();
    let vhost = visit.scope().or(vhosts.first().map(AsRef::as_ref)).unwrap_or("/");
    let scheme = if is_tls { "amqps" } else { "amqp" };
    let user = escape(visit.admin.caller().name());
    format!("{scheme}://{user}:PASSWORD@{}:{port}/{}", visit.host, escape(vhost))
}

fn welcome(visit: &Visit) -> Markup {
    let url = amqp_url(visit);
    let content = html! {
        div.prose {
            p { "Nothing is connected yet. Any client written for RabbitMQ works, at " code { (url) } ". In Python:" }
            pre.body tabindex="0" {
                code {
                    "import pika\n\n"
                    "channel = pika.BlockingConnection(pika.URLParameters(\"" (url) "\")).channel()\n"
                    "channel.queue_declare(\"hello\", durable=True)\n"
                    "channel.basic_publish(\"\", \"hello\", b\"Hello, world\")"
                }
            }
            p { "Or " a href=(Url::new("/queues").within(visit.scope())) { "add a queue" } " here, and publish to it from its page." }
        }
    };
    card("welcome", "Connect your first client", html! {}, content)
}
