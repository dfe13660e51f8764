//! The cluster port: accepting connections, and checking that they come from a node with the secret.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;

use super::Setup;
use super::admission::PeerRefusal;
use super::messages::Hello;
use super::opening::{self, ConnectionKind, ConnectionOpening};
use super::peer::NodeStream;
use super::thread::start_task_on;
use super::tls::ClusterTls;
use super::wire::{self, STALL_TIMEOUT};
use crate::sys::clock::{Instant, sleep};
use crate::sys::failure::guard;
use crate::sys::hash::HashMap;
use crate::sys::net::{TcpListener, TcpStream};

/// How many connections of each kind may be open that have not yet proved the secret. Past that, Raft's wait to
/// be accepted. Those for clients are closed instead, so that they can never keep Raft's out.
const MAX_UNAUTHENTICATED: usize = 1024;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const REFUSAL_LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Serves a connection whose caller has proved the secret.
pub type ConnectionHandler = Box<dyn Fn(NodeStream, Hello) -> BoxFuture<'static, io::Result<()>> + Send + Sync>;

/// Passes each connection that proves the secret to `answer`, until the future is dropped.
pub async fn listen(listener: &TcpListener, setup: &Setup, answer: ConnectionHandler) {
    let port = Arc::new(ClusterPort {
        tls: setup.tls.clone(),
        clients: setup.clients.clone(),
        unauthenticated_clients: Arc::new(Semaphore::new(MAX_UNAUTHENTICATED)),
        answer,
    });
    let unauthenticated = Arc::new(Semaphore::new(MAX_UNAUTHENTICATED));
    let mut connections = JoinSet::new();
    let mut refusals = RefusalLog::default();
    loop {
        let accept = async {
            let permit = unauthenticated.clone().acquire_owned().await.map_err(io::Error::other)?;
            io::Result::Ok((permit, listener.accept().await?))
        };
        tokio::select! {
            accepted = accept => match accepted {
                Ok((permit, (socket, peer))) => {
                    let served = port.clone().open(socket, permit);
                    connections.spawn(guard(async move { served.await.map_err(|error| (peer, error)) }));
                }
                Err(_) => sleep(ACCEPT_PAUSE).await,
            },
            Some(ended) = connections.join_next() => {
                if let Ok(Err((peer, error))) = ended {
                    refusals.log(peer, &error);
                }
            }
        }
    }
}

struct ClusterPort {
    tls: ClusterTls,
    clients: Handle,
    unauthenticated_clients: Arc<Semaphore>,
    answer: ConnectionHandler,
}

impl ClusterPort {
    async fn open(self: Arc<Self>, mut socket: TcpStream, permit: OwnedSemaphorePermit) -> io::Result<()> {
        let opening = wire::within(STALL_TIMEOUT, pin!(opening::answer(&mut socket, self.tls.offer()))).await?;
        if opening.kind == ConnectionKind::Raft {
            return self.serve(socket, opening, permit).await;
        }
        drop(permit);
        let permit = self.unauthenticated_clients.clone().try_acquire_owned().map_err(io::Error::other)?;

        let port = self.clone();
        let serve = async move { port.serve(socket.move_to_this_runtime()?, opening, permit).await };
        start_task_on(&self.clients, Box::pin(serve)).await?
    }

    async fn serve(
        &self,
        socket: TcpStream,
        opening: ConnectionOpening,
        permit: OwnedSemaphorePermit,
    ) -> io::Result<()> {
        let (stream, hello) = wire::greet(&self.tls, socket, opening).await?;
        drop(permit);
        let protocol = stream.version();
        match (self.answer)(stream, hello).await {
            Err(error) if refusal_in(&error).is_some() => return Err(error),
            Err(error) => tracing::debug!(%error, protocol, "a node hung up"),
            Ok(()) => {}
        }
        Ok(())
    }
}

fn refusal_in(error: &io::Error) -> Option<&PeerRefusal> {
    error.get_ref()?.downcast_ref()
}

/// When each kind of refusal was last logged.
#[derive(Default)]
struct RefusalLog(HashMap<&'static str, Instant>);

impl RefusalLog {
    fn log(&mut self, peer: SocketAddr, error: &io::Error) {
        let text = match refusal_in(error) {
            Some(PeerRefusal::OtherVersion(_)) => "refused a node of another version",
            Some(PeerRefusal::OtherCluster) => "refused a node of another cluster",
            Some(PeerRefusal::OtherNode) => "refused a call that was meant for another node",
            Some(PeerRefusal::OldFormat { .. }) => "refused a node because of the cluster's data format",
            None if error.kind() == ErrorKind::InvalidData => {
                "refused a connection that did not prove the cluster secret"
            }
            None => return,
        };
        if self.0.get(text).is_none_or(|logged| logged.elapsed() >= REFUSAL_LOG_INTERVAL) {
            self.0.insert(text, Instant::now());
            tracing::warn!(%peer, %error, "{text}");
        }
    }
}
