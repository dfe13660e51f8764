//! Fields, dialogs and the buttons that act, and reading what was typed into them.

use std::sync::Arc;

use maud::{Markup, Render, html};

pub use super::lines::{LINES_HINT, read_lines, write_lines};
use crate::manage::admin::{Error, Result, Version};
use crate::manage::console::url::{Params, Url};
use crate::manage::console::visit::Visit;
use crate::resource::ResourceKind;

const MAX_SUGGESTIONS: usize = 1000;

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
        // An input would drop the line breaks, and saving the form would then change the value.
        if self.value.contains('\n') { self.lines(3) } else { self.input("text") }
    }

    pub fn lines(self, rows: u8) -> Markup {
        self.around(html! {
            textarea name=(self.name) autocomplete="off" rows=(rows) placeholder=(self.placeholder) aria-label=(self.label)
                aria-description=[self.description()] autocapitalize="none" spellcheck="false" { (self.value) }
        })
    }

    /// Each option is a value and its label. One that is required and has no value starts with nothing chosen.
    pub fn select(self, options: &[(&str, &str)]) -> Markup {
        self.around(html! {
            select name=(self.name) required[self.is_required] aria-label=(self.label) aria-description=[self.description()]
                autocomplete="off"
            {
                @if self.is_required && self.value.is_empty() { option value="" { "Choose…" } }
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

/// A button, and the form that it opens. Every action has one.
///
/// It opens on what the page last had from the broker, and Cancel and Escape discard whatever was typed. Its heading
/// names the `name` and the `vhost` of its action's address.
pub struct Dialog<'a> {
    key: String,
    title: &'a str,
    verb: &'a str,
    action: Url,
    class: &'a str,
    name: Option<String>,
    vhost: Option<&'a str>,
    question: Option<Markup>,
    preview: Option<Url>,
    is_preview_optional: bool,
    taken: Vec<&'a str>,
    version: Option<Version>,
}

impl<'a> Dialog<'a> {
    /// `key` tells it from the dialogs beside it. `title` is on the button that opens it, and `verb` on the one that
    /// sends it.
    pub fn new(key: &str, title: &'a str, verb: &'a str, action: Url) -> Self {
        let (key, taken) = (key.into(), Vec::new());
        Self {
            key,
            title,
            verb,
            action,
            class: "",
            name: None,
            vhost: None,
            question: None,
            preview: None,
            is_preview_optional: false,
            taken,
            version: None,
        }
    }

    /// One that only asks before it acts. Give it a [`Self::warning`] or a [`Self::preview`], and render it without fields.
    pub fn confirmation(verb: &'a str, action: Url) -> Self {
        Self::new(&action.to_string(), verb, verb, action)
    }

    /// Makes its button the main one of the page.
    pub fn primary(self) -> Self {
        Self { class: "primary", ..self }
    }

    /// Marks its button as one that destroys something.
    pub fn danger(self) -> Self {
        Self { class: "danger", ..self }
    }

    /// Names an object whose address has no `name`.
    pub fn about(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Names the virtual host of an object whose address has none.
    pub fn in_vhost(self, vhost: &'a str) -> Self {
        Self { vhost: Some(vhost), ..self }
    }

    /// Adds a warning of what will be lost. Unlike the fields, this follows the page's updates while the dialog is open.
    pub fn warning(self, question: impl Render) -> Self {
        Self { question: Some(question.render()), ..self }
    }

    /// Shows what the [`preview`](crate::manage::console::route::preview) route at `url` makes of the fields: when the
    /// dialog opens, as the user types, and at each poll. The form cannot be sent until that is shown for the fields
    /// as they are. An error is shown in its place, unless a required field is still empty.
    ///
    /// Use `p`, `ul` and `dl.facts` in it, and `p.banner.warning` or `p.banner.bad` for what must not be missed.
    pub fn preview(self, url: Url) -> Self {
        Self { preview: Some(url), ..self }
    }

    /// As [`Self::preview`], but the form can be sent without waiting for it. This is for a form that only adds
    /// something, and whose reply repeats the preview's warnings.
    pub fn echo(self, url: Url) -> Self {
        Self { is_preview_optional: true, ..self.preview(url) }
    }

    /// Copies in the input or select called `name` from the button's card when the dialog opens, applied or not.
    /// The value goes to the dialog's own field of that name, or else to a hidden one. Read it from `visit.form()`,
    /// or from the query if the form has a file.
    pub fn takes(mut self, name: &'a str) -> Self {
        self.taken.push(name);
        self
    }

    /// Marks it as the form of an object whose fields show `version`. The page is updated before it opens.
    /// Save it through [`Visit::editor`], with an operation that calls `Admin::require_unchanged`.
    pub fn edits(self, version: Version) -> Self {
        Self { version: Some(version), ..self }
    }

    fn heading(&self) -> Markup {
        let name = self.name.as_deref().or(self.action.query.filled("name"));
        let vhost = self.vhost.or(self.action.query.filled("vhost"));
        html! {
            header {
                h2 { (self.title) }
                p.subject {
                    @if let Some(name) = name { strong.name { (name) } }
                    @if let Some(vhost) = vhost {
                        (if name.is_some() { " in" } else { "In" }) " the virtual host " strong.name { (vhost) }
                    }
                }
            }
        }
    }

    pub fn render(self, fields: Markup) -> Markup {
        let only_asks = fields.0.is_empty();
        let way_out = if only_asks || self.verb.starts_with("Cancel") { "Go back" } else { "Cancel" };
        let taken = Some(self.taken.join(" ")).filter(|names| !names.is_empty());
        html! {
            button.(self.class) type="button" data-key=(self.key) data-open aria-haspopup="dialog" { (self.title) }
            template data-key=(self.key) {
                dialog role=[only_asks.then_some("alertdialog")] aria-label=(self.title) aria-describedby="question" {
                    form method="post" action=(self.action) data-takes=[taken] {
                        (self.heading())
                        @if let Some(question) = &self.question { div #question.question { (question) } }
                        @if !only_asks { div.fields { (fields) } }
                        @if let Some(version) = self.version { (version_field(version)) }
                        @if let Some(url) = &self.preview { div.outcome data-preview=(url) data-optional[self.is_preview_optional] aria-live="polite" {} }
                        p.failure role="alert" {}
                        footer {
                            button type="button" data-close autofocus[only_asks] { (way_out) }
                            button.primary.danger[self.class == "danger"] { (self.verb) }
                        }
                    }
                }
            }
        }
    }
}

/// Tells [`Visit::editor`] what the user was shown. A preview has this if the fields choose the object to replace.
pub fn version_field(version: Version) -> Markup {
    html! { input type="hidden" name="version" value=(version); }
}

/// A button that says what will be lost, and acts once that is confirmed.
pub fn confirmed(label: &str, action: &Url, consequence: impl Render) -> Markup {
    Dialog::confirmation(label, action.clone()).danger().warning(consequence).render(html! {})
}

/// As [`confirmed`], with the dry run that the route at `preview` shows for the same query.
pub fn previewed(label: &str, action: Url, preview: &'static str, consequence: impl Render) -> Markup {
    let preview = Url { path: preview, query: action.query.clone() };
    Dialog::confirmation(label, action).danger().warning(consequence).preview(preview).render(html! {})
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
