//! What management may ask of a node.

use futures_util::future::BoxFuture;

use super::{Node, ServerError};
use crate::admin::{Error, Host, Listener, Result};
use crate::message::Millis;

impl From<ServerError> for Error {
    fn from(error: ServerError) -> Self {
        Self::Internal(error.0)
    }
}

impl Host for Node {
    fn listeners(&self) -> Vec<Listener> {
        self.listeners.read().clone()
    }

    fn certificate_expiry(&self) -> Option<Millis> {
        self.tls.as_ref().map(|tls| tls.expires_at())
    }

    fn start_app(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(self.start_app().await.map(drop)?) })
    }

    fn stop_app(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(self.stop_app().await?) })
    }

    fn reset(&self) -> BoxFuture<'_, Result<()>> {
        let running = || Error::invalid("the broker is running on this node; stop it with stop_app first");
        Box::pin(async move { self.reset().await?.then_some(()).ok_or_else(running) })
    }

    fn request_stop(&self) {
        self.stop_request.notify_one();
    }
}
