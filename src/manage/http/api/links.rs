//! Shovels, federation links, and a migration.

use crate::manage::admin::{Admin, CancelSpec, Result};
use crate::manage::http::call::ApiCall;
use crate::manage::http::reply::{Reply, done, no_content, viewed};
use crate::manage::http::route::{ApiRoute, delete, get, list, post};

#[rustfmt::skip]
pub const ROUTES: &[ApiRoute] = &[
    list("/shovels", shovels),
    list("/shovels/{vhost}", shovels),
    get("/shovels/vhost/{vhost}/{name}", |admin, call| call.show(admin.links().shovel(call.vhost(), call.name()))),
    delete("/shovels/vhost/{vhost}/{name}", |admin, call| done(admin.links().delete_shovel(call.vhost(), call.name()))),
    delete("/shovels/vhost/{vhost}/{name}/restart", |admin, call| no_content(admin.links().restart_shovel(call.vhost(), call.name()))),

    list("/federation-links", federation),
    list("/federation-links/{vhost}", federation),
    list("/federation-links/state/down", federation_down),
    list("/federation-links/{vhost}/state/down", federation_down),
    delete("/federation-links/vhost/{vhost}/{id}/{node}/restart", restart_federation_link),

    get("/migration", |admin, _| viewed(admin.migration().status(true))),
    post("/migration/check", |admin, call| viewed(admin.migration().check(call.json()?))),
    post("/migration/start", |admin, call| viewed(admin.migration().start(call.json()?))),
    post("/migration/finish", |admin, _| viewed(admin.migration().finish())),
    post("/migration/cancel", |admin, call| viewed(admin.migration().cancel(call.json::<CancelSpec>()?))),
];

fn shovels(admin: &Admin, call: &ApiCall) -> Result<Reply<'static>> {
    call.show_list(admin.links().shovels(call.scope()))
}

fn federation(admin: &Admin, call: &ApiCall) -> Result<Reply<'static>> {
    call.show_list(admin.links().federation(call.scope()))
}

fn federation_down(admin: &Admin, call: &ApiCall) -> Result<Reply<'static>> {
    call.show_list(admin.links().federation_down(call.scope()))
}

/// Every link runs on the leader, so the node in the path is not needed.
fn restart_federation_link(admin: &Admin, call: &ApiCall) -> Result<Reply<'static>> {
    no_content(admin.links().restart_federation_link(call.vhost(), call.part("id")))
}
