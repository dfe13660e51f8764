//! What clients of AMQP 1.0, MQTT, STOMP and WebSocket see.

mod rig;
#[path = "../support/mod.rs"]
mod support;
