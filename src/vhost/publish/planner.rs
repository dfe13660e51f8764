//! The first half of publishing: finding out, without changing anything, where a batch goes.

use super::intercept::Stage;
use super::plan::{COMMITTED, ExchangeCounts, Plan, Publication, PublishOptions};
use super::report::{ExchangeAction, ExchangeOutcome};
use crate::budget::{self, Budget};
use crate::ids::OwnerId;
use crate::message::Message;
use crate::time::Timestamp;
use crate::vhost::topology::walk::{RouteVisitor, WalkBuffers};
use crate::vhost::topology::{ExchangeNode, Topology};
use crate::vhost::{Result, Vhost, VhostError};

/// Where a plan ends.
#[derive(Clone, Copy)]
pub struct PlanLimits<'a> {
    /// For finding the queues.
    pub routing: &'a Budget,
    /// The steps that carrying it out may take.
    pub cost: u64,
    /// The first message is taken whatever that costs, since it cannot be split.
    pub first_is_free: bool,
}

/// Why a walk was given up.
pub enum PlanStop {
    /// It met an exchange that intercepts, without the interception lock.
    NeedsLock,
    Refused(Box<VhostError>),
}

/// Makes a plan, by walking the topology for each message as its [`RouteVisitor`].
pub struct Planner<'a> {
    pub vhost: &'a Vhost,
    pub topology: &'a Topology,
    pub plan: &'a mut Plan,
    pub now: Timestamp,
    /// Whether the interception lock is held.
    pub is_locked: bool,
    pub limits: PlanLimits<'a>,
    pub walk: MessageWalk,
}

/// One message's way through the exchanges.
#[derive(Default)]
pub struct MessageWalk {
    /// The message's index in the plan.
    pub index: u32,
    /// The exchange that it begins at.
    pub start: OwnerId,
    pub stage: Stage,
    pub internal: bool,
    /// It is not a publish, and so is never a duplicate.
    pub resent: bool,
    pub copies: u32,
    pub is_reply: bool,
    /// It met an exchange that intercepts.
    pub is_intercepted: bool,
    /// Such an exchange held it or dropped it.
    pub is_taken: bool,
    pub is_duplicate: bool,
    pub stop: Option<PlanStop>,
}

impl RouteVisitor for Planner<'_> {
    #[inline]
    fn reach_queue(&mut self, queue: OwnerId) {
        self.walk.copies += u32::from(self.plan.add(queue, self.walk.index));
    }

    fn reach_reply(&mut self, key: &str) {
        self.walk.is_reply = true;
        self.plan.replies.push((self.walk.index, key.to_owned()));
    }

    fn take_alternate(&mut self, node: &ExchangeNode) {
        if let (Some(alternates), Some(alternate)) = (&mut self.plan.alternates, &node.settings.alternate) {
            let action = ExchangeAction::Unmatched { alternate: alternate.clone() };
            alternates.push(ExchangeOutcome { name: node.exchange.name.clone(), action });
        }
    }

    fn pass_through(&mut self, node: &ExchangeNode, message: &Message) -> bool {
        if !self.is_locked {
            self.walk.stop = Some(PlanStop::NeedsLock);
            return false;
        }
        self.walk.is_intercepted = true;
        self.plan.interception.is_used = true;
        match self.intercept(node, message) {
            Ok(goes_on) => goes_on,
            // There is no publisher to tell about a bad header, and dropping the message would lose it.
            Err(error) if self.walk.internal => {
                tracing::warn!(
                    exchange = &*node.exchange.name,
                    error = &*crate::log::clip(&error.to_string()),
                    "routing a message at once"
                );
                true
            }
            Err(error) => {
                self.walk.stop = Some(PlanStop::Refused(error));
                false
            }
        }
    }
}

impl<'a> Planner<'a> {
    /// Returns how many messages the plan covers, and what stopped it at the next, if not its limits.
    #[inline]
    pub fn plan(mut self, batch: &mut [Publication], options: PublishOptions<'_>) -> (usize, Option<PlanStop>) {
        let mut buffers = std::mem::take(&mut self.plan.buffers);
        let mut count = 0;
        while count < batch.len() {
            let (name, end) = match options.exchange {
                Some(name) => (name, batch.len()),
                None => {
                    let name = batch[count].message.exchange();
                    let run = batch[count..].iter().take_while(|other| other.message.exchange() == name).count();
                    (str::from_utf8(name).unwrap_or_default(), count + run)
                }
            };
            count = match self.start_at(name, options) {
                Ok(Some(start)) => self.plan_run(start, &mut batch[..end], count, options, &mut buffers),
                Ok(None) => end,
                Err(error) => {
                    self.walk.stop = Some(PlanStop::Refused(error));
                    count
                }
            };
            if count < end {
                break;
            }
        }
        self.plan.buffers = buffers;
        self.plan.resolve_queues(self.topology);
        (count, self.walk.stop)
    }

    #[inline]
    fn start_at(&self, name: &str, options: PublishOptions<'_>) -> Result<Option<&'a ExchangeNode>> {
        if options.any_exchange {
            return Ok(self.topology.exchange(name));
        }
        self.vhost.publishable(self.topology, name).map(Some)
    }

    /// Plans the messages from `first` on, and returns the index of the first that it leaves out.
    #[inline]
    fn plan_run(
        &mut self,
        start: &ExchangeNode,
        batch: &mut [Publication],
        first: usize,
        options: PublishOptions<'_>,
        buffers: &mut WalkBuffers,
    ) -> usize {
        let copies_before = self.plan.copies;
        // Where keys have differed several times running, they are likely to go on differing.
        let mut tries = 4;
        let goes_by_key = !start.settings.intercepts && start.router.goes_by_key_alone();
        let mut index = first;
        while let Some(publication) = batch.get_mut(index) {
            let committed = self.plan.committed.len();
            let went_no_further = self.follow(start, publication, index as u32, options, buffers);
            if self.walk.is_intercepted {
                self.follow_committed(buffers);
                self.plan.committed_by.resize(self.plan.committed.len(), index as u32);
            }
            let fits = self.plan.cost() <= self.limits.cost || (index == 0 && self.limits.first_is_free);
            if self.walk.stop.is_some() || !fits || !self.limits.routing.spend(1) {
                self.plan.withdraw(index as u32, committed);
                publication.routed = false;
                publication.durable = false;
                break;
            }
            if self.is_locked {
                self.plan.interception.keep();
            }
            index += 1;
            if goes_by_key && tries > 0 && went_no_further && !self.walk.is_reply && !self.is_locked {
                let count = self.repeat_route(start, &mut batch[index - 1..], index as u32);
                tries = if count > 0 { 4 } else { tries - 1 };
                index += count;
            }
        }
        // A message that the exchange has held was counted when it was first published.
        let published = if options.stage == Stage::default() { (index - first) as u64 } else { 0 };
        let copies = self.plan.copies - copies_before;
        self.plan.exchange_counts.push(ExchangeCounts { exchange: start.exchange.clone(), published, copies });
        index
    }

    /// The first of `batch` has just been planned. This plans those after it that have its key, and so go where it
    /// went, and returns how many. `next` is the index of the second.
    #[inline]
    fn repeat_route(&mut self, start: &ExchangeNode, batch: &mut [Publication], next: u32) -> usize {
        let [planned, others @ ..] = batch else { return 0 };
        let (key, uses_key) = (planned.message.routing_key(), start.router.uses_key());
        if !planned.message.is_unmarked() {
            return 0;
        }
        let copies = self.walk.copies;
        let affordable = self.limits.cost.saturating_sub(self.plan.cost()) / (u64::from(copies) * budget::COPY).max(1);
        let mut count = 0;
        for other in others.iter_mut().take(affordable.min(self.limits.routing.left()) as usize) {
            if !other.message.is_unmarked() || uses_key && other.message.routing_key() != key {
                break;
            }
            other.copies = copies;
            count += 1;
        }
        self.limits.routing.spend(count.into());
        self.plan.repeat_last(next..next + count);
        count as usize
    }

    /// Walks the topology for one message. Returns whether that led to no exchange but the first.
    #[inline(always)]
    fn follow(
        &mut self,
        start: &ExchangeNode,
        publication: &mut Publication,
        index: u32,
        PublishOptions { stage, internal, .. }: PublishOptions<'_>,
        buffers: &mut WalkBuffers,
    ) -> bool {
        self.plan.reached.clear();
        let resent = publication.admission.resent;
        self.walk = MessageWalk { index, start: start.exchange.id, stage, internal, resent, ..MessageWalk::default() };
        let topology = self.topology;
        let routing = self.limits.routing;
        let went_no_further = topology.walk(start, &publication.message, buffers, routing, self);
        publication.copies = self.walk.copies;
        self.plan.copies += u64::from(self.walk.copies);
        if self.walk.is_intercepted {
            publication.routed = self.walk.is_taken;
            publication.is_duplicate = self.walk.is_duplicate;
            // A repeated prepare or commit changes nothing, but its confirm has to wait until the first is synced.
            publication.durable = true;
            let went_somewhere = self.walk.is_taken || self.walk.is_reply || self.walk.copies > 0;
            publication.admission.after_commit |= self.plan.interception.conclude_keys(went_somewhere);
        }
        went_no_further
    }

    /// Follows the half messages that the last message commits, so that they keep its place in the order.
    #[inline(never)]
    fn follow_committed(&mut self, buffers: &mut WalkBuffers) {
        while self.walk.stop.is_none()
            && let Some((exchange, message)) = self.plan.interception.commits.pop()
        {
            let mut publication = Publication::released(message);
            if let Some(start) = self.topology.exchanges.get(&exchange) {
                let options =
                    PublishOptions { stage: Stage::Deduplication, internal: true, ..PublishOptions::default() };
                self.follow(start, &mut publication, COMMITTED | self.plan.committed.len() as u32, options, buffers);
            }
            self.plan.committed.push(publication);
        }
    }
}
