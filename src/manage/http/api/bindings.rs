//! Bindings.

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::manage::admin::{Admin, BindingEnd, Error, Result};
use crate::manage::http::call::ApiCall;
use crate::manage::http::reply::{Reply, done, json, later};
use crate::manage::http::route::{ApiRoute, delete, get, list, post};
use crate::resource::ResourceKind;

/// What is escaped in a segment of a path.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[rustfmt::skip]
pub const ROUTES: &[ApiRoute] = &[
    list("/bindings", bindings),
    list("/bindings/{vhost}", bindings),
    list("/queues/{vhost}/{queue}/bindings", to_queue),
    list("/exchanges/{vhost}/{exchange}/bindings/source", from_exchange),
    list("/exchanges/{vhost}/{exchange}/bindings/destination", to_exchange),
    list("/bindings/{vhost}/e/{source}/{kind}/{destination}", between),
    post("/bindings/{vhost}/e/{source}/{kind}/{destination}", bind),
    get("/bindings/{vhost}/e/{source}/{kind}/{destination}/{key}", binding),
    delete("/bindings/{vhost}/e/{source}/{kind}/{destination}/{key}", unbind).with_dry_run(dry_run_unbind),
];

fn source(call: &ApiCall) -> &str {
    call.exchange_part("source")
}

fn destination(call: &ApiCall) -> Result<BindingEnd<'_>> {
    match call.part("kind") {
        "q" => Ok((ResourceKind::Queue, call.part("destination"))),
        "e" => Ok((ResourceKind::Exchange, call.exchange_part("destination"))),
        _ => Err(Error::NotFound),
    }
}

fn bindings<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    call.show_list(admin.bindings().list(call.scope()))
}

fn to_queue<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    call.show_list(admin.bindings().between(call.vhost(), None, Some((ResourceKind::Queue, call.queue()))))
}

fn from_exchange<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    call.show_list(admin.bindings().between(call.vhost(), Some(call.exchange()), None))
}

fn to_exchange<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    call.show_list(admin.bindings().between(call.vhost(), None, Some((ResourceKind::Exchange, call.exchange()))))
}

fn between<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    call.show_list(
        destination(call).and_then(|to| admin.bindings().between(call.vhost(), Some(source(call)), Some(to))),
    )
}

fn binding<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    call.show(destination(call).and_then(|to| admin.bindings().get(call.vhost(), source(call), to, call.part("key"))))
}

fn bind<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let spec = call.json()?;
    later(async {
        let key = admin.bindings().create(call.vhost(), source(call), destination(call)?, spec).await?;
        // The location is relative to the request, as in RabbitMQ. Clients take the key from its last segment.
        let name = utf8_percent_encode(call.part("destination"), ESCAPED);
        let location = format!("{name}/{}", utf8_percent_encode(&key, ESCAPED));
        Ok((StatusCode::CREATED, [(header::LOCATION, location)]).into_response())
    })
}

fn unbind<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    done(admin.bindings().delete(call.vhost(), source(call), destination(call)?, call.part("key")))
}

fn dry_run_unbind<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    json(&admin.bindings().dry_run_delete(call.vhost(), source(call), destination(call)?, call.part("key"))?)
}
