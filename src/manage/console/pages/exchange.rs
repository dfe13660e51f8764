//! One exchange: its rates, bindings and held messages, and publishing to it.

use maud::{Markup, html};

use super::{bindings, exchanges, held};
use crate::manage::admin::input::Object;
use crate::manage::admin::{Encoding, ExchangeView, Permission, PublishSpec, Result, RouteSpec, Statistic};
use crate::manage::console::ui::chart::ChartSpan;
use crate::manage::console::ui::forms::{self, Dialog, FormField};
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::{self, arguments, format, stat};
use crate::manage::console::url::Url;
use crate::manage::console::visit::{ActionReply, Visit};
use crate::resource::ResourceKind;

/// The name, label and hint of each property that is text.
const PROPERTIES: [(&str, &str, &str); 5] = [
    ("content_type", "Content type", "Such as application/json."),
    ("message_id", "Message id", "A scheduled message is cancelled by this."),
    ("correlation_id", "Correlation id", "Ties a reply to its request."),
    ("reply_to", "Reply to", "The queue for the reply."),
    ("type", "Message type", "JMSType in a selector."),
];

pub fn page(visit: &Visit) -> Result<ConsolePage> {
    let (vhost, name) = visit.subject();
    let span = ChartSpan::new(visit, false);
    let exchange = span.admin()?.exchanges().get(vhost, name)?;
    let total = |name| format::count(exchange.message_stats.value(name));
    let body = html! {
        dl #totals.stats {
            (stat("Published", total(Statistic::PublishIn)))
            (stat("Routed", total(Statistic::PublishOut)))
            (stat("Scheduled", format::count(exchange.messages_scheduled)))
            (stat("Half messages", format::count(exchange.half_messages)))
            @if exchange.duplicates_dropped > 0 { (stat("Duplicates dropped", format::count(exchange.duplicates_dropped))) }
        }
        (held::cards(visit, &exchange)?)
        (bindings::outgoing(visit)?)
        (span.rates(&exchange.message_stats, &[("In", Statistic::PublishIn), ("Out", Statistic::PublishOut)]))
        @if !name.is_empty() {
            div #wiring.halves {
                (bindings::incoming(visit, ResourceKind::Exchange)?)
                (arguments::effective(vhost, &visit.admin.effective_settings().of_exchange(vhost, name)?))
            }
        }
        (forms::suggestions(visit))
    };
    let page =
        ConsolePage::new(NavSection::EXCHANGES, body).about(ui::exchange_label(name), exchanges::features(&exchange));
    Ok(page.actions(actions(visit, &exchange)))
}

fn actions(visit: &Visit, exchange: &ExchangeView) -> Markup {
    let (vhost, name) = visit.subject();
    let deleting = format!(
        "This deletes the exchange {name} with its bindings, {} and {}, for good. Queues keep what they hold.",
        format::counted(exchange.messages_scheduled, "scheduled message"),
        format::counted(exchange.half_messages, "half message")
    );
    let is_built_in = name.is_empty() || name.starts_with("amq.");
    html! {
        a.button href=(ui::trace_url(vhost, name, "").without("key")) { "Trace a route" }
        @if !exchange.declared.internal && visit.may(Permission::Write, ResourceKind::Exchange) { (publish_dialog(visit.about("/exchange/publish"))) }
        @if !is_built_in && visit.may(Permission::Configure, ResourceKind::Exchange) {
            (forms::confirmed("Delete", &visit.about("/exchange/delete"), deleting))
        }
    }
}

/// It asks for a routing key unless `action` has one.
pub fn publish_dialog(action: Url) -> Markup {
    let fields = html! {
        @if action.query.find("routing_key").is_none() { (FormField::new("routing_key", "Routing key").text()) }
        (FormField::new("payload", "Body").lines(6))
        (FormField::new("headers", "Headers").hint(forms::LINES_HINT).placeholder("region = eu").lines(3))
        div.grid {
            (FormField::new("persistent", "Persistent").hint("A durable queue keeps it through a restart.").checkbox(true))
            (FormField::new("base64", "Base64").hint("The body above is base64, to be sent as binary.").checkbox(false))
        }
        details {
            summary { "Properties" }
            div.grid {
                @for (name, label, hint) in PROPERTIES { (FormField::new(name, label).hint(hint).text()) }
                (FormField::new("expiration", "Expiration").hint("Its time to live: ms, or a time such as 30s.").text())
                (FormField::new("priority", "Priority").hint("From 0 to 255.").text())
            }
        }
    };
    // The script leaves such a form filled in, for the next message.
    html! { div #publisher data-repeated { (Dialog::new("publish", "Publish a message", "Publish", action).render(fields)) } }
}

pub async fn publish(visit: &Visit) -> Result<ActionReply> {
    let (vhost, name) = visit.subject();
    let form = visit.form();
    let filled = PROPERTIES.iter().filter_map(|(name, ..)| Some((name.to_string(), form.filled(name)?.into())));
    let mut properties: Object = filled.collect();
    let headers = Some(forms::read_lines(form.get("headers"), "Headers")?).filter(|headers| !headers.is_empty());
    properties.insert("headers".into(), headers.into());
    let expiration = form.filled("expiration").map(|text| arguments::read_time("Expiration", text)).transpose()?;
    properties.insert("expiration".into(), expiration.map(|time| time.to_string()).into());
    properties.insert("priority".into(), forms::read_number::<u8>(&form, "priority", "Priority")?.into());
    properties.insert("delivery_mode".into(), (1 + u8::from(form.has("persistent"))).into());
    let (payload, payload_encoding) = match form.has("base64") {
        true => (form.get("payload").split_whitespace().collect(), Encoding::Base64),
        false => (form.get("payload").into(), Encoding::String),
    };
    let routing_key = visit.field("routing_key");
    let spec = PublishSpec { route: RouteSpec { routing_key, properties }, payload, payload_encoding };
    Ok(match visit.admin.messages().publish(vhost, name, spec).await? {
        true => ActionReply::new("Published."),
        false => ActionReply::warning("Published, but it reached no queue. Trace a route to see why."),
    })
}

pub async fn delete(visit: &Visit) -> Result<ActionReply> {
    let (vhost, name) = visit.subject();
    visit.admin.exchanges().delete(vhost, name, false).await?;
    Ok(ActionReply::new(format!("Deleted the exchange {name}.")).then(&Url::new("/exchanges").with("vhost", vhost)))
}
