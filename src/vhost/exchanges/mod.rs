//! The exchanges of a virtual host, and the messages that they can hold.
//!
//! [`crate::exchange`] matches bindings. This module adds the name, the settings, scheduled messages and half messages.

pub mod declare;
pub mod half;
pub mod hosted;
pub mod scheduled;
pub mod settings;
