//! The connection class. A [`Connection`] takes bytes and the time, and gives bytes. It passes through the
//! [`handshake`], is then [`open`] with a session, and finally closes.

mod handshake;
mod heartbeat;
mod lifecycle;
mod open;
mod serve;

pub use heartbeat::{Heartbeat, HeartbeatAction};
pub use lifecycle::Connection;
pub use serve::relay;
