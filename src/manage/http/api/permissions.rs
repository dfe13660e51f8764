//! Permissions and topic permissions.

use crate::manage::admin::{Admin, Error, Holder, Result};
use crate::manage::http::call::ApiCall;
use crate::manage::http::reply::{Reply, declared, done, json};
use crate::manage::http::route::{ApiRoute, delete, get, list, put};

#[rustfmt::skip]
pub const ROUTES: &[ApiRoute] = &[
    list("/permissions", permissions),
    list("/users/{user}/permissions", permissions),
    list("/vhosts/{vhost}/permissions", permissions),
    get("/permissions/{vhost}/{user}", permissions_in_vhost),
    put("/permissions/{vhost}/{user}", put_permissions)
        .with_dry_run(|admin, call| json(&admin.permissions().dry_run_put(call.vhost(), call.user(), call.json()?)?)),
    delete("/permissions/{vhost}/{user}", |admin, call| done(admin.permissions().delete(call.vhost(), call.user())))
        .with_dry_run(|admin, call| json(&admin.permissions().dry_run_delete(call.vhost(), call.user())?)),

    list("/topic-permissions", topics),
    list("/users/{user}/topic-permissions", topics),
    list("/vhosts/{vhost}/topic-permissions", topics),
    get("/topic-permissions/{vhost}/{user}", topics_in_vhost),
    put("/topic-permissions/{vhost}/{user}", put_topic),
    delete("/topic-permissions/{vhost}/{user}", delete_topics),
    get("/topic-permissions/{vhost}/{user}/{exchange}", topics_in_vhost),
    delete("/topic-permissions/{vhost}/{user}/{exchange}", delete_topics),
];

fn holder(call: &ApiCall) -> Holder<'_> {
    match (call.optional("vhost"), call.optional("user")) {
        (None, None) => Holder::All,
        (None, Some(user)) => Holder::User(user),
        (Some(vhost), None) => Holder::Vhost(vhost),
        (Some(vhost), Some(user)) => Holder::Both { vhost, user },
    }
}

fn permissions<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    call.show_list(admin.permissions().list(holder(call)))
}

fn permissions_in_vhost<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    call.show(admin.permissions().list(holder(call)).and_then(|mut found| found.pop().ok_or(Error::NotFound)))
}

fn put_permissions<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    declared(admin.permissions().put(call.vhost(), call.user(), call.json()?))
}

fn topics<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    call.show_list(admin.permissions().list_topics(holder(call)))
}

fn topics_in_vhost<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let found = admin.permissions().list_topics(holder(call)).and_then(|mut topics| {
        topics.retain(|topic| call.optional("exchange").is_none_or(|exchange| exchange == topic.exchange));
        if topics.is_empty() { Err(Error::NotFound) } else { Ok(topics) }
    });
    call.show(found)
}

fn put_topic<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    declared(admin.permissions().put_topic(call.vhost(), call.user(), call.json()?))
}

fn delete_topics<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    done(admin.permissions().delete_topics(call.vhost(), call.user(), call.optional("exchange")))
}
