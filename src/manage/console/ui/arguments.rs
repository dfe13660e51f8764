//! The arguments of a queue, an exchange, a binding or a policy: asking for them, reading them and showing them.

use bytesize::ByteSize;
use maud::{Markup, html};
use serde_json::Value as Json;

use super::catalogue::{self, Argument, Group, Kind};
use super::forms::{self, Field};
use super::{Tone, format};
use crate::manage::admin::input::Object;
use crate::manage::admin::{Error, Origin, Result, Setting};
use crate::manage::console::url::{Params, Url};
use crate::time::Millis;

const OTHERS: &str = "Other arguments";
const DEFAULT_EXCHANGE: &str = "amq.default";

/// The arguments that one kind of thing takes.
#[derive(Clone, Copy)]
pub struct Arguments {
    groups: &'static [Group],
    /// What is left off the front of their names.
    dropped: &'static str,
}

impl Arguments {
    pub const QUEUE: Self = Self { groups: catalogue::QUEUE, dropped: "" };
    pub const EXCHANGE: Self = Self { groups: catalogue::EXCHANGE, dropped: "" };
    pub const BINDING: Self = Self { groups: catalogue::BINDING, dropped: "" };
    pub const POLICY: Self = Self { groups: catalogue::POLICY, dropped: "x-" };

    fn key(self, argument: &Argument) -> &'static str {
        argument.name.strip_prefix(self.dropped).unwrap_or(argument.name)
    }

    fn all(self) -> impl Iterator<Item = &'static Argument> {
        self.groups.iter().flat_map(|group| group.arguments)
    }

    /// What the field of `argument` shows for `current`, if that reads back as the same value.
    fn text(self, argument: &Argument, current: &Object) -> Option<String> {
        let json = current.get(self.key(argument))?;
        let text = match json.as_str() {
            Some("") if argument.kind == Kind::Exchange => DEFAULT_EXCHANGE.into(),
            text => text.map_or_else(|| json.to_string(), String::from),
        };
        (!text.is_empty() && read_value(argument.kind, &text).as_ref() == Some(json)).then_some(text)
    }

    /// The fields, filled in from `current`.
    pub fn fields(self, current: &Object) -> Markup {
        let mut others = current.clone();
        self.all().filter(|each| self.text(each, current).is_some()).for_each(|each| _ = others.remove(self.key(each)));
        let others: String = others.iter().map(|(name, json)| format!("{name} = {json}\n")).collect();
        html! {
            @for group in self.groups {
                details open[group.arguments.iter().any(|each| self.text(each, current).is_some())] {
                    summary { (group.title) }
                    div.grid {
                        @for argument in group.arguments {
                            fieldset data-types=[Some(argument.types).filter(|types| !types.is_empty())] {
                                (field(argument, &self.text(argument, current).unwrap_or_default()))
                                code { (self.key(argument)) }
                            }
                        }
                    }
                }
            }
            details open[!others.is_empty()] {
                summary { (OTHERS) }
                (Field::new("arguments", OTHERS).hint(forms::LINES_HINT).value(&others).lines(3))
            }
        }
    }

    pub fn read(self, form: &Params) -> Result<Object> {
        let mut object = forms::read_lines(form.get("arguments"), OTHERS)?;
        for argument in self.all() {
            let Some(text) = form.filled(argument.name) else { continue };
            object.insert(self.key(argument).into(), read_field(argument.label, argument.kind, text)?);
        }
        Ok(object)
    }
}

fn example(kind: Kind) -> &'static str {
    match kind {
        Kind::Count => "a whole number",
        Kind::Bytes => "bytes, or a size such as 10MB",
        Kind::Time => "ms, or a time such as 30s",
        _ => "",
    }
}

fn field(argument: &Argument, value: &str) -> Markup {
    let field = Field::new(argument.name, argument.label).hint(argument.meaning).value(value);
    match argument.kind {
        Kind::Flag => field.checkbox(!value.is_empty()),
        Kind::Choice(words) => field.choice(&[&[""], words].concat()),
        kind => field.placeholder(example(kind)).text(),
    }
}

fn read_field(label: &str, kind: Kind, text: &str) -> Result<Json> {
    read_value(kind, text).ok_or_else(|| Error::Invalid(format!("{label}: '{text}' is not {}", example(kind))))
}

/// A number of milliseconds.
pub fn read_time(label: &str, text: &str) -> Result<Json> {
    read_field(label, Kind::Time, text)
}

fn read_value(kind: Kind, text: &str) -> Option<Json> {
    let number = || forms::without_grouping(text.trim()).parse::<i64>().ok();
    let time = || humantime::parse_duration(text.trim()).ok()?.as_millis().try_into().ok();
    Some(match kind {
        Kind::Flag => true.into(),
        Kind::Count => number()?.into(),
        Kind::Time => number().or_else(time)?.into(),
        Kind::Bytes => number().or_else(|| text.trim().parse::<ByteSize>().ok()?.0.try_into().ok())?.into(),
        Kind::Exchange if text == DEFAULT_EXCHANGE => "".into(),
        Kind::Exchange | Kind::Text | Kind::Choice(_) => text.into(),
    })
}

fn setting_value(vhost: &str, kind: Option<Kind>, json: &Json) -> Markup {
    let exact = super::value(json);
    match (kind, json.as_u64(), json.as_str()) {
        (Some(Kind::Time), Some(time @ 1000..), _) => {
            html! { (exact) " " span.faint { "(" (format::duration(Millis::new(time))) ")" } }
        }
        (Some(Kind::Bytes), Some(size @ 1024..), _) => {
            html! { (exact) " " span.faint { "(" (format::bytes(size)) ")" } }
        }
        (Some(Kind::Exchange), _, Some(name)) => super::exchange_link(vhost, name),
        _ => exact,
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

/// The card that shows each setting, and where it came from.
pub fn effective(vhost: &str, settings: &[Setting]) -> Markup {
    let content = html! {
        @if settings.is_empty() {
            (super::empty("No arguments", "It was declared with none, and no policy applies."))
        } @else {
            div.scroll {
                table {
                    thead { tr { @for title in ["Argument", "Value", "From"] { th scope="col" { (title) } } } }
                    tbody {
                        @for setting in settings {
                            @let known = catalogue::find(&setting.name);
                            tr.overridden[!setting.in_effect] {
                                td { span.name title=[known.map(|known| known.meaning)] { (setting.name) } }
                                td.value { (setting_value(vhost, known.map(|known| known.kind), &setting.value)) }
                                td {
                                    (origin(vhost, &setting.origin))
                                    @if !setting.in_effect { " " (Tone::Plain.badge("not in effect")) }
                                }
                            }
                        }
                    }
                }
            }
        }
    };
    super::card("arguments", "Effective arguments", html! {}, content)
}
