//! Leveret, an AMQP 0-9-1 message broker.

mod codec;
mod message;
