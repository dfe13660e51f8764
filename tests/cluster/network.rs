//! A proxy in front of each node's cluster port. A cut link holds bytes back, as a real one does, and
//! lets them through when it heals.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::Read;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use rustix::process::Pid;
use socket2::{Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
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
        self.add_on(node, TcpListener::bind("127.0.0.1:0").await?)
    }

    pub fn add_on(&mut self, node: usize, listener: TcpListener) -> Result<SocketAddr> {
        let address = listener.local_addr()?;
        let layout = self.layout.subscribe();
        let overheard = self.overheard.clone();
        self.proxies.spawn(async move {
            let mut links = JoinSet::new();
            while let Ok((caller, from)) = listener.accept().await {
                let layout = layout.clone();
                let overheard = overheard.clone();
                links.spawn(Link { node, from, to: address, caller: OnceLock::new(), layout, overheard }.carry(caller));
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
    caller: OnceLock<Option<usize>>,
    layout: watch::Receiver<Layout>,
    overheard: Arc<AtomicBool>,
}

impl Link {
    async fn carry(self, mut caller: TcpStream) -> Option<()> {
        let (_, target) = *self.layout.borrow().nodes.get(&self.node)?;
        let mut callee = TcpStream::connect(target).await.ok()?;
        caller.set_nodelay(true).and(callee.set_nodelay(true)).ok()?;
        let (from_caller, to_caller) = caller.split();
        let (from_callee, to_callee) = callee.split();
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
                let caller = self.caller.get_or_init(|| self.find_caller());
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
        let socket = format!("socket:[{}]", inode_of(self.from, self.to).ok()?);
        let owns = |pid: Pid| {
            let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
            descriptors.any(|open| fs::read_link(open.path()).is_ok_and(|target| target.as_os_str() == &*socket))
        };
        self.layout.borrow().nodes.iter().find(|(_, (pid, _))| owns(*pid)).map(|(node, _)| *node)
    }
}

/// Asks the kernel for one loopback socket, as sock_diag(7) describes. Reading the list of them all
/// from `/proc` takes so long on a busy machine that the nodes' votes would come too late.
fn inode_of(from: SocketAddr, to: SocketAddr) -> Result<u32> {
    const BY_FAMILY: u16 = 20;
    let loopback = u128::to_be_bytes(0x7f00_0001 << 96);
    let header =
        [&72u32.to_ne_bytes()[..], &BY_FAMILY.to_ne_bytes(), &(libc::NLM_F_REQUEST as u16).to_ne_bytes(), &[0; 8]];
    let any_tcp_state = [libc::AF_INET as u8, libc::IPPROTO_TCP as u8, 0, 0, 0xff, 0xff, 0xff, 0xff];
    let ends = [&from.port().to_be_bytes()[..], &to.port().to_be_bytes(), &loopback, &loopback, &[0; 4], &[0xff; 8]];
    let mut kernel = Socket::new(libc::AF_NETLINK.into(), Type::DGRAM, Some(libc::NETLINK_SOCK_DIAG.into()))?;
    kernel.send(&[header.concat(), any_tcp_state.into(), ends.concat()].concat())?;
    let mut answer = [0; 1024];
    ensure!(kernel.read(&mut answer)? >= 88 && answer[4..6] == BY_FAMILY.to_ne_bytes(), "there is no such socket");
    Ok(u32::from_ne_bytes(answer[84..88].try_into()?))
}

#[test]
fn the_kernel_says_whose_a_socket_is() -> Result<()> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let socket = std::net::TcpStream::connect(listener.local_addr()?)?;
    assert_eq!(u64::from(inode_of(socket.local_addr()?, socket.peer_addr()?)?), rustix::fs::fstat(&socket)?.st_ino);
    Ok(())
}
