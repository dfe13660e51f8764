//! What clients of AMQP 1.0, MQTT, STOMP and WebSocket see.

#[cfg(feature = "mqtt")]
mod mqtt;
mod rig;
#[path = "../support/mod.rs"]
mod support;
