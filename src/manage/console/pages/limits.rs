//! The limits on virtual hosts and on users.

use maud::{Markup, html};
use serde_json::json;

use super::permissions;
use crate::manage::admin::{Error, Limits, Result, Tag};
use crate::manage::console::ui::forms::{self, Dialog, Field};
use crate::manage::console::ui::layout::{Page, Section};
use crate::manage::console::ui::table::Table;
use crate::manage::console::ui::{self, format};
use crate::manage::console::url::{Params, Url};
use crate::manage::console::visit::{Done, Visit};

/// What a limit is set on.
struct Subject {
    /// The field that names one.
    field: &'static str,
    title: &'static str,
    prefix: &'static str,
    limits: [&'static str; 2],
}

const VHOST: Subject =
    Subject { field: "vhost", title: "Virtual host", prefix: "vhosts_", limits: ["max-connections", "max-queues"] };
const USER: Subject =
    Subject { field: "user", title: "User", prefix: "users_", limits: ["max-connections", "max-channels"] };

struct Row {
    holder: String,
    limit: String,
    value: i64,
}

impl Subject {
    /// `chooser` is the field that picks a holder, for those who may set limits.
    fn card(&self, visit: &Visit, held: Vec<(String, Limits)>, chooser: Option<&Markup>) -> Markup {
        let rows = held.into_iter().flat_map(|(holder, limits)| {
            limits.0.into_iter().map(move |(limit, value)| Row { holder: holder.clone(), limit, value })
        });
        let (id, noun) = (format!("limit-{}", self.field), self.title.to_lowercase());
        let actions = |Row { holder, limit, value }: &Row| {
            let action = Url::new("/limits/clear").with(self.field, holder).with("limit", limit);
            html! {
                @if chooser.is_some() {
                    (forms::edit_button(&id, &json!({ self.field: holder, "limit": limit, "value": value })))
                    (forms::confirmed("Remove", &action, format!("This lifts the limit {limit} of {value} from {holder}.")))
                }
            }
        };
        let table = Table::new(visit, "limit", |row: &Row| format!("{}\n{}", row.holder, row.limit))
            .part(self.prefix)
            .searched_by(|row| row.holder.clone())
            .text(self.title, |row| &row.holder)
            .text("Limit", |row| &row.limit)
            .column("Value", |row| html! { (row.value.try_into().map_or("no limit".into(), format::count)) })
            .actions(actions);
        let tools = html! {
            @if let Some(chooser) = chooser {
                (Dialog::new(&id, &format!("Limit a {noun}"), "Save", Url::new("/limits/set")).render(html! {
                    (chooser)
                    div.grid {
                        (Field::new("limit", "Limit").choice(&self.limits))
                        (Field::new("value", "Value").hint("0 allows none. What is already open stays.").required().text())
                    }
                }))
            }
        };
        let nothing = ui::empty("No limits", format!("A {noun} can be given {}.", self.limits.join(" and ")));
        ui::card(self.prefix, &format!("{} limits", self.title), tools, table.render(rows.collect(), nothing))
    }
}

pub fn page(visit: &Visit) -> Result<Page> {
    let is_administrator = visit.is(Tag::Administrator);
    let vhosts = visit.admin.vhost_limits(visit.scope())?.into_iter().map(|each| (each.vhost.to_string(), each.value));
    let chooser = is_administrator.then(|| forms::vhost_field(visit, &visit.admin.vhost_names()));
    let body = html! {
        (VHOST.card(visit, vhosts.collect(), chooser.as_ref()))
        @if is_administrator {
            @let users = visit.admin.user_limits(None)?.into_iter().map(|each| (each.user, each.value));
            (USER.card(visit, users.collect(), Some(&permissions::user_field(visit)?)))
        }
    };
    Ok(Page::new(Section::LIMITS, body))
}

async fn change(visit: &Visit, params: &Params, value: Option<i64>) -> Result<()> {
    match params.find(USER.field) {
        Some(user) => visit.admin.set_user_limit(user, params.get("limit"), value).await.map(drop),
        None => visit.admin.set_vhost_limit(params.get(VHOST.field), params.get("limit"), value).await,
    }
}

pub async fn set(visit: Visit) -> Result<Done> {
    let form = visit.form();
    let value = forms::read_number(&form, "value", "Value")?.ok_or_else(|| Error::invalid("Value is empty."))?;
    change(&visit, &form, Some(value)).await.map(|()| Done::new("Set the limit."))
}

pub async fn clear(visit: Visit) -> Result<Done> {
    change(&visit, visit.query(), None).await.map(|()| Done::new("Removed the limit."))
}
