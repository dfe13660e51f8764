//! TCP between simulated hosts. Bytes arrive in order after a random delay, and wait while a link is cut.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind, IoSlice};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;

use super::{Crash, Host, PlainMutex, Timer, lock};
use crate::sys::clock::Instant;

/// How many bytes a connection holds in each direction before a write has to wait.
const BUFFER_SIZE: usize = 128 << 10;
const FIRST_EPHEMERAL_PORT: u16 = 32768;
const CONNECT_RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Links {
    /// The latest host at each address.
    hosts: BTreeMap<Ipv4Addr, Weak<Host>>,
    /// By host and port.
    listeners: BTreeMap<(u64, u16), mpsc::UnboundedSender<SimulatedStream>>,
    /// The directions in which nothing passes.
    cut: BTreeSet<(Ipv4Addr, Ipv4Addr)>,
    pipes: Vec<Weak<PlainMutex<Pipe>>>,
    latency: Duration,
    ports_used: u16,
}

#[derive(Default)]
pub struct Network(PlainMutex<Links>);

impl Network {
    /// Sets the longest time that bytes take to arrive.
    pub fn set_latency(&self, latency: Duration) {
        lock(&self.0).latency = latency;
    }

    /// Holds back everything that `from` sends to `to`, until [`Self::heal`].
    pub fn cut(&self, from: Ipv4Addr, to: Ipv4Addr) {
        lock(&self.0).cut.insert((from, to));
    }

    pub fn heal(&self) {
        lock(&self.0).cut.clear();
        self.wake_all();
    }

    /// Resets every connection between the two addresses, as a firewall that forgets them does.
    pub fn reset_connections(&self, one: Ipv4Addr, other: Ipv4Addr) {
        for pipe in self.pipes() {
            let mut pipe = lock(&pipe);
            pipe.is_reset |= pipe.route == (one, other) || pipe.route == (other, one);
        }
        self.wake_all();
    }

    pub(super) fn attach(&self, host: &Arc<Host>) {
        lock(&self.0).hosts.insert(host.address, Arc::downgrade(host));
        self.wake_all();
    }

    /// Has every reader and writer look again at how its connection stands.
    pub(super) fn wake_all(&self) {
        for pipe in self.pipes() {
            let mut pipe = lock(&pipe);
            let waiting = [pipe.reader.take(), pipe.writer.take()];
            drop(pipe);
            waiting.into_iter().flatten().for_each(Waker::wake);
        }
    }

    fn pipes(&self) -> Vec<Arc<PlainMutex<Pipe>>> {
        let mut links = lock(&self.0);
        links.pipes.retain(|pipe| pipe.strong_count() > 0);
        links.pipes.iter().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn is_listening(&self, host: u64, port: u16) -> bool {
        lock(&self.0).listeners.get(&(host, port)).is_some_and(|listener| !listener.is_closed())
    }

    fn is_cut(&self, from: Ipv4Addr, to: Ipv4Addr) -> bool {
        lock(&self.0).cut.contains(&(from, to))
    }

    fn host_at(&self, address: Ipv4Addr) -> Option<Arc<Host>> {
        lock(&self.0).hosts.get(&address)?.upgrade()
    }

    fn new_port(&self) -> u16 {
        let mut links = lock(&self.0);
        links.ports_used = (links.ports_used + 1) % (u16::MAX - FIRST_EPHEMERAL_PORT);
        FIRST_EPHEMERAL_PORT + links.ports_used
    }

    fn new_pipe(&self, from: Ipv4Addr, to: Ipv4Addr) -> Arc<PlainMutex<Pipe>> {
        let pipe = Pipe {
            route: (from, to),
            segments: VecDeque::new(),
            buffered: 0,
            is_reset: false,
            reader: None,
            writer: None,
        };
        let pipe = Arc::new(PlainMutex::new(pipe));
        lock(&self.0).pipes.push(Arc::downgrade(&pipe));
        pipe
    }
}

fn transit_time(host: &Host) -> Duration {
    let latency = lock(&host.world.network.0).latency;
    host.scheduler().random_delay(latency)
}

/// One direction of a connection.
struct Pipe {
    route: (Ipv4Addr, Ipv4Addr),
    /// Each with the time of its arrival. An empty one is the end of the stream.
    segments: VecDeque<(Instant, Bytes)>,
    buffered: usize,
    is_reset: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

pub struct SimulatedListener {
    host: Arc<Host>,
    port: u16,
    incoming: tokio::sync::Mutex<mpsc::UnboundedReceiver<SimulatedStream>>,
}

pub fn bind(host: &Arc<Host>, port: u16) -> io::Result<SimulatedListener> {
    let network = &host.world.network;
    let port = if port == 0 { network.new_port() } else { port };
    if network.is_listening(host.id, port) {
        return Err(ErrorKind::AddrInUse.into());
    }
    let (sender, incoming) = mpsc::unbounded_channel();
    lock(&network.0).listeners.insert((host.id, port), sender);
    Ok(SimulatedListener { host: host.clone(), port, incoming: incoming.into() })
}

impl SimulatedListener {
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok((self.host.address, self.port).into())
    }

    pub async fn accept(&self) -> SimulatedStream {
        self.incoming.lock().await.recv().await.expect("the network keeps the sender while the listener lives")
    }
}

/// As with real TCP, this waits for as long as nothing answers.
pub async fn connect(host: &Arc<Host>, address: &str) -> io::Result<SimulatedStream> {
    let remote: SocketAddrV4 = address.parse().map_err(io::Error::other)?;
    let network = &host.world.network;
    let peer = loop {
        host.timer(host.now() + 2 * transit_time(host)).await;
        let is_cut = network.is_cut(host.address, *remote.ip()) || network.is_cut(*remote.ip(), host.address);
        match network.host_at(*remote.ip()) {
            Some(peer) if !is_cut && peer.crashed() != Some(Crash::PowerLost) => break peer,
            _ => host.timer(host.now() + CONNECT_RETRY_PAUSE).await,
        }
    };
    let listener = lock(&network.0).listeners.get(&(peer.id, remote.port())).cloned();
    let listener = listener.filter(|_| peer.crashed().is_none()).ok_or(ErrorKind::ConnectionRefused)?;
    let outgoing = network.new_pipe(host.address, peer.address);
    let incoming = network.new_pipe(peer.address, host.address);
    let local_port = network.new_port();
    let accepted = SimulatedStream {
        timer: peer.timer(peer.now()),
        host: peer.clone(),
        peer: host.clone(),
        ports: [remote.port(), local_port],
        incoming: outgoing.clone(),
        outgoing: incoming.clone(),
    };
    listener.send(accepted).map_err(|_| ErrorKind::ConnectionRefused)?;
    let timer = host.timer(host.now());
    Ok(SimulatedStream { host: host.clone(), peer, ports: [local_port, remote.port()], incoming, outgoing, timer })
}

pub struct SimulatedStream {
    host: Arc<Host>,
    peer: Arc<Host>,
    /// The local port and the peer's.
    ports: [u16; 2],
    incoming: Arc<PlainMutex<Pipe>>,
    outgoing: Arc<PlainMutex<Pipe>>,
    /// For the arrival of the next segment.
    timer: Timer,
}

impl std::fmt::Debug for SimulatedStream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a simulated stream from {} to {}", self.host.address, self.peer.address)
    }
}

impl SimulatedStream {
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok((self.host.address, self.ports[0]).into())
    }

    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        Ok((self.peer.address, self.ports[1]).into())
    }

    fn hears_peer(&self) -> bool {
        !self.host.world.network.is_cut(self.peer.address, self.host.address)
    }

    /// A machine that has lost power resets its connections only once it has started again.
    fn peer_is_gone(&self) -> bool {
        match self.peer.crashed() {
            None => false,
            Some(Crash::ProcessKilled) => true,
            Some(Crash::PowerLost) => {
                self.host.world.network.host_at(self.peer.address).is_some_and(|latest| latest.id != self.peer.id)
            }
        }
    }

    fn send(&self, bytes: Bytes) {
        let arrival = self.host.now() + transit_time(&self.host);
        let mut pipe = lock(&self.outgoing);
        pipe.buffered += bytes.len();
        pipe.segments.push_back((arrival, bytes));
        if let Some(reader) = pipe.reader.take() {
            self.host.scheduler().set_timer(arrival, reader);
        }
    }
}

impl AsyncRead for SimulatedStream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let hears_peer = this.hears_peer();
        let peer_is_gone = this.peer_is_gone();
        let pipe = &mut *lock(&this.incoming);
        if pipe.is_reset || (hears_peer && peer_is_gone && pipe.segments.is_empty()) {
            return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
        }
        let Some((arrival, _)) = pipe.segments.front().filter(|_| hears_peer) else {
            pipe.reader = Some(context.waker().clone());
            return Poll::Pending;
        };
        this.timer.reset(*arrival);
        ready!(this.timer.poll(context));
        while let Some((arrival, bytes)) = pipe.segments.front_mut()
            && *arrival <= this.host.now()
            && !bytes.is_empty()
            && buffer.remaining() > 0
        {
            let count = bytes.len().min(buffer.remaining());
            buffer.put_slice(&bytes[..count]);
            bytes.advance(count);
            pipe.buffered -= count;
            if bytes.is_empty() {
                pipe.segments.pop_front();
            }
        }
        if let Some(writer) = pipe.writer.take() {
            writer.wake();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for SimulatedStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let peer_has_closed = Arc::strong_count(&self.outgoing) == 1 || self.peer_is_gone();
        let is_refused = peer_has_closed && self.hears_peer();
        let mut pipe = lock(&self.outgoing);
        let room = BUFFER_SIZE - pipe.buffered;
        // Bytes for a peer that has gone are taken at first, as they are by a real system.
        if pipe.is_reset || (is_refused && room == 0) {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        } else if room == 0 {
            pipe.writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        drop(pipe);
        let mut bytes = Vec::new();
        for part in parts {
            bytes.extend_from_slice(&part[..part.len().min(room - bytes.len())]);
        }
        let mut bytes = Bytes::from(bytes);
        let count = bytes.len();
        // Now and then a write arrives in two pieces, so that readers meet frames that are cut.
        let cut = self.host.scheduler().with_random(|random| random.usize(..8 * count.max(1)));
        if (1..count).contains(&cut) {
            self.send(bytes.split_to(cut));
        }
        if count > 0 {
            self.send(bytes);
        }
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.send(Bytes::new());
        Poll::Ready(Ok(()))
    }
}

impl Drop for SimulatedStream {
    fn drop(&mut self) {
        self.send(Bytes::new());
        let writer = lock(&self.incoming).writer.take();
        if let Some(writer) = writer {
            writer.wake();
        }
    }
}
