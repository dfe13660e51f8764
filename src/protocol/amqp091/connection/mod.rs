//! AMQP connections: the listener, the socket loop, and the protocol's connection class.
//!
//! Only [`listener`], [`tls`] and [`socket`] do I/O. A [`protocol::Connection`] takes bytes and the time
//! and gives bytes, passing through the [`handshake`] into an open [`session`].

mod handshake;
mod heartbeat;
mod protocol;
mod relay;
mod session;

pub use protocol::Connection;
pub use relay::relay;
