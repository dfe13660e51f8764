//! What stands in for this module in a build without the Cargo feature `tls`. A setting that asks for TLS is refused.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Result, ensure};

pub use self::NoTls as Tls;

use crate::audit::Audit;
use crate::broker::Peer;
use crate::config::Config;
use crate::sys::net::TcpStream;
use crate::time::WallTime;

const NEEDS_FEATURE: &str = "TLS needs the Cargo feature `tls`, which this build of Leveret lacks";

pub async fn connect(_: TcpStream, _: &str, _: &super::ClientTls) -> Result<Box<dyn super::ClientStream>> {
    anyhow::bail!(NEEDS_FEATURE)
}

/// It cannot be made, since its field has no values.
pub struct NoTls(Infallible);

impl NoTls {
    pub fn open(config: &Arc<Config>, _: &Arc<Audit>) -> Result<Option<Arc<Self>>> {
        ensure!(!config.asks_for_tls(), NEEDS_FEATURE);
        Ok(None)
    }

    pub fn reload(&self) -> Result<()> {
        match self.0 {}
    }

    pub async fn follow_revocation_lists(self: Arc<Self>) {
        match self.0 {}
    }

    pub fn revoked(&self, _: &TcpStream, _: &Peer) -> std::future::Pending<()> {
        match self.0 {}
    }

    pub fn expires_at(&self) -> WallTime {
        match self.0 {}
    }

    pub async fn accept_client(&self, _: TcpStream, _: &mut Peer, _: super::TlsProfile) -> Option<TcpStream> {
        match self.0 {}
    }

    pub async fn accept_https(&self, _: TcpStream, _: &Peer) -> Option<TcpStream> {
        match self.0 {}
    }
}
