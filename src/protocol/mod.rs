//! The protocols that clients speak. Each is a codec and a state machine, and does no I/O.

pub mod amqp091;
#[cfg(feature = "amqp10")]
pub mod amqp10;
#[cfg_attr(not(all(feature = "amqp10", feature = "mqtt", feature = "stomp")), allow(dead_code, unused_imports))]
pub mod front_end;
#[cfg(feature = "mqtt")]
pub mod mqtt;
#[cfg(feature = "stomp")]
pub mod stomp;
