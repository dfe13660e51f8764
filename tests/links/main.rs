//! Shovels, federation and migration, between real programs.
//!
//! The ignored tests need RabbitMQ with its plugins for shovels and federation, at `REFERENCE_AMQP` and `REFERENCE_HTTP`.
//! They need it to themselves, so run them with `--ignored --test-threads 1`.

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, reason = "it is shared with other tests")]
#[path = "../admin/api.rs"]
mod api;
#[allow(dead_code, reason = "it is shared with other tests")]
#[path = "../ctl/pki.rs"]
mod pki;
#[allow(dead_code, reason = "it is shared with other tests")]
#[path = "../ctl/tool.rs"]
mod tool;

mod federation;
mod kills;
mod live_move;
mod migration;
mod rig;
mod shovels;
