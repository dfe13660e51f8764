//! One message: a line that opens to its properties, its deaths and its body.

use maud::{Markup, html};
use serde_json::Value as Json;

use super::body::MessageBody;
use super::{Tone, format};
use crate::manage::admin::input::Object;
use crate::manage::admin::{MessageView, MessageWindow};
use crate::manage::console::visit::Visit;
use crate::time::WallTime;

pub const PAGE_SIZE: usize = 10;
const MAX_BODY: usize = 64 * 1024;

/// A page of messages, with their bodies cut to what is shown.
pub fn window(offset: usize) -> MessageWindow {
    MessageWindow { offset, count: PAGE_SIZE, truncate: Some(MAX_BODY), ..MessageWindow::default() }
}

/// How a search that found nothing was read.
pub fn search_advice(search: &str) -> String {
    match crate::selector::searched_id(search) {
        Some(id) => format!("No ready message has {id} as its message_id or correlation_id."),
        None => {
            "A selector can test any header or property that a message shows here, such as message_id or routing_key. \
                 Text needs single quotes, and a name such as x-tenant needs double quotes. The default exchange is ''."
                .into()
        }
    }
}

/// The entries of `x-death`, latest first.
pub fn deaths(message: &MessageView) -> &[Json] {
    let deaths = message.properties.get("headers").and_then(|headers| headers["x-death"].as_array());
    deaths.map_or(&[], Vec::as_slice)
}

fn text<'a>(death: &'a Json, field: &str) -> &'a str {
    death[field].as_str().unwrap_or_default()
}

/// Why a message died: as a label, and as the start of a sentence.
fn cause(death: &Json) -> (&'static str, &'static str) {
    wording(text(death, "reason"))
}

/// The label of a `reason` in `x-death`.
pub fn death_label(reason: &str) -> &'static str {
    wording(reason).0
}

fn wording(reason: &str) -> (&'static str, &'static str) {
    match reason {
        "rejected" => ("rejected", "A consumer rejected it"),
        "expired" => ("expired", "Its time to live ran out"),
        "maxlen" => ("queue full", "There was no room for it"),
        "delivery_limit" => ("delivery limit", "It was requeued more often than the delivery limit allows"),
        _ => ("dead letter", "It was dead-lettered"),
    }
}

fn death(visit: &Visit, death: &Json) -> Markup {
    let vhost = visit.vhost();
    let count = death["count"].as_u64().unwrap_or(1);
    let time = death["time"].as_u64();
    html! {
        li {
            strong { (cause(death).1) } " in " (super::queue_link(vhost, text(death, "queue")))
            @if count > 1 { ", " (format::counted(count, "time")) }
            @if let Some(seconds) = time { ", " @if count > 1 { "first " } (format::moment(visit, WallTime::from_secs(seconds))) }
            ". It had been published to " (super::exchange_link(vhost, text(death, "exchange")))
            " with the key " (super::routing_key(death["routing-keys"][0].as_str().unwrap_or_default())) "."
        }
    }
}

/// What a list says about one of its messages.
pub struct MessageEntry<'a> {
    /// Tells it from the others in its list.
    pub key: String,
    pub label: Markup,
    pub is_open: bool,
    pub actions: Markup,
    pub message: &'a MessageView,
}

impl MessageEntry<'_> {
    pub fn render(&self, visit: &Visit) -> Markup {
        let vhost = visit.vhost();
        let message = self.message;
        let body = MessageBody::of(message);
        let deaths = deaths(message);
        let mut properties = message.properties.clone();
        let headers = properties.shift_remove("headers");
        html! {
            li.message data-key=(self.key) {
                details open[self.is_open] {
                    summary {
                        span.label { (self.label) }
                        @if let Some(latest) = deaths.first() { (Tone::Bad.badge(cause(latest).0)) }
                        @if message.redelivered { (Tone::Warning.badge("redelivered")) }
                        @if !message.routing_key.is_empty() { span.key { (message.routing_key) } }
                        code.preview { (body.preview()) }
                        @if let Some(time) = message.enqueued_at { span.faint.minor { (format::moment(visit, time)) } }
                    }
                    @if !deaths.is_empty() { ul.deaths aria-label="Why it died" { @for each in deaths { (death(visit, each)) } } }
                    div.halves {
                        div { (body.render(message.payload_bytes)) }
                        div {
                            h3 { "Properties" }
                            (super::facts(&[
                                ("exchange", &super::exchange_link(vhost, &message.exchange)),
                                ("routing_key", &super::routing_key(&message.routing_key)),
                            ]))
                            (super::fields(&properties))
                            @if let Some(Json::Object(headers)) = &headers { (self::headers(headers, !deaths.is_empty())) }
                        }
                    }
                }
                div.tools { (self.actions) }
            }
        }
    }
}

/// The headers that record deaths start collapsed, since the list of deaths above says the same.
fn headers(headers: &Object, has_died: bool) -> Markup {
    let is_record =
        |name: &str| name == "x-death" || name.starts_with("x-first-death-") || name.starts_with("x-last-death-");
    let (record, own): (Object, _) = headers.clone().into_iter().partition(|(name, _)| has_died && is_record(name));
    html! {
        @if !own.is_empty() { h3 { "Headers" } (super::fields(&own)) }
        @if !record.is_empty() { details.record { summary { "Dead-letter headers" } (super::fields(&record)) } }
    }
}
