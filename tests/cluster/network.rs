//! A proxy in front of each node's cluster port. A cut link holds bytes back, as a real one does, and
//! lets them through when it heals.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::Result;
use rustix::process::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OnceCell, watch};
use tokio::task::JoinSet;

/// Text that must never cross the network in the clear.
pub const CONFIDENTIAL: &str = "the nodes of this test share these words";

#[derive(Clone, Default)]
struct Layout {
    /// Each node's process and real cluster port.
    nodes: HashMap<usize, (Pid, SocketAddr)>,
    /// Nothing passes from the first node to the second.
    cuts: HashSet<(usize, usize)>,
}

#[derive(Default)]
pub struct Network {
    layout: watch::Sender<Layout>,
    overheard: Arc<AtomicBool>,
    proxies: JoinSet<()>,
}

impl Network {
    /// Returns the address at which the others reach `node`.
    pub async fn add(&mut self, node: usize) -> Result<SocketAddr> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, layout, overheard) = (listener.local_addr()?, self.layout.subscribe(), self.overheard.clone());
        self.proxies.spawn(async move {
            let mut links = JoinSet::new();
            while let Ok((caller, from)) = listener.accept().await {
                let (layout, overheard) = (layout.clone(), overheard.clone());
                links.spawn(Link { node, from, to: address, caller: OnceCell::new(), layout, overheard }.carry(caller));
                while links.try_join_next().is_some() {}
            }
        });
        Ok(address)
    }

    /// Says where `node` is running, or that it is not.
    pub fn place(&self, node: usize, process: Option<(Pid, SocketAddr)>) {
        self.layout.send_modify(|layout| match process {
            Some(process) => drop(layout.nodes.insert(node, process)),
            None => drop(layout.nodes.remove(&node)),
        });
    }

    pub fn cut_one_way(&self, from: &[usize], to: &[usize]) {
        let links = from.iter().flat_map(|from| to.iter().map(move |to| (*from, *to)));
        self.layout.send_modify(|layout| layout.cuts.extend(links));
    }

    pub fn cut(&self, one_side: &[usize], other_side: &[usize]) {
        self.cut_one_way(one_side, other_side);
        self.cut_one_way(other_side, one_side);
    }

    pub fn heal(&self) {
        self.layout.send_modify(|layout| layout.cuts.clear());
    }

    pub fn has_overheard(&self) -> bool {
        self.overheard.load(SeqCst)
    }
}

/// One connection to `node`.
struct Link {
    node: usize,
    from: SocketAddr,
    to: SocketAddr,
    /// The node that made it, looked up only once something is cut.
    caller: OnceCell<usize>,
    layout: watch::Receiver<Layout>,
    overheard: Arc<AtomicBool>,
}

impl Link {
    async fn carry(self, mut caller: TcpStream) -> Option<()> {
        let (_, target) = *self.layout.borrow().nodes.get(&self.node)?;
        let mut callee = TcpStream::connect(target).await.ok()?;
        caller.set_nodelay(true).and(callee.set_nodelay(true)).ok()?;
        let ((from_caller, to_caller), (from_callee, to_callee)) = (caller.split(), callee.split());
        tokio::try_join!(self.pump(from_caller, to_callee, true), self.pump(from_callee, to_caller, false))
            .ok()
            .map(drop)
    }

    async fn pump(&self, mut source: ReadHalf<'_>, mut sink: WriteHalf<'_>, inward: bool) -> Result<()> {
        let (mut buffer, mut layout) = (vec![0; 64 << 10], self.layout.clone());
        loop {
            let read = source.read(&mut buffer).await.unwrap_or(0);
            if memchr::memmem::find(&buffer[..read.min(4096)], CONFIDENTIAL.as_bytes()).is_some() {
                self.overheard.store(true, SeqCst);
            }
            if !layout.borrow().cuts.is_empty() {
                let caller = self.caller.get_or_try_init(async || self.find_caller().ok_or(())).await.ok().copied();
                let link = caller.map(|caller| if inward { (caller, self.node) } else { (self.node, caller) });
                // A caller that has closed its socket cannot be found, and then counts as cut off.
                layout
                    .wait_for(|layout| link.map_or(layout.cuts.is_empty(), |link| !layout.cuts.contains(&link)))
                    .await?;
            }
            if read == 0 {
                return Ok(sink.shutdown().await?);
            }
            sink.write_all(&buffer[..read]).await?;
        }
    }

    /// Every node calls from 127.0.0.1, so the caller is whichever process owns the socket.
    fn find_caller(&self) -> Option<usize> {
        let ends = format!("0100007F:{:04X} 0100007F:{:04X}", self.from.port(), self.to.port());
        // The kernel's list can skip a line while other sockets come and go.
        let line = (0..3).find_map(|_| {
            fs::read_to_string("/proc/self/net/tcp").ok()?.lines().find(|line| line.contains(&ends)).map(String::from)
        })?;
        let socket = format!("socket:[{}]", line.split_whitespace().nth(9)?);
        let owns = |pid: Pid| {
            let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
            descriptors.any(|open| fs::read_link(open.path()).is_ok_and(|target| target.as_os_str() == &*socket))
        };
        self.layout.borrow().nodes.iter().find(|(_, (pid, _))| owns(*pid)).map(|(node, _)| *node)
    }
}
