//! Connections, channels and consumers.

use axum::extract::Path;
use axum::http::HeaderMap;
use axum::routing::get;

use super::{One, Scope, scope};
use crate::manage::admin::Admin;
use crate::manage::http::Routes;
use crate::manage::http::response::{Show, done};

pub fn routes() -> Routes {
    let connections =
        get(async |admin: Admin, show: Show, vhost: Scope| show.list(move || admin.connections(scope(&vhost))).await);
    let channels =
        get(async |admin: Admin, show: Show, vhost: Scope| show.list(move || admin.channels(scope(&vhost))).await);
    let consumers =
        get(async |admin: Admin, show: Show, vhost: Scope| show.list(move || admin.consumers(scope(&vhost))).await);
    Routes::new()
        .route("/connections", connections.clone())
        .route("/vhosts/{vhost}/connections", connections)
        .route(
            "/connections/{connection}",
            get(async |admin: Admin, show: Show, Path(name): One| show.one(admin.connection(&name))).delete(
                async |admin: Admin, Path(name): One, headers: HeaderMap| {
                    done(admin.close_connection(&name, &reason(&headers)))
                },
            ),
        )
        .route(
            "/connections/{connection}/channels",
            get(async |admin: Admin, show: Show, Path(name): One| {
                show.list(move || admin.connection_channels(&name)).await
            }),
        )
        .route(
            "/connections/username/{user}",
            get(async |admin: Admin, show: Show, Path(user): One| {
                show.list(move || admin.user_connections(&user)).await
            })
            .delete(async |admin: Admin, Path(user): One, headers: HeaderMap| {
                done(admin.close_user_connections(&user, &reason(&headers)))
            }),
        )
        .route("/channels", channels.clone())
        .route("/vhosts/{vhost}/channels", channels)
        .route(
            "/channels/{channel}",
            get(async |admin: Admin, show: Show, Path(name): One| show.one(admin.channel(&name))),
        )
        .route("/consumers", consumers.clone())
        .route("/consumers/{vhost}", consumers)
}

fn reason(headers: &HeaderMap) -> String {
    let given = headers.get("x-reason").map(|reason| String::from_utf8_lossy(reason.as_bytes()));
    given.unwrap_or("Closed via management plugin".into()).into_owned()
}
