//! One exchange: its rates, bindings and held messages.

use maud::{Markup, html};

use super::{bindings, exchanges, held, publish, references};
use crate::manage::admin::{DryRun, ExchangeView, Permission, Result, Statistic};
use crate::manage::console::ui::chart::ChartSpan;
use crate::manage::console::ui::forms;
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::{self, dry_run, format, settings, stat};
use crate::manage::console::url::Url;
use crate::manage::console::visit::{ActionReply, Visit};
use crate::resource::ResourceKind;

pub fn page(visit: &Visit) -> Result<ConsolePage> {
    let (vhost, name) = visit.subject();
    let span = ChartSpan::new(visit, false);
    let exchange = span.admin()?.exchanges().get(vhost, name)?;
    let total = |name| format::count(exchange.message_stats.value(name));
    let effective = visit.admin.effective_settings().of_exchange(vhost, name)?;
    let body = html! {
        (settings::missing_targets(&effective))
        dl #totals.stats {
            (stat("Published", total(Statistic::PublishIn)))
            (stat("Routed", total(Statistic::PublishOut)))
            (stat("Scheduled", format::count(exchange.messages_scheduled)))
            (stat("Half messages", format::count(exchange.half_messages)))
            @if exchange.duplicates_dropped > 0 { (stat("Duplicates dropped", format::count(exchange.duplicates_dropped))) }
        }
        (held::cards(visit, &exchange)?)
        (bindings::outgoing(visit, &exchange)?)
        (references::card(visit)?)
        (span.rates(&exchange.message_stats, &[("In", Statistic::PublishIn), ("Out", Statistic::PublishOut)]))
        @if !name.is_empty() {
            div #wiring.halves {
                (bindings::incoming(visit, ResourceKind::Exchange)?)
                (settings::card(vhost, &effective))
            }
        }
        (forms::suggestions(visit))
    };
    let page =
        ConsolePage::new(NavSection::EXCHANGES, body).about(ui::exchange_label(name), exchanges::features(&exchange));
    Ok(page.actions(actions(visit, &exchange)))
}

fn actions(visit: &Visit, exchange: &ExchangeView) -> Markup {
    let (vhost, name) = visit.subject();
    let deleting = format!("This deletes the exchange {name}, for good. Queues keep what they hold.");
    let is_built_in = name.is_empty() || name.starts_with("amq.");
    html! {
        a.button href=(ui::trace_url(vhost, name, "").without("key")) data-trace { "Trace a route" }
        @if !exchange.declared.internal && visit.may(Permission::Write, ResourceKind::Exchange) { (publish::dialog(visit.about("/exchange/publish"))) }
        @if !is_built_in && visit.may(Permission::Configure, ResourceKind::Exchange) {
            (forms::previewed("Delete", visit.about("/exchange/delete"), "/exchange/delete/preview", deleting))
        }
    }
}

async fn dry_run_delete(visit: &Visit) -> Result<DryRun> {
    visit.spawn_blocking(|visit| visit.admin.exchanges().dry_run_delete(visit.vhost(), visit.name(), false)).await
}

pub async fn preview_delete(visit: &Visit) -> Result<Markup> {
    Ok(dry_run::preview(&dry_run_delete(visit).await?))
}

pub async fn delete(visit: &Visit) -> Result<ActionReply> {
    let (vhost, name) = visit.subject();
    let run = dry_run_delete(visit).await?;
    visit.admin.exchanges().delete(vhost, name, false).await?;
    Ok(ActionReply::new(format!("Deleted the exchange {name}."))
        .and(dry_run::losses(&run))
        .then(&Url::new("/exchanges").with("vhost", vhost)))
}
