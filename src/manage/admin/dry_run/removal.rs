//! What goes with a queue or an exchange, whatever it is that deletes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::settings::exchange_named;
use super::{DryRun, EffectKind};
use crate::manage::admin::fields;
use crate::manage::admin::references::{dead_letter_sources, references_to};
use crate::manage::admin::wording::counted;
use crate::resource::ResourceKind;
use crate::vhost::{Binding, Endpoint, HostedExchange, HostedQueue, Vhost};

/// Finding what points at an object reads the whole virtual host, so one dry run does it for no more than this many.
const MAX_SEARCHED_FOR: usize = 20;

/// The messages of some queues and exchanges, by their state.
#[derive(Default)]
pub(super) struct Holdings {
    pub ready: u64,
    pub unacked: u64,
    pub delayed: u64,
    pub kept: u64,
    pub scheduled: u64,
    pub half: u64,
}

impl Holdings {
    pub fn with_queue(mut self, queue: &HostedQueue) -> Self {
        queue.inspect(|queue| {
            self.ready += queue.ready.count;
            self.unacked += queue.unacked.count;
            self.delayed += queue.delayed.count;
            self.kept += queue.unsent().count;
        });
        self
    }

    pub fn with_exchange(mut self, exchange: &HostedExchange) -> Self {
        let (scheduled, half) = exchange.held_counts();
        self.scheduled += scheduled;
        self.half += half;
        self
    }

    /// `place` ends each sentence.
    pub fn report(&self, run: &mut DryRun, kind: EffectKind, place: &str) {
        for (count, noun, state) in [
            (self.ready, "ready message", ""),
            (self.unacked, "unacknowledged message", ""),
            (self.delayed, "message", " waiting to retry"),
            (self.kept, "kept dead letter", ""),
            (self.scheduled, "scheduled message", ""),
            (self.half, "half message", ""),
        ] {
            run.add(kind, count, format!("{}{state}{place}", counted(count, noun)));
        }
    }
}

pub(super) fn describe_binding(binding: &Binding) -> String {
    let Binding { source, destination, key, .. } = binding;
    let key = fields::text(key);
    format!("binding from exchange '{source}' to {} '{}' with key '{key}'", destination.kind(), destination.name())
}

/// Follows deletions in one virtual host to the auto-delete exchanges that they leave without a binding.
pub(super) struct RemovalTrial<'a> {
    vhost: &'a Vhost,
    /// Each auto-delete exchange that has bindings, with how many of them remain.
    remaining: BTreeMap<Arc<str>, usize>,
    /// For each destination, the auto-delete exchange of each binding to it.
    sources: BTreeMap<Endpoint, Vec<Arc<str>>>,
    searched_for: usize,
}

impl<'a> RemovalTrial<'a> {
    pub fn new(vhost: &'a Vhost) -> Self {
        let mut trial = Self { vhost, remaining: BTreeMap::new(), sources: BTreeMap::new(), searched_for: 0 };
        for exchange in vhost.exchanges().iter().filter(|exchange| exchange.auto_delete) {
            for binding in vhost.bindings_from(&exchange.name) {
                *trial.remaining.entry(binding.source.clone()).or_default() += 1;
                trial.sources.entry(binding.destination).or_default().push(binding.source);
            }
        }
        trial
    }

    /// Reports the deletion of a queue. `is_subject` says whether the operation's own name says which queue it is.
    pub fn delete_queue(&mut self, run: &mut DryRun, queue: &HostedQueue, is_subject: bool) {
        let endpoint = Endpoint::Queue(queue.name.clone());
        self.report(run, &endpoint, &Holdings::default().with_queue(queue), is_subject);
        let sources = self.sources.remove(&endpoint).unwrap_or_default();
        self.unbind(run, sources);
    }

    pub fn delete_exchange(&mut self, run: &mut DryRun, exchange: &HostedExchange) {
        let endpoint = Endpoint::Exchange(exchange.name.clone());
        self.remaining.remove(&exchange.name);
        self.report(run, &endpoint, &Holdings::default().with_exchange(exchange), true);
        let sources = self.sources.remove(&endpoint).unwrap_or_default();
        self.unbind(run, sources);
    }

    /// Takes one binding from each of the exchanges `sources`.
    pub fn unbind(&mut self, run: &mut DryRun, mut sources: Vec<Arc<str>>) {
        while let Some(name) = sources.pop() {
            let Some(remaining) = self.remaining.get_mut(&name).filter(|remaining| **remaining > 0) else { continue };
            *remaining -= 1;
            if *remaining == 0
                && let Ok(exchange) = self.vhost.exchange(&name)
            {
                run.note(EffectKind::Removed, format!("Auto-delete exchange '{name}', which loses its last binding"));
                let endpoint = Endpoint::Exchange(name);
                self.report(run, &endpoint, &Holdings::default().with_exchange(&exchange), false);
                sources.extend(self.sources.remove(&endpoint).unwrap_or_default());
            }
        }
    }

    fn report(&mut self, run: &mut DryRun, endpoint: &Endpoint, holdings: &Holdings, is_subject: bool) {
        let (kind, name) = (endpoint.kind(), endpoint.name());
        let target = if is_subject { "it".into() } else { format!("{kind} '{name}'") };
        holdings.report(run, EffectKind::Lost, &if is_subject { String::new() } else { format!(" in {target}") });
        self.searched_for += 1;
        if self.searched_for > MAX_SEARCHED_FOR {
            return;
        }
        for reference in references_to(self.vhost, kind, name) {
            run.note(EffectKind::Reference, reference.sentence(&target));
        }
        if kind == ResourceKind::Queue {
            for (queue, exchange) in dead_letter_sources(self.vhost, name) {
                let way = exchange_named(&exchange);
                run.note(
                    EffectKind::Reference,
                    format!("Queue '{queue}' can dead-letter into {target}, through {way}"),
                );
            }
        }
    }
}
