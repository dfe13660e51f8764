//! Leveret, an AMQP 0-9-1 message broker.

mod access;
mod codec;
mod message;
