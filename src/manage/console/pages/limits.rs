//! The limits on virtual hosts and on users.

use maud::{Markup, html};

use super::permissions;
use crate::manage::admin::{Admin, Error, Limits, Result, Tag, Version};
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

fn describe(value: i64) -> String {
    value.try_into().map_or("no limit".into(), format::count)
}

fn value_field(value: &str) -> Markup {
    FormField::new("value", "Value")
        .hint("0 allows none, and -1 any number. What is already open stays.")
        .value(value)
        .required()
        .text()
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
                    (Dialog::new("edit", "Edit", "Save", action.at("/limits/set"))
                        .about(if self.field == USER.field { format!("{limit} of {holder}") } else { limit.clone() })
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
            .column("Value", |row| html! { (describe(row.value)) })
            .actions(actions);
        let tools = html! {
            @if let Some(chooser) = chooser {
                (Dialog::new(&id, &format!("Limit a {noun}"), "Save", Url::new("/limits/set")).preview(Url::new("/limits/preview")).render(html! {
                    (chooser)
                    div.grid {
                        (FormField::new("limit", "Limit").choice(&self.limits))
                        (value_field(""))
                    }
                }))
            }
        };
        let nothing = ui::empty("No limits", &format!("A {noun} can be given {}.", self.limits.join(" and ")));
        let nothing = if visit.is(Tag::Monitoring) { nothing } else { ui::hidden::or_empty(visit, "limits", nothing) };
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

/// The fields that name a limit: those of the address for one that exists, or else those of the form.
fn limit_params(visit: &Visit) -> Params {
    if visit.query().has("limit") { visit.query().clone() } else { visit.form() }
}

fn holder(params: &Params) -> &str {
    params.find(USER.field).unwrap_or(params.get(VHOST.field))
}

fn read_value(visit: &Visit) -> Result<Option<i64>> {
    match forms::read_number(&visit.form(), "value", "Value")? {
        Some(..-1) => Err(Error::invalid("Value: it cannot be negative, except for -1, which means no limit.")),
        value => Ok(value),
    }
}

async fn change(admin: &Admin, params: &Params, value: Option<i64>) -> Result<()> {
    match params.find(USER.field) {
        Some(user) => admin.users().set_limit(user, params.get("limit"), value).await,
        None => admin.vhosts().set_limit(params.get(VHOST.field), params.get("limit"), value).await,
    }
}

/// Says what was understood, warns of the limit that it would replace, and gives the form the version of that limit.
pub async fn preview(visit: &Visit) -> Result<Markup> {
    let form = visit.form();
    let (holder, limit) = (holder(&form), form.get("limit"));
    let limits = match form.find(USER.field) {
        Some(user) => visit.admin.users().limits(Some(user))?.pop().map(|each| each.value),
        None => visit.admin.vhosts().limits(Some(holder))?.pop().map(|each| each.value),
    };
    let current = limits.and_then(|limits| limits.0.get(limit).copied());
    Ok(html! {
        (forms::version_field(current.as_ref().map_or(Version::ABSENT, Version::of)))
        @if let Some(value) = read_value(visit)? { p { "This sets " (limit) " of " (holder) " to " (describe(value)) "." } }
        @if let Some(current) = current { p.banner.warning { "It replaces the present " (limit) ", which is " (describe(current)) "." } }
    })
}

pub async fn set(visit: &Visit) -> Result<ActionReply> {
    let params = limit_params(visit);
    let value = read_value(visit)?.ok_or_else(|| Error::invalid("Value is empty."))?;
    change(&visit.editor()?, &params, Some(value)).await?;
    Ok(ActionReply::new(format!("Set {} of {} to {}.", params.get("limit"), holder(&params), describe(value))))
}

pub async fn clear(visit: &Visit) -> Result<ActionReply> {
    let params = visit.query();
    change(&visit.admin, params, None).await?;
    Ok(ActionReply::new(format!("Removed {} from {}.", params.get("limit"), holder(params))))
}
