//! Where dead letters would go, and whether there would be room for them. Nothing changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::declare::QueueDeclaration;
use super::forecast::ReadAllowance;
use super::hosted::HostedQueue;
use crate::arguments::{ArgumentTarget, Overflow};
use crate::exchange::ExchangeType;
use crate::message::{Lineage, Message, Properties};
use crate::queue::dead_letter::{DeadLetterTarget, Reason, record_death, would_cycle};
use crate::queue::{Settings, Tally};
use crate::resource::ResourceKind;
use crate::sys::blocking::in_place;
use crate::time::Millis;
use crate::vhost::{Binding, Endpoint, ExchangeDeclaration, PolicySet, Result, Vhost};

/// What one step of explaining a route takes from a [`ReadAllowance`].
const ROUTE_STEP_BYTES: u64 = 512;
/// How many of the messages that leave a queue are read. They stand for the rest.
const MAX_SAMPLES: u64 = 200;
/// Through how many full queues dead letters are followed.
const MAX_HOPS: usize = 8;

/// Where messages that leave a queue go.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// The queue has no dead-letter exchange.
    Lost,
    /// They are lost, because the dead-letter exchange of this name does not exist.
    ExchangeMissing(Box<str>),
    /// They are lost, because this dead-letter exchange routes them to no other queue.
    Unrouted(Box<str>),
    /// They reach this queue, which then drops or refuses as many.
    NoRoom(Arc<str>),
    /// These are older messages of this queue. It drops them for copies of dead letters that another queue keeps.
    Displaced(Arc<str>),
    /// They go to this exchange, and their route from there is not known.
    Unknown(Box<str>),
    /// No queue takes them, so `at-least-once` keeps them.
    Kept,
    DeadLettered(Arc<str>),
}

impl Fate {
    pub fn is_loss(&self) -> bool {
        !matches!(self, Self::Unknown(_) | Self::Kept | Self::DeadLettered(_))
    }
}

pub struct Fates {
    pub counts: Vec<(Fate, u64)>,
    pub is_estimate: bool,
}

/// What an import adds to a virtual host together with its policies.
#[derive(Clone, Copy)]
pub struct Additions<'a> {
    pub exchanges: &'a BTreeMap<Arc<str>, ExchangeDeclaration>,
    pub queues: &'a BTreeMap<Arc<str>, QueueDeclaration>,
    pub bindings: &'a [Binding],
}

/// A queue that gets dead letters, as the operation would leave it.
struct DeadLetterQueue {
    settings: Settings,
    room: Tally,
    expires_arrivals: bool,
    /// How many of its own messages have not been displaced.
    older: u64,
}

/// Forecasts one operation in one virtual host. Dead letters from all of its queues share the room of their targets.
pub struct Forecaster<'a> {
    pub(super) vhost: &'a Vhost,
    pub(super) allowance: &'a mut ReadAllowance,
    /// The policies after the operation.
    policies: Arc<PolicySet>,
    additions: Option<Additions<'a>>,
    /// `None` for a queue that would not exist.
    targets: BTreeMap<Arc<str>, Option<DeadLetterQueue>>,
    has_met_byte_limit: bool,
}

/// Dead letters of one size that take one route.
#[derive(Clone, Copy)]
struct DeadLetterBatch<'a> {
    sample: &'a Message,
    /// The sample is one of them, rather than made up.
    is_real: bool,
    messages: Tally,
    hops: usize,
}

fn losses(fates: &[(Fate, u64)]) -> u64 {
    fates.iter().filter(|(fate, _)| fate.is_loss()).map(|(_, count)| count).sum()
}

impl<'a> Forecaster<'a> {
    pub fn new(vhost: &'a Vhost, allowance: &'a mut ReadAllowance) -> Self {
        let policies = vhost.policies_after(&[]);
        Self { vhost, allowance, policies, additions: None, targets: BTreeMap::new(), has_met_byte_limit: false }
    }

    pub fn after(self, policies: Arc<PolicySet>, additions: Option<Additions<'a>>) -> Self {
        Self { policies, additions, ..self }
    }

    /// Says that the operation deletes this queue.
    pub fn delete(&mut self, queue: &HostedQueue) {
        self.targets.insert(queue.name.clone(), None);
    }

    /// Where `messages` would go if they died in `queue`. `are_first` says that they are its first ready ones.
    pub async fn fates(
        &mut self,
        queue: &Arc<HostedQueue>,
        settings: &Settings,
        reason: Reason,
        messages: Tally,
        are_first: bool,
    ) -> Result<Fates> {
        let Some(target) = &settings.dead_letter else {
            return Ok(Fates { counts: vec![(Fate::Lost, messages.count)], is_estimate: false });
        };
        let mut samples = Vec::new();
        if are_first && !self.allowance.is_spent() {
            let first = self.vhost.peek(queue, None, 0, messages.count.min(MAX_SAMPLES) as usize).await?;
            samples.extend(first.into_iter().map(|browsed| browsed.message));
            self.allowance.spend(samples.iter().map(|message| message.bytes().len() as u64).sum());
        }
        let made_up = Message::new(b"", queue.name.as_bytes(), Properties::default(), b"");
        let (count, read) = (messages.count, samples.len() as u64);
        let mut batches = Vec::new();
        for (index, sample) in (0..).zip(&samples) {
            let count = count * (index + 1) / read - count * index / read;
            let messages = Tally { count, bytes: count * sample.body().len() as u64 };
            batches.push(DeadLetterBatch { sample, is_real: true, messages, hops: 0 });
        }
        if batches.is_empty() {
            batches.push(DeadLetterBatch { sample: &made_up, is_real: false, messages, hops: 0 });
        }
        self.has_met_byte_limit = false;
        let mut counts = BTreeMap::new();
        in_place(|| {
            for batch in batches {
                for (fate, count) in self.follow(&queue.name, settings, reason, batch) {
                    *counts.entry(fate).or_default() += count;
                }
            }
        });
        let sizes_differ = samples.windows(2).any(|pair| pair[0].body().len() != pair[1].body().len());
        let may_differ = !self.has_one_route(target) || self.has_met_byte_limit && sizes_differ;
        let counts = counts.into_iter().filter(|(_, count)| *count > 0).collect();
        Ok(Fates { counts, is_estimate: (1..count).contains(&read) && may_differ })
    }

    fn follow(
        &mut self,
        queue: &str,
        settings: &Settings,
        reason: Reason,
        batch: DeadLetterBatch<'_>,
    ) -> Vec<(Fate, u64)> {
        let all = |fate| vec![(fate, batch.messages.count)];
        let Some(target) = &settings.dead_letter else { return all(Fate::Lost) };
        let unless_kept = |fate| all(if target.at_least_once { Fate::Kept } else { fate });
        let exchange = target.exchange.clone();
        if self.exchange_type(&exchange).is_none() {
            return unless_kept(Fate::ExchangeMissing(exchange));
        }
        let now = self.vhost.services.clock.wall_time();
        let dead_letter = record_death(batch.sample, queue, reason, target, now, Lineage::new());
        let Some(queues) = self.route(target, &dead_letter, batch.is_real).filter(|_| batch.hops < MAX_HOPS) else {
            return all(Fate::Unknown(exchange));
        };
        let batch = DeadLetterBatch { sample: &dead_letter, hops: batch.hops + 1, ..batch };
        let mut outcomes = Vec::new();
        for name in queues.into_iter().filter(|name| !would_cycle(&dead_letter, name)) {
            outcomes.extend(self.offer(&name, batch, target.at_least_once).map(|fates| (name, fates)));
        }
        let Some(best) = (0..outcomes.len()).min_by_key(|index| losses(&outcomes[*index].1)) else {
            return unless_kept(Fate::Unrouted(exchange));
        };
        let (_, mut fates) = outcomes.swap_remove(best);
        for (name, others) in outcomes {
            if let Some(queue) = self.target(&name).filter(|queue| queue.settings.overflow == Overflow::DropHead) {
                let displaced = losses(&others).min(queue.older);
                queue.older -= displaced;
                fates.push((Fate::Displaced(name), displaced));
            }
        }
        fates
    }

    /// `None` if there would be no such queue. `is_retried` says whether the sender keeps what is refused.
    fn offer(&mut self, name: &Arc<str>, batch: DeadLetterBatch<'_>, is_retried: bool) -> Option<Vec<(Fate, u64)>> {
        let queue = self.target(name)?;
        let taken = batch.messages.part(if queue.expires_arrivals { 0 } else { batch.messages.fitting(queue.room) });
        queue.room = queue.room.minus(taken);
        let (settings, expires) = (queue.settings.clone(), queue.expires_arrivals);
        self.has_met_byte_limit |= settings.max_bytes.is_some();
        let rest = batch.messages.minus(taken);
        let mut fates = vec![(Fate::DeadLettered(name.clone()), taken.count)];
        match settings.overflow {
            _ if rest.count == 0 => {}
            Overflow::RejectPublish | Overflow::RejectPublishDlx if is_retried && !expires => {
                fates.push((Fate::Kept, rest.count))
            }
            Overflow::RejectPublish if !expires => fates.push((Fate::NoRoom(name.clone()), rest.count)),
            _ => {
                let onward =
                    self.follow(name, &settings, Reason::MaxLength, DeadLetterBatch { messages: rest, ..batch });
                fates.extend(onward.into_iter().map(|(fate, count)| match fate {
                    Fate::Lost | Fate::ExchangeMissing(_) | Fate::Unrouted(_) => (Fate::NoRoom(name.clone()), count),
                    fate => (fate, count),
                }));
            }
        }
        Some(fates)
    }

    fn target(&mut self, name: &Arc<str>) -> Option<&mut DeadLetterQueue> {
        if !self.targets.contains_key(name) {
            self.targets.insert(name.clone(), self.look_up(name));
        }
        self.targets.get_mut(name)?.as_mut()
    }

    fn look_up(&self, name: &str) -> Option<DeadLetterQueue> {
        let definition = |kind| self.policies.applied_to(ArgumentTarget::Queue(kind), name).definition();
        let (settings, present, expires_arrivals) = if let Ok(queue) = self.vhost.queue(name) {
            let settings = Settings::new(queue.kind(), queue.arguments().view(), definition(queue.kind()).view());
            let (present, expires) = queue.inspect(|queue| {
                (queue.ready.plus(queue.delayed).plus(queue.unsent()), queue.expires_arrivals(&settings))
            });
            (settings, present, expires)
        } else {
            let declaration = self.additions?.queues.get(name)?;
            let what = self.vhost.resource(ResourceKind::Queue, name);
            let kind = declaration.queue_type(self.vhost.profile().default_queue_type, &what).ok()?;
            let settings = Settings::new(kind, declaration.arguments.view(), definition(kind).view());
            let expires = settings.message_ttl == Some(Millis::ZERO);
            (settings, Tally::default(), expires)
        };
        let room = settings.room_beside(present);
        Some(DeadLetterQueue {
            room,
            expires_arrivals,
            older: present.count.min(settings.max_length.unwrap_or(u64::MAX)),
            settings,
        })
    }

    fn exchange_type(&self, name: &str) -> Option<ExchangeType> {
        let added =
            || self.additions?.exchanges.get(name)?.routing(&self.vhost.resource(ResourceKind::Exchange, name)).ok();
        self.vhost.exchange(name).ok().map(|exchange| exchange.routing).or_else(added)
    }

    /// Whether the exchange sends every dead letter the same way.
    fn has_one_route(&self, target: &DeadLetterTarget) -> bool {
        match self.exchange_type(&target.exchange) {
            None | Some(ExchangeType::Fanout) => true,
            Some(ExchangeType::Direct | ExchangeType::Topic) => target.routing_key.is_some(),
            Some(_) => false,
        }
    }

    /// The queues that a dead letter would reach, if that can be known.
    fn route(&mut self, target: &DeadLetterTarget, dead_letter: &Message, is_real: bool) -> Option<BTreeSet<Arc<str>>> {
        if self.allowance.is_spent() || !(is_real || self.has_one_route(target)) {
            return None;
        }
        let mut queues = BTreeSet::new();
        if self.vhost.exchange(&target.exchange).is_ok() {
            let route = self.vhost.explain(dead_letter).ok()?;
            self.allowance.spend((route.steps.len() as u64 + 1) * ROUTE_STEP_BYTES);
            queues = route.queues;
        }
        let Some(additions) = self.additions else { return Some(queues) };
        self.allowance.spend(additions.bindings.len() as u64);
        let (key, kind) = (dead_letter.routing_key(), self.exchange_type(&target.exchange)?);
        if target.exchange.is_empty() {
            queues.insert(String::from_utf8_lossy(key).into());
        }
        for binding in additions.bindings.iter().filter(|binding| *binding.source == *target.exchange) {
            let matches = match kind {
                ExchangeType::Fanout => true,
                ExchangeType::Direct => *binding.key == *key,
                ExchangeType::Topic if *binding.key == *key || *binding.key == *b"#" => true,
                _ => return None,
            };
            match &binding.destination {
                _ if !matches => {}
                Endpoint::Queue(name) if binding.arguments.view().iter().next().is_none() => {
                    queues.insert(name.clone());
                }
                _ => return None,
            }
        }
        Some(queues)
    }
}
