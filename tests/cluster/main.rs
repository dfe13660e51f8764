//! Clusters of real processes, with a network between them that the tests can cut.

#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, reason = "these tests use a part of it")]
#[path = "../security/mocks/mod.rs"]
mod mocks;
#[allow(dead_code, reason = "these tests use a part of it")]
#[path = "../ctl/pki.rs"]
mod pki;
#[allow(dead_code, reason = "these tests use a part of it")]
#[path = "../ctl/tool.rs"]
mod tool;

mod applications;
mod clocks;
mod commands;
mod definitions;
mod directories;
mod disks;
mod drain;
mod failover;
mod faults;
mod flow_clients;
mod flows;
mod forming;
mod forwarding;
mod history;
mod large_messages;
mod links;
mod load;
mod logins;
mod monitoring;
mod network;
mod pipelining;
mod protocols;
mod rig;
mod rolling;
mod secrets;
mod sessions;
mod upgrades;
