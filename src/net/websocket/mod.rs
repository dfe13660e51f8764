//! WebSocket (RFC 6455) on the server's side, with no I/O of its own.
//!
//! | File | Job |
//! |---|---|
//! | `upgrade`, `origin` | The HTTP request that opens it, and the page that has sent that |
//! | `frames` | Reading frames as their bytes arrive, and writing their headers |
//! | `connection` | A [`Protocol`](super::Protocol) that carries another |
//!
//! The codec is Leveret's own because tungstenite 0.30 keeps a read buffer for each connection, reserves the whole length
//! that a frame announces as soon as it has the header, and hands a frame over only when it is complete.

mod connection;
mod frames;
mod origin;
#[cfg(test)]
mod tests;
mod upgrade;

pub use connection::{MessageFraming, WebSocket};
#[cfg(any(test, fuzzing))]
pub use frames::{ControlFrame, FrameDecoder};
pub use origin::is_trusted_origin;
pub use upgrade::{UpgradeRefusal, UpgradeRequest};
