//! What an operator sees of the `leveret` program, through its management API.

#[path = "../support/mod.rs"]
mod support;

mod alarms;
mod api;
mod definitions;
mod http;
mod limits;
mod logs;
mod metrics;
mod node;
mod operators;
mod permissions;
mod policies;
mod reference;
mod routes;
mod typed_client;
mod views;
