//! Servers on loopback that a broker asks about logins.

mod provider;
mod service;

use anyhow::Result;
use axum::Router;
#[allow(unused_imports, reason = "the suite `cluster` uses a part of it")]
pub use provider::{Key, Provider, now};
pub use service::Service;
use tokio::net::TcpListener;

/// Serves what `routes` makes of the server's own URL until the test ends, and returns that URL.
async fn serve(routes: impl FnOnce(&str) -> Router) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, routes(&url)).into_future());
    Ok(url)
}
