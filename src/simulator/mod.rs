//! The deterministic simulator: real nodes on the simulated system of [`crate::sys::simulated`], with random clients
//! and faults, all from one seed.
//!
//! It knows the nodes only as users do, through AMQP and the HTTP API. [`run`] is one run, [`faults`] disturbs it,
//! and each of the [`workloads`] checks some of the promises. `docs/simulator.md` says how to use it.

mod client;
mod faults;
mod login_service;
mod machine;
mod management;
mod messages;
mod program;
mod run;
mod trace;
mod workloads;

pub use program::main;
