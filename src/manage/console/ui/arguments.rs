//! The arguments of a queue, an exchange, a binding or a policy: asking for them, reading them and showing them.

use bytesize::ByteSize;
use maud::{Markup, html};
use serde_json::Value as Json;

use super::catalogue::{self, ArgumentForm, ArgumentInput};
use super::forms::{self, FormField};
use super::{Tone, format};
use crate::arguments::{self, ArgumentSpec, ArgumentTopic, DEAD_LETTER_EXCHANGE};
use crate::manage::admin::input::Object;
use crate::manage::admin::{Error, Origin, Result, Setting};
use crate::manage::console::url::{Params, Url};
use crate::time::Millis;

const OTHERS: &str = "Other arguments";
const DEFAULT_EXCHANGE: &str = "amq.default";

/// The arguments that one kind of thing takes.
#[derive(Clone, Copy)]
pub struct Arguments(ArgumentForm);

impl Arguments {
    pub const QUEUE: Self = Self(ArgumentForm::Queue);
    pub const EXCHANGE: Self = Self(ArgumentForm::Exchange);
    pub const BINDING: Self = Self(ArgumentForm::Binding);
    pub const POLICY: Self = Self(ArgumentForm::Policy);

    /// What the argument's field shows for its value in `current`, if that text reads back as the same value.
    fn text(self, spec: &ArgumentSpec, current: &Object) -> Option<String> {
        let input = ArgumentInput::of(spec);
        let json = current.get(self.0.key(spec))?;
        let text = match json.as_str() {
            Some("") if input == ArgumentInput::Exchange => DEFAULT_EXCHANGE.into(),
            Some(text) => text.into(),
            None => json.to_string(),
        };
        (!text.is_empty() && read_value(input, &text).as_ref() == Some(json)).then_some(text)
    }

    /// The fields, filled in from `current`.
    pub fn fields(self, current: &Object) -> Markup {
        let mut others = current.clone();
        for spec in self.0.arguments() {
            if self.text(spec, current).is_some() {
                others.remove(self.0.key(spec));
            }
        }
        let others: String = others.iter().map(|(name, json)| format!("{name} = {json}\n")).collect();
        html! {
            @for (topic, title) in ArgumentTopic::ALL {
                (self.section(topic, title, current))
            }
            details open[!others.is_empty()] {
                summary { (OTHERS) }
                (FormField::new("arguments", OTHERS).hint(forms::LINES_HINT).value(&others).lines(3))
            }
        }
    }

    /// The fields of one topic. It is empty if the form has none.
    fn section(self, topic: ArgumentTopic, title: &str, current: &Object) -> Markup {
        let specs: Vec<_> = self.0.arguments().filter(|spec| spec.topic == topic).collect();
        html! {
            @if !specs.is_empty() {
                details open[specs.iter().any(|spec| self.text(spec, current).is_some())] {
                    summary { (title) }
                    div.grid {
                        @for spec in specs {
                            fieldset data-types=[catalogue::queue_types(spec)] {
                                (field(spec, &self.text(spec, current).unwrap_or_default()))
                                code { (self.0.key(spec)) }
                            }
                        }
                    }
                }
            }
        }
    }

    pub fn read(self, form: &Params) -> Result<Object> {
        let mut object = forms::read_lines(form.get("arguments"), OTHERS)?;
        for spec in self.0.arguments() {
            let Some(text) = form.filled(spec.name) else { continue };
            object.insert(self.0.key(spec).into(), read_field(spec.label, ArgumentInput::of(spec), text)?);
        }
        Ok(object)
    }
}

fn example(input: ArgumentInput) -> &'static str {
    match input {
        ArgumentInput::Count => "a whole number",
        ArgumentInput::Bytes => "bytes, or a size such as 10MB",
        ArgumentInput::Time => "ms, or a time such as 30s",
        _ => "",
    }
}

/// The argument's help, and what a form has to add to it.
fn hint(spec: &ArgumentSpec) -> String {
    let help = spec.help;
    match spec.default_value() {
        Some(default) if ArgumentInput::of(spec) == ArgumentInput::Time => {
            format!("{help} The default is {default} ms.")
        }
        Some(default) => format!("{help} The default is {default}."),
        // An empty field means that the argument is not set, so the exchange whose name is empty needs another.
        None if spec.name == DEAD_LETTER_EXCHANGE.name() => {
            format!("{help} The default exchange is {DEFAULT_EXCHANGE}.")
        }
        None => help.into(),
    }
}

fn field(spec: &ArgumentSpec, value: &str) -> Markup {
    let hint = hint(spec);
    let field = FormField::new(spec.name, spec.label).hint(&hint).value(value);
    match ArgumentInput::of(spec) {
        ArgumentInput::Flag => field.checkbox(!value.is_empty()),
        ArgumentInput::Choice(words) => field.choice(&[&[""], words].concat()),
        input => field.placeholder(example(input)).text(),
    }
}

fn read_field(label: &str, input: ArgumentInput, text: &str) -> Result<Json> {
    read_value(input, text).ok_or_else(|| Error::Invalid(format!("{label}: '{text}' is not {}", example(input))))
}

/// A number of milliseconds.
pub fn read_time(label: &str, text: &str) -> Result<Json> {
    read_field(label, ArgumentInput::Time, text)
}

fn read_value(input: ArgumentInput, text: &str) -> Option<Json> {
    let number = || forms::without_grouping(text.trim()).parse::<i64>().ok();
    let time = || humantime::parse_duration(text.trim()).ok()?.as_millis().try_into().ok();
    Some(match input {
        ArgumentInput::Flag => true.into(),
        ArgumentInput::Count => number()?.into(),
        ArgumentInput::Time => number().or_else(time)?.into(),
        ArgumentInput::Bytes => number().or_else(|| text.trim().parse::<ByteSize>().ok()?.0.try_into().ok())?.into(),
        ArgumentInput::Exchange if text == DEFAULT_EXCHANGE => "".into(),
        ArgumentInput::Exchange | ArgumentInput::Text | ArgumentInput::Choice(_) => text.into(),
    })
}

fn setting_value(vhost: &str, input: Option<ArgumentInput>, json: &Json) -> Markup {
    let exact = super::value(json);
    match (input, json.as_u64(), json.as_str()) {
        (Some(ArgumentInput::Time), Some(time @ 1000..), _) => {
            html! { (exact) " " span.faint { "(" (format::duration(Millis::new(time))) ")" } }
        }
        (Some(ArgumentInput::Bytes), Some(size @ 1024..), _) => {
            html! { (exact) " " span.faint { "(" (format::bytes(size)) ")" } }
        }
        (Some(ArgumentInput::Exchange), _, Some(name)) => super::exchange_link(vhost, name),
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
                            @let known = arguments::find(&setting.name);
                            tr.overridden[!setting.in_effect] {
                                td { span.name title=[known.map(|known| known.help)] { (setting.name) } }
                                td.value { (setting_value(vhost, known.map(ArgumentInput::of), &setting.value)) }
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
