//! Publishing a batch: route every message under one read lock, then visit each queue once.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;

use super::intercept::Stage;
use super::topology::{ExchangeNode, Topology, Trail, Traveller};
use super::{Change, HostedExchange, HostedQueue, Result, Vhost};
use crate::codec::{ProtocolError, ReplyCode};
use crate::message::Message;
use crate::queue::{Admission, Admitted, dead_letter};
use crate::store::OwnerId;

/// A message being published, and what became of it.
#[derive(Debug, Default)]
pub struct Publication {
    /// It is left here only if it was not routed.
    pub message: Message,
    pub mandatory: bool,
    /// A queue took it or refused it, or an exchange held or dropped it.
    pub routed: bool,
    pub refused: bool,
    /// Its confirm waits for the change's ticket.
    pub durable: bool,
    /// How many queues have yet to take it. The last gets the message itself, the others a reference.
    copies: u32,
}

impl Publication {
    #[inline]
    pub fn new(message: Message, mandatory: bool) -> Self {
        Self { message, mandatory, ..Self::default() }
    }
}

/// How a batch enters the virtual host.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Entrance {
    pub admission: Admission,
    /// Where in its first exchange it begins.
    pub stage: Stage,
    /// The broker is sending it on, so there is no publisher to refuse it to.
    pub internal: bool,
    pub dead_letter: bool,
}

/// A batch's messages, sorted by queue.
#[derive(Default)]
pub(super) struct Sorter {
    /// A queue and the indexes of its messages. Those past `used` keep their capacity for later.
    parcels: Vec<(OwnerId, Vec<u32>)>,
    used: usize,
    by_queue: HashMap<OwnerId, usize>,
    last: usize,
    queues: Vec<Option<Arc<HostedQueue>>>,
    pub trail: Trail,
    pub replies: Vec<(u32, String)>,
    /// Which messages of the last batch were refused by which queue.
    pub refusals: Vec<(u32, OwnerId)>,
}

impl Sorter {
    /// The most parcels whose buffers are kept between batches.
    const SPARE_PARCELS: usize = 1024;

    fn clear(&mut self) {
        self.parcels.truncate(Self::SPARE_PARCELS);
        self.parcels.iter_mut().take(self.used).for_each(|(_, indexes)| indexes.clear());
        self.by_queue.clear();
        self.by_queue.shrink_to(Self::SPARE_PARCELS.min(self.used * 4));
        self.replies.clear();
        self.used = 0;
    }

    /// Returns whether the message was not yet going to that queue.
    #[inline]
    pub fn add(&mut self, queue: OwnerId, index: u32) -> bool {
        if self.last >= self.used || self.parcels[self.last].0 != queue {
            self.last = *self.by_queue.entry(queue).or_insert(self.used);
            if self.last == self.used {
                self.used += 1;
                if self.parcels.len() < self.used {
                    self.parcels.push(Default::default());
                }
                self.parcels[self.last].0 = queue;
            }
        }
        let indexes = &mut self.parcels[self.last].1;
        let new = indexes.last() != Some(&index);
        if new {
            indexes.push(index);
        }
        new
    }

    pub fn add_for(&mut self, publication: &mut Publication, queue: OwnerId, index: u32) {
        publication.copies += u32::from(self.add(queue, index));
    }

    /// Looks the queues up, so that the topology can be let go.
    pub fn address(&mut self, topology: &Topology) {
        let parcels = self.parcels[..self.used].iter();
        self.queues.extend(parcels.map(|(id, _)| topology.queues.get(id).map(|node| node.queue.clone())));
    }
}

/// The traveller of the plain path, which gives up at an exchange that intercepts.
struct Plain<'a> {
    sorter: &'a mut Sorter,
    index: u32,
    copies: u32,
    intercepted: bool,
}

impl Traveller for Plain<'_> {
    #[inline]
    fn reach_queue(&mut self, queue: OwnerId) {
        self.copies += u32::from(self.sorter.add(queue, self.index));
    }

    fn reach_reply(&mut self, key: &str) {
        self.sorter.replies.push((self.index, key.to_owned()));
    }

    fn pass_through(&mut self, _: &ExchangeNode, _: &Message) -> bool {
        self.intercepted = true;
        false
    }
}

/// Sorts a batch, unless an exchange on its way intercepts.
fn sort_plainly(topology: &Topology, start: &ExchangeNode, batch: &mut [Publication], sorter: &mut Sorter) -> bool {
    let mut trail = std::mem::take(&mut sorter.trail);
    let mut plain = Plain { sorter, index: 0, copies: 0, intercepted: false };
    for publication in batch.iter_mut() {
        topology.walk(start, &publication.message, &mut trail, &mut plain);
        if plain.intercepted {
            break;
        }
        publication.copies = std::mem::take(&mut plain.copies);
        plain.index += 1;
    }
    plain.sorter.trail = trail;
    if plain.intercepted {
        batch.iter_mut().for_each(|publication| publication.copies = 0);
        plain.sorter.clear();
    }
    !plain.intercepted
}

impl Vhost {
    /// The exchange that a client's publish names.
    pub(super) fn publishable<'t>(&self, topology: &'t Topology, name: &str) -> Result<&'t ExchangeNode> {
        match topology.exchange(name) {
            None => Err(self.not_found("exchange", name)),
            Some(node) if node.exchange.internal => Err(ReplyCode::AccessRefused
                .because(format!("cannot publish to internal {}", self.describe("exchange", name)))),
            Some(node) => Ok(node),
        }
    }

    /// Fails as publishing to the exchange `name` would.
    pub fn check_publishable(&self, name: &str) -> Result<()> {
        self.publishable(&self.topology.read(), name).map(drop)
    }
}

impl Change<'_> {
    /// Publishes a client's messages to one exchange. After an error, some at the start may have gone in.
    #[inline]
    pub fn publish(&mut self, exchange: &str, batch: &mut [Publication]) -> Result<()> {
        self.enter_through(exchange, batch, Entrance::default())
    }

    /// Publishes messages of the broker's own, to an exchange that may be internal or missing.
    pub fn publish_internally(&mut self, exchange: &str, batch: &mut [Publication]) {
        self.send_on(exchange, batch, Entrance::default());
    }

    pub(super) fn send_on(&mut self, exchange: &str, batch: &mut [Publication], entrance: Entrance) {
        if let Err(error) = self.enter_through(exchange, batch, Entrance { internal: true, ..entrance }) {
            tracing::debug!(error = error.text, "the broker's own message has no route");
        }
    }

    /// Publishes a transaction's messages, or none of them if any would be refused.
    pub fn publish_atomically(&mut self, batch: &mut [Publication]) -> Result<()> {
        self.enter();
        let mut loads: HashMap<OwnerId, (Arc<HostedQueue>, u64, u64)> = HashMap::default();
        for publication in &*batch {
            for queue in self.vhost.foresee(&publication.message)? {
                let (_, count, bytes) = loads.entry(queue.id).or_insert((queue, 0, 0));
                (*count, *bytes) = (*count + 1, *bytes + publication.message.body().len() as u64);
            }
        }
        for (queue, count, bytes) in loads.into_values() {
            if self.with(&queue, |queue, turn| queue.has_room(count, bytes, turn)) == Some(false) {
                let full = self.vhost.describe_queue(&queue);
                return Err(ProtocolError::precondition(format!(
                    "partial tx completion: {full} is full, so nothing was committed"
                )));
            }
        }
        let admission = Admission { after_commit: true, reserved: true, moved: false };
        for run in batch.chunk_by_mut(|one, next| one.message.exchange() == next.message.exchange()) {
            let exchange = String::from_utf8_lossy(run[0].message.exchange()).into_owned();
            self.send_on(&exchange, run, Entrance { admission, ..Entrance::default() });
        }
        Ok(())
    }

    fn enter_through(&mut self, name: &str, batch: &mut [Publication], entrance: Entrance) -> Result<()> {
        let vhost = self.vhost;
        let topology = vhost.topology.read();
        let start = match entrance.internal {
            true => topology.exchange(name).ok_or_else(|| vhost.not_found("exchange", name))?,
            false => vhost.publishable(&topology, name)?,
        };
        let (exchange, sorter) = (start.exchange.clone(), &mut self.workspace().sorter);
        sorter.refusals.clear();
        if entrance.stage == Stage::default() {
            exchange.published_in.fetch_add(batch.len() as u64, Relaxed);
        }
        if sort_plainly(&topology, start, batch, sorter) {
            sorter.address(&topology);
            drop(topology);
            self.hand_out(&exchange, batch, entrance);
            Ok(())
        } else {
            drop(topology);
            self.publish_intercepted(&exchange, batch, entrance)
        }
    }

    /// Gives each queue its share of a sorted batch.
    pub(super) fn hand_out(&mut self, exchange: &HostedExchange, batch: &mut [Publication], entrance: Entrance) {
        let mut sorter = std::mem::take(&mut self.workspace().sorter);
        for (index, address) in &sorter.replies {
            let publication = &mut batch[*index as usize];
            publication.routed |= self.vhost.replies.send(address, &publication.message);
        }
        let (mut copies, mut duplicates) = (0, false);
        for ((id, indexes), queue) in sorter.parcels.iter().zip(sorter.queues.drain(..)) {
            let Some(hosted) = queue else { continue };
            let wants_pause = self.with(&hosted, |queue, turn| {
                for &index in indexes {
                    let publication = &mut batch[index as usize];
                    publication.routed = true;
                    publication.copies -= 1;
                    if entrance.dead_letter && dead_letter::would_cycle(&publication.message, &hosted.name) {
                        continue;
                    }
                    let message = if publication.copies == 0 {
                        std::mem::take(&mut publication.message)
                    } else {
                        publication.message.clone()
                    };
                    match queue.enqueue(message, entrance.admission, turn) {
                        Admitted::Kept => {}
                        Admitted::Journaled => publication.durable = true,
                        Admitted::Duplicate => (publication.durable, duplicates) = (true, true),
                        Admitted::Refused => {
                            publication.refused = true;
                            sorter.refusals.push((index, *id));
                        }
                    }
                }
                queue.wants_pause()
            });
            self.outruns_consumers |= wants_pause == Some(true);
            copies += indexes.len();
        }
        if duplicates {
            self.recorded(self.vhost.services.store.latest());
        }
        self.copies += copies;
        exchange.published_out.fetch_add(copies as u64, Relaxed);
        sorter.clear();
        self.workspace().sorter = sorter;
    }
}
