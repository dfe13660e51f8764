//! Listeners, TLS and the socket loop.

mod certificate;
mod listener;
mod socket;
mod tls;

pub use listener::{Destination, TlsListener, accept, accept_tls, serve_all, shutting_down};
pub use socket::drop_read_buffer;
pub use tls::{Tls, cryptography, read_authorities};
