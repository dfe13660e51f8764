//! The web console: a face of [`super::admin`] for people.
//!
//! Pages are rendered here, by templates that escape what they are given. The scripts in `assets` fetch
//! a page again to keep it current, and send its forms to the actions below.

mod assets;
mod guard;
mod pages;
mod serve;
mod session;
mod ui;
mod url;
mod visit;

use std::sync::Arc;

use axum::middleware::map_response;

use super::http::Routes;
use super::http::request::MIB;
use pages::{
    bindings, browse, channels, connections, consumers, definitions, exchange, exchanges, held, limits, nodes,
    overview, permissions, policies, queue, queues, topology, users, vhosts,
};
use serve::Console;

pub fn routes() -> Routes {
    let console = Console::new(Arc::default())
        .page("/", overview::page)
        .page("/node", nodes::page)
        .page("/queues", queues::page)
        .action("/queues/create", queues::create)
        .awaited_page("/queue", queue::page)
        .action("/queue/purge", queue::purge)
        .action("/queue/delete", queue::delete)
        .action("/queue/move", browse::move_messages)
        .action("/queue/redrive", browse::redrive)
        .page("/exchanges", exchanges::page)
        .action("/exchanges/create", exchanges::create)
        .page("/exchange", exchange::page)
        .action("/exchange/publish", exchange::publish)
        .action("/exchange/delete", exchange::delete)
        .action("/exchange/cancel", held::cancel)
        .action("/exchange/resolve", held::resolve)
        .action("/bindings/create", bindings::create)
        .action("/bindings/delete", bindings::delete)
        .page("/topology", topology::page)
        .page("/connections", connections::list)
        .page("/connection", connections::page)
        .action("/connection/close", connections::close)
        .page("/channels", channels::list)
        .page("/channel", channels::page)
        .page("/consumers", consumers::list)
        .page("/consumer", consumers::page)
        .page("/users", users::list)
        .action("/users/create", users::create)
        .page("/user", users::page)
        .action("/user/edit", users::edit)
        .action("/user/delete", users::delete)
        .action("/permissions/set", permissions::set)
        .action("/permissions/delete", permissions::delete)
        .action("/topic-permissions/set", permissions::set_topic)
        .action("/topic-permissions/delete", permissions::delete_topic)
        .page("/vhosts", vhosts::list)
        .action("/vhosts/create", vhosts::create)
        .page("/vhost", vhosts::page)
        .action("/vhost/edit", vhosts::edit)
        .action("/vhost/delete", vhosts::delete)
        .page("/policies", policies::list)
        .action("/policies/create", policies::create)
        .page("/policy", policies::page)
        .action("/policy/edit", policies::edit)
        .action("/policy/delete", policies::delete)
        .page("/limits", limits::page)
        .action("/limits/set", limits::set)
        .action("/limits/clear", limits::clear)
        .page("/definitions", definitions::page)
        .download("/definitions/export", definitions::export)
        .upload("/definitions/import", 64 * MIB, definitions::import);
    console.finish().merge(assets::routes()).route_layer(map_response(guard::harden))
}
