//! The protocols that clients speak. Each is a codec and a state machine, and does no I/O.

pub mod amqp091;
