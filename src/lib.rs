//! Leveret, a message broker for AMQP, MQTT and STOMP.

#![cfg_attr(
    not(all(
        feature = "auth-backends",
        feature = "cluster",
        feature = "console",
        feature = "ctl",
        feature = "mqtt",
        feature = "perf"
    )),
    allow(dead_code, unused_imports, reason = "the lower layers keep what only an absent feature would call")
)]

mod arguments;
mod audit;
mod auth;
mod bridge;
mod broker;
mod budget;
#[cfg_attr(not(feature = "cluster"), path = "cluster/disabled.rs")]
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
#[cfg(feature = "perf")]
mod perf;
mod protocol;
mod queue;
mod resource;
mod selector;
mod server;
mod services;
mod session;
#[cfg(feature = "simulator")]
mod simulator;
mod store;
mod sys;
pub mod testing;
mod time;
mod vhost;
mod wire;

pub use crate::config::{Config, ConfigError};
#[cfg(feature = "ctl")]
#[doc(hidden)]
pub use crate::manage::ctl::main as ctl_main;
#[cfg(feature = "perf")]
#[doc(hidden)]
pub use crate::perf::main as perf_main;
#[cfg(feature = "program")]
#[doc(hidden)]
pub use crate::server::program::main as leveret_main;
pub use crate::server::{Server, ServerError};
#[cfg(feature = "simulator")]
#[doc(hidden)]
pub use crate::simulator::main as simulator_main;
#[cfg(feature = "program")]
#[doc(hidden)]
pub use crate::sys::allocator::Allocator;
