//! STOMP, through a socket.

mod client;
mod connecting;
mod destinations;
mod extensions;
mod settling;
