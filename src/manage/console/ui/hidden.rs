//! Says what a list leaves out because the visitor may not see it, so that nothing hidden passes for nothing at all.

use maud::{Markup, html};

use super::format;
use crate::manage::admin::Tag;
use crate::manage::console::visit::Visit;

/// A sentence names at most this many virtual hosts.
const MAX_NAMED: usize = 5;

/// Such as `the virtual hosts a, b and 3 more`.
pub fn vhosts(names: &[impl AsRef<str>]) -> String {
    let named: Vec<_> = names.iter().take(MAX_NAMED).map(AsRef::as_ref).collect();
    let more = Some(names.len() - named.len()).filter(|more| *more > 0);
    let more = more.map(|more| format!(" and {} more", format::count(more as u64))).unwrap_or_default();
    format!("the virtual host{} {}{more}", if names.len() == 1 { "" } else { "s" }, named.join(", "))
}

/// Why a list of what is in virtual hosts may be incomplete.
fn reason(visit: &Visit) -> Option<String> {
    let closed = visit.admin.closed_vhosts(visit.scope());
    if !closed.is_empty() {
        Some(format!("You have no permissions in {}.", vhosts(&closed)))
    } else if visit.is(Tag::Monitoring) || visit.scope().is_some() {
        None
    } else if visit.admin.vhost_names().is_empty() {
        Some("You have no permissions in any virtual host.".into())
    } else {
        Some("You see only the virtual hosts in which you have permissions.".into())
    }
}

/// Stands in for an empty list of `things`. That is `none`, unless some may be hidden.
pub fn or_empty(visit: &Visit, things: &str, none: Markup) -> Markup {
    reason(visit).map_or(none, |reason| super::empty(&format!("No {things} that you may see"), &reason))
}

/// As [`or_empty`] for channels, which without the monitoring tag are only one's own.
pub fn or_no_clients(visit: &Visit, things: &str, none: Markup) -> Markup {
    let reason = "Seeing those of other users takes the monitoring tag.";
    if visit.is(Tag::Monitoring) { none } else { super::empty(&format!("No {things} of your own"), reason) }
}

/// For above a list of `things` that is not empty, if the visitor knows of virtual hosts that it leaves out.
pub fn note(visit: &Visit, things: &str) -> Markup {
    let closed = visit.admin.closed_vhosts(visit.scope());
    html! {
        @if !closed.is_empty() {
            p #hidden.faint { "The " (things) " of " (vhosts(&closed)) " are not listed, because you have no permissions there." }
        }
    }
}
