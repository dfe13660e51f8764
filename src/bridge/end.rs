//! Opening one end of a link: a connection to another broker, or a session of this one.
//!
//! A local end speaks AMQP through a pipe in memory. It thus has the flow control, alarms, limits and permission checks
//! of any client, and links need only one kind of client.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::AmqpUri;
use super::client::AmqpClient;
use super::error::{LinkError, Result};
use crate::broker::access::{LinkUser, Tag};
use crate::broker::{Broker, Peer};
use crate::config::BackendKind;
use crate::net::{self, ClientStream};
use crate::protocol::amqp091::connection::Connection;
use crate::sys::clock::timeout;
use crate::sys::{failure, random};
use crate::vhost::Parameter;

const PIPE_BYTES: usize = 256 << 10;

/// Opens the ends of all links.
pub struct Connector {
    pub broker: Arc<Broker>,
    /// Every task of the bridge. The broker closes once they have ended.
    pub tasks: TaskTracker,
    local_ends: AtomicU64,
}

impl Connector {
    pub fn new(broker: Arc<Broker>) -> Arc<Self> {
        Arc::new(Self { broker, tasks: TaskTracker::new(), local_ends: 0.into() })
    }

    /// The task ends with its handle.
    #[track_caller]
    pub fn start_task(&self, task: impl Future<Output = ()> + Send + 'static) -> AbortOnDropHandle<()> {
        let task: futures_util::future::BoxFuture<'static, ()> = Box::pin(self.tasks.track_future(task));
        AbortOnDropHandle::new(failure::spawn(task))
    }

    /// Tries each of `uris` once, beginning with any. `owner` has defined the link.
    pub async fn open_any(&self, uris: &[AmqpUri], owner: &LinkUser, name: &str) -> Result<AmqpClient> {
        let mut errors = Vec::new();
        let first = random::number() as usize % uris.len().max(1);
        for uri in uris.iter().cycle().skip(first).take(uris.len()) {
            match self.open(uri, owner, name).await {
                Ok(client) => return Ok(client),
                Err(error) => errors.push(error.to_string()),
            }
        }
        Err(LinkError::new(errors.join("; ")))
    }

    pub async fn open(&self, uri: &AmqpUri, owner: &LinkUser, name: &str) -> Result<AmqpClient> {
        let opening = async {
            check_use(&self.broker, uri, owner).map_err(LinkError::new)?;
            let (stream, local_address) = match &uri.address {
                Some((host, port)) => {
                    let dialled = net::dial(host, *port, uri.tls.as_ref()).await?;
                    (dialled.stream, Some(Arc::new(dialled.local)))
                }
                None => (self.open_session(local_user(uri, owner)), None),
            };
            let mut client = AmqpClient::open(stream, uri, name, self.broker.config.max_message_size).await?;
            client.local_address = local_address;
            Ok(client)
        };
        let opened = timeout(uri.connection_timeout, Box::pin(opening)).await;
        opened.map_err(|_| LinkError::new("connecting has timed out").at(uri))?
    }

    fn open_session(&self, user: LinkUser) -> Box<dyn ClientStream> {
        let (pipe, broker_side) = tokio::io::duplex(PIPE_BYTES);
        let broker = self.broker.clone();
        let peer = Peer::of_link(self.local_ends.fetch_add(1, Relaxed) + 1);
        let session = self.start_task(net::serve(broker_side, |now| Connection::for_link(broker, peer, user, now)));
        Box::new(LocalStream { pipe, _session: session })
    }
}

/// Who has set a shovel or an upstream.
pub fn owner_of(parameter: &Parameter) -> LinkUser {
    parameter.set_by.clone().map_or(LinkUser::Owner, LinkUser::Named)
}

/// Whose permissions a URI without a host gives.
pub fn local_user(uri: &AmqpUri, owner: &LinkUser) -> LinkUser {
    uri.user.clone().map_or_else(|| owner.clone(), LinkUser::Named)
}

/// Checks that `owner` may use a URI: one of this broker may name another user, and any may name a private key.
pub fn check_use(broker: &Broker, uri: &AmqpUri, owner: &LinkUser) -> Result<(), String> {
    let access = broker.access();
    let is_administrator = match owner {
        LinkUser::Owner => true,
        LinkUser::Named(name) => access.user(name).is_some_and(|user| user.has_tag(Tag::Administrator)),
    };
    if uri.tls.as_ref().is_some_and(|tls| tls.certificate_file.is_some()) && !is_administrator {
        return Err(format!("{uri}: only an administrator's link may use 'certfile'"));
    }
    let Some(user) = uri.user.as_deref().filter(|_| uri.address.is_none()) else { return Ok(()) };
    let takes_own_passwords =
        broker.config.auth_backends.iter().any(|pair| pair.authentication == BackendKind::Internal);
    let may_act = match &uri.password {
        _ if is_administrator || user == owner.name() => true,
        Some(password) => {
            takes_own_passwords
                && access.login(user, password.as_bytes()).is_some()
                && broker.config.admits_from(user, false)
        }
        None => false,
    };
    if may_act { Ok(()) } else { Err(format!("{uri}: user '{}' may not log in as the user in the URI", owner.name())) }
}

/// Dropping it ends the session at once, even one that an alarm keeps from reading.
struct LocalStream {
    pipe: DuplexStream,
    _session: AbortOnDropHandle<()>,
}

impl AsyncRead for LocalStream {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_read(task, buffer)
    }
}

impl AsyncWrite for LocalStream {
    fn poll_write(mut self: Pin<&mut Self>, task: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.pipe).poll_write(task, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_shutdown(task)
    }
}
