//! The cluster port: accepting connections, and seeing that they come from a node with the secret.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;

use super::Setup;
use super::opening::{self, Kind, OtherVersion};
use super::tls::{ClusterTls, NodeStream};
use super::wire::{self, Hello, STALL};
use crate::sys::clock::{Instant, sleep};
use crate::sys::failure::guard;
use crate::sys::net::{TcpListener, TcpStream};

/// How many connections of each kind may be open that have not yet proved the secret. Raft's wait their turn, and
/// those for clients are closed, so that they can never take all the turns.
const MAX_STRANGERS: usize = 1024;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const REFUSAL_LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Passes each connection that proves the secret to `answer`, until it is dropped.
pub async fn listen<A, F>(listener: &TcpListener, setup: &Setup, answer: A)
where
    A: Fn(NodeStream, Hello) -> F + Send + Sync + 'static,
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let port = Arc::new(Port {
        tls: setup.tls.clone(),
        clients: setup.clients.clone(),
        strange_clients: Arc::new(Semaphore::new(MAX_STRANGERS)),
        answer,
    });
    let strangers = Arc::new(Semaphore::new(MAX_STRANGERS));
    let mut connections = JoinSet::new();
    let mut refusals = Refusals::default();
    loop {
        let accept = async {
            let turn = strangers.clone().acquire_owned().await.map_err(io::Error::other)?;
            io::Result::Ok((turn, listener.accept().await?))
        };
        tokio::select! {
            accepted = accept => match accepted {
                Ok((turn, (socket, peer))) => {
                    let served = port.clone().open(socket, turn);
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

struct Port<A> {
    tls: ClusterTls,
    clients: Handle,
    strange_clients: Arc<Semaphore>,
    answer: A,
}

impl<A, F> Port<A>
where
    A: Fn(NodeStream, Hello) -> F + Send + Sync + 'static,
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    async fn open(self: Arc<Self>, mut socket: TcpStream, turn: OwnedSemaphorePermit) -> io::Result<()> {
        let kind = wire::within(STALL, opening::answer(&mut socket, self.tls.salt())).await?;
        if kind == Kind::Raft {
            return self.serve(socket, kind, turn).await;
        }
        drop(turn);
        let turn = self.strange_clients.clone().try_acquire_owned().map_err(io::Error::other)?;

        let port = self.clone();
        let serve = async move { port.serve(socket.move_to_this_runtime()?, kind, turn).await };
        // The set ends the task if the port is closed first.
        let mut task = JoinSet::new();
        task.spawn_on(guard(serve), &self.clients);
        task.join_next().await.expect("the set has a task")?
    }

    async fn serve(&self, socket: TcpStream, kind: Kind, turn: OwnedSemaphorePermit) -> io::Result<()> {
        let (stream, hello) = wire::greet(&self.tls, socket, kind).await?;
        drop(turn);
        if let Err(error) = (self.answer)(stream, hello).await {
            tracing::debug!(%error, "a node hung up");
        }
        Ok(())
    }
}

/// When each kind of refusal was last logged.
#[derive(Default)]
struct Refusals {
    version: Option<Instant>,
    secret: Option<Instant>,
}

impl Refusals {
    fn log(&mut self, peer: SocketAddr, error: &io::Error) {
        let (logged, text) = if error.get_ref().is_some_and(|inner| inner.is::<OtherVersion>()) {
            (&mut self.version, "refused a node of another version")
        } else if error.kind() == ErrorKind::InvalidData {
            (&mut self.secret, "refused a connection that did not prove the cluster secret")
        } else {
            return;
        };
        if logged.is_none_or(|logged| logged.elapsed() >= REFUSAL_LOG_INTERVAL) {
            *logged = Some(Instant::now());
            tracing::warn!(%peer, %error, "{text}");
        }
    }
}
