//! What an operator sees of the `leveret` program, through its management API.

#[path = "../support/mod.rs"]
mod support;

mod ack_timeouts;
mod alarms;
mod altering;
mod api;
mod dead_letter_groups;
mod deadlines;
mod definitions;
mod dropped_messages;
mod dry_run_losses;
mod dry_runs;
mod extremes;
mod forwarding_permissions;
mod http;
mod imports;
mod kept_dead_letters;
mod limits;
mod log_lengths;
mod logs;
mod metrics;
mod moves;
mod node;
mod operators;
mod permissions;
mod policies;
mod publish_outcomes;
mod quorum_policies;
mod rabbitmq_settings;
mod rates;
mod reference;
mod revocation;
mod routes;
mod typed_client;
mod vhost_deletion;
mod views;
