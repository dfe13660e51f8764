//! AMQP 0-9-1 frames to and from bytes.
//!
//! Decoding borrows from its input and allocates nothing. Field tables and message properties are
//! checked once and then read in place, so they leave the broker as the bytes that arrived.

mod error;
pub mod frame;
pub mod method;
mod properties;
mod table;
#[cfg(test)]
mod tests;
mod wire;

pub use error::{Malformed, ProtocolError, ReplyCode};
pub use properties::{Properties, Property};
pub use table::{Array, FieldArray, FieldTable, Table, Value};
pub use wire::Reader;
