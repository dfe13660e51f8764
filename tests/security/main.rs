//! Logins by tokens, a web service and a directory, the slowing of guesses, proxies, events and the audit trail.
//!
//! The ignored tests need `slapd` and `haproxy`.

#[path = "../support/mod.rs"]
mod support;

#[path = "../admin/api.rs"]
#[allow(dead_code, reason = "the suite `admin` uses the rest")]
mod api;
#[path = "../ctl/pki.rs"]
#[allow(dead_code, reason = "the suite `ctl` uses the rest")]
mod pki;

mod audit;
mod events;
mod exposure;
mod guessing;
mod http_backend;
mod ldap;
mod mocks;
mod programs;
mod providers;
mod proxies;
mod rig;
mod tokens;
