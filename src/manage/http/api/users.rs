//! Users, their passwords and their limits.

use serde_json::json;

use crate::manage::admin::{Admin, LimitSpec, LoginSpec, LoginView, Result, UserNames};
use crate::manage::http::call::ApiCall;
use crate::manage::http::reply::{Reply, declared, done, json, viewed};
use crate::manage::http::route::{ApiRoute, delete, get, list, patch, post, put};

#[rustfmt::skip]
pub const ROUTES: &[ApiRoute] = &[
    get("/whoami", |admin, _| json(&admin.whoami())),
    list("/users", |admin, call| call.show_list(admin.users().list())),
    list("/users/without-permissions", |admin, call| call.show_list(admin.users().without_permissions())),
    post("/users/bulk-delete", delete_many)
        .with_dry_run(dry_run_delete_many),
    get("/users/{user}", |admin, call| call.show(admin.users().get(call.user()))),
    put("/users/{user}", |admin, call| declared(admin.users().put(call.user(), call.json()?))),
    patch("/users/{user}", |admin, call| done(admin.users().change(call.user(), call.json()?))),
    delete("/users/{user}", |admin, call| done(admin.users().delete(call.user())))
        .with_dry_run(|admin, call| viewed(admin.users().dry_run_delete(call.user()))),
    list("/user-limits", limits),
    list("/user-limits/{user}", limits),
    put("/user-limits/{user}/{name}", |admin, call| set_limit(admin, call, Some(call.json()?))),
    delete("/user-limits/{user}/{name}", |admin, call| set_limit(admin, call, None)),
    get("/auth/hash_password/{password}", hash_password),
    post("/node/authenticate", authenticate),
];

fn delete_many<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let UserNames { users } = call.json()?;
    done(async move { admin.users().delete_many(&users).await })
}

fn limits<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    call.show_list(admin.users().limits(call.optional("user")))
}

fn set_limit<'a>(admin: &'a Admin, call: &'a ApiCall, limit: Option<LimitSpec>) -> Result<Reply<'a>> {
    done(admin.users().set_limit(call.user(), call.name(), limit.map(|limit| limit.value)))
}

fn hash_password<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    json(&json!({ "ok": admin.users().hash_password(call.part("password"))? }))
}

fn authenticate<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let LoginSpec { username, password } = call.json()?;
    let authenticated = admin.users().authenticate(username, password.unwrap_or_default());
    viewed(async { Ok(LoginView { authenticated: authenticated.await? }) })
}

fn dry_run_delete_many<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let UserNames { users } = call.json()?;
    viewed(async move { admin.users().dry_run_delete_many(&users).await })
}
