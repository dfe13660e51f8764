//! Listeners, the PROXY protocol, TLS and the socket loop, for any [`Protocol`].

mod api_url;
#[cfg(feature = "tls")]
mod certificate;
mod dial;
mod drain;
mod heartbeat;
mod kept;
mod listener;
mod outbox;
mod protocol;
mod proxy;
#[cfg(feature = "cluster")]
pub mod relay;
mod socket;
#[cfg_attr(not(feature = "tls"), path = "tls/disabled.rs")]
mod tls;
#[cfg(feature = "websocket")]
#[cfg_attr(not(all(feature = "mqtt", feature = "stomp")), allow(dead_code))]
pub mod websocket;

pub use crate::config::ClientTls;
pub use api_url::{ApiUrl, UrlLogin};
pub use dial::dial;
pub use drain::{Drain, DrainTicket};
pub use heartbeat::{Heartbeat, HeartbeatAction};
pub use kept::{ClientRoom, KeptBytes, SharedRoom};
pub use listener::{
    AcceptedSocket, ClientHandler, ClientSpawner, ClientStream, Listener, TlsProfile, accept_from_all, serve_all,
};
pub use outbox::Outbox;
pub use protocol::Protocol;
pub use socket::{drop_socket_buffers, serve};
pub use tls::Tls;
#[cfg(feature = "ctl")]
pub use tls::client::connector;
#[cfg(feature = "auth-backends")]
pub use tls::{PublicKey, client::client_config, read_public_key};
