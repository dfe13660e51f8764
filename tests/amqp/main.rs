//! What a client sees of the broker, through lapin and a raw socket.

#[path = "../support/mod.rs"]
mod support;
