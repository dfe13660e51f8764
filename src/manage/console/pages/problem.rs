//! What is said when a page or an action fails.

use maud::{Markup, html};

use crate::manage::admin::Error;
use crate::manage::console::ui::layout::{self, ConsolePage, NavSection};
use crate::manage::console::ui::{empty, empty_with};
use crate::manage::console::visit::Visit;

pub fn explain(error: &Error) -> String {
    error.plain()
}

pub fn page(visit: &Visit, error: &Error) -> ConsolePage {
    let title = match error.terse() {
        Error::NotFound | Error::Missing(_) => "Not found",
        Error::Refused(_) => "Not allowed",
        _ => "That did not work",
    };
    let advice =
        html! { @if !visit.name().is_empty() { code { (visit.name()) } br; } a href="/" { "Back to the overview" } };
    ConsolePage::new(NavSection::OVERVIEW, html! { section #problem.card { (empty_with(&explain(error), advice)) } })
        .about(title, html! {})
}

/// For a node whose broker is not running. The script keeps asking, and shows the page once it is.
pub fn outage(theme: Option<&str>, error: &Error) -> Markup {
    let body = html! {
        main #waiting.lone {
            h1.brand { (layout::brand()) }
            section.card { (empty("The broker is not running", &explain(error))) }
        }
    };
    layout::document("Not running", theme, body)
}
