//! Listeners, TLS and the socket loop.

mod certificate;
mod listener;
mod socket;
mod tls;

pub use listener::{ClientHandler, TlsListener, accept, accept_tls, serve_all};
pub use socket::drop_read_buffer;
pub use tls::{Tls, cryptography, read_authorities};
