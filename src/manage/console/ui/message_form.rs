//! The headers and properties of a message, as the forms that publish and trace ask for them, read them and echo them.

use maud::{Markup, html};
use serde_json::Value as Json;

use super::forms::{self, FormField};
use super::{arguments, format, settings};
use crate::manage::admin::Result;
use crate::manage::admin::input::Object;
use crate::manage::console::url::Params;
use crate::time::{Millis, WallTime};

/// The name, label and hint of each property that is text.
const TEXT_PROPERTIES: [(&str, &str, &str); 6] = [
    ("content_type", "Content type", "Such as application/json."),
    ("message_id", "Message id", "JMSMessageID in a selector."),
    ("correlation_id", "Correlation id", "JMSCorrelationID in a selector."),
    ("reply_to", "Reply to", "The queue for the reply."),
    ("type", "Message type", "JMSType in a selector."),
    ("app_id", "App id", "The program that sends it."),
];
const OTHER_PROPERTIES: [(&str, &str, &str); 3] = [
    ("priority", "Priority", "From 0 to 255. JMSPriority in a selector."),
    ("expiration", "Expiration", "Its time to live: ms, or a time such as 30s."),
    ("timestamp", "Timestamp", "Seconds since 1970. JMSTimestamp in a selector."),
];

/// The names of the fields that [`property_fields`] has.
pub fn property_names() -> impl Iterator<Item = &'static str> {
    TEXT_PROPERTIES.iter().chain(&OTHER_PROPERTIES).map(|(name, ..)| *name)
}

pub fn property_fields(values: &Params) -> Markup {
    html! {
        @for (name, label, hint) in TEXT_PROPERTIES.iter().chain(&OTHER_PROPERTIES) {
            (FormField::new(name, label).hint(hint).value(values.get(name)).text())
        }
    }
}

/// Reads the property fields, `headers` and `persistent`.
pub fn read_properties(form: &Params) -> Result<Object> {
    let filled = |name| Some(form.trimmed(name)).filter(|text| !text.is_empty());
    let texts = TEXT_PROPERTIES.iter().filter_map(|(name, ..)| Some((name.to_string(), filled(name)?.into())));
    let mut properties: Object = texts.collect();
    let headers = Some(forms::read_lines(form.get("headers"), "Headers")?).filter(|headers| !headers.is_empty());
    let expiration = filled("expiration").map(|text| arguments::read_time("Expiration", text)).transpose()?;
    properties.insert("headers".into(), headers.into());
    properties.insert("expiration".into(), expiration.map(|time| time.to_string()).into());
    properties.insert("priority".into(), forms::read_number::<u8>(form, "priority", "Priority")?.into());
    properties.insert("timestamp".into(), forms::read_number::<u32>(form, "timestamp", "Timestamp")?.into());
    properties.insert("delivery_mode".into(), (1 + u8::from(form.has("persistent"))).into());
    properties.retain(|_, json| !json.is_null());
    Ok(properties)
}

fn property(name: &str, json: &Json) -> Markup {
    let meaning = match name {
        "delivery_mode" => Some(if json == 2 { "persistent" } else { "transient" }.into()),
        "expiration" => {
            json.as_str().and_then(|text| text.parse().ok()).map(|time| format::duration(Millis::new(time)))
        }
        "timestamp" => json.as_u64().map(|seconds| WallTime::from_secs(seconds).to_rfc3339()),
        _ => None,
    };
    html! { @if let Some(meaning) = meaning { (super::value(json)) " " span.faint { "(" (meaning) ")" } } @else { (settings::typed(json)) } }
}

/// Each header and property with the type that it is sent as.
pub fn echo(properties: &Object) -> Markup {
    let headers = properties.get("headers").and_then(Json::as_object);
    html! {
        dl.facts aria-label="Understood as" {
            @for (name, json) in headers.into_iter().flatten() { dt { "header " code { (name) } } dd { (settings::typed(json)) } }
            @for (name, json) in properties.iter().filter(|(name, _)| *name != "headers") { dt { (name) } dd { (property(name, json)) } }
        }
    }
}
