//! The routes under `/api`. Each is a line that joins a request to an operation of [`crate::manage::admin`].
//!
//! The tables are not formatted, since rustfmt would spread each route over several lines.

mod bindings;
mod clients;
mod definitions;
mod exchanges;
pub mod health;
mod links;
mod messages;
mod node;
mod parameters;
mod permissions;
mod queues;
mod users;
mod vhosts;

use super::route::ApiRoute;

pub const PREFIX: &str = "/api";

const TABLES: &[&[ApiRoute]] = &[
    bindings::ROUTES,
    clients::ROUTES,
    definitions::ROUTES,
    exchanges::ROUTES,
    health::ROUTES,
    links::ROUTES,
    messages::ROUTES,
    node::ROUTES,
    parameters::ROUTES,
    permissions::ROUTES,
    queues::ROUTES,
    users::ROUTES,
    vhosts::ROUTES,
];

pub fn routes() -> impl Iterator<Item = &'static ApiRoute> {
    TABLES.iter().copied().flatten()
}
