//! AMQP 1.0, frame by frame.

#[macro_use]
mod codec;
mod annotations;
pub mod client;
mod connections;
mod deduplication;
mod flow;
mod jms;
mod links;
mod messages;
mod outcomes;
mod transactions;
