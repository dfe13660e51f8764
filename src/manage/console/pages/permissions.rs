//! Permissions and topic permissions, on the page of a user or of a virtual host.

use maud::{Markup, html};
use serde_json::json;

use crate::manage::admin::{Holder, Permissions, Result, TopicPermissions, input};
use crate::manage::console::ui::forms::{self, Dialog, FormField};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self, format};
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

fn pattern_field(name: &str, label: &str, hint: &str) -> Markup {
    FormField::new(name, label).hint(hint).value(".*").text()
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
        Dialog::new(id, title, "Save", action).render(html! { (self.chooser) (fields) })
    }

    fn permissions(&self, rows: Vec<Permissions>) -> Markup {
        let actions = |each: &Permissions| {
            let action = Url::new("/permissions/delete").with("vhost", &each.vhost).with("user", &each.user);
            let consequence = format!("This takes away all of {}'s permissions in {}.", each.user, each.vhost);
            html! { (forms::edit_button("permit", &json!(each))) (forms::confirmed("Revoke", &action, consequence)) }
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
        let fields = html! {
            p.faint { "Each is a regular expression for names of queues and exchanges. An empty one allows nothing." }
            (pattern_field("configure", "Configure", "Declaring and deleting."))
            (pattern_field("write", "Write", "Publishing to an exchange, and binding a queue."))
            (pattern_field("read", "Read", "Consuming, browsing and purging, and binding from an exchange."))
        };
        let nothing = ui::empty("No permissions", "A user can connect to a virtual host only with permissions in it.");
        let tools = self.dialog("permit", "Set permissions", "/permissions/set", &fields);
        ui::card("permissions", "Permissions", tools, table.render(nothing))
    }

    fn topics(&self, rows: Vec<TopicPermissions>) -> Markup {
        let actions = |each: &TopicPermissions| {
            let TopicPermissions { user, vhost, exchange, .. } = each;
            let action = Url::hosted("/topic-permissions/delete", vhost, exchange).with("user", user);
            let consequence = format!("This lets {user} use any routing key on {exchange} in {vhost}.");
            html! { (forms::edit_button("restrict", &json!(each))) (forms::confirmed("Remove", &action, consequence)) }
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
            (pattern_field("write", "Write", "A regular expression for the routing keys to publish with."))
            (pattern_field("read", "Read", "One for the keys to bind with. Both may hold {username} and {vhost}."))
        };
        let nothing =
            ui::empty("No topic permissions", "Without them, any routing key may be used on a topic exchange.");
        let tools = self.dialog("restrict", "Set topic permissions", "/topic-permissions/set", &fields);
        ui::card("topics", "Topic permissions", tools, table.render(nothing))
    }
}

pub fn cards(visit: &Visit, holder: Holder<'_>) -> Result<Markup> {
    let is_user = matches!(holder, Holder::User(_));
    let chooser = if is_user { forms::vhost_field(visit, &visit.admin.vhost_names()) } else { user_field(visit)? };
    let cards = PermissionCards { visit, is_user, chooser };
    let permissions = cards.permissions(visit.admin.permissions().list(holder)?);
    let topics = cards.topics(visit.admin.permissions().list_topics(holder)?);
    Ok(html! { (permissions) (topics) })
}

pub fn user_field(visit: &Visit) -> Result<Markup> {
    let names: Vec<_> = visit.admin.users().list()?.into_iter().map(|user| user.name).collect();
    Ok(FormField::new("user", "User").choice(&names))
}

/// The virtual host and the user, of which the address names one and the form the other, and what the form grants.
fn read_grant<T: serde::de::DeserializeOwned>(visit: &Visit) -> Result<(String, String, T)> {
    let form = visit.form();
    let [vhost, user] = ["vhost", "user"].map(|party| visit.field(party));
    Ok((vhost, user, input::convert(&form.iter().collect())?))
}

pub async fn set(visit: &Visit) -> Result<ActionReply> {
    let (vhost, user, spec) = read_grant(visit)?;
    visit.admin.permissions().put(&vhost, &user, spec).await?;
    Ok(ActionReply::new(format!("Set the permissions of {user} in {vhost}.")))
}

pub async fn set_topic(visit: &Visit) -> Result<ActionReply> {
    let (vhost, user, spec) = read_grant(visit)?;
    visit.admin.permissions().put_topic(&vhost, &user, spec).await?;
    Ok(ActionReply::new(format!("Set the topic permissions of {user} in {vhost}.")))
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
