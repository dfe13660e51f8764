//! Clusters of real processes, with a network between them that the tests can cut.

#[path = "../support/mod.rs"]
mod support;

mod failover;
mod faults;
mod forming;
mod forwarding;
mod history;
mod load;
mod network;
mod rig;
