//! Connections, channels and consumers.

use std::borrow::Cow;

use crate::manage::admin::{Admin, Result};
use crate::manage::http::call::ApiCall;
use crate::manage::http::reply::{Reply, no_content, viewed};
use crate::manage::http::route::{ApiRoute, delete, get, list};

#[rustfmt::skip]
pub const ROUTES: &[ApiRoute] = &[
    list("/connections", connections),
    list("/vhosts/{vhost}/connections", connections),
    get("/connections/{connection}", |admin, call| call.show(admin.connections().get(call.part("connection")))),
    delete("/connections/{connection}", close)
        .with_dry_run(|admin, call| viewed(admin.connections().dry_run_close(call.part("connection")))),
    list("/connections/username/{user}", |admin, call| call.show_list(admin.connections().of_user(call.user()))),
    delete("/connections/username/{user}", close_all_of_user)
        .with_dry_run(|admin, call| viewed(admin.connections().dry_run_close_all_of(call.user()))),
    list("/channels", channels),
    list("/vhosts/{vhost}/channels", channels),
    list("/connections/{connection}/channels", channels_of_connection),
    get("/channels/{channel}", |admin, call| call.show(admin.channels().get(call.part("channel")))),
    list("/consumers", consumers),
    list("/consumers/{vhost}", consumers),
];

fn connections<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    call.show_list(admin.connections().list(call.scope()))
}

fn close<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    no_content(admin.connections().close(call.part("connection"), &reason(call)))
}

fn close_all_of_user<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    no_content(admin.connections().close_all_of(call.user(), &reason(call)))
}

fn reason(call: &ApiCall) -> Cow<'_, str> {
    let given = call.headers.get("x-reason").map(|reason| String::from_utf8_lossy(reason.as_bytes()));
    given.unwrap_or("Closed via management plugin".into())
}

fn channels<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    call.show_list(admin.channels().list(call.scope()))
}

fn channels_of_connection<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    call.show_list(admin.channels().of_connection(call.part("connection")))
}

fn consumers<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    call.show_list(admin.consumers().list(call.scope()))
}
