//! Users: their list, their pages, and their tags and passwords.

use maud::{Markup, html};

use super::permissions;
use crate::manage::admin::{DryRun, Error, Holder, Result, Tag, UserSpec, UserView};
use crate::manage::console::ui::forms::{self, Dialog, FormField};
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self, Tone, dry_run};
use crate::manage::console::url::Url;
use crate::manage::console::visit::{ActionReply, Visit};

const TAGS: [(&str, &str); 5] = [
    ("management", "Uses the console, in their own virtual hosts."),
    ("policymaker", "Also sets policies there."),
    ("monitoring", "Also sees every connection, and the nodes."),
    ("administrator", "Does everything, and manages users."),
    ("impersonator", "Publishes with another user's id."),
];

fn badges(user: &UserView) -> Markup {
    html! {
        @for tag in &user.tags { (Tone::Plain.badge(tag)) }
        @if user.password_hash.is_empty() { (Tone::Warning.badge("no password")) }
    }
}

fn fields(tags: &[String], password_hint: &str) -> Markup {
    let others: Vec<_> =
        tags.iter().map(String::as_str).filter(|tag| TAGS.iter().all(|(known, _)| known != tag)).collect();
    html! {
        div.grid {
            (FormField::new("password", "Password").hint(password_hint).input("password"))
            (FormField::new("repeated", "Password again").input("password"))
            @for (tag, hint) in TAGS { (FormField::new(tag, tag).hint(hint).checkbox(tags.iter().any(|own| own == tag))) }
        }
        (FormField::new("tags", "Other tags").hint("With commas between them.").value(&others.join(", ")).text())
    }
}

fn read_spec(visit: &Visit) -> Result<UserSpec> {
    let form = visit.form();
    if form.get("password") != form.get("repeated") {
        return Err(Error::invalid("The two passwords differ."));
    }
    let ticked = TAGS.iter().filter(|(tag, _)| form.has(tag)).map(|(tag, _)| tag.to_string());
    let tags = Some(ticked.chain(super::words(form.get("tags"))).collect());
    Ok(UserSpec { password: form.filled("password").map(String::from), tags, ..UserSpec::default() })
}

pub fn list(visit: &Visit) -> Result<ConsolePage> {
    let users = visit.admin.users().list()?;
    let permissions = visit.admin.permissions().list(Holder::All)?;
    let vhosts = |user: &UserView| {
        let own = permissions.iter().filter(|each| each.user == user.name);
        permissions::names("/vhost", own.map(|each| each.vhost.as_str()))
    };
    let table = HtmlTable::new(visit, "user", &users, |user: &UserView| user.name.clone())
        .searched_by(|user| user.name.clone())
        .sorted("Name", |user| &user.name, |user| ui::named_link("/user", &user.name))
        .column("Tags", badges)
        .column("Virtual hosts", vhosts);
    let form = html! {
        (FormField::new("name", "Name").required().text())
        (fields(&[], "Without one, the user can log in only by certificate."))
    };
    let add = Dialog::new("add-user", "Add a user", "Add user", Url::new("/users/create")).primary().render(form);
    Ok(ConsolePage::new(NavSection::USERS, html! { section #users.card { (table.render(html! {})) } }).actions(add))
}

pub fn page(visit: &Visit) -> Result<ConsolePage> {
    let name = visit.name();
    let user = visit.admin.users().get(name)?;
    let deleting = format!("This deletes the user {name}, for good.");
    let form = fields(&user.tags, "Leave it empty to keep it. A new one ends the user's sessions here.");
    let actions = html! {
        (Dialog::new("edit", "Edit", "Save", Url::named("/user/edit", name)).edits(user.version()).render(form))
        (forms::previewed("Delete", Url::named("/user/delete", name), "/user/delete/preview", deleting))
    };
    Ok(ConsolePage::new(NavSection::USERS, permissions::cards(visit, Holder::User(name))?)
        .about(name, badges(&user))
        .actions(actions))
}

pub async fn create(visit: &Visit) -> Result<ActionReply> {
    let name = visit.form().get("name").to_owned();
    super::require_new(visit.admin.users().get(&name), "user", &name)?;
    let spec = read_spec(visit)?;
    let no_password = spec.password.is_none().then_some("It has no password, so it can log in only by certificate.");
    let outcome = visit.editor()?.users().put(&name, spec).await?;
    Ok(super::declared(outcome, "user", &name, &Url::named("/user", &name)).and(no_password))
}

pub async fn edit(visit: &Visit) -> Result<ActionReply> {
    let name = visit.name();
    let spec = read_spec(visit)?;
    let is_own = name == visit.admin.caller().name();
    let is_demoted = is_own && !spec.tags.iter().flatten().any(|tag| tag == Tag::Administrator.name());
    let new_password = spec.password.is_some().then_some("The password was set.");
    visit.editor()?.users().change(name, spec).await?;
    let reply = ActionReply::new(format!("Saved the user {name}.")).and(new_password);
    Ok(if is_demoted {
        reply.warn(["You are no longer an administrator."]).then(&Url::new("/"))
    } else {
        reply.then(&Url::named("/user", name))
    })
}

async fn dry_run_delete(visit: &Visit) -> Result<DryRun> {
    visit.admin.users().dry_run_delete(visit.name()).await
}

pub async fn preview_delete(visit: &Visit) -> Result<Markup> {
    Ok(dry_run::preview(&dry_run_delete(visit).await?))
}

pub async fn delete(visit: &Visit) -> Result<ActionReply> {
    let run = dry_run_delete(visit).await?;
    visit.admin.users().delete(visit.name()).await?;
    Ok(ActionReply::new(format!("Deleted the user {}.", visit.name()))
        .and(dry_run::losses(&run))
        .warn(dry_run::repeated(&run, dry_run::DROPS))
        .then(&Url::new("/users")))
}
