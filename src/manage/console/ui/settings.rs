//! Showing settings: as a form has understood them, and as a queue or an exchange has them.

use maud::{Markup, html};
use serde_json::Value as Json;

use super::catalogue::ArgumentInput;
use super::{Tone, format, icons};
use crate::arguments::{self, ArgumentKind, ArgumentSpec};
use crate::manage::admin::input::Object;
use crate::manage::admin::{Origin, Setting, Standing};
use crate::manage::console::url::Url;
use crate::message::Value;
use crate::time::Millis;

/// The row of an argument, or of a policy's key.
fn spec_of(name: &str) -> Option<&'static ArgumentSpec> {
    arguments::find(name).or_else(|| arguments::find(&format!("x-{name}")))
}

/// What a value stands for, where that takes working out.
fn meaning(spec: &ArgumentSpec, json: &Json) -> Option<String> {
    match (ArgumentInput::of(spec), spec.kind, json) {
        (ArgumentInput::Time, ..) => Some(format::duration(Millis::new(json.as_u64()?))),
        (ArgumentInput::Bytes, ..) => Some(format::bytes(json.as_u64()?)),
        (_, ArgumentKind::Age, Json::String(age)) => Some(format::duration(arguments::parse_age(age)?)),
        (_, ArgumentKind::Delays, Json::String(delays)) => {
            let delays = arguments::parse_delays(Value::text(delays))?;
            Some(delays.into_iter().map(format::duration).collect::<Vec<_>>().join(", then "))
        }
        (_, ArgumentKind::Limit, _) => (json.as_i64()? < 0).then(|| "no limit".into()),
        _ => None,
    }
}

/// The word for the type that a value is sent as.
fn type_of(json: &Json) -> &'static str {
    match json {
        Json::Null => "null",
        Json::Bool(_) => "boolean",
        Json::Number(number) if number.is_i64() => "whole number",
        Json::Number(_) => "decimal number",
        Json::String(_) => "text",
        Json::Array(_) => "list",
        Json::Object(_) => "table",
    }
}

fn annotated(json: &Json, note: Option<&str>) -> Markup {
    html! { (super::value(json)) @if let Some(note) = note { " " span.faint { "(" (note) ")" } } }
}

/// A value with its type, for a header or a property.
pub fn typed(json: &Json) -> Markup {
    annotated(json, Some(type_of(json)))
}

fn value(name: &str, json: &Json) -> Markup {
    let Some(spec) = spec_of(name) else { return typed(json) };
    match (ArgumentInput::of(spec), json.as_str()) {
        (ArgumentInput::Exchange, Some("")) => html! { "the default exchange" },
        _ => annotated(json, meaning(spec, json).as_deref()),
    }
}

/// The arguments of a form or the keys of a policy, as they were understood.
pub fn echo(arguments: &Object) -> Markup {
    html! {
        @if !arguments.is_empty() {
            dl.facts aria-label="Understood as" { @for (name, json) in arguments { dt { (name) } dd { (value(name, json)) } } }
        }
    }
}

pub fn warnings(sentences: impl IntoIterator<Item = String>) -> Markup {
    html! { @for sentence in sentences { p.banner.warning { (icons::ALERT) span { (sentence) } } } }
}

/// What to tell someone who has declared `settings`: what is wrong with their own arguments, and with any target.
pub fn remarks(settings: &[Setting]) -> Vec<String> {
    let concerns_them = |setting: &&Setting| setting.origin == Origin::Argument || setting.warning.is_some();
    settings.iter().filter(concerns_them).filter_map(Setting::remark).collect()
}

/// The preview of a declaration: its warnings, and then its arguments and what policies add to them.
pub fn preview(settings: &[Setting]) -> Markup {
    let is_shown = |setting: &&Setting| setting.origin == Origin::Argument || setting.standing == Standing::InEffect;
    html! {
        (warnings(remarks(settings)))
        @if settings.iter().any(|setting| is_shown(&setting)) {
            dl.facts aria-label="Understood as" {
                @for setting in settings.iter().filter(is_shown) {
                    dt { (setting.name) }
                    dd {
                        (value(&setting.name, &setting.value))
                        @if let Origin::Policy(name) | Origin::OperatorPolicy(name) = &setting.origin {
                            span.faint { " from the policy " (name) }
                        }
                    }
                }
            }
        }
    }
}

/// For the top of a page: the settings that send messages to something that does not exist.
pub fn missing_targets(settings: &[Setting]) -> Markup {
    html! {
        @for setting in settings {
            @if let Some(warning) = &setting.warning { p.banner.warning data-key=(setting.name) { (icons::ALERT) span { (warning) } } }
        }
    }
}

fn origin(vhost: &str, origin: &Origin) -> Markup {
    let url = |name| Url::hosted("/policy", vhost, name);
    match origin {
        Origin::Argument => html! { "declaration" },
        Origin::Default => html! { "default" },
        Origin::Policy(name) => html! { "policy " (super::link(&url(name), name)) },
        Origin::OperatorPolicy(name) => {
            html! { "operator policy " (super::link(&url(name).with("operator", "on"), name)) }
        }
    }
}

fn row(vhost: &str, setting: &Setting) -> Markup {
    let spec = arguments::find(&setting.name);
    let names_exchange = setting.warning.is_none() && spec.map(ArgumentInput::of) == Some(ArgumentInput::Exchange);
    html! {
        tr.overridden[setting.standing != Standing::InEffect] {
            td { span.name title=[spec.map(|spec| spec.help)] { (setting.name) } }
            td.value {
                @match setting.value.as_str().filter(|_| names_exchange) {
                    Some(exchange) => (super::exchange_link(vhost, exchange)),
                    None => (value(&setting.name, &setting.value)),
                }
                @if setting.warning.is_some() { " " (Tone::Warning.badge("does not exist")) }
            }
            td {
                (origin(vhost, &setting.origin))
                @match &setting.standing {
                    Standing::InEffect => {}
                    Standing::Overridden => { " " (Tone::Plain.badge("not in effect")) }
                    Standing::Ignored(reason) => { " " (Tone::Warning.badge("ignored")) small.reason { (reason) } }
                }
            }
        }
    }
}

/// The card that shows each setting, where it came from, and whether it counts.
pub fn card(vhost: &str, settings: &[Setting]) -> Markup {
    let content = html! {
        @if settings.is_empty() {
            (super::empty("No arguments", "It was declared with none, and no policy applies."))
        } @else {
            div.scroll {
                table {
                    thead { tr { @for title in ["Argument", "Value", "From"] { th scope="col" { (title) } } } }
                    tbody { @for setting in settings { (row(vhost, setting)) } }
                }
            }
        }
    };
    super::card("arguments", "Effective arguments", html! {}, content)
}
