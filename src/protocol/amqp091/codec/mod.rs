//! AMQP 0-9-1 frames to and from bytes.
//!
//! Decoding borrows from its input and allocates nothing. Field tables and message properties are
//! checked once and then read in place, so they leave the broker as the bytes that arrived.

mod error;
pub mod frame;
pub mod method;
#[cfg(test)]
mod tests;

pub use error::{ProtocolError, ReplyCode, Result};
