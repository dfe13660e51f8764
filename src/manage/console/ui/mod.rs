//! The parts that pages are made of.

pub mod arguments;
mod body;
mod catalogue;
pub mod chart;
pub mod dry_run;
pub mod format;
pub mod forms;
pub mod hidden;
pub mod icons;
pub mod layout;
mod lines;
pub mod message;
pub mod message_form;
pub mod pagination;
pub mod publish_outcome;
mod quantity;
pub mod settings;
pub mod table;

use maud::{Markup, Render, html};
use serde_json::Value as Json;

use super::url::Url;
use crate::manage::admin::input::Object;
use crate::resource::ResourceKind;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Good,
    Warning,
    Bad,
}

impl Tone {
    pub fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Warning => "warning",
            Self::Bad => "bad",
        }
    }

    pub fn badge(self, text: &str) -> Markup {
        html! { span.badge.(self.class()) { (text) } }
    }
}

/// The badges of the flags that are set.
pub fn flags(flags: &[(&str, bool)]) -> Markup {
    html! { @for (label, _) in flags.iter().filter(|(_, is_set)| *is_set) { (Tone::Plain.badge(label)) } }
}

/// `id` keeps its place through live updates.
pub fn card(id: &str, title: &str, tools: Markup, content: Markup) -> Markup {
    html! {
        section.card id=(id) aria-label=(title) {
            header { h2 { (title) } div.tools { (tools) } }
            (content)
        }
    }
}

pub fn empty(title: &str, advice: &str) -> Markup {
    empty_with(title, html! { (advice) })
}

/// As [`empty`], for advice with markup in it.
pub fn empty_with(title: &str, advice: Markup) -> Markup {
    html! { div.empty { strong { (title) } p { (advice) } } }
}

/// A figure in large type, for a `dl.stats`.
pub fn stat(label: impl Render, value: String) -> Markup {
    html! { div { dt { (label) } dd { (value) } } }
}

pub fn facts(rows: &[(&str, &dyn Render)]) -> Markup {
    html! { dl.facts { @for (label, value) in rows { dt { (label) } dd { (value) } } } }
}

/// Text as it is, a table with a line for each field, and anything else as JSON.
pub fn value(json: &Json) -> Markup {
    match json {
        Json::String(text) if !text.is_empty() => html! { code { (text) } },
        Json::Object(object) if !object.is_empty() => pairs(object),
        other => html! { code { (other) } },
    }
}

pub fn fields(object: &Object) -> Markup {
    html! { dl.facts { @for (name, json) in object { dt { (name) } dd { (value(json)) } } } }
}

/// An object's fields, for a table's cell.
pub fn pairs(object: &Object) -> Markup {
    html! { @for (name, json) in object { span.pair { (name) ": " (value(json)) } } }
}

pub fn routing_key(key: &str) -> Markup {
    html! { @if key.is_empty() { span.faint { "(empty)" } } @else { code { (key) } } }
}

pub fn link(url: &Url, text: &str) -> Markup {
    html! { a.name href=(url) { (text) } }
}

pub fn named_link(path: &'static str, name: &str) -> Markup {
    link(&Url::named(path, name), name)
}

pub fn queue_link(vhost: &str, name: &str) -> Markup {
    link(&Url::hosted("/queue", vhost, name), name)
}

pub fn exchange_label(name: &str) -> &str {
    if name.is_empty() { "(default)" } else { name }
}

pub fn exchange_link(vhost: &str, name: &str) -> Markup {
    link(&Url::hosted("/exchange", vhost, name), exchange_label(name))
}

pub fn target_link(vhost: &str, kind: ResourceKind, name: &str) -> Markup {
    if kind == ResourceKind::Queue { queue_link(vhost, name) } else { exchange_link(vhost, name) }
}

/// Where the topology shows the way of a message.
pub fn trace_url(vhost: &str, exchange: &str, routing_key: &str) -> Url {
    Url::new("/topology").with("vhost", vhost).with("exchange", exchange).with("key", routing_key)
}
