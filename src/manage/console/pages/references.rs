//! What has an exchange as its alternate or dead-letter exchange.

use maud::{Markup, html};

use super::policies;
use crate::manage::admin::{Reference, Referrer, Result};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self};
use crate::manage::console::visit::Visit;

/// There is no card if nothing points at the page's exchange.
pub fn card(visit: &Visit) -> Result<Markup> {
    let (vhost, name) = visit.subject();
    let references = visit.admin.exchanges().references(vhost, name)?;
    if references.is_empty() {
        return Ok(html! {});
    }
    let link = |each: &Reference| match each.referrer {
        Referrer::Resource(kind) => ui::target_link(vhost, kind, &each.name),
        Referrer::Policy(kind) => ui::link(&policies::url("/policy", kind, vhost, &each.name), &each.name),
    };
    let source = |each: &Reference| match (&each.policy, each.referrer) {
        (Some(policy), _) => html! { "policy " span.name { (policy) } },
        (None, Referrer::Resource(_)) => html! { "its arguments" },
        (None, Referrer::Policy(_)) => html! { "its definition" },
    };
    let identity = |each: &Reference| [each.referrer.title(), each.role, &each.name].join("\n");
    let table = HtmlTable::new(visit, "reference", &references, identity)
        .part("references_")
        .searched_by(|each| each.name.to_string())
        .sorted("Name", |each| &each.name, link)
        .text("Kind", |each| each.referrer.title())
        .text("Has it as", |each| each.role)
        .column("Set by", source)
        .minor();
    Ok(ui::card("references", "What points at it", html! {}, table.render(html! {})))
}
