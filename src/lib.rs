//! Leveret, an AMQP 0-9-1 message broker.

mod arguments;
mod auth;
mod broker;
mod budget;
mod cluster;
mod collections;
mod config;
mod exchange;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod ids;
mod limits;
mod log;
mod manage;
mod message;
mod net;
mod pattern;
mod perf;
mod protocol;
mod queue;
mod resource;
mod selector;
mod server;
mod services;
#[cfg(feature = "simulator")]
mod simulator;
mod store;
mod sys;
mod time;
mod vhost;
mod wire;

pub use crate::config::{Config, ConfigError};
#[doc(hidden)]
pub use crate::manage::ctl::main as ctl_main;
#[doc(hidden)]
pub use crate::perf::main as perf_main;
#[doc(hidden)]
pub use crate::server::program::main as leveret_main;
pub use crate::server::{Server, ServerError};
#[cfg(feature = "simulator")]
#[doc(hidden)]
pub use crate::simulator::main as simulator_main;
#[doc(hidden)]
pub use crate::sys::allocator::Allocator;
