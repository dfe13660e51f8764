//! `leveretctl` and TLS, through the real programs.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod clients;
mod columns;
mod drain;
mod dry_runs;
mod messages;
mod node;
mod pki;
mod rabbitmq_tls;
mod rabbitmq_tools;
mod reaching;
mod reference;
mod settings;
mod tls;
mod tls_algorithms;
mod tool;
