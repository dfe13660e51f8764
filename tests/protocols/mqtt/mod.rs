//! What a client of MQTT sees.

pub mod client;
mod connections;
mod conversions;
mod exactly_once;
mod messages;
mod retained;
mod sessions;
mod shared;
mod topics;
