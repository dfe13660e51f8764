//! Users, their limits and their permissions.

use axum::Json;
use axum::extract::Path;
use axum::routing::{get, post, put};
use serde::Deserialize;
use serde_json::json;

use super::settings::Limit;
use super::{One, Scope, Three, Two, scope};
use crate::manage::admin::{Admin, Error, Holder, Result};
use crate::manage::http::Routes;
use crate::manage::http::request::JsonBody;
use crate::manage::http::response::{Show, done};

#[derive(Deserialize)]
struct Users {
    users: Vec<String>,
}

pub fn routes() -> Routes {
    users().merge(permissions()).merge(topic_permissions())
}

fn users() -> Routes {
    let limits =
        get(async |admin: Admin, show: Show, user: Scope| show.list(move || admin.user_limits(scope(&user))).await);
    Routes::new()
        .route("/whoami", get(async |admin: Admin| Json(admin.whoami())))
        .route("/users", get(async |admin: Admin, show: Show| show.list(move || admin.users()).await))
        .route(
            "/users/without-permissions",
            get(async |admin: Admin, show: Show| show.list(move || admin.users_without_permissions()).await),
        )
        .route(
            "/users/bulk-delete",
            post(async |admin: Admin, JsonBody(body): JsonBody<Users>| done(admin.delete_users(&body.users).await)),
        )
        .route(
            "/users/{user}",
            get(async |admin: Admin, show: Show, Path(user): One| show.one(admin.user(&user)))
                .put(async |admin: Admin, Path(user): One, JsonBody(spec): JsonBody<_>| {
                    admin.put_user(&user, spec).await
                })
                .patch(async |admin: Admin, Path(user): One, JsonBody(spec): JsonBody<_>| {
                    done(admin.change_user(&user, spec).await)
                })
                .delete(async |admin: Admin, Path(user): One| done(admin.delete_user(&user).await)),
        )
        .route("/user-limits", limits.clone())
        .route("/user-limits/{user}", limits)
        .route(
            "/user-limits/{user}/{name}",
            put(async |admin: Admin, Path((user, name)): Two, JsonBody(limit): JsonBody<Limit>| {
                done(admin.set_user_limit(&user, &name, Some(limit.value)).await)
            })
            .delete(async |admin: Admin, Path((user, name)): Two| done(admin.set_user_limit(&user, &name, None).await)),
        )
        .route(
            "/auth/hash_password/{password}",
            get(async |admin: Admin, Path(password): One| {
                admin.hash_password(&password).map(|hash| Json(json!({ "ok": hash })))
            }),
        )
}

fn permissions() -> Routes {
    Routes::new()
        .route(
            "/permissions",
            get(async |admin: Admin, show: Show| show.list(move || admin.permissions(Holder::All)).await),
        )
        .route(
            "/users/{user}/permissions",
            get(async |admin: Admin, show: Show, Path(user): One| {
                show.list(move || admin.permissions(Holder::User(&user))).await
            }),
        )
        .route(
            "/vhosts/{vhost}/permissions",
            get(async |admin: Admin, show: Show, Path(vhost): One| {
                show.list(move || admin.permissions(Holder::Vhost(&vhost))).await
            }),
        )
        .route(
            "/permissions/{vhost}/{user}",
            get(async |admin: Admin, show: Show, Path((vhost, user)): Two| {
                show.one(
                    some(admin.permissions(Holder::Both { vhost: &vhost, user: &user }))
                        .map(|mut found| found.remove(0)),
                )
            })
            .put(async |admin: Admin, Path((vhost, user)): Two, JsonBody(spec): JsonBody<_>| {
                admin.put_permissions(&vhost, &user, spec).await
            })
            .delete(async |admin: Admin, Path((vhost, user)): Two| done(admin.delete_permissions(&vhost, &user).await)),
        )
}

fn topic_permissions() -> Routes {
    Routes::new()
        .route(
            "/topic-permissions",
            get(async |admin: Admin, show: Show| show.list(move || admin.topic_permissions(Holder::All)).await),
        )
        .route(
            "/users/{user}/topic-permissions",
            get(async |admin: Admin, show: Show, Path(user): One| {
                show.list(move || admin.topic_permissions(Holder::User(&user))).await
            }),
        )
        .route(
            "/vhosts/{vhost}/topic-permissions",
            get(async |admin: Admin, show: Show, Path(vhost): One| {
                show.list(move || admin.topic_permissions(Holder::Vhost(&vhost))).await
            }),
        )
        .route(
            "/topic-permissions/{vhost}/{user}",
            get(async |admin: Admin, show: Show, Path((vhost, user)): Two| {
                show.one(some(admin.topic_permissions(Holder::Both { vhost: &vhost, user: &user })))
            })
            .put(async |admin: Admin, Path((vhost, user)): Two, JsonBody(spec): JsonBody<_>| {
                admin.put_topic_permissions(&vhost, &user, spec).await
            })
            .delete(async |admin: Admin, Path((vhost, user)): Two| {
                done(admin.delete_topic_permissions(&vhost, &user, None).await)
            }),
        )
        .route(
            "/topic-permissions/{vhost}/{user}/{exchange}",
            get(async |admin: Admin, show: Show, Path((vhost, user, exchange)): Three| {
                let all = admin.topic_permissions(Holder::Both { vhost: &vhost, user: &user });
                show.one(some(all.map(|all| all.into_iter().filter(|topic| topic.exchange == exchange).collect())))
            })
            .delete(async |admin: Admin, Path((vhost, user, exchange)): Three| {
                done(admin.delete_topic_permissions(&vhost, &user, Some(&exchange)).await)
            }),
        )
}

fn some<T>(found: Result<Vec<T>>) -> Result<Vec<T>> {
    Some(found?).filter(|found| !found.is_empty()).ok_or(Error::NotFound)
}
