//! Fields, dialogs and the buttons that act, and reading what was typed into them.

use std::sync::Arc;

use maud::{Markup, Render, html};
use serde_json::Value as Json;

use crate::manage::admin::input::Object;
use crate::manage::admin::{Error, Result};
use crate::manage::console::url::{Params, Url};
use crate::manage::console::visit::Visit;
use crate::resource::ResourceKind;

const MAX_SUGGESTIONS: usize = 1000;

pub const LINES_HINT: &str = "One name = value on each line, or a JSON object. Put a number in quotes to keep it text.";

/// Carries the query of `url` through a form.
pub fn hidden(url: &Url) -> Markup {
    html! { @for (name, value) in url.query.iter() { input type="hidden" data-key=(name) name=(name) value=(value); } }
}

/// A labelled control with its explanation.
#[derive(Clone, Copy, Default)]
pub struct FormField<'a> {
    pub name: &'a str,
    pub label: &'a str,
    pub hint: &'a str,
    pub value: &'a str,
    pub placeholder: &'a str,
    pub is_required: bool,
    /// The id of a list of [`suggestions`].
    pub list: Option<&'a str>,
}

impl<'a> FormField<'a> {
    pub fn new(name: &'a str, label: &'a str) -> Self {
        Self { name, label, ..Self::default() }
    }

    pub fn hint(self, hint: &'a str) -> Self {
        Self { hint, ..self }
    }

    pub fn value(self, value: &'a str) -> Self {
        Self { value, ..self }
    }

    pub fn placeholder(self, placeholder: &'a str) -> Self {
        Self { placeholder, ..self }
    }

    pub fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    pub fn suggesting(self, list: &'a str) -> Self {
        Self { list: Some(list), ..self }
    }

    fn around(self, control: Markup) -> Markup {
        html! { label.field { span { (self.label) } (control) @if !self.hint.is_empty() { small { (self.hint) } } } }
    }

    fn description(self) -> Option<&'a str> {
        Some(self.hint).filter(|hint| !hint.is_empty())
    }

    pub fn input(self, kind: &str) -> Markup {
        self.around(html! {
            input type=(kind) name=(self.name) value=(self.value) placeholder=(self.placeholder) list=[self.list]
                required[self.is_required] aria-label=(self.label) aria-description=[self.description()]
                autocomplete=(if kind == "password" { "new-password" } else { "off" })
                autocapitalize="none" spellcheck="false";
        })
    }

    pub fn text(self) -> Markup {
        self.input("text")
    }

    pub fn lines(self, rows: u8) -> Markup {
        self.around(html! {
            textarea name=(self.name) rows=(rows) placeholder=(self.placeholder) aria-label=(self.label)
                aria-description=[self.description()] autocapitalize="none" spellcheck="false" { (self.value) }
        })
    }

    /// Each option is a value and its label.
    pub fn select(self, options: &[(&str, &str)]) -> Markup {
        self.around(html! {
            select name=(self.name) aria-label=(self.label) aria-description=[self.description()] {
                @for (value, label) in options { option value=(value) selected[*value == self.value] { (label) } }
            }
        })
    }

    /// A choice among options that are their own labels.
    pub fn choice(self, names: &[impl AsRef<str>]) -> Markup {
        self.select(&names.iter().map(|name| (name.as_ref(), name.as_ref())).collect::<Vec<_>>())
    }

    pub fn checkbox(self, is_checked: bool) -> Markup {
        html! {
            label.check {
                input type="checkbox" name=(self.name) checked[is_checked] aria-label=(self.label)
                    aria-description=[self.description()];
                span { (self.label) small { (self.hint) } }
            }
        }
    }
}

/// A choice among `vhosts`, which starts at the one that the page is narrowed to.
pub fn vhost_field(visit: &Visit, vhosts: &[Arc<str>]) -> Markup {
    FormField::new("vhost", "Virtual host").value(visit.scope().unwrap_or("/")).choice(vhosts)
}

/// The lists `queue-names` and `exchange-names`, for the virtual host of the page.
pub fn suggestions(visit: &Visit) -> Markup {
    let names = |kind| if visit.is_poll { Ok(Vec::new()) } else { visit.admin.topology().names(visit.vhost(), kind) };
    html! {
        @for (id, kind) in [("queue-names", ResourceKind::Queue), ("exchange-names", ResourceKind::Exchange)] {
            datalist id=(id) data-still {
                @for name in names(kind).unwrap_or_default().iter().take(MAX_SUGGESTIONS) { option value=(name) {} }
            }
        }
    }
}

/// A button, and the form that it opens.
pub struct Dialog<'a> {
    id: &'a str,
    title: &'a str,
    verb: &'a str,
    action: Url,
    class: &'a str,
    question: Option<String>,
}

impl<'a> Dialog<'a> {
    /// `verb` is on the button that sends it.
    pub fn new(id: &'a str, title: &'a str, verb: &'a str, action: Url) -> Self {
        Self { id, title, verb, action, class: "", question: None }
    }

    /// Makes its button the main one of the page.
    pub fn primary(self) -> Self {
        Self { class: "primary", ..self }
    }

    /// Marks its button as one that destroys something.
    pub fn danger(self) -> Self {
        Self { class: "danger", ..self }
    }

    /// Adds a warning of what will be lost. Unlike the fields, this follows the broker while the dialog is open.
    pub fn warning(self, question: String) -> Self {
        Self { question: Some(question), ..self }
    }

    pub fn render(self, fields: Markup) -> Markup {
        html! {
            button.(self.class) type="button" id={ "open-" (self.id) } data-open=(self.id) { (self.title) }
            dialog id=(self.id) aria-label=(self.title) {
                form method="post" action=(self.action) {
                    header { h2 { (self.title) } }
                    @if let Some(question) = &self.question { p.question { (question) } }
                    div.fields data-still { (fields) }
                    p.failure role="alert" data-still {}
                    footer { button type="button" data-close { "Cancel" } button.primary.danger[self.class == "danger"] { (self.verb) } }
                }
            }
        }
    }
}

/// A button that says what will be lost, and acts once that is confirmed.
pub fn confirmed(label: &str, action: &Url, consequence: impl Render) -> Markup {
    html! { form method="post" action=(action) data-confirm=(consequence) { button.danger { (label) } } }
}

/// A button that opens the dialog `id` with its fields set to `values`.
pub fn edit_button(id: &str, values: &Json) -> Markup {
    html! { button type="button" data-open=(id) data-fill=(values) { "Edit" } }
}

/// Reads a field of the kind that [`LINES_HINT`] describes. `label` names it in errors.
pub fn read_lines(text: &str, label: &str) -> Result<Object> {
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.starts_with('{') {
        return serde_json::from_str(text).map_err(|error| Error::Invalid(format!("{label}: not valid JSON: {error}")));
    }
    let pair = |(index, line): (usize, &str)| {
        let split = line.split_once(['=', ':']).filter(|(name, _)| !name.trim().is_empty());
        let (name, value) =
            split.ok_or_else(|| Error::Invalid(format!("{label}, line {}: expected name = value", index + 1)))?;
        Ok((name.trim().into(), serde_json::from_str(value).unwrap_or_else(|_| value.trim().into())))
    };
    text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()).map(pair).collect()
}

/// A whole number, with or without commas. `None` for an empty field.
pub fn read_number<T: std::str::FromStr>(form: &Params, name: &str, label: &str) -> Result<Option<T>> {
    let wrong = |text| Error::Invalid(format!("{label}: '{text}' is not a whole number in range"));
    let text = Some(form.get(name).trim()).filter(|text| !text.is_empty());
    text.map(|text| without_grouping(text).parse().map_err(|_| wrong(text))).transpose()
}

/// Drops the commas of `10,000`, but not that of `1,5`.
pub fn without_grouping(text: &str) -> String {
    if text.split(',').skip(1).all(|group| group.len() == 3) { text.replace(',', "") } else { text.into() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn lines_read_the_same_however_they_are_typed() {
        let wanted = json!({ "age": 30, "zip": "30", "when": "a = 1:2" });
        for text in [
            "age = 30\nzip = \"30\"\nwhen = a = 1:2",
            "\u{feff}age: 30\r\n\r\n  zip=\"30\"\r\nwhen:a = 1:2\r\n",
            r#" {"age": 30, "zip": "30", "when": "a = 1:2"}"#,
        ] {
            assert_eq!(Json::from(read_lines(text, "Headers").unwrap()), wanted);
        }
        let error = read_lines("a = 1\noops", "Headers").unwrap_err();
        assert_eq!(error.to_string(), "Headers, line 2: expected name = value");
    }
}
