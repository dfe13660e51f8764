//! The recent records of the audit trail.

use maud::{Markup, html};

use crate::audit::{AuditOutcome, AuditRecord, Interface};
use crate::manage::admin::{AuditView, Result};
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::table::HtmlTable;
use crate::manage::console::ui::{self, Tone};
use crate::manage::console::visit::Visit;

fn origin(record: &AuditRecord) -> String {
    let via = match record.via {
        Interface::Amqp => "AMQP",
        Interface::Amqp10 => "AMQP 1.0",
        Interface::Mqtt => "MQTT",
        Interface::Stomp => "STOMP",
        Interface::Api => "HTTP API",
        Interface::Console => "console",
        Interface::ControlSocket => "control socket",
    };
    record.address.map_or(via.into(), |address| format!("{} by {via}", address.ip()))
}

fn details(record: &AuditRecord) -> String {
    Vec::from_iter(record.details.iter().map(|(name, value)| format!("{name}: {value}"))).join(", ")
}

fn outcome(record: &AuditRecord) -> (Tone, &'static str) {
    match record.outcome {
        AuditOutcome::Ok => (Tone::Good, "ok"),
        AuditOutcome::Refused => (Tone::Bad, "refused"),
        AuditOutcome::Failed => (Tone::Warning, "failed"),
    }
}

fn outcome_cell(AuditView(record): &AuditView) -> Markup {
    let (tone, word) = outcome(record);
    html! { (tone.badge(word)) @if let Some(reason) = &record.reason { " " span.faint.name { (reason) } } }
}

pub fn page(visit: &Visit) -> Result<ConsolePage> {
    let records = visit.admin.audit_records()?;
    let rows = HtmlTable::new(visit, "record", &records, |each| each.0.number.to_string())
        .searched_by(|AuditView(each)| {
            [
                &*each.user,
                &origin(each),
                &each.action,
                &details(each),
                outcome(each).1,
                each.reason.as_deref().unwrap_or_default(),
            ]
            .join("\n")
        })
        .column("When", |each| ui::format::moment(visit, each.0.time))
        .text("User", |each| &each.0.user)
        .column("From", |each| html! { (origin(&each.0)) })
        .column("What", |AuditView(each)| html! { span.name { (each.action) } " " span.faint.name { (details(each)) } })
        .column("Outcome", outcome_cell)
        .render(ui::empty("No records", "Logins, refusals and administrative actions show here."));
    Ok(ConsolePage::new(NavSection::AUDIT, html! { section #audit.card { (rows) } }))
}
