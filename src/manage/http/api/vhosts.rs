//! Virtual hosts and their limits.

use crate::manage::admin::{Admin, LimitSpec, Result};
use crate::manage::http::call::ApiCall;
use crate::manage::http::reply::{Reply, declared, done, json, no_content};
use crate::manage::http::route::{ApiRoute, delete, get, list, post, put};

#[rustfmt::skip]
pub const ROUTES: &[ApiRoute] = &[
    list("/vhosts", |admin, call| call.show_list(admin.vhosts().list())),
    get("/vhosts/{vhost}", |admin, call| call.show(admin.vhosts().get(call.vhost()))).blocking(),
    put("/vhosts/{vhost}", |admin, call| declared(admin.vhosts().put(call.vhost(), call.json()?))),
    delete("/vhosts/{vhost}", |admin, call| done(admin.vhosts().delete(call.vhost())))
        .with_dry_run(|admin, call| json(&admin.vhosts().dry_run_delete(call.vhost())?)),
    post("/vhosts/{vhost}/deletion/protection", |admin, call| protect(admin, call, true)).without_body(),
    delete("/vhosts/{vhost}/deletion/protection", |admin, call| protect(admin, call, false)),
    post("/vhosts/{vhost}/start/{node}", start).without_body(),
    put("/node/trace/{vhost}", |admin, call| done(admin.vhosts().set_tracing(call.vhost(), true))).without_body(),
    delete("/node/trace/{vhost}", |admin, call| done(admin.vhosts().set_tracing(call.vhost(), false))),
    list("/vhost-limits", limits),
    list("/vhost-limits/{vhost}", limits),
    put("/vhost-limits/{vhost}/{name}", |admin, call| set_limit(admin, call, Some(call.json()?))),
    delete("/vhost-limits/{vhost}/{name}", |admin, call| set_limit(admin, call, None)),
];

fn protect<'a>(admin: &'a Admin, call: &'a ApiCall, protected: bool) -> Result<Reply<'a>> {
    done(admin.vhosts().protect(call.vhost(), protected))
}

/// A virtual host never stops on its own, so this only checks that it exists.
fn start<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    no_content(admin.vhosts().get(call.vhost()).map(drop))
}

fn limits<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    call.show_list(admin.vhosts().limits(call.scope()))
}

fn set_limit<'a>(admin: &'a Admin, call: &'a ApiCall, limit: Option<LimitSpec>) -> Result<Reply<'a>> {
    done(admin.vhosts().set_limit(call.vhost(), call.name(), limit.map(|limit| limit.value)))
}
