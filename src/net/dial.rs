//! Connections that the broker opens itself.

use anyhow::{Context, Result, ensure};

use super::ClientStream;
use crate::config::ClientTls;
use crate::sys::net::{TcpStream, descriptors_for_clients};

pub struct Dialled {
    pub stream: Box<dyn ClientStream>,
    pub local: std::net::SocketAddr,
}

/// `host` is a name or an address, without brackets.
pub async fn dial(host: &str, port: u16, tls: Option<&ClientTls>) -> Result<Dialled> {
    let address = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let stream = TcpStream::connect(&address).await.with_context(|| format!("cannot connect to {address}"))?;
    ensure!(stream.is_within(descriptors_for_clients()), "this node has no file descriptor to spare");
    let local = stream.local_addr()?;
    let Some(tls) = tls else { return Ok(Dialled { stream: Box::new(stream), local }) };
    let stream = super::tls::connect(stream, host, tls).await.with_context(|| format!("TLS with {address} failed"))?;
    Ok(Dialled { stream, local })
}
