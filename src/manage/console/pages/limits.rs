//! The limits on virtual hosts and on users.

use maud::{Markup, html};

use super::permissions;
use crate::manage::admin::{Error, Limits, Result, Tag, Version};
use crate::manage::console::ui::forms::{self, Dialog, FormField};
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self, format};
use crate::manage::console::url::{Params, Url};
use crate::manage::console::visit::{ActionReply, Visit};

/// What a limit is set on.
struct LimitKind {
    /// The field that names one.
    field: &'static str,
    title: &'static str,
    prefix: &'static str,
    limits: [&'static str; 2],
}

const VHOST: LimitKind =
    LimitKind { field: "vhost", title: "Virtual host", prefix: "vhosts_", limits: ["max-connections", "max-queues"] };
const USER: LimitKind =
    LimitKind { field: "user", title: "User", prefix: "users_", limits: ["max-connections", "max-channels"] };

struct LimitRow {
    holder: String,
    limit: String,
    value: i64,
}

fn value_field(value: &str) -> Markup {
    FormField::new("value", "Value").hint("0 allows none. What is already open stays.").value(value).required().text()
}

impl LimitKind {
    /// `chooser` is the field that picks a holder, for those who may set limits.
    fn card(&self, visit: &Visit, held: Vec<(String, Limits)>, chooser: Option<&Markup>) -> Markup {
        let rows = held.into_iter().flat_map(|(holder, limits)| {
            limits.0.into_iter().map(move |(limit, value)| LimitRow { holder: holder.clone(), limit, value })
        });
        let rows: Vec<_> = rows.collect();
        let id = format!("limit-{}", self.field);
        let noun = self.title.to_lowercase();
        let actions = |LimitRow { holder, limit, value }: &LimitRow| {
            let action = Url::new("/limits/clear").with(self.field, holder).with("limit", limit);
            html! {
                @if chooser.is_some() {
                    (Dialog::new("edit", "Edit", "Save", Url { path: "/limits/set", query: action.query.clone() })
                        .warning(format!("The limit {limit} of {holder}."))
                        .edits(Version::of(value))
                        .render(value_field(&value.to_string())))
                    (forms::confirmed("Remove", &action, format!("This lifts the limit {limit} of {value} from {holder}.")))
                }
            }
        };
        let table = HtmlTable::new(visit, "limit", &rows, |row: &LimitRow| format!("{}\n{}", row.holder, row.limit))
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
                        (FormField::new("limit", "Limit").choice(&self.limits))
                        (value_field(""))
                    }
                }))
            }
        };
        let nothing = ui::empty("No limits", &format!("A {noun} can be given {}.", self.limits.join(" and ")));
        ui::card(self.prefix, &format!("{} limits", self.title), tools, table.render(nothing))
    }
}

pub fn page(visit: &Visit) -> Result<ConsolePage> {
    let is_administrator = visit.is(Tag::Administrator);
    let vhosts =
        visit.admin.vhosts().limits(visit.scope())?.into_iter().map(|each| (each.vhost.to_string(), each.value));
    let chooser = is_administrator.then(|| forms::vhost_field(visit, &visit.admin.vhost_names()));
    let body = html! {
        (VHOST.card(visit, vhosts.collect(), chooser.as_ref()))
        @if is_administrator {
            @let users = visit.admin.users().limits(None)?.into_iter().map(|each| (each.user, each.value));
            (USER.card(visit, users.collect(), Some(&permissions::user_field(visit)?)))
        }
    };
    Ok(ConsolePage::new(NavSection::LIMITS, body))
}

async fn change(visit: &Visit, params: &Params, value: Option<i64>) -> Result<()> {
    match params.find(USER.field) {
        Some(user) => visit.admin.users().set_limit(user, params.get("limit"), value).await,
        None => visit.admin.vhosts().set_limit(params.get(VHOST.field), params.get("limit"), value).await,
    }
}

pub async fn set(visit: &Visit) -> Result<ActionReply> {
    let form = visit.form();
    let value = forms::read_number(&form, "value", "Value")?.ok_or_else(|| Error::invalid("Value is empty."))?;
    change(visit, if visit.query().has("limit") { visit.query() } else { &form }, Some(value)).await?;
    Ok(ActionReply::new("Set the limit."))
}

pub async fn clear(visit: &Visit) -> Result<ActionReply> {
    change(visit, visit.query(), None).await?;
    Ok(ActionReply::new("Removed the limit."))
}
