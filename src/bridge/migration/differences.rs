//! What to make and remove on each side, so that a publish on either reaches the same queues. This only decides.
//!
//! A queue that both sides can have is *shared*. One that only the old broker can have, such as an exclusive one, has an
//! *outbox* here with the same bindings. One that only this broker can have has a *remote outbox* there.
//!
//! What appears on one side is copied to the other. What a user removes is not: a migration removes only what it has
//! made itself, and the copies of auto-delete queues.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::catalog::{CatalogItem, CatalogQueue, SideCatalog, digest};
use super::names::{is_helper, remote_outbox_of, remote_outbox_target};
use crate::arguments::EXPIRES;
use crate::sys::clock::Instant;
use crate::vhost::{Binding, Endpoint, ExchangeDeclaration, OUTBOX_PREFIX, QueueDeclaration, REPLY_TO};

/// A consumer of an auto-delete queue has this long to move here, before the queue's copy goes too.
const AUTO_DELETE_GRACE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub enum CatalogEdit {
    AddExchange(ExchangeDeclaration),
    AddQueue(QueueDeclaration),
    /// The outbox of the queue there that has this name. That of a stream is durable.
    AddOutbox {
        name: Arc<str>,
        is_of_stream: bool,
    },
    Bind(Binding),
    Unbind(Binding),
    DeleteQueue(Arc<str>),
}

impl CatalogEdit {
    pub fn item(&self) -> CatalogItem {
        match self {
            Self::AddExchange(exchange) => CatalogItem::Exchange(exchange.name.clone()),
            Self::AddQueue(QueueDeclaration { name, .. }) | Self::AddOutbox { name, .. } | Self::DeleteQueue(name) => {
                CatalogItem::Queue(name.clone())
            }
            Self::Bind(binding) | Self::Unbind(binding) => CatalogItem::Binding(digest(binding)),
        }
    }

    /// Whether it makes something there whose name does not show that it is the migration's.
    pub fn must_be_recorded(&self) -> bool {
        match self {
            Self::AddExchange(_) => true,
            Self::AddQueue(queue) => !is_helper(&queue.name),
            Self::Bind(binding) => !is_helper(binding.destination.name()),
            _ => false,
        }
    }
}

/// Exchanges come first, then queues, then bindings.
#[derive(Default)]
pub struct Differences {
    pub here: Vec<CatalogEdit>,
    pub there: Vec<CatalogEdit>,
}

/// What one virtual host's two sides have been seen to have.
#[derive(Default)]
pub struct SharedHistory {
    /// What both have had. If one side now lacks it, it has been removed on purpose.
    shared: BTreeSet<CatalogItem>,
    missing_there_since: BTreeMap<Arc<str>, Instant>,
}

pub struct SideComparison<'a> {
    pub here: &'a SideCatalog,
    pub there: &'a SideCatalog,
    /// What the migration has made there under a name of the user's.
    pub made_there: &'a BTreeSet<CatalogItem>,
    pub is_reply_address_open: &'a (dyn Fn(&str) -> bool + Sync),
}

pub fn outbox_name(queue: &str) -> Arc<str> {
    format!("{OUTBOX_PREFIX}{queue}").into()
}

/// Whether a queue deletes itself when it is not used.
fn is_temporary(queue: &CatalogQueue) -> bool {
    queue.declaration.auto_delete || queue.declaration.arguments.get(EXPIRES.name()).is_some()
}

impl SideComparison<'_> {
    /// Whether a queue here cannot be declared there under its name.
    fn needs_remote_outbox(&self, name: &str, queue: &CatalogQueue) -> bool {
        match self.there.queues.get(name) {
            _ if name.starts_with(OUTBOX_PREFIX) => false,
            Some(there) => queue.is_exclusive || there.is_exclusive,
            None => queue.is_exclusive || queue.is_stream || name.starts_with("amq."),
        }
    }

    pub fn differences(&self, history: &mut SharedHistory, now: Instant) -> Differences {
        self.update(history, now);
        let mut edits = Differences::default();
        self.compare_exchanges(history, &mut edits);
        self.compare_queues(history, now, &mut edits);
        self.compare_bindings(history, &mut edits);
        edits
    }

    fn update(&self, history: &mut SharedHistory, now: Instant) {
        let Self { here, there, .. } = self;
        history.shared.retain(|item| match item {
            // A binding that went with one of its ends comes back with it.
            CatalogItem::Binding(digest) => {
                let binding = here.bindings.get(digest).or(there.bindings.get(digest));
                binding.is_some_and(|binding| here.has_ends(binding) && there.has_ends(binding))
            }
            item => here.has(item) || there.has(item),
        });
        history.shared.extend(here.items().filter(|item| there.has(item)));
        let is_missing =
            |name: &Arc<str>, queue: &CatalogQueue| queue.consumers == 0 && !there.queues.contains_key(name);
        history
            .missing_there_since
            .retain(|name, _| here.queues.get(name).is_some_and(|queue| is_missing(name, queue)));
        for (name, _) in
            here.queues.iter().filter(|(name, queue)| queue.declaration.auto_delete && is_missing(name, queue))
        {
            if history.shared.contains(&CatalogItem::Queue(name.clone())) {
                history.missing_there_since.entry(name.clone()).or_insert(now);
            }
        }
    }

    fn compare_exchanges(&self, history: &SharedHistory, edits: &mut Differences) {
        for (from, to, edits) in [(self.there, self.here, &mut edits.here), (self.here, self.there, &mut edits.there)] {
            for (name, exchange) in &from.exchanges {
                let item = CatalogItem::Exchange(name.clone());
                if to.has(&item) || name.is_empty() || name.starts_with("amq.") || is_helper(name) {
                    continue;
                }
                let is_in_use =
                    || exchange.auto_delete && from.bindings.values().any(|binding| binding.source == *name);
                if !history.shared.contains(&item) || is_in_use() {
                    edits.push(CatalogEdit::AddExchange(exchange.clone()));
                }
            }
        }
    }

    fn compare_queues(&self, history: &SharedHistory, now: Instant, edits: &mut Differences) {
        for (name, queue) in &self.there.queues {
            let item = CatalogItem::Queue(name.clone());
            let has_outbox = self.here.queues.contains_key(&outbox_name(name));
            if let Some(target) = remote_outbox_target(name.as_bytes()).and_then(|name| str::from_utf8(name).ok()) {
                if !self.here.queues.contains_key(target) && !(self.is_reply_address_open)(target) {
                    edits.there.push(CatalogEdit::DeleteQueue(name.clone()));
                }
                continue;
            }
            let is_new = !history.shared.contains(&item) && !self.made_there.contains(&item);
            let is_wanted = self.here.has(&item) || is_new || (is_temporary(queue) && queue.consumers > 0);
            if (queue.is_exclusive || (queue.is_stream && is_wanted)) && !has_outbox {
                edits.here.push(CatalogEdit::AddOutbox { name: name.clone(), is_of_stream: queue.is_stream });
            }
            if !queue.is_exclusive && is_wanted && !self.here.has(&item) {
                edits.here.push(CatalogEdit::AddQueue(queue.declaration.clone()));
            }
        }
        for (name, queue) in &self.here.queues {
            let item = CatalogItem::Queue(name.clone());
            if let Some(target) = name.strip_prefix(OUTBOX_PREFIX) {
                // A stream's may hold confirmed messages, and that of a direct reply address expires by itself.
                if !self.there.queues.contains_key(target)
                    && !queue.declaration.durable
                    && !target.starts_with(REPLY_TO)
                {
                    edits.here.push(CatalogEdit::DeleteQueue(name.clone()));
                }
            } else if self.needs_remote_outbox(name, queue) {
                let outbox = remote_outbox_of(name).filter(|outbox| !self.there.queues.contains_key(&**outbox));
                edits.there.extend(outbox.map(|name| CatalogEdit::AddQueue(remote_outbox_declaration(&name))));
            } else if history.missing_there_since.get(name).is_some_and(|since| now - *since > AUTO_DELETE_GRACE) {
                edits.here.push(CatalogEdit::DeleteQueue(name.clone()));
            } else if !self.there.has(&item) && (!history.shared.contains(&item) || queue.consumers > 0) {
                edits.there.push(CatalogEdit::AddQueue(queue.declaration.clone()));
            }
        }
    }

    fn compare_bindings(&self, history: &SharedHistory, edits: &mut Differences) {
        let to_queue =
            |binding: &Binding, name: Arc<str>| Binding { destination: Endpoint::Queue(name), ..binding.clone() };
        // The bindings that outboxes on both sides are to have, by their digests.
        let mut of_outboxes = BTreeMap::new();
        let mut of_remote_outboxes = BTreeMap::new();
        let insert = |all: &mut BTreeMap<_, _>, binding: Binding| all.insert(digest(&binding), binding);
        let queue_of = |binding: &Binding, side: &'_ SideCatalog| match &binding.destination {
            Endpoint::Queue(name) => side.queues.contains_key(name).then(|| name.clone()),
            Endpoint::Exchange(_) => None,
        };
        let mut for_here = Vec::new();
        let mut for_there = Vec::new();
        for (&digest, binding) in self.there.bindings.iter().filter(|(_, binding)| !is_helper(&binding.source)) {
            let item = CatalogItem::Binding(digest);
            match queue_of(binding, self.there) {
                Some(name) if is_helper(&name) => {}
                Some(name) if self.there.queues[&name].is_exclusive => {
                    insert(&mut of_outboxes, to_queue(binding, outbox_name(&name)));
                }
                Some(name) if self.here.queues.get(&name).is_some_and(|queue| queue.is_exclusive) => {}
                _ if self.here.has(&item) => {}
                _ if self.made_there.contains(&item) && self.here.has_ends(binding) => {
                    edits.there.push(CatalogEdit::Unbind(binding.clone()))
                }
                _ if history.shared.contains(&item) => {}
                _ => for_here.push(binding.clone()),
            }
        }
        for (&digest, binding) in &self.here.bindings {
            let item = CatalogItem::Binding(digest);
            match queue_of(binding, self.here) {
                Some(name) if name.starts_with(OUTBOX_PREFIX) => {
                    if of_outboxes.remove(&digest).is_none() {
                        edits.here.push(CatalogEdit::Unbind(binding.clone()));
                    }
                }
                Some(name) if self.needs_remote_outbox(&name, &self.here.queues[&name]) => {
                    if let Some(outbox) = remote_outbox_of(&name) {
                        insert(&mut of_remote_outboxes, to_queue(binding, outbox.into()));
                    }
                }
                _ if self.there.has(&item) || history.shared.contains(&item) => {}
                _ => for_there.push(binding.clone()),
            }
        }
        for (digest, binding) in &self.there.bindings {
            if remote_outbox_target(binding.destination.name().as_bytes()).is_some()
                && of_remote_outboxes.remove(digest).is_none()
            {
                edits.there.push(CatalogEdit::Unbind(binding.clone()));
            }
        }
        add_bindings(for_here.into_iter().chain(of_outboxes.into_values()), self.here, &mut edits.here);
        add_bindings(for_there.into_iter().chain(of_remote_outboxes.into_values()), self.there, &mut edits.there);
    }
}

pub fn remote_outbox_declaration(name: &str) -> QueueDeclaration {
    let classic = crate::message::FieldTable::new().with("x-queue-type", crate::message::Value::text("classic"));
    QueueDeclaration { name: name.into(), durable: true, arguments: classic, ..Default::default() }
}

/// Adds those of `bindings` whose ends `side` has, or gets from `edits`.
fn add_bindings(bindings: impl Iterator<Item = Binding>, side: &SideCatalog, edits: &mut Vec<CatalogEdit>) {
    let added = |edit: &CatalogEdit| match edit {
        CatalogEdit::AddOutbox { name, .. } => Some(CatalogItem::Queue(outbox_name(name))),
        CatalogEdit::AddExchange(_) | CatalogEdit::AddQueue(_) => Some(edit.item()),
        _ => None,
    };
    let added: BTreeSet<_> = edits.iter().filter_map(added).collect();
    let will_have = |item: CatalogItem| side.has(&item) || added.contains(&item);
    let has_ends = |binding: &Binding| {
        will_have(CatalogItem::Exchange(binding.source.clone()))
            && will_have(match &binding.destination {
                Endpoint::Queue(name) => CatalogItem::Queue(name.clone()),
                Endpoint::Exchange(name) => CatalogItem::Exchange(name.clone()),
            })
    };
    edits.extend(bindings.filter(has_ends).map(CatalogEdit::Bind));
}
