//! Leveret, an AMQP 0-9-1 message broker.

mod access;
mod broker;
mod codec;
mod collections;
mod config;
mod exchange;
mod message;
mod perf;
mod queue;
mod selector;
mod store;
mod vhost;

pub use crate::config::{Config, ConfigError};
#[doc(hidden)]
pub use crate::perf::main as perf_main;
