//! Keeping the exchanges, queues and bindings of the two brokers in step, and finding the pairs of queues to link.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::Value as Json;

use super::catalog::{CatalogItem, SideCatalog};
use super::differences::{CatalogEdit, SharedHistory, SideComparison, outbox_name};
use super::names::remote_outbox_target;
use super::pair::{PairKey, PairRole, QueuePair};
use super::survey::unlinkable_stream;
use super::{HELD_COMPONENTS, Migration};
use crate::arguments::{EXPIRES, QUEUE_TYPE};
use crate::bridge::client::AmqpClient;
use crate::bridge::error::{LinkError, Result};
use crate::broker::access::Tag;
use crate::message::{FieldTable, Value};
use crate::queue::Queue;
use crate::sys::blocking::in_place_if;
use crate::sys::clock::Instant;
use crate::vhost::{DeleteConditions, OUTBOX_PREFIX, QueueDeclaration, REPLY_TO, Vhost};

/// How long an edit that was refused is left alone.
const REFUSAL_PAUSE: Duration = Duration::from_secs(30);
/// How long the outbox of a direct reply address lasts after the last request that named it.
const REPLY_OUTBOX_EXPIRY: Duration = Duration::from_secs(30 * 60);
/// Comparing more queues than this is done off the threads that serve connections.
const LONG_COMPARISON: usize = 500;

#[derive(Default)]
pub struct TopologySync {
    vhosts: BTreeMap<Arc<str>, VhostSync>,
}

#[derive(Default)]
struct VhostSync {
    history: SharedHistory,
    refused: BTreeMap<CatalogItem, (Instant, String)>,
    /// It is kept only from a round that has used it to the next.
    connection: Option<AmqpClient>,
}

impl TopologySync {
    /// Compares the two sides once, and makes up the differences.
    pub async fn round(&mut self, migration: &Migration) -> Result<()> {
        let broker = &migration.connector.broker;
        migration.forget_old_reply_queues();
        let mut all_there = SideCatalog::of_old(&migration.old).await?;
        migration.may_impersonate.store(migration.old.has_tag(Tag::Impersonator).await?, Relaxed);
        release_links(migration).await?;
        self.vhosts.retain(|name, _| all_there.contains_key(name));
        let mut problems = Vec::new();
        let mut pairs = BTreeMap::new();
        let mut outcome = Ok(());
        for (name, there) in &mut all_there {
            let Some(vhost) = broker.vhost(name) else {
                problems.push(format!("the virtual host '{name}' is not here: run migrate start again to copy it"));
                continue;
            };
            let sync = self.vhosts.entry(name.clone()).or_default();
            let mut connection = LazyConnection { migration, vhost: name, kept: sync.connection.take(), used: None };
            // One virtual host that fails must not keep the others' queues from being linked.
            let edited = sync.make_up_differences(migration, &vhost, there, &mut connection).await;
            let own_pairs = find_pairs(migration, &vhost, there, &mut problems);
            let looked = look_for_consumers(&own_pairs, there, &mut connection).await;
            sync.connection = connection.finish(edited.is_ok() && looked.is_ok()).await;
            outcome = outcome.and(edited).and(looked);
            problems.extend(sync.refused.values().map(|(_, text)| text.clone()));
            pairs.extend(own_pairs);
        }
        migration.replace_pairs(pairs);
        *migration.problems.lock() = problems;
        outcome
    }

    pub async fn close_connections(&mut self) {
        for client in self.vhosts.values_mut().filter_map(|sync| sync.connection.take()) {
            client.close().await.ok();
        }
    }
}

/// Lets the shovels and upstreams that have been deleted there start here.
async fn release_links(migration: &Migration) -> Result<()> {
    if migration.record.lock().held.is_empty() {
        return Ok(());
    }
    let running = held_among(&migration.old.get("parameters").await?);
    if !migration.record.lock().held.is_subset(&running) {
        migration.update_record(|record| record.held.retain(|link| running.contains(link))).await?;
    }
    Ok(())
}

/// The virtual host, component and name of each parameter in `list` that must not run on both sides.
pub fn held_among(list: &Json) -> BTreeSet<[String; 3]> {
    let names =
        |entry: &Json| ["vhost", "component", "name"].map(|field| entry[field].as_str().unwrap_or_default().to_owned());
    list.as_array()
        .into_iter()
        .flatten()
        .map(names)
        .filter(|[_, component, _]| HELD_COMPONENTS.contains(&&**component))
        .collect()
}

/// A connection to one virtual host of the old broker, which most rounds do not need.
struct LazyConnection<'a> {
    migration: &'a Migration,
    vhost: &'a str,
    kept: Option<AmqpClient>,
    used: Option<AmqpClient>,
}

impl LazyConnection<'_> {
    async fn get(&mut self) -> Result<&mut AmqpClient> {
        let client = match self.used.take().or(self.kept.take()) {
            Some(client) => client,
            None => self.migration.old.open(self.vhost, "definitions").await?,
        };
        Ok(self.used.insert(client))
    }

    async fn finish(self, is_sound: bool) -> Option<AmqpClient> {
        if let Some(unused) = self.kept {
            unused.close().await.ok();
        }
        self.used.filter(|_| is_sound)
    }
}

impl VhostSync {
    async fn make_up_differences(
        &mut self,
        migration: &Migration,
        vhost: &Arc<Vhost>,
        there: &mut SideCatalog,
        connection: &mut LazyConnection<'_>,
    ) -> Result<()> {
        let now = Instant::now();
        self.refused.retain(|_, (since, _)| now - *since < REFUSAL_PAUSE);
        let recorded = migration.record.lock().made.get(&vhost.name).cloned().unwrap_or_default();
        let mut made_there = recorded.clone();
        let mut edits = in_place_if(vhost.queue_count() + there.queues.len() > LONG_COMPARISON, || {
            let is_reply_address_open = &|name: &str| vhost.reply_address_exists(name) == Some(true);
            let here = &SideCatalog::of(vhost);
            made_there.retain(|item| here.has(item) || there.has(item));
            let comparison = SideComparison { here, there, made_there: &made_there, is_reply_address_open };
            let mut edits = comparison.differences(&mut self.history, now);
            for edit in std::mem::take(&mut edits.here) {
                if !self.refused.contains_key(&edit.item())
                    && let Err(error) = edit_here(migration, vhost, &edit)
                {
                    self.refused.insert(edit.item(), (now, format!("{} here: {error}", describe(&edit, &vhost.name))));
                }
            }
            edits.there
        });
        edits.retain(|edit| !self.refused.contains_key(&edit.item()));
        // It is recorded first, so that a crash leaves nothing there that finishing does not know of.
        made_there.extend(edits.iter().filter(|edit| edit.must_be_recorded()).map(CatalogEdit::item));
        if made_there != recorded {
            migration.update_record(|record| drop(record.made.insert(vhost.name.clone(), made_there))).await?;
        }
        for edit in edits {
            match edit_there(connection.get().await?, &edit).await {
                Ok(()) => there.note(edit),
                Err(error @ LinkError::Refused { .. }) => {
                    self.refused.insert(edit.item(), (now, format!("{} there: {error}", describe(&edit, &vhost.name))));
                    if !error.is_of_request() {
                        return Err(error);
                    }
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl SideCatalog {
    /// Follows an edit as far as the pairs depend on it.
    fn note(&mut self, edit: CatalogEdit) {
        match edit {
            CatalogEdit::AddQueue(declaration) => {
                let name = declaration.name.clone();
                let queue = super::catalog::CatalogQueue {
                    declaration,
                    is_exclusive: false,
                    is_stream: false,
                    consumers: 0,
                    empty_gets: 0,
                };
                self.queues.insert(name, queue);
            }
            CatalogEdit::DeleteQueue(name) => drop(self.queues.remove(&name)),
            _ => {}
        }
    }
}

fn describe(edit: &CatalogEdit, vhost: &str) -> String {
    match edit {
        CatalogEdit::AddExchange(exchange) => format!("exchange '{}' in '{vhost}' cannot be made", exchange.name),
        CatalogEdit::AddQueue(QueueDeclaration { name, .. }) => format!("queue '{name}' in '{vhost}' cannot be made"),
        CatalogEdit::AddOutbox { name, .. } => format!("queue '{name}' in '{vhost}' cannot be linked"),
        CatalogEdit::DeleteQueue(name) => format!("queue '{name}' in '{vhost}' cannot be deleted"),
        CatalogEdit::Bind(binding) | CatalogEdit::Unbind(binding) => {
            format!(
                "the binding of '{}' to '{}' in '{vhost}' cannot be changed",
                binding.destination.name(),
                binding.source
            )
        }
    }
}

fn edit_here(migration: &Migration, vhost: &Vhost, edit: &CatalogEdit) -> Result<()> {
    match edit {
        CatalogEdit::AddExchange(exchange) => drop(vhost.declare_exchange(exchange.clone(), |_| Ok(()))?),
        CatalogEdit::AddQueue(queue) => vhost.ensure_queue(queue.clone())?,
        CatalogEdit::AddOutbox { name, is_of_stream } => {
            if *is_of_stream && vhost.queue(name).is_ok_and(|stream| stream.inspect(Queue::next_offset).get() > 0) {
                return Err(LinkError::new(unlinkable_stream(&vhost.name, name)));
            }
            declare_outbox(vhost, name, *is_of_stream)?;
        }
        CatalogEdit::Bind(binding) => drop(vhost.bind(binding)?),
        CatalogEdit::Unbind(binding) => drop(vhost.unbind(binding)?),
        CatalogEdit::DeleteQueue(name) if migration.was_lately_named(&vhost.name, name) => {}
        CatalogEdit::DeleteQueue(name) => {
            if let Ok(queue) = vhost.queue(name) {
                // A consumer that has come meanwhile keeps it.
                vhost.delete_queue(&queue, DeleteConditions { if_unused: true, ..Default::default() }).ok();
            }
        }
    }
    Ok(())
}

/// A stream keeps transient messages through a restart, and so does its outbox.
pub fn declare_outbox(vhost: &Vhost, queue: &str, is_of_stream: bool) -> Result<()> {
    let mut arguments =
        FieldTable::new().with(QUEUE_TYPE.name(), Value::text(if is_of_stream { "quorum" } else { "classic" }));
    if queue.starts_with(REPLY_TO) {
        arguments.push(EXPIRES.name(), Value::I64(REPLY_OUTBOX_EXPIRY.as_millis() as i64));
    }
    let declaration =
        QueueDeclaration { name: outbox_name(queue), durable: is_of_stream, arguments, ..Default::default() };
    Ok(vhost.ensure_queue(declaration)?)
}

async fn edit_there(client: &mut AmqpClient, edit: &CatalogEdit) -> Result<()> {
    match edit {
        CatalogEdit::AddExchange(exchange) => return client.declare_exchange(exchange).await,
        CatalogEdit::AddQueue(queue) => return client.ensure_queue(queue).await.map(drop),
        CatalogEdit::DeleteQueue(name) => return client.delete_queue(name).await,
        CatalogEdit::Bind(binding) => client.bind(binding),
        CatalogEdit::Unbind(binding) => client.unbind(binding),
        CatalogEdit::AddOutbox { .. } => {}
    }
    client.replies().await
}

/// A pair that was there before stays the same object, with its link and its counts.
fn find_pairs(
    migration: &Migration,
    vhost: &Arc<Vhost>,
    there: &SideCatalog,
    problems: &mut Vec<String>,
) -> BTreeMap<PairKey, Arc<QueuePair>> {
    let mut found = Vec::new();
    for (name, queue) in there.queues.iter().filter(|(_, queue)| !queue.is_exclusive) {
        let target = remote_outbox_target(name.as_bytes()).and_then(|name| str::from_utf8(name).ok());
        match (vhost.queue(target.unwrap_or(name)).ok(), target) {
            (None, Some(address)) => found.push((name.clone(), PairRole::Reply(address.into()))),
            (Some(here), Some(_)) => found.push((name.clone(), PairRole::RemoteOutbox(here))),
            (Some(here), None) if here.owner.is_none() => {
                match (here.kind() == crate::arguments::QueueType::Stream, queue.is_stream) {
                    (false, false) => found.push((name.clone(), PairRole::Shared(here))),
                    (true, true) if vhost.outbox(name).is_some() => found.push((name.clone(), PairRole::Stream(here))),
                    (true, true) => {}
                    _ => problems.push(unlinkable_stream(&vhost.name, name)),
                }
            }
            _ => {}
        }
    }
    for outbox in vhost.queues() {
        if let Some(name) = outbox.name.strip_prefix(OUTBOX_PREFIX) {
            found.push((name.into(), PairRole::Outbox(outbox.clone())));
        }
    }
    let known = migration.pairs.lock();
    let pair = |(name, role): (Arc<str>, PairRole)| {
        let key = (vhost.name.clone(), name.clone(), role.queue().map(|queue| queue.id));
        let is_auto_delete = there.queues.get(&name).is_some_and(|queue| queue.declaration.auto_delete);
        let pair =
            known.get(&key).cloned().unwrap_or_else(|| QueuePair::new(vhost.clone(), name, role, is_auto_delete));
        (key, pair)
    };
    found.into_iter().map(pair).collect()
}

/// The old broker's statistics are some seconds old, so a queue is asked about itself where that matters. Asking also
/// puts off its expiry. A queue that deletes itself when it is not used stays on each side while it is used on the other.
async fn look_for_consumers(
    pairs: &BTreeMap<PairKey, Arc<QueuePair>>,
    there: &SideCatalog,
    connection: &mut LazyConnection<'_>,
) -> Result<()> {
    for pair in pairs.values() {
        let (PairRole::Shared(here), Some(listed)) = (&pair.role, there.queues.get(&pair.there)) else { continue };
        pair.gets_there.lock().note(listed.empty_gets);
        let (has_ready, has_consumers, expires, last_used) = here.inspect(|queue| {
            (queue.ready.count > 0, queue.consumer_count() > 0, queue.settings().expires.is_some(), queue.last_used())
        });
        let is_newly_used = pair.last_use_here.lock().replace(last_used).is_some_and(|before| before != last_used);
        let must_ask = match (has_consumers, expires) {
            (true, _) => expires || here.auto_delete,
            (false, true) => is_newly_used,
            (false, false) => has_ready && listed.consumers == 0,
        };
        let mut consumers = listed.consumers;
        if must_ask {
            let found = connection.get().await?.find_queue(&pair.there).await?.map_or(0, |queue| queue.consumers);
            consumers = found.saturating_sub(pair.is_consuming_there.load(Relaxed).into());
        }
        pair.may_be_consumed_there.store(consumers > 0, Relaxed);
        pair.vhost.note_use_elsewhere(here, if here.auto_delete { consumers > 0 } else { expires });
    }
    Ok(())
}
