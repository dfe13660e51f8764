//! One exchange: its rates, bindings and held messages.

use maud::{Markup, html};

use super::{bindings, exchanges, held, publish};
use crate::manage::admin::{ExchangeView, Permission, Result, Statistic};
use crate::manage::console::ui::chart::ChartSpan;
use crate::manage::console::ui::forms;
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::{self, format, settings, stat};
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
    let deleting = format!(
        "This deletes the exchange {name} with its bindings, {} and {}, for good. Queues keep what they hold.",
        format::counted(exchange.messages_scheduled, "scheduled message"),
        format::counted(exchange.half_messages, "half message")
    );
    let is_built_in = name.is_empty() || name.starts_with("amq.");
    html! {
        a.button href=(ui::trace_url(vhost, name, "").without("key")) data-trace { "Trace a route" }
        @if !exchange.declared.internal && visit.may(Permission::Write, ResourceKind::Exchange) { (publish::dialog(visit.about("/exchange/publish"))) }
        @if !is_built_in && visit.may(Permission::Configure, ResourceKind::Exchange) {
            (forms::confirmed("Delete", &visit.about("/exchange/delete"), deleting))
        }
    }
}

pub async fn delete(visit: &Visit) -> Result<ActionReply> {
    let (vhost, name) = visit.subject();
    visit.admin.exchanges().delete(vhost, name, false).await?;
    Ok(ActionReply::new(format!("Deleted the exchange {name}.")).then(&Url::new("/exchanges").with("vhost", vhost)))
}
