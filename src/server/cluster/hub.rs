//! A leader's session links: one from each node, itself included. Before its broker opens, it waits for the nodes to
//! attach their clients, so that nobody else is given what those hold.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::router::ClientInfo;
use super::uplink::DialNumber;
use crate::broker::{BrokerStart, SessionStore};
use crate::cluster::{EntryNode, ForwardedClient, Leadership, Member, NodeStream};
use crate::manage::http::HttpPeer;
use crate::net::relay::{Arrival, AttachedSession, Carrier, HostedLink, LinkGuard, RelayedClients};
use crate::store::blocking;
use crate::sys::clock::sleep;
use crate::sys::failure;
use crate::sys::hash::{HashMap, HashSet};

/// A node that answers and does not attach its clients is waited for this many times the silence that loses a node.
const LONGEST_WAIT_IN_SILENCES: u32 = 4;

pub enum HubEvent {
    Session(Box<AttachedSession>),
    Http(Box<ForwardedHttp>),
    AllAttached { node: u64, has_had_a_leader: bool },
}

pub struct ForwardedHttp {
    pub stream: NodeStream,
    pub peer: HttpPeer,
    pub entry_node: EntryNode,
}

struct RemoteLink {
    id: u64,
    last_dial: DialNumber,
    /// Takes a new stream, with how many of the link's messages its node has received.
    streams: mpsc::UnboundedSender<(NodeStream, u64)>,
    _task: AbortOnDropHandle<()>,
}

pub struct SessionHub {
    member: Arc<Member>,
    failover_timeout: Duration,
    incoming: mpsc::Receiver<ForwardedClient>,
    arrivals: mpsc::UnboundedReceiver<Arrival>,
    arrival_sender: mpsc::UnboundedSender<Arrival>,
    links: HashMap<u64, RemoteLink>,
    has_had_a_leader: bool,
    _own_link: LinkGuard,
}

impl SessionHub {
    /// Links this node's own `clients`, and takes the links of the others from now on.
    pub fn open(
        member: Arc<Member>,
        leadership: &Leadership,
        clients: &Arc<RelayedClients>,
        failover_timeout: Duration,
    ) -> Self {
        let (arrival_sender, arrivals) = mpsc::unbounded_channel();
        let has_had_a_leader = clients.has_had_a_leader();
        let (own_link, _) = clients.link(|to_clients| {
            let link = HostedLink::new(member.number(), to_clients, arrival_sender.clone());
            Arc::new(move |message| link.receive(message))
        });
        Self {
            incoming: leadership.accept_forwarded_clients(),
            links: HashMap::default(),
            _own_link: own_link,
            member,
            failover_timeout,
            arrivals,
            arrival_sender,
            has_had_a_leader,
        }
    }

    /// Waits for the clients of every node that may have some. Returns how the broker has to start, and all that has
    /// come meanwhile. `last_term` is the last in which this node has led.
    pub async fn gather(&mut self, last_term: u64) -> (BrokerStart, Vec<HubEvent>) {
        let member = self.member.clone();
        let mut awaited = self.nodes_to_await().await;
        let silent = async |node| (node, member.may_be_running(node, last_term).await);
        let mut probes: FuturesUnordered<_> = awaited.iter().copied().map(silent).collect();
        awaited.insert(member.number());
        let mut too_long = std::pin::pin!(sleep(LONGEST_WAIT_IN_SILENCES * member.silence_timeout()));
        let mut events = Vec::new();
        while !awaited.is_empty() {
            tokio::select! {
                event = self.next() => match event {
                    HubEvent::AllAttached { node, has_had_a_leader } => {
                        awaited.remove(&node);
                        self.has_had_a_leader |= has_had_a_leader;
                    }
                    event => events.push(event),
                },
                Some((node, may_be_running)) = probes.next() => {
                    if !may_be_running && !self.links.contains_key(&node) {
                        awaited.remove(&node);
                    }
                }
                () = &mut too_long => break,
            }
        }
        if !self.has_had_a_leader {
            return (BrokerStart::Restart, events);
        }
        let claims = events.iter().filter_map(|event| match event {
            HubEvent::Session(session) => Some(session.attachment.record.claims(session.attachment.id)),
            _ => None,
        });
        (BrokerStart::Failover(claims.collect()), events)
    }

    /// The other nodes that had clients. A node that has just started asks all, since only they can tell it whether
    /// the cluster has run on meanwhile.
    async fn nodes_to_await(&self) -> HashSet<u64> {
        let mut nodes: HashSet<u64> = self.member.other_nodes().into_iter().collect();
        let replica = self.member.replica().clone();
        if self.has_had_a_leader
            && let Ok(with_clients) = blocking(move || SessionStore::entry_nodes(&replica)).await
        {
            nodes.retain(|node| with_clients.contains(node));
        }
        nodes
    }

    /// This can be cancelled, and called again.
    pub async fn next(&mut self) -> HubEvent {
        loop {
            let ForwardedClient { stream, client_info, entry_node } = tokio::select! {
                biased;
                Some(arrival) = self.arrivals.recv() => return match arrival {
                    Arrival::Session(session) => HubEvent::Session(session),
                    Arrival::AllAttached { node, has_had_a_leader } => HubEvent::AllAttached { node, has_had_a_leader },
                },
                Some(client) = self.incoming.recv() => client,
            };
            match postcard::from_bytes(&client_info) {
                Ok(ClientInfo::Http(peer)) => {
                    return HubEvent::Http(Box::new(ForwardedHttp { stream, peer, entry_node }));
                }
                Ok(ClientInfo::SessionLink { earlier, dial }) => self.take_stream(stream, earlier, dial, entry_node),
                Err(error) => tracing::warn!(%error, "another node describes a client in a form that is not known"),
            }
        }
    }

    /// Gives a stream to the link that it names as `earlier`, or else to a new one in the place of its node's last.
    fn take_stream(
        &mut self,
        mut stream: NodeStream,
        earlier: Option<(u64, u64)>,
        dial: DialNumber,
        entry_node: EntryNode,
    ) {
        let node = entry_node.number();
        if let Some(link) = self.links.get_mut(&node) {
            // The node has given this dial up. A new link for it would replace the live one, and end its sessions.
            if dial.is_before(link.last_dial) {
                return;
            }
            link.last_dial = dial;
            if let Some((_, counted)) = earlier.filter(|&(id, _)| id == link.id) {
                let Err(mpsc::error::SendError((unwanted, _))) = link.streams.send((stream, counted)) else { return };
                stream = unwanted;
            }
        }
        let id = crate::sys::random::number();
        let (sender, streams) = mpsc::unbounded_channel();
        sender.send((stream, 0)).ok();
        let task = LinkTask {
            id,
            streams,
            arrivals: self.arrival_sender.clone(),
            silence: self.member.silence_timeout(),
            failover_timeout: self.failover_timeout,
        };
        let task = AbortOnDropHandle::new(failure::spawn(Box::pin(task.run(entry_node))));
        self.links.insert(node, RemoteLink { id, last_dial: dial, streams: sender, _task: task });
    }
}

struct LinkTask {
    id: u64,
    streams: mpsc::UnboundedReceiver<(NodeStream, u64)>,
    arrivals: mpsc::UnboundedSender<Arrival>,
    silence: Duration,
    failover_timeout: Duration,
}

impl LinkTask {
    /// Carries one node's link until that node is lost, which releases its sessions.
    async fn run(mut self, entry_node: EntryNode) {
        let (mut carrier, to_entry) = Carrier::new();
        let link = HostedLink::new(entry_node.number(), to_entry, self.arrivals.clone());
        let carry = async {
            let mut next = self.streams.recv().await;
            while let Some((mut stream, counted)) = next {
                let use_stream = async {
                    stream.write_all(&[self.id, carrier.received()].map(u64::to_be_bytes).concat()).await.ok();
                    carrier.run(stream, counted, self.silence, &|message| link.receive(message)).await;
                    // A node that is only out of reach keeps its sessions for as long as Raft has not given up on it.
                    if !entry_node.has_stopped().await {
                        sleep(self.failover_timeout).await;
                    }
                };
                next = tokio::select! {
                    biased;
                    newer = self.streams.recv() => newer,
                    () = use_stream => None,
                };
            }
        };
        tokio::select! {
            () = carry => {}
            () = entry_node.lost() => {}
        }
    }
}
