//! STOMP 1.0, 1.1 and 1.2, with RabbitMQ's destinations and headers.
//!
//! | Files | Job |
//! |---|---|
//! | `frame`, `output` | Reading and writing frames |
//! | `destination`, `arguments`, `message` | What a frame's headers stand for in the broker |
//! | `connection` | The state of a connection, and which frame or event goes where |
//! | `login`, `send`, `subscribe`, `settle` | The frames, by subject |
//! | `answers` | Receipts, in the order of their frames |
//! | `setup` | The calls that a frame makes one after another, while the next frame waits |
//! | `error` | What an `ERROR` says. One always ends the connection |

mod answers;
mod arguments;
mod connection;
mod destination;
mod error;
mod frame;
mod login;
mod message;
mod output;
mod send;
mod settle;
mod setup;
mod subscribe;
#[cfg(test)]
mod tests;

pub use connection::StompFrontEnd;
#[cfg(any(test, fuzzing))]
pub use frame::{FrameProgress, StompFrame, StompVersion};
#[cfg(any(test, fuzzing, feature = "websocket"))]
pub use output::first_frame_length;
