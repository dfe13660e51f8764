//! Exporting and importing definitions.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use serde_json::Value as Json;

use crate::manage::admin::{DefinitionsFile, EffectKind, Result};
use crate::manage::console::ui::forms::{Dialog, FormField};
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::ui::{card, dry_run};
use crate::manage::console::url::Url;
use crate::manage::console::visit::{ActionReply, Visit};

const REPLACES: &str = "Users, permissions, policies and limits in the file replace those of the same name. Queues and exchanges that exist stay as they are.";

pub fn page(visit: &Visit) -> Result<ConsolePage> {
    visit.admin.require_administrator()?;
    let names = visit.admin.vhost_names();
    let scope = |label, all| -> Markup {
        let options: Vec<_> = [("", all)].into_iter().chain(names.iter().map(|name| (&**name, &**name))).collect();
        FormField::new("vhost", label).select(&options)
    };
    let export = html! {
        form.fields action="/definitions/export" data-plain data-still {
            p { "Everything but messages, as JSON that Leveret and RabbitMQ both read. A whole broker's includes password hashes." }
            (scope("Export", "The whole broker"))
            div { button.primary { "Download" } }
        }
    };
    let confirmation = Dialog::confirmation("Import", Url::new("/definitions/import"))
        .primary()
        .warning(REPLACES)
        .preview(Url::new("/definitions/import/preview"))
        .takes("file")
        .takes("vhost");
    let import = html! {
        div.fields data-still {
            p { "A file from Leveret or RabbitMQ. It is checked whole before anything changes." }
            (FormField::new("file", "File").required().input("file"))
            (scope("Import into", "The virtual hosts that the file names"))
            div { (confirmation.render(html! {})) }
        }
    };
    let cards = html! { (card("export", "Export definitions", html! {}, export)) (card("import", "Import definitions", html! {}, import)) };
    Ok(ConsolePage::new(NavSection::DEFINITIONS, html! { div.halves { (cards) } }))
}

/// The name of an export says which virtual host it is of.
fn file_name(vhost: Option<&str>) -> String {
    let plain = |letter: char| if letter.is_ascii_alphanumeric() || "._-".contains(letter) { letter } else { '_' };
    match vhost {
        None => "definitions.json".into(),
        Some("/") => "definitions-vhost-default.json".into(),
        Some(name) => format!("definitions-vhost-{}.json", name.chars().take(100).map(plain).collect::<String>()),
    }
}

pub fn export(visit: &Visit) -> Result<Response> {
    let disposition = format!("attachment; filename=\"{}\"", file_name(visit.scope()));
    let headers = [(header::CONTENT_TYPE, "application/json"), (header::CONTENT_DISPOSITION, &disposition)];
    Ok((headers, format!("{:#}\n", Json::from(visit.admin.definitions().export(visit.scope())?))).into_response())
}

/// The body is the file itself.
fn files(visit: &Visit) -> Vec<DefinitionsFile> {
    vec![DefinitionsFile::unnamed(visit.body.clone())]
}

pub async fn preview_import(visit: &Visit) -> Result<Markup> {
    let run = visit.admin.definitions().dry_run_import(visit.scope(), files(visit)).await?;
    Ok(html! {
        @match &run.vhost {
            Some(vhost) => p { "Into the virtual host " strong.name { (vhost) } "." },
            None => p { "Into the virtual hosts that the file names." },
        }
        (dry_run::preview(&run))
    })
}

pub async fn import(visit: &Visit) -> Result<ActionReply> {
    let run = visit.admin.definitions().dry_run_import(visit.scope(), files(visit)).await?;
    let report = visit.admin.definitions().import(visit.scope(), files(visit)).await?;
    let warnings =
        dry_run::repeated(&run, &[EffectKind::Lost, EffectKind::AtRisk, EffectKind::DeadLettered, EffectKind::Warning]);
    let reply = match report.has_changes() {
        true => ActionReply::new("Imported the definitions.").and([report.summary()]),
        false => ActionReply::warning(report.summary()),
    };
    Ok(reply.warn(warnings))
}
