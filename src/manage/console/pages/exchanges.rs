//! The list of exchanges, and adding one.

use maud::{Markup, html};

use crate::manage::admin::input::Object;
use crate::manage::admin::{ExchangeSpec, ExchangeView, Result, Statistic};
use crate::manage::console::ui::arguments::Arguments;
use crate::manage::console::ui::forms::{self, Dialog, FormField};
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self, Tone, hidden, settings};
use crate::manage::console::url::{Params, Url};
use crate::manage::console::visit::{ActionReply, Visit};

const TYPES: [(&str, &str); 8] = [
    ("direct", "direct: by the exact key"),
    ("topic", "topic: by a pattern of the key"),
    ("fanout", "fanout: to every binding"),
    ("headers", "headers: by header values"),
    ("x-consistent-hash", "x-consistent-hash: spread by weight"),
    ("x-modulus-hash", "x-modulus-hash: spread evenly"),
    ("x-local-random", "x-local-random: to one, at random"),
    ("x-jms-topic", "x-jms-topic: by the selectors of RabbitMQ's JMS client"),
];

/// Whether it has `argument`, from its declaration or from a policy.
pub fn has(exchange: &ExchangeView, argument: &str) -> bool {
    exchange.declared.arguments.contains_key(argument)
        || exchange.policies.effective_policy_definition.contains_key(argument.trim_start_matches("x-"))
}

pub fn features(exchange: &ExchangeView) -> Markup {
    let declared = &exchange.declared;
    html! {
        (Tone::Plain.badge(&declared.kind))
        (ui::flags(&[
            ("transient", !declared.durable),
            ("internal", declared.internal),
            ("auto-delete", declared.auto_delete),
            ("alternate", has(exchange, "alternate-exchange")),
            ("schedules", has(exchange, "x-delayed-exchange")),
            ("half messages", has(exchange, "x-transaction-check-queue")),
            ("policy", exchange.policies.policy.is_some()),
        ]))
    }
}

pub fn page(visit: &Visit) -> Result<ConsolePage> {
    let exchanges = visit.admin.exchanges().list(visit.scope())?;
    let identity = |each: &ExchangeView| format!("{}\n{}", each.declared.vhost, each.declared.name);
    let table = HtmlTable::new(visit, "exchange", &exchanges, identity)
        .searched_by(|each| ui::exchange_label(&each.declared.name).into())
        .sorted("Name", |each| &each.declared.name, |each| ui::exchange_link(&each.declared.vhost, &each.declared.name))
        .vhost(|each| &each.declared.vhost)
        .sorted("Type", |each| &each.declared.kind, features)
        .count("Scheduled", |each| each.messages_scheduled)
        .minor()
        .count("Half messages", |each| each.half_messages)
        .minor()
        .rate("In", |each| each.message_stats.rate(Statistic::PublishIn))
        .rate("Out", |each| each.message_stats.rate(Statistic::PublishOut))
        .minor();
    let nothing =
        hidden::or_empty(visit, "exchanges", ui::empty("No exchanges", "There is no virtual host to have any."));
    let body = html! {
        @if !exchanges.is_empty() { (hidden::note(visit, "exchanges")) }
        section #exchanges.card { (table.render(nothing)) }
    };
    Ok(ConsolePage::new(NavSection::EXCHANGES, body).actions(add(visit)))
}

fn add(visit: &Visit) -> Markup {
    let vhosts = visit.admin.configurable_vhosts();
    let fields = html! {
        (FormField::new("name", "Name").required().text())
        div.grid {
            (forms::vhost_field(visit, &vhosts))
            (FormField::new("type", "Type").select(&TYPES))
            (FormField::new("transient", "Transient").hint("It is gone after a restart.").checkbox(false))
            (FormField::new("auto_delete", "Auto-delete").hint("It is deleted with its last binding.").checkbox(false))
            (FormField::new("internal", "Internal").hint("Only other exchanges can send to it.").checkbox(false))
        }
        (Arguments::EXCHANGE.fields(&Object::new()))
    };
    let dialog = Dialog::new("add-exchange", "Add an exchange", "Add exchange", Url::new("/exchanges/create"));
    html! { @if !vhosts.is_empty() { (dialog.primary().echo(Url::new("/exchanges/create/preview")).render(fields)) } }
}

fn read(form: &Params) -> Result<ExchangeSpec> {
    Ok(ExchangeSpec {
        kind: form.filled("type").map(String::from),
        durable: Some(!form.has("transient")),
        auto_delete: Some(form.has("auto_delete")),
        internal: Some(form.has("internal")),
        arguments: Arguments::EXCHANGE.read(form)?,
    })
}

pub fn preview(visit: &Visit) -> Result<Markup> {
    let form = visit.form();
    let draft =
        visit.admin.effective_settings().of_draft_exchange(form.get("vhost"), form.trimmed("name"), &read(&form)?)?;
    Ok(settings::preview(&draft))
}

pub async fn create(visit: &Visit) -> Result<ActionReply> {
    let form = visit.form();
    let (vhost, name) = (form.get("vhost"), form.trimmed("name"));
    let outcome = visit.admin.exchanges().declare(vhost, name, read(&form)?).await?;
    let remarks = settings::remarks(&visit.admin.effective_settings().of_exchange(vhost, name).unwrap_or_default());
    Ok(super::declared(outcome, "exchange", name, &Url::hosted("/exchange", vhost, name)).warn(remarks))
}
