//! The arguments of a queue, an exchange, a binding or a policy: asking for them and reading them.

use maud::{Markup, html};
use serde_json::Value as Json;

use super::catalogue::{ArgumentForm, ArgumentInput};
use super::forms::{self, FormField};
use super::quantity;
use crate::arguments::{ArgumentSpec, ArgumentTopic, DEAD_LETTER_EXCHANGE};
use crate::manage::admin::input::Object;
use crate::manage::admin::{Error, Result};
use crate::manage::console::url::Params;

const OTHERS: &str = "Other arguments";
const DEFAULT_EXCHANGE: &str = "amq.default";

/// The arguments that one kind of thing takes.
#[derive(Clone, Copy)]
pub struct Arguments(ArgumentForm);

impl Arguments {
    pub const QUEUE: Self = Self(ArgumentForm::Queue);
    pub const EXCHANGE: Self = Self(ArgumentForm::Exchange);
    pub const BINDING: Self = Self(ArgumentForm::Binding);
    /// For a binding from an exchange that is known not to compare headers.
    pub const KEY_BINDING: Self = Self(ArgumentForm::KeyBinding);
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
        (!text.is_empty() && read_value(input, &text).as_ref() == Ok(json)).then_some(text)
    }

    /// The fields, filled in from `current`, which [`Self::read`] gives back if none is changed. What has no field of its
    /// own is kept in the last one, as text.
    ///
    /// A queue's form offers what its field `type` takes, and a policy's what its `apply_to` and `operator` take.
    pub fn fields(self, current: &Object) -> Markup {
        let mut others = current.clone();
        for spec in self.0.arguments() {
            if self.text(spec, current).is_some() {
                others.remove(self.0.key(spec));
            }
        }
        let others = forms::write_lines(&others);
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
                            @let text = self.text(spec, current);
                            // A value that is set stays in sight, so that no choice of type removes it unseen.
                            fieldset data-types=[self.0.types(spec).filter(|_| text.is_none())] {
                                (field(spec, &text.unwrap_or_default()))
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
            let text = form.trimmed(spec.name);
            if text.is_empty() {
                continue;
            }
            let key = self.0.key(spec);
            if object.insert(key.into(), read_field(spec.label, ArgumentInput::of(spec), text)?).is_some() {
                return Err(Error::Invalid(format!("{}: it is set under {OTHERS} too, as {key}.", spec.label)));
            }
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
    read_value(input, text).map_err(|problem| Error::Invalid(format!("{label}: '{text}' {problem}.")))
}

/// A number of milliseconds.
pub fn read_time(label: &str, text: &str) -> Result<Json> {
    read_field(label, ArgumentInput::Time, text)
}

fn read_value(input: ArgumentInput, text: &str) -> Result<Json, String> {
    let text = text.trim();
    Ok(match input {
        ArgumentInput::Flag => true.into(),
        ArgumentInput::Count => quantity::whole_number(text)?.into(),
        ArgumentInput::Time => quantity::time(text)?.into(),
        ArgumentInput::Bytes => quantity::size(text)?.into(),
        ArgumentInput::Exchange if text == DEFAULT_EXCHANGE => "".into(),
        ArgumentInput::Exchange | ArgumentInput::Text | ArgumentInput::Choice(_) => text.into(),
    })
}
