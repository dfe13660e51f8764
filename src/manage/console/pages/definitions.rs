//! Exporting and importing definitions.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use serde_json::Value as Json;

use crate::manage::admin::{DefinitionsFile, Result};
use crate::manage::console::ui::card;
use crate::manage::console::ui::forms::{Dialog, FormField};
use crate::manage::console::ui::layout::{ConsolePage, NavSection};
use crate::manage::console::url::Url;
use crate::manage::console::visit::{ActionReply, Visit};

const REPLACES: &str =
    "Users, permissions, policies and limits in the file replace those of the same name. Nothing is deleted.";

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
    let import = html! {
        div.fields data-still {
            p { "A file from Leveret or RabbitMQ. It is checked whole before anything changes." }
            (FormField::new("file", "File").required().input("file"))
            (scope("Import into", "The virtual hosts that the file names"))
            div { (Dialog::confirmation("Import", Url::new("/definitions/import")).primary().warning(REPLACES).takes("file").takes("vhost").render(html! {})) }
        }
    };
    let cards = html! { (card("export", "Export definitions", html! {}, export)) (card("import", "Import definitions", html! {}, import)) };
    Ok(ConsolePage::new(NavSection::DEFINITIONS, html! { div.halves { (cards) } }))
}

pub fn export(visit: &Visit) -> Result<Response> {
    let headers = [
        (header::CONTENT_TYPE, "application/json"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"definitions.json\""),
    ];
    Ok((headers, format!("{:#}\n", Json::from(visit.admin.definitions().export(visit.scope())?))).into_response())
}

/// The body is the file itself.
pub async fn import(visit: &Visit) -> Result<ActionReply> {
    let files = vec![DefinitionsFile::unnamed(visit.body.clone())];
    let notes = visit.admin.definitions().import(visit.scope(), files).await?.notes;
    Ok(match &notes[..] {
        [] => ActionReply::new("Imported the definitions."),
        [only] => ActionReply::warning(format!("Imported the definitions. {only}.")),
        [first, ..] => ActionReply::warning(format!("Imported the definitions. {first}. The log has further notes.")),
    })
}
