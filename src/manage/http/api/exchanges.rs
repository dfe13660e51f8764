//! Exchanges.

use super::queues::DeleteQuery;
use crate::manage::admin::{Admin, Result};
use crate::manage::http::call::ApiCall;
use crate::manage::http::reply::{Reply, declared, done, json};
use crate::manage::http::route::{ApiRoute, delete, get, list, put};

#[rustfmt::skip]
pub const ROUTES: &[ApiRoute] = &[
    list("/exchanges", exchanges),
    list("/exchanges/{vhost}", exchanges),
    get("/exchanges/{vhost}/{exchange}", |admin, call| call.show(admin.exchanges().get(call.vhost(), call.exchange()))),
    put("/exchanges/{vhost}/{exchange}", declare),
    delete("/exchanges/{vhost}/{exchange}", remove).with_dry_run(dry_run_remove),
];

fn exchanges<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    call.show_list(admin.exchanges().list(call.scope()))
}

fn declare<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    declared(admin.exchanges().declare(call.vhost(), call.exchange(), call.json()?))
}

fn remove<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let query: DeleteQuery = call.query()?;
    done(admin.exchanges().delete(call.vhost(), call.exchange(), query.if_unused))
}

fn dry_run_remove<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let query: DeleteQuery = call.query()?;
    json(&admin.exchanges().dry_run_delete(call.vhost(), call.exchange(), query.if_unused)?)
}
