//! The promises of `docs/guarantees.md`, against the real program.
//!
//! `scripts/faults` runs the tests that need root too, and the long form.

#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

mod altering;
mod backup;
mod bad_bytes;
mod books;
mod bounded_changes;
mod churn;
mod clock;
mod costly_requests;
mod crashes;
mod damage;
mod disk_space;
mod full_disk;
mod kept_dead_letters;
mod memory;
mod power_loss;
mod rig;
mod scratch;
mod tables;
mod upgrades;
