//! What is said when a page or an action fails.

use maud::{Markup, html};

use crate::manage::admin::Error;
use crate::manage::console::ui::layout::{self, ConsolePage, NavSection};
use crate::manage::console::ui::{empty, empty_with};
use crate::manage::console::visit::Visit;

/// The API's reasons have to stay terse for its clients, so the console has a sentence for each.
const REASONS: [(&str, &str); 12] = [
    ("Not management user", "This user has no management tag, so cannot use the console."),
    ("User can only log in via localhost", "This user can log in only on the broker's own machine."),
    ("Not administrator user", "This takes the administrator tag."),
    ("Not monitor user", "This takes the monitoring tag."),
    ("User not authorised to access object", "Your tags do not allow this."),
    ("User not authorised to access virtual host", "You have no permissions in this virtual host."),
    ("vhost_not_found", "There is no such virtual host."),
    ("exchange_not_found", "There is no such exchange."),
    ("vhost_or_user_not_found", "There is no such user or virtual host."),
    ("no policy provided", "A policy has to set at least one argument."),
    ("to_queue is the queue that the messages are in", "The messages are in that queue already."),
    ("Unable to publish message. Check queue limits.", "A queue refused the message, probably because it is full."),
];

/// For reasons that continue with details, only the opening words are replaced.
const OPENINGS: [(&str, &str); 3] = [
    ("not_json: ", "This is not valid JSON: "),
    ("not_base64: ", "The body is not base64: "),
    ("406 PRECONDITION_FAILED - ", ""),
];

pub fn explain(error: &Error) -> String {
    match error {
        Error::NotFound => "This does not exist, or no longer does.".into(),
        Error::LoginFailed => "Your session has ended.".into(),
        Error::NotRunning => "The broker is stopped on this node. Start it with leveretctl start_app.".into(),
        Error::Unavailable(reason) => format!("Try again shortly: {reason}."),
        other => {
            let text = other.to_string();
            let text = text.trim_start_matches("Validation failed").trim();
            let text = REASONS.iter().find(|(terse, _)| *terse == text).map_or(text, |(_, full)| full);
            let reworded = OPENINGS.iter().find_map(|(terse, full)| Some([full, text.strip_prefix(terse)?].concat()));
            reworded.unwrap_or_else(|| text.into())
        }
    }
}

pub fn page(visit: &Visit, error: &Error) -> ConsolePage {
    let title = match error {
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
