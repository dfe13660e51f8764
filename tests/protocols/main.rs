//! What clients of AMQP 1.0, MQTT, STOMP and WebSocket see.

#[cfg(feature = "amqp10")]
mod amqp10;
mod jms;
#[cfg(all(feature = "amqp10", feature = "mqtt", feature = "perf", feature = "stomp", feature = "websocket"))]
mod load;
#[cfg(feature = "mqtt")]
mod mqtt;
mod rig;
#[cfg(feature = "stomp")]
mod stomp;
#[cfg(all(feature = "amqp10", feature = "mqtt"))]
mod stored;
#[path = "../support/mod.rs"]
mod support;
#[cfg(all(feature = "stomp", feature = "websocket"))]
mod websocket;
