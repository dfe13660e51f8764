//! AMQP 0-9-1, as RabbitMQ speaks it.

pub mod channel;
pub mod codec;
pub mod connection;
pub mod errors;
