//! Exporting and importing definitions.

use axum::http::{HeaderValue, header};
use axum::response::Response;
use serde::Deserialize;

use crate::manage::admin::{Admin, Result};
use crate::manage::http::call::ApiCall;
use crate::manage::http::reply::{Reply, done, json_response, viewed};
use crate::manage::http::request::MIB;
use crate::manage::http::route::{ApiRoute, get, post};

const MAX_FILE: usize = 64 * MIB;

#[rustfmt::skip]
pub const ROUTES: &[ApiRoute] = &[
    get("/definitions", export).blocking(),
    post("/definitions", import).with_file(MAX_FILE).before_body(may_import).with_dry_run(dry_run_import),
    get("/definitions/{vhost}", export).blocking(),
    post("/definitions/{vhost}", import).with_file(MAX_FILE).before_body(may_import).with_dry_run(dry_run_import),
    get("/all-configuration", export).blocking(),
    post("/all-configuration", import).with_file(MAX_FILE).before_body(may_import).with_dry_run(dry_run_import),
];

#[derive(Deserialize)]
struct ExportQuery {
    /// The name of the file that a browser is to save it as.
    download: Option<String>,
}

fn export<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let ExportQuery { download } = call.query()?;
    let mut response =
        admin.definitions().export(call.scope()).map_or_else(Response::from, |file| json_response(&file));
    if let Some(mut name) = download {
        name.retain(|letter| letter.is_ascii_alphanumeric() || "._-@".contains(letter));
        let disposition = HeaderValue::try_from(format!("attachment; filename=\"{name}\""));
        response.headers_mut().insert(header::CONTENT_DISPOSITION, disposition.expect("the name is plain ASCII"));
    }
    Ok(Reply::Ready(response))
}

/// Only an administrator may make the broker read a body this large.
fn may_import(admin: &Admin, _: &ApiCall) -> Result<()> {
    admin.require_administrator()
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ImportQuery {
    /// Only report.
    #[serde(deserialize_with = "switch")]
    check: bool,
    /// Answer with the report, where RabbitMQ answers with nothing.
    #[serde(deserialize_with = "switch")]
    notes: bool,
}

/// Only `false` is off, since a check that was meant and not made would change the broker.
fn switch<'de, D: serde::Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    String::deserialize(input).map(|text| !text.eq_ignore_ascii_case("false"))
}

fn import<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let ImportQuery { check, notes } = call.query()?;
    let (definitions, files) = (admin.definitions(), call.files.clone());
    match (check, notes) {
        (true, _) => viewed(definitions.check(call.scope(), files)),
        (false, true) => viewed(definitions.import(call.scope(), files)),
        (false, false) => done(definitions.import_leniently(call.scope(), files)),
    }
}

fn dry_run_import<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    viewed(admin.definitions().dry_run_import(call.scope(), call.files.clone()))
}
