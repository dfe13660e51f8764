//! Permissions and topic permissions, on the page of a user or of a virtual host.

use maud::{Markup, html};

use crate::manage::admin::{Error, Holder, Permissions, Result, TopicPermissions, Version, input};
use crate::manage::console::ui::forms::{self, Dialog, FormField};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self, dry_run, format};
use crate::manage::console::url::Url;
use crate::manage::console::visit::{ActionReply, Visit};

const MAX_NAMES: usize = 5;

/// Links to the first few of some users or virtual hosts.
pub fn names<'a>(path: &'static str, names: impl Iterator<Item = &'a str>) -> Markup {
    let names: Vec<_> = names.collect();
    html! {
        @if names.is_empty() { span.faint { "none" } }
        @for (index, name) in names.iter().take(MAX_NAMES).enumerate() { @if index > 0 { ", " } (ui::named_link(path, name)) }
        @if names.len() > MAX_NAMES { " and " (format::count((names.len() - MAX_NAMES) as u64)) " more" }
    }
}

fn pattern(text: &str) -> Markup {
    html! { @if text.is_empty() { span.faint { "nothing" } } @else { code { (text) } } }
}

const EVERYTHING: &str = ".*";

fn permission_fields([configure, write, read]: [&str; 3]) -> Markup {
    html! {
        p.faint { "Each is a regular expression for names of queues and exchanges. An empty one allows nothing." }
        (FormField::new("configure", "Configure").hint("Declaring and deleting.").value(configure).text())
        (FormField::new("write", "Write").hint("Publishing to an exchange, and binding a queue.").value(write).text())
        (FormField::new("read", "Read").hint("Consuming, browsing and purging, and binding from an exchange.").value(read).text())
    }
}

fn topic_fields([write, read]: [&str; 2]) -> Markup {
    let read_hint = "One for the keys to bind with. Both may hold {username} and {vhost}.";
    html! {
        (FormField::new("write", "Write").hint("A regular expression for the routing keys to publish with.").value(write).text())
        (FormField::new("read", "Read").hint(read_hint).value(read).text())
    }
}

/// A user's page lists virtual hosts, and a virtual host's lists users.
struct PermissionCards<'a> {
    visit: &'a Visit,
    is_user: bool,
    /// The choice of the other party, for a dialog.
    chooser: Markup,
}

impl PermissionCards<'_> {
    fn title(&self) -> &'static str {
        if self.is_user { "Virtual host" } else { "User" }
    }

    fn other(&self, vhost: &str, user: &str) -> Markup {
        if self.is_user { ui::named_link("/vhost", vhost) } else { ui::named_link("/user", user) }
    }

    fn dialog(&self, id: &str, title: &str, path: &'static str, fields: &Markup) -> Markup {
        let action = Url::new(path).with(if self.is_user { "user" } else { "vhost" }, self.visit.name());
        let preview = action.at("/permissions/preview");
        let dialog = Dialog::new(id, title, "Save", action);
        if self.is_user { dialog.about(self.visit.name()) } else { dialog }
            .preview(preview)
            .render(html! { (self.chooser) (fields) })
    }

    fn permissions(&self, rows: Vec<Permissions>) -> Markup {
        let actions = |each: &Permissions| {
            let action = Url::new("/permissions/delete").with("vhost", &each.vhost).with("user", &each.user);
            let consequence = format!("This takes away all of {}'s permissions in {}.", each.user, each.vhost);
            let edit = Dialog::new("edit", "Edit", "Save", action.at("/permissions/set"))
                .about(&each.user)
                .edits(Version::of(each))
                .preview(action.at("/permissions/edit/preview"))
                .render(permission_fields([&each.configure, &each.write, &each.read].map(|pattern| pattern.as_str())));
            html! { (edit) (forms::previewed("Revoke", action, "/permissions/delete/preview", consequence)) }
        };
        let table = HtmlTable::new(self.visit, "permission", &rows, |each: &Permissions| {
            format!("{}\n{}", each.vhost, each.user)
        })
        .part("permissions_")
        .searched_by(|each| format!("{}\n{}", each.vhost, each.user))
        .column(self.title(), |each| self.other(&each.vhost, &each.user))
        .column("Configure", |each| pattern(each.configure.as_str()))
        .column("Write", |each| pattern(each.write.as_str()))
        .column("Read", |each| pattern(each.read.as_str()))
        .actions(actions);
        let fields = permission_fields([EVERYTHING; 3]);
        let nothing = ui::empty("No permissions", "A user can connect to a virtual host only with permissions in it.");
        let tools = self.dialog("permit", "Set permissions", "/permissions/set", &fields);
        ui::card("permissions", "Permissions", tools, table.render(nothing))
    }

    fn topics(&self, rows: Vec<TopicPermissions>) -> Markup {
        let actions = |each: &TopicPermissions| {
            let TopicPermissions { user, vhost, exchange, .. } = each;
            let action = Url::hosted("/topic-permissions/delete", vhost, exchange).with("user", user);
            let consequence = format!("This lets {user} use any routing key on {exchange} in {vhost}.");
            let save =
                Url::new("/topic-permissions/set").with("vhost", vhost).with("user", user).with("exchange", exchange);
            let edit = Dialog::new("edit", "Edit", "Save", save)
                .about(format!("{user} on {exchange}"))
                .edits(Version::of(each))
                .render(topic_fields([each.write.as_str(), each.read.as_str()]));
            html! { (edit) (forms::confirmed("Remove", &action, consequence)) }
        };
        let identity = |each: &TopicPermissions| [&*each.vhost, &each.user, &each.exchange].join("\n");
        let table = HtmlTable::new(self.visit, "topic permission", &rows, identity)
            .part("topics_")
            .searched_by(identity)
            .column(self.title(), |each| self.other(&each.vhost, &each.user))
            .column("Exchange", |each| ui::exchange_link(&each.vhost, &each.exchange))
            .column("Write", |each| pattern(each.write.as_str()))
            .column("Read", |each| pattern(each.read.as_str()))
            .actions(actions);
        let fields = html! {
            (FormField::new("exchange", "Topic exchange").required().text())
            (topic_fields([EVERYTHING; 2]))
        };
        let nothing =
            ui::empty("No topic permissions", "Without them, any routing key may be used on a topic exchange.");
        let tools = self.dialog("restrict", "Set topic permissions", "/topic-permissions/set", &fields);
        ui::card("topics", "Topic permissions", tools, table.render(nothing))
    }
}

pub fn cards(visit: &Visit, holder: Holder<'_>) -> Result<Markup> {
    let is_user = matches!(holder, Holder::User(_));
    let chooser = if is_user { vhost_field(visit) } else { user_field(visit)? };
    let cards = PermissionCards { visit, is_user, chooser };
    let permissions = cards.permissions(visit.admin.permissions().list(holder)?);
    let topics = cards.topics(visit.admin.permissions().list_topics(holder)?);
    Ok(html! { (permissions) (topics) })
}

pub fn user_field(visit: &Visit) -> Result<Markup> {
    let names: Vec<_> = visit.admin.users().list()?.into_iter().map(|user| user.name).collect();
    Ok(FormField::new("user", "User").required().choice(&names))
}

pub fn vhost_field(visit: &Visit) -> Markup {
    FormField::new("vhost", "Virtual host").required().choice(&visit.admin.vhost_names())
}

/// The virtual host and the user, each from the address or else from the form.
fn parties(visit: &Visit) -> [String; 2] {
    ["vhost", "user"].map(|party| visit.field(party))
}

fn topic_exchange(visit: &Visit) -> String {
    visit.query().find("exchange").map_or_else(|| visit.form().trimmed("exchange").into(), String::from)
}

/// What the form grants.
fn read_grant<T: serde::de::DeserializeOwned>(visit: &Visit) -> Result<T> {
    let (form, exchange) = (visit.form(), topic_exchange(visit));
    input::convert(&form.iter().chain([("exchange", exchange.as_str())]).collect())
}

/// A pattern is kept as typed, but a space at its end is hard to see and seldom meant.
fn stray_spaces(visit: &Visit) -> Vec<String> {
    let form = visit.form();
    let spaced = ["configure", "write", "read"].into_iter().filter(|field| form.get(field) != form.trimmed(field));
    spaced
        .map(|field| format!("The {field} pattern begins or ends with a space, which a name must then have too."))
        .collect()
}

/// Warns of the grant that the form would replace, and gives the form the version of that grant.
pub async fn preview(visit: &Visit) -> Result<Markup> {
    let [vhost, user] = parties(visit);
    if vhost.is_empty() || user.is_empty() {
        return Ok(html! {});
    }
    let holder = Holder::Both { vhost: &vhost, user: &user };
    let permissions = visit.admin.permissions();
    let exchange = topic_exchange(visit);
    let is_for_topic = visit.form().find("exchange").is_some();
    let losses = if is_for_topic {
        html! {}
    } else {
        visit.spawn_blocking(preview_losses).await?
    };
    let held = if is_for_topic {
        let topic = permissions.list_topics(holder)?.into_iter().find(|each| each.exchange == exchange);
        topic.map(|each| (Version::of(&each), vec![("Write", each.write), ("Read", each.read)]))
    } else {
        let patterns =
            |each: Permissions| vec![("Configure", each.configure), ("Write", each.write), ("Read", each.read)];
        permissions.list(holder)?.pop().map(|each| (Version::of(&each), patterns(each)))
    };
    Ok(html! {
        (forms::version_field(held.as_ref().map_or(Version::ABSENT, |(version, _)| *version)))
        @if let Some((_, patterns)) = &held {
            p.banner.warning { span { "This replaces the permissions that " strong.name { (user) } " has in " strong.name { (vhost) } ":" } }
            dl.facts { @for (label, each) in patterns { dt { (label) } dd { (pattern(each.as_str())) } } }
        } @else {
            p { "This gives " (user) " new permissions in " (vhost) "." }
        }
        (losses)
        @for warning in stray_spaces(visit) { p.banner.warning { (warning) } }
        @if !exchange.is_empty() && matches!(visit.admin.exchanges().get(&vhost, &exchange), Err(Error::NotFound)) {
            p.banner.warning { "There is no exchange " (exchange) " in " (vhost) "." }
        }
    })
}

/// The consumers that the form's patterns would cancel, and what goes with them.
pub fn preview_losses(visit: &Visit) -> Result<Markup> {
    let [vhost, user] = parties(visit);
    Ok(dry_run::preview(&visit.admin.permissions().dry_run_put(&vhost, &user, read_grant(visit)?)?))
}

pub fn preview_delete(visit: &Visit) -> Result<Markup> {
    Ok(dry_run::preview(&visit.admin.permissions().dry_run_delete(visit.vhost(), visit.query().get("user"))?))
}

pub async fn set(visit: &Visit) -> Result<ActionReply> {
    let [vhost, user] = parties(visit);
    visit.editor()?.permissions().put(&vhost, &user, read_grant(visit)?).await?;
    Ok(ActionReply::new(format!("Set the permissions of {user} in {vhost}.")).warn(stray_spaces(visit)))
}

pub async fn set_topic(visit: &Visit) -> Result<ActionReply> {
    let [vhost, user] = parties(visit);
    visit.editor()?.permissions().put_topic(&vhost, &user, read_grant(visit)?).await?;
    Ok(ActionReply::new(format!("Set the topic permissions of {user} in {vhost}.")).warn(stray_spaces(visit)))
}

pub async fn delete(visit: &Visit) -> Result<ActionReply> {
    let vhost = visit.vhost();
    let user = visit.query().get("user");
    visit.admin.permissions().delete(vhost, user).await?;
    Ok(ActionReply::new(format!("Revoked the permissions of {user} in {vhost}.")))
}

pub async fn delete_topic(visit: &Visit) -> Result<ActionReply> {
    let (vhost, exchange) = visit.subject();
    let user = visit.query().get("user");
    visit.admin.permissions().delete_topics(vhost, user, Some(exchange)).await?;
    Ok(ActionReply::new(format!("Removed the topic permissions of {user} for {exchange}.")))
}
