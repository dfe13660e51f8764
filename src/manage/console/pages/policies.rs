//! Policies and operator policies.

use maud::{Markup, html};
use serde_json::json;

use crate::manage::admin::input::{self, Object};
use crate::manage::admin::{Error, PolicyKind, PolicyView, Result, Tag};
use crate::manage::console::ui::arguments::Arguments;
use crate::manage::console::ui::forms::{self, Dialog, FormField};
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self, format};
use crate::manage::console::url::{Params, Url};
use crate::manage::console::visit::{ActionReply, Visit};
use crate::resource::ResourceKind;

const TARGETS: [(&str, &str); 6] = [
    ("all", "queues and exchanges"),
    ("queues", "queues"),
    ("classic_queues", "classic queues"),
    ("quorum_queues", "quorum queues"),
    ("streams", "streams"),
    ("exchanges", "exchanges"),
];

type PolicyRow = (PolicyKind, PolicyView);

fn kind_of(params: &Params) -> PolicyKind {
    if params.has("operator") { PolicyKind::Operator } else { PolicyKind::Policy }
}

fn url(path: &'static str, kind: PolicyKind, vhost: &str, name: &str) -> Url {
    let url = Url::hosted(path, vhost, name);
    if kind == PolicyKind::Operator { url.with("operator", "on") } else { url }
}

fn badge(kind: PolicyKind) -> Markup {
    ui::flags(&[("operator", kind == PolicyKind::Operator)])
}

/// Its entry in [`TARGETS`].
fn target(policy: &PolicyView) -> (&'static str, &'static str) {
    TARGETS.into_iter().find(|(value, _)| json!(policy.spec.apply_to) == *value).unwrap_or(TARGETS[0])
}

fn fields(policy: Option<&PolicyView>) -> Markup {
    let spec = policy.map(|policy| &policy.spec);
    let none = Object::new();
    let pattern =
        FormField::new("pattern", "Pattern").hint("A regular expression for names, such as ^orders\\.").required();
    let priority = FormField::new("priority", "Priority").hint("Of the policies that match, only the highest applies.");
    html! {
        (pattern.value(spec.map_or("", |spec| spec.pattern.as_str())).text())
        div.grid {
            (FormField::new("apply_to", "Applies to").value(policy.map_or("", |policy| target(policy).0)).select(&TARGETS))
            (priority.value(&spec.map_or(0, |spec| spec.priority).to_string()).text())
        }
        (Arguments::POLICY.fields(spec.map_or(&none, |spec| &spec.definition)))
    }
}

pub fn list(visit: &Visit) -> Result<ConsolePage> {
    let mut rows = Vec::new();
    for kind in [PolicyKind::Policy, PolicyKind::Operator] {
        rows.extend(visit.admin.policies().list(kind, visit.scope())?.into_iter().map(|policy| (kind, policy)));
    }
    let name = |(kind, policy): &PolicyRow| {
        html! { (ui::link(&url("/policy", *kind, &policy.vhost, &policy.name), &policy.name)) " " (badge(*kind)) }
    };
    let identity = |(kind, policy): &PolicyRow| format!("{kind:?}\n{}\n{}", policy.vhost, policy.name);
    let table = HtmlTable::new(visit, "policy", &rows, identity)
        .searched_by(|(_, policy)| policy.name.clone())
        .sorted("Name", |(_, policy)| &policy.name, name)
        .vhost(|(_, policy)| &policy.vhost)
        .column("Pattern", |(_, policy)| html! { code { (policy.spec.pattern.as_str()) } })
        .text("Applies to", |(_, policy)| target(policy).1)
        .minor()
        .column("Priority", |(_, policy)| html! { (policy.spec.priority) })
        .minor()
        .column("Sets", |(_, policy)| ui::pairs(&policy.spec.definition));
    let nothing =
        ui::empty("No policies", "A policy sets arguments for every queue or exchange whose name matches, at once.");
    let operator =
        FormField::new("operator", "Operator policy").hint("It caps queues, on top of whichever other policy applies.");
    let form = html! {
        div.grid { (FormField::new("name", "Name").required().text()) (forms::vhost_field(visit, &visit.admin.vhost_names())) }
        @if visit.is(Tag::Administrator) { (operator.checkbox(false)) }
        (fields(None))
    };
    let add = Dialog::new("add-policy", "Add a policy", "Add policy", Url::new("/policies/create")).primary();
    let page = ConsolePage::new(NavSection::POLICIES, html! { section #policies.card { (table.render(nothing)) } });
    Ok(page.actions(html! { @if visit.is(Tag::Policymaker) { (add.render(form)) } }))
}

/// The queues and exchanges that the page's policy applies to.
fn subjects(visit: &Visit, kind: PolicyKind) -> Result<Vec<(ResourceKind, String)>> {
    let (vhost, name) = visit.subject();
    let queues =
        visit.admin.queues().list(Some(vhost))?.into_iter().map(|each| (ResourceKind::Queue, each.name, each.policies));
    let exchanges = visit.admin.exchanges().list(Some(vhost))?.into_iter();
    let all = queues.chain(exchanges.map(|each| (ResourceKind::Exchange, each.declared.name, each.policies)));
    let governed = all.filter_map(|(target, subject, applied)| {
        let policy = if kind == PolicyKind::Operator { applied.operator_policy } else { applied.policy };
        (policy? == name).then(|| (target, subject.to_string()))
    });
    Ok(governed.collect())
}

pub fn page(visit: &Visit) -> Result<ConsolePage> {
    let (vhost, name) = visit.subject();
    let kind = kind_of(visit.query());
    let policy = visit
        .admin
        .policies()
        .list(kind, Some(vhost))?
        .into_iter()
        .find(|each| each.name == name)
        .ok_or(Error::NotFound)?;
    let subjects = subjects(visit, kind)?;
    let deleting = format!(
        "This deletes the policy {name}, whose settings then no longer hold for the {} that it applies to.",
        format::counted(subjects.len() as u64, "object")
    );
    let actions = html! {
        @if visit.is(if kind == PolicyKind::Operator { Tag::Administrator } else { Tag::Policymaker }) {
            (Dialog::new("edit", "Edit", "Save", url("/policy/edit", kind, vhost, name)).render(fields(Some(&policy))))
            (forms::confirmed("Delete", &url("/policy/delete", kind, vhost, name), deleting))
        }
    };
    let details = ui::facts(&[
        ("Pattern", &html! { code { (policy.spec.pattern.as_str()) } }),
        ("Applies to", &target(&policy).1),
        ("Priority", &policy.spec.priority),
        ("Sets", &ui::pairs(&policy.spec.definition)),
    ]);
    let table = HtmlTable::new(visit, "object", &subjects, |(target, name): &(ResourceKind, String)| {
        format!("{target:?}\n{name}")
    })
    .part("subjects_")
    .searched_by(|(_, name)| name.clone())
    .sorted("Name", |(_, name)| name, |(target, name)| ui::target_link(vhost, *target, name))
    .text("Kind", |(target, _)| target.name());
    let nothing = ui::empty("Nothing", "No name matches, or a policy of higher priority takes those that do.");
    let body = html! {
        div.halves {
            (ui::card("details", "Definition", html! {}, details))
            (ui::card("subjects", "In effect on", html! {}, table.render(nothing)))
        }
    };
    Ok(ConsolePage::new(NavSection::POLICIES, body).about(name, badge(kind)).actions(actions))
}

async fn save(visit: &Visit, kind: PolicyKind, vhost: &str, name: &str) -> Result<ActionReply> {
    let form = visit.form();
    let spec = input::convert(&json!({
        "pattern": form.get("pattern"),
        "apply-to": form.filled("apply_to"),
        "priority": forms::read_number::<i64>(&form, "priority", "Priority")?.unwrap_or(0),
        "definition": Arguments::POLICY.read(&form)?,
    }))?;
    visit.admin.policies().put(kind, vhost, name, spec).await?;
    Ok(ActionReply::new(format!("Saved the policy {name}.")).then(&url("/policy", kind, vhost, name)))
}

pub async fn create(visit: &Visit) -> Result<ActionReply> {
    let form = visit.form();
    let kind = kind_of(&form);
    let vhost = form.get("vhost");
    let name = form.get("name");
    super::require_new(visit.admin.policies().get(kind, vhost, name), "policy", name)?;
    save(visit, kind, vhost, name).await
}

pub async fn edit(visit: &Visit) -> Result<ActionReply> {
    save(visit, kind_of(visit.query()), visit.vhost(), visit.name()).await
}

pub async fn delete(visit: &Visit) -> Result<ActionReply> {
    let (vhost, name) = visit.subject();
    visit.admin.policies().delete(kind_of(visit.query()), vhost, name).await?;
    Ok(ActionReply::new(format!("Deleted the policy {name}.")).then(&Url::new("/policies").with("vhost", vhost)))
}
