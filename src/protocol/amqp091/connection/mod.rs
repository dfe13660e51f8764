//! The connection class. A [`Connection`] takes bytes and the time, and gives bytes. It passes through the
//! [`handshake`], is then [`open`] with a session, and finally closes. In a cluster it is `relayed`.

mod handshake;
mod lifecycle;
mod open;
#[cfg(feature = "cluster")]
mod relayed;
mod renewal;

pub use lifecycle::Connection;
pub use renewal::Renewal;
