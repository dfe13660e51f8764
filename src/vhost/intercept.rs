//! The path of messages through exchanges that may hold or drop them.
//!
//! In such an exchange a message passes three stages before it is routed: half messages, then
//! deduplication, then scheduling. A message that was held enters again after the stage that held it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;

use super::half::{self, Verb};
use super::hosted_exchange::ExchangeSettings;
use super::publish::Entrance;
use super::topology::{ExchangeNode, Trail, Traveller};
use super::{Change, HostedExchange, HostedQueue, Publication, Result, Services, Vhost, scheduled};
use crate::message::{Message, Millis};
use crate::queue::Admission;
use crate::store::{Ops, OwnerId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    #[default]
    Half,
    Deduplication,
    Routing,
}

/// A deduplication key, to be remembered unless its message is refused.
struct NewKey {
    exchange: Arc<HostedExchange>,
    settings: Arc<ExchangeSettings>,
    digest: u128,
    index: usize,
    stored: bool,
}

struct Interceptor<'a> {
    services: &'a Services,
    now: Millis,
    start: OwnerId,
    entrance: Entrance,
    journal: Ops,
    new_keys: Vec<NewKey>,
    /// How many of the new keys each exchange has.
    coming: HashMap<OwnerId, usize>,
    /// Each new key's number among those of its exchange, and the index of its message.
    in_batch: HashMap<(OwnerId, u128), (usize, usize)>,
    /// Duplicates within the batch, with their originals, whose fate they share.
    twins: Vec<(usize, usize)>,
    committed: Vec<(Arc<HostedExchange>, Message)>,
    // The rest is about the current message.
    index: usize,
    queues: Vec<OwnerId>,
    replies: Vec<String>,
    taken: bool,
    result: Result<()>,
}

impl Traveller for Interceptor<'_> {
    fn reach_queue(&mut self, queue: OwnerId) {
        self.queues.push(queue);
    }

    fn reach_reply(&mut self, key: &str) {
        self.replies.push(key.to_owned());
    }

    fn pass_through(&mut self, node: &ExchangeNode, message: &Message) -> bool {
        self.intercept(node, message).unwrap_or_else(|error| {
            if self.entrance.internal {
                tracing::warn!(exchange = &*node.exchange.name, error = error.text, "routing a message at once");
            } else {
                self.result = Err(error);
            }
            self.entrance.internal
        })
    }
}

impl Interceptor<'_> {
    /// Returns whether the message goes on.
    fn intercept(&mut self, node: &ExchangeNode, message: &Message) -> Result<bool> {
        let (exchange, settings) = (&node.exchange, &node.settings);
        let stage = if exchange.id == self.start { self.entrance.stage } else { Stage::default() };
        if stage == Stage::Routing {
            return Ok(true);
        }
        let due = if settings.delays { scheduled::due(message, self.now)? } else { None };
        if let Some(check_back) = settings.check_back.as_ref().filter(|_| stage == Stage::Half)
            && let Some((verb, id)) = half::instruction(message)?
        {
            match verb {
                Verb::Prepare => {
                    exchange.prepare(self.services, id, message, self.now.saturating_add(check_back.timeout))?
                }
                Verb::Decide(decision) => match exchange.take_half(self.services, id)? {
                    Some(held) => {
                        self.committed.extend(decision.apply(&held).map(|message| (exchange.clone(), message)))
                    }
                    None => return Ok(false),
                },
            }
            self.taken = true;
            return Ok(false);
        }
        if self.is_duplicate(node, message) {
            exchange.duplicates.fetch_add(1, Relaxed);
        } else if let Some(due) = due {
            exchange.schedule(self.services, due, message);
        } else {
            return Ok(true);
        }
        self.taken = true;
        Ok(false)
    }

    fn is_duplicate(&mut self, node: &ExchangeNode, message: &Message) -> bool {
        let Some((rule, digest)) = node.settings.dedup.as_ref().and_then(|rule| Some((rule, rule.key_of(message)?)))
        else {
            return false;
        };
        // The keys of this batch count as if they were in the window already.
        let (exchange, coming) = (&node.exchange, self.coming.get(&node.exchange.id).copied().unwrap_or(0));
        let known = exchange.with_holdings(self.services, |held| {
            held.keys.has_seen(digest, rule, self.now, &mut self.journal)
                && !held.keys.would_forget(digest, rule, coming)
        });
        if known == Some(true) {
            return true;
        }
        let recent = |(number, _): &(usize, usize)| rule.size.is_none_or(|size| (coming - number) as u64 <= size);
        if let Some((_, original)) = self.in_batch.get(&(exchange.id, digest)).copied().filter(recent) {
            self.twins.push((self.index, original));
            return true;
        }
        let stored = exchange.durable && message.properties().is_persistent() && self.services.is_durable();
        let (exchange, settings) = (exchange.clone(), node.settings.clone());
        self.new_keys.push(NewKey { exchange, settings, digest, index: self.index, stored });
        false
    }

    /// Keeps the current message's keys, those from `first` on, unless it went nowhere or has a wrong header.
    fn conclude_keys(&mut self, first: usize) {
        if self.result.is_err() || !self.taken && self.queues.is_empty() && self.replies.is_empty() {
            self.new_keys.truncate(first);
        }
        for key in &self.new_keys[first..] {
            let coming = self.coming.entry(key.exchange.id).or_default();
            self.in_batch.insert((key.exchange.id, key.digest), (*coming, key.index));
            *coming += 1;
        }
    }
}

impl Change<'_> {
    pub(super) fn publish_intercepted(
        &mut self,
        exchange: &Arc<HostedExchange>,
        batch: &mut [Publication],
        entrance: Entrance,
    ) -> Result<()> {
        // What a run commits is routed at its end, so a run ends before an ordinary message could overtake that.
        // Dead letters stay in one run, since their refusals are noted by index.
        let mut runs = batch.chunk_by_mut(|one, next| {
            entrance.dead_letter || !half::is_instruction(&one.message) || half::is_instruction(&next.message)
        });
        runs.try_for_each(|run| self.publish_run(exchange, run, entrance))
    }

    fn publish_run(
        &mut self,
        exchange: &Arc<HostedExchange>,
        batch: &mut [Publication],
        mut entrance: Entrance,
    ) -> Result<()> {
        let (vhost, services) = (self.vhost, &*self.vhost.services);
        self.enter();
        let interception = vhost.interception.lock();
        let topology = vhost.topology.read();
        let start = topology.exchanges.get(&exchange.id).ok_or_else(|| vhost.not_found("exchange", &exchange.name))?;
        let mut walker = Interceptor {
            services,
            now: self.now,
            start: exchange.id,
            entrance,
            journal: Ops::default(),
            new_keys: Vec::new(),
            coming: HashMap::default(),
            in_batch: HashMap::default(),
            twins: Vec::new(),
            committed: Vec::new(),
            index: 0,
            queues: Vec::new(),
            replies: Vec::new(),
            taken: false,
            result: Ok(()),
        };
        let sorter = &mut self.workspace().sorter;
        for publication in batch.iter_mut() {
            let first_key = walker.new_keys.len();
            topology.walk(start, &publication.message, &mut sorter.trail, &mut walker);
            walker.conclude_keys(first_key);
            if walker.result.is_err() {
                break;
            }
            walker.queues.drain(..).for_each(|queue| sorter.add_for(publication, queue, walker.index as u32));
            sorter.replies.extend(walker.replies.drain(..).map(|address| (walker.index as u32, address)));
            // Even an instruction that finds nothing to do may follow one that is not yet synced.
            (publication.routed, publication.durable) = (std::mem::take(&mut walker.taken), true);
            walker.index += 1;
        }
        sorter.address(&topology);
        drop(topology);

        entrance.admission.after_commit |= !walker.new_keys.is_empty();
        self.hand_out(exchange, batch, entrance);
        for NewKey { exchange, settings, digest, index, stored } in walker.new_keys {
            if let Some(rule) = settings.dedup.as_ref().filter(|_| !batch[index].refused) {
                exchange.with_holdings(services, |held| {
                    held.keys.remember(digest, rule, self.now, stored, &mut walker.journal)
                });
            }
        }
        walker.twins.into_iter().for_each(|(twin, original)| batch[twin].refused |= batch[original].refused);
        if !walker.journal.is_empty() {
            services.store.record(&mut walker.journal);
        }
        drop(interception);

        for (exchange, message) in walker.committed {
            self.release(&exchange, vec![message], Stage::Deduplication);
        }
        self.recorded(services.store.latest());
        walker.result
    }

    /// Routes messages that an exchange has held. They were confirmed, so no length limit may lose them.
    pub(super) fn release(&mut self, exchange: &HostedExchange, messages: Vec<Message>, stage: Stage) {
        let mut batch: Vec<_> = messages.into_iter().map(|message| Publication::new(message, false)).collect();
        let admission = Admission { after_commit: true, reserved: true, moved: false };
        self.send_on(&exchange.name, &mut batch, Entrance { admission, stage, ..Entrance::default() });
    }
}

/// A walk that changes nothing.
struct Rehearsal {
    now: Millis,
    queues: Vec<OwnerId>,
    result: Result<()>,
}

impl Traveller for Rehearsal {
    fn reach_queue(&mut self, queue: OwnerId) {
        self.queues.push(queue);
    }

    fn pass_through(&mut self, node: &ExchangeNode, message: &Message) -> bool {
        let due = if node.settings.delays { scheduled::due(message, self.now) } else { Ok(None) };
        let instruction = if node.settings.check_back.is_some() { half::instruction(message) } else { Ok(None) };
        match due.and_then(|due| Ok(due.is_none() && instruction?.is_none())) {
            Ok(passes) => return passes,
            Err(error) => self.result = Err(error),
        }
        false
    }
}

impl Vhost {
    /// The queues that `message` would reach at once, or the error that its headers would cause.
    pub fn foresee(&self, message: &Message) -> Result<Vec<Arc<HostedQueue>>> {
        let topology = self.topology.read();
        let mut rehearsal = Rehearsal { now: super::now(), queues: Vec::new(), result: Ok(()) };
        if let Some(start) = topology.exchange(&String::from_utf8_lossy(message.exchange())) {
            topology.walk(start, message, &mut Trail::default(), &mut rehearsal);
        }
        rehearsal.queues.sort_unstable();
        rehearsal.queues.dedup();
        rehearsal
            .result
            .map(|()| rehearsal.queues.iter().filter_map(|id| Some(topology.queues.get(id)?.queue.clone())).collect())
    }
}
