//! Policies and operator policies.

use maud::{Markup, html};
use serde_json::json;

use crate::manage::admin::input::{self, Object};
use crate::manage::admin::{
    Admin, DryRun, EffectKind, Error, PolicyKind, PolicySpec, PolicySubject, PolicyView, Result, Tag, Version,
};
use crate::manage::console::ui::arguments::Arguments;
use crate::manage::console::ui::forms::{self, Dialog, FormField};
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self, dry_run, hidden, settings};
use crate::manage::console::url::{Params, Url};
use crate::manage::console::visit::{ActionReply, Visit};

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

pub(super) fn url(path: &'static str, kind: PolicyKind, vhost: &str, name: &str) -> Url {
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
    let pattern = FormField::new("pattern", "Pattern")
        .hint("A regular expression for names, such as ^orders\\. An empty one matches every name.");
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
    let nothing = hidden::or_empty(visit, "policies", nothing);
    let operator =
        FormField::new("operator", "Operator policy").hint("It caps queues, on top of whichever other policy applies.");
    let form = html! {
        div.grid { (FormField::new("name", "Name").required().text()) (forms::vhost_field(visit, &visit.admin.vhost_names())) }
        @if visit.is(Tag::Administrator) { (operator.checkbox(false)) }
        (fields(None))
    };
    let add = Dialog::new("add-policy", "Add a policy", "Add policy", Url::new("/policies/create"))
        .preview(Url::new("/policies/create/preview"))
        .primary();
    let page = ConsolePage::new(NavSection::POLICIES, html! { section #policies.card { (table.render(nothing)) } });
    Ok(page.actions(html! { @if visit.is(Tag::Policymaker) { (add.render(form)) } }))
}

/// The queues and exchanges whose names match: those that the policy applies to, and the others with the reason.
fn subjects(visit: &Visit, kind: PolicyKind) -> Result<Markup> {
    let (vhost, name) = visit.subject();
    let coverage = visit.admin.policies().coverage(kind, vhost, name)?;
    let why_unused = coverage.why_unused().unwrap_or_default();
    let (governed, missed): (Vec<_>, Vec<_>) = coverage.subjects.into_iter().partition(|each| each.obstacle.is_none());
    let table = |prefix, rows| {
        HtmlTable::new(visit, "object", rows, |each: &PolicySubject| format!("{}\n{}", each.kind, each.name))
            .part(prefix)
            .searched_by(|each| each.name.to_string())
            .sorted("Name", |each| &each.name, |each| ui::target_link(vhost, each.kind, &each.name))
    };
    let nothing = ui::empty("Nothing", &format!("The policy applies to nothing: {why_unused}."));
    let in_effect = table("subjects_", &governed).text("Kind", |each| each.kind.name()).render(nothing);
    let why = |each: &PolicySubject| html! { (each.obstacle.as_deref().unwrap_or_default()) };
    Ok(html! {
        (ui::card("subjects", "In effect on", html! {}, in_effect))
        @if !missed.is_empty() {
            (ui::card("missed", "Matches, but is not in effect on", html! {}, table("missed_", &missed).column("Why", why).render(html! {})))
        }
    })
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
    let about = |path| url(path, kind, vhost, name);
    let edit = Dialog::new("edit", "Edit", "Save", about("/policy/edit")).preview(about("/policy/edit/preview"));
    let deleting = format!("This deletes the {} {name}.", kind.name());
    let actions = html! {
        @if visit.is(kind.tag()) {
            (edit.edits(policy.version()).render(fields(Some(&policy))))
            (forms::previewed("Delete", about("/policy/delete"), "/policy/delete/preview", deleting))
        }
    };
    let details = ui::facts(&[
        ("Pattern", &html! { code { (policy.spec.pattern.as_str()) } }),
        ("Applies to", &target(&policy).1),
        ("Priority", &policy.spec.priority),
        ("Sets", &ui::pairs(&policy.spec.definition)),
    ]);
    let remarks =
        visit.admin.effective_settings().policy_remarks(vhost, policy.spec.apply_to, &policy.spec.definition)?;
    let body = html! {
        (settings::warnings(remarks.missing_targets.into_iter().chain(remarks.ignored)))
        div.halves {
            (ui::card("details", "Definition", html! {}, details))
            div.stack { (subjects(visit, kind)?) }
        }
    };
    Ok(ConsolePage::new(NavSection::POLICIES, body).about(name, badge(kind)).actions(actions))
}

fn read_spec(visit: &Visit) -> Result<PolicySpec> {
    let form = visit.form();
    input::convert(&json!({
        "pattern": form.get("pattern"),
        "apply-to": form.filled("apply_to"),
        "priority": forms::read_number::<i64>(&form, "priority", "Priority")?.unwrap_or(0),
        "definition": Arguments::POLICY.read(&form)?,
    }))
}

/// What the answer to a change of policies repeats of its dry run.
const AFTERMATH: &[EffectKind] = &[EffectKind::Lost, EffectKind::AtRisk, EffectKind::DeadLettered, EffectKind::Warning];

/// `editor` knows which version of the policy the form showed.
async fn save(visit: &Visit, editor: &Admin, kind: PolicyKind, vhost: &str, name: &str) -> Result<ActionReply> {
    let spec = read_spec(visit)?;
    let run = editor.policies().dry_run_put(kind, vhost, name, spec.clone()).await?;
    editor.policies().put(kind, vhost, name, spec).await?;
    let reply = ActionReply::new(format!("Saved the policy {name}.")).warn(dry_run::repeated(&run, AFTERMATH));
    Ok(reply.then(&url("/policy", kind, vhost, name)))
}

/// The kind, the virtual host and the name in the form that adds a policy.
fn read_new<'a>(visit: &Visit, form: &'a Params) -> Result<(PolicyKind, &'a str, &'a str)> {
    let (kind, vhost, name) = (kind_of(form), form.get("vhost"), form.trimmed("name"));
    super::require_new(visit.admin.policies().get(kind, vhost, name), "policy", name)?;
    Ok((kind, vhost, name))
}

pub async fn preview_create(visit: &Visit) -> Result<Markup> {
    let form = visit.form();
    let (kind, vhost, name) = read_new(visit, &form)?;
    Ok(
        html! { p { "In the virtual host " strong.name { (vhost) } "." } (preview_save(visit, kind, vhost, name).await?) },
    )
}

async fn preview_save(visit: &Visit, kind: PolicyKind, vhost: &str, name: &str) -> Result<Markup> {
    let spec = read_spec(visit)?;
    if spec.definition.is_empty() {
        return Ok(html! { p { "The policy has no setting yet." } });
    }
    let echo = settings::echo(&spec.definition);
    let run = visit.admin.policies().dry_run_put(kind, vhost, name, spec).await?;
    Ok(html! { (dry_run::preview(&run)) (echo) })
}

pub async fn create(visit: &Visit) -> Result<ActionReply> {
    let form = visit.form();
    let (kind, vhost, name) = read_new(visit, &form)?;
    save(visit, &visit.admin.expecting(Version::ABSENT), kind, vhost, name).await
}

pub async fn preview_edit(visit: &Visit) -> Result<Markup> {
    preview_save(visit, kind_of(visit.query()), visit.vhost(), visit.name()).await
}

pub async fn edit(visit: &Visit) -> Result<ActionReply> {
    save(visit, &visit.editor()?, kind_of(visit.query()), visit.vhost(), visit.name()).await
}

async fn dry_run_delete(visit: &Visit) -> Result<DryRun> {
    visit.admin.policies().dry_run_delete(kind_of(visit.query()), visit.vhost(), visit.name()).await
}

pub async fn preview_delete(visit: &Visit) -> Result<Markup> {
    Ok(dry_run::preview(&dry_run_delete(visit).await?))
}

pub async fn delete(visit: &Visit) -> Result<ActionReply> {
    let (vhost, name) = visit.subject();
    let run = dry_run_delete(visit).await?;
    visit.admin.policies().delete(kind_of(visit.query()), vhost, name).await?;
    let reply = ActionReply::new(format!("Deleted the policy {name}.")).warn(dry_run::repeated(&run, AFTERMATH));
    Ok(reply.then(&Url::new("/policies").with("vhost", vhost)))
}
