//! The queues of a virtual host, and the operations on one queue.
//!
//! [`crate::queue`] is the state machine. This module puts it behind a lock, and gives it a name, timers and the store.

pub mod alter;
mod consume;
pub(super) mod dead_letter_forecast;
mod death_groups;
pub mod declare;
pub mod delete;
pub mod delivery_log;
pub mod forecast;
pub mod hosted;
pub mod migration;
mod move_forecast;
pub mod moves;
pub mod peek;
mod purge;
pub mod reasons;
