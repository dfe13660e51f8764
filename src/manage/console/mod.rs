//! The web console: a face of [`super::admin`] for people.
//!
//! Pages are rendered here, by templates that escape what they are given. The scripts in `assets` fetch
//! a page again to keep it current, and send its forms to the actions below.

mod assets;
mod guard;
mod log_in;
mod pages;
mod prefix;
mod route;
mod serve;
mod session;
mod ui;
mod url;
mod visit;

use std::sync::Arc;

use super::http::request::MIB;
use super::http::{Routes, add_route};
use pages::{
    alter, audit, bindings, channels, connections, consumers, definitions, exchange, exchanges, held, limits, links,
    migration, moves, nodes, overview, permissions, policies, publish, queue, queues, topology, users, vhosts,
};
use route::{ConsoleRoute, action, awaited_page, download, page, preview};
use serve::ConsoleEndpoint;
use session::Sessions;

const ROUTES: &[ConsoleRoute] = &[
    page("/", overview::page),
    page("/node", nodes::page),
    page("/queues", queues::page),
    action("/queues/create", |visit| Box::pin(queues::create(visit))),
    preview("/queues/create/preview", |visit| Box::pin(visit.spawn_blocking(queues::preview))),
    awaited_page("/queue", |visit| Box::pin(queue::page(visit))),
    action("/queue/pause", |visit| Box::pin(alter::set_paused(visit, true))),
    action("/queue/resume", |visit| Box::pin(alter::set_paused(visit, false))),
    action("/queue/alter", |visit| Box::pin(alter::alter(visit))),
    preview("/queue/alter/preview", |visit| Box::pin(alter::preview(visit))),
    action("/queue/purge", |visit| Box::pin(queue::purge(visit))),
    preview("/queue/purge/preview", |visit| Box::pin(queue::preview_purge(visit))),
    action("/queue/delete", |visit| Box::pin(queue::delete(visit))),
    preview("/queue/delete/preview", |visit| Box::pin(queue::preview_delete(visit))),
    action("/queue/move", |visit| Box::pin(moves::move_messages(visit))),
    preview("/queue/move/preview", |visit| Box::pin(moves::preview_move(visit))),
    action("/queue/redrive", |visit| Box::pin(moves::redrive(visit))),
    preview("/queue/redrive/preview", |visit| Box::pin(moves::preview_redrive(visit))),
    page("/exchanges", exchanges::page),
    action("/exchanges/create", |visit| Box::pin(exchanges::create(visit))),
    preview("/exchanges/create/preview", |visit| Box::pin(visit.spawn_blocking(exchanges::preview))),
    page("/exchange", exchange::page),
    action("/exchange/publish", |visit| Box::pin(publish::publish(visit))),
    preview("/exchange/publish/preview", |visit| Box::pin(publish::preview(visit))),
    action("/exchange/delete", |visit| Box::pin(exchange::delete(visit))),
    preview("/exchange/delete/preview", |visit| Box::pin(exchange::preview_delete(visit))),
    action("/exchange/cancel", |visit| Box::pin(held::cancel(visit))),
    preview("/exchange/cancel/preview", |visit| Box::pin(held::preview_cancel(visit))),
    action("/exchange/resolve", |visit| Box::pin(held::resolve(visit))),
    preview("/exchange/resolve/preview", |visit| Box::pin(held::preview_resolve(visit))),
    action("/bindings/create", |visit| Box::pin(bindings::create(visit))),
    preview("/bindings/create/preview", |visit| Box::pin(visit.spawn_blocking(bindings::preview))),
    action("/bindings/delete", |visit| Box::pin(bindings::delete(visit))),
    preview("/bindings/delete/preview", |visit| Box::pin(bindings::preview_delete(visit))),
    page("/topology", topology::page),
    page("/connections", connections::list),
    page("/connection", connections::page),
    action("/connection/close", |visit| Box::pin(connections::close(visit))),
    preview("/connection/close/preview", |visit| Box::pin(connections::preview_close(visit))),
    page("/channels", channels::list),
    page("/channel", channels::page),
    page("/consumers", consumers::list),
    page("/consumer", consumers::page),
    page("/shovels", links::shovels),
    action("/shovels/create", |visit| Box::pin(links::create_shovel(visit))),
    action("/shovel/restart", |visit| Box::pin(links::restart_shovel(visit))),
    action("/shovel/delete", |visit| Box::pin(links::delete(visit, crate::bridge::SHOVEL))),
    page("/federation", links::federation),
    action("/federation/restart", |visit| Box::pin(links::restart_federation_link(visit))),
    action("/upstreams/create", |visit| Box::pin(links::create_upstream(visit))),
    action("/upstream/delete", |visit| Box::pin(links::delete(visit, crate::bridge::UPSTREAM))),
    awaited_page("/migration", |visit| Box::pin(migration::page(visit))),
    page("/users", users::list),
    action("/users/create", |visit| Box::pin(users::create(visit))),
    page("/user", users::page),
    action("/user/edit", |visit| Box::pin(users::edit(visit))),
    action("/user/delete", |visit| Box::pin(users::delete(visit))),
    preview("/user/delete/preview", |visit| Box::pin(users::preview_delete(visit))),
    action("/permissions/set", |visit| Box::pin(permissions::set(visit))),
    preview("/permissions/preview", |visit| Box::pin(permissions::preview(visit))),
    preview("/permissions/edit/preview", |visit| Box::pin(visit.spawn_blocking(permissions::preview_losses))),
    action("/permissions/delete", |visit| Box::pin(permissions::delete(visit))),
    preview("/permissions/delete/preview", |visit| Box::pin(visit.spawn_blocking(permissions::preview_delete))),
    action("/topic-permissions/set", |visit| Box::pin(permissions::set_topic(visit))),
    action("/topic-permissions/delete", |visit| Box::pin(permissions::delete_topic(visit))),
    page("/vhosts", vhosts::list),
    action("/vhosts/create", |visit| Box::pin(vhosts::create(visit))),
    page("/vhost", vhosts::page),
    action("/vhost/edit", |visit| Box::pin(vhosts::edit(visit))),
    action("/vhost/delete", |visit| Box::pin(vhosts::delete(visit))),
    preview("/vhost/delete/preview", |visit| Box::pin(vhosts::preview_delete(visit))),
    page("/policies", policies::list),
    action("/policies/create", |visit| Box::pin(policies::create(visit))),
    preview("/policies/create/preview", |visit| Box::pin(policies::preview_create(visit))),
    page("/policy", policies::page),
    action("/policy/edit", |visit| Box::pin(policies::edit(visit))),
    preview("/policy/edit/preview", |visit| Box::pin(policies::preview_edit(visit))),
    action("/policy/delete", |visit| Box::pin(policies::delete(visit))),
    preview("/policy/delete/preview", |visit| Box::pin(policies::preview_delete(visit))),
    page("/limits", limits::page),
    action("/limits/set", |visit| Box::pin(limits::set(visit))),
    preview("/limits/preview", |visit| Box::pin(limits::preview(visit))),
    action("/limits/clear", |visit| Box::pin(limits::clear(visit))),
    page("/audit", audit::page),
    page("/definitions", definitions::page),
    download("/definitions/export", definitions::export),
    action("/definitions/import", |visit| Box::pin(definitions::import(visit))).with_body_limit(64 * MIB),
    preview("/definitions/import/preview", |visit| Box::pin(definitions::preview_import(visit)))
        .with_body_limit(64 * MIB),
];

pub fn routes() -> Routes {
    let sessions = Arc::new(Sessions::new());
    let mut routes = Routes::new();
    let mut add = |path: &str, route: ConsoleRoute| {
        let endpoint = ConsoleEndpoint { route, sessions: sessions.clone() };
        routes = add_route(std::mem::take(&mut routes), route.method(), path, Arc::new(endpoint));
    };
    for route in ROUTES.iter().chain(route::SESSION_ROUTES) {
        add(route.path, *route);
    }
    for asset in &assets::FILES {
        add(&assets::path(asset.name), route::asset(asset));
    }
    routes
}
