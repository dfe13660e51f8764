//! AMQP 0-9-1, as RabbitMQ speaks it.

mod channel;
pub mod codec;
pub mod connection;
pub mod errors;
mod fit;
mod writer;
