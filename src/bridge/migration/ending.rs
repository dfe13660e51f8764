//! The two ends of a migration: finishing it, and going back to the old broker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Migration;
use super::catalog::{CatalogItem, SideCatalog};
use super::names::is_helper;
use super::pair::{PairRole, QueuePair};
use super::preconditions::refuse;
use super::pull::Puller;
use super::push::{PushState, Pusher};
use super::stream::StreamCopy;
use super::topology::TopologySync;
use crate::arguments::QueueType;
use crate::bridge::error::{LinkError, Result};
use crate::services::Section;
use crate::sys::clock::{Instant, sleep};
use crate::vhost::{DeleteConditions, HostedQueue, OUTBOX_PREFIX, Vhost};

/// A message that dies there is in no queue for a moment, so the queues have to be found empty twice.
const PASS_PAUSE: Duration = Duration::from_millis(250);
const MAX_IDLE_PASSES: u32 = 10;
/// How long publishers here may keep a stream's outbox from ever being empty.
const OUTBOX_TIMEOUT: Duration = Duration::from_secs(60);

/// The names of the variants are part of the data format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MigrationEnd {
    Finish,
    GoBack,
    /// The old broker is not asked for anything.
    Abandon,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct MovedBacklog {
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    /// How many messages the queue had, by its own count. A stream has none.
    pub found: Option<u64>,
    pub moved: u64,
}

type MovedBacklogs = BTreeMap<super::QueueAddress, MovedBacklog>;

fn note_moved(all: &mut MovedBacklogs, pair: &QueuePair, found: Option<u64>, moved: u64) {
    let (vhost, name) = (pair.vhost.name.clone(), pair.there.clone());
    let entry = all.entry((vhost.clone(), name.clone())).or_insert(MovedBacklog { vhost, name, found, moved: 0 });
    entry.moved += moved;
}

fn about(pair: &QueuePair) -> impl Fn(LinkError) -> LinkError {
    |error| LinkError::new(format!("queue '{}' in '{}': {error}", pair.there, pair.vhost.name))
}

impl Migration {
    /// The links have stopped. After an error they start again, unless the end has been recorded.
    pub(super) async fn end(&self, end: MigrationEnd, sync: &mut TopologySync) -> Result<Vec<MovedBacklog>> {
        let mut moved = MovedBacklogs::new();
        let recorded = self.record.lock().end;
        if recorded.is_none() && end != MigrationEnd::Abandon {
            let synced = sync.round(self).await;
            sync.close_connections().await;
            synced?;
            self.require_backlogs_to_fit().await?;
            match end {
                MigrationEnd::Finish => self.move_all_here(&mut moved).await?,
                _ => self.move_all_back(&mut moved).await?,
            }
        }
        let end = if end == MigrationEnd::Abandon { end } else { recorded.unwrap_or(end) };
        self.update_record(|record| record.end = Some(end)).await?;
        self.close_outboxes().await?;
        if end != MigrationEnd::Abandon {
            self.remove_helpers(end == MigrationEnd::Finish).await?;
        }
        let broker = &self.connector.broker;
        // They still run there, and must not start here as well.
        let held = if end == MigrationEnd::GoBack { self.record.lock().held.clone() } else { Default::default() };
        for [vhost, component, name] in held {
            broker.vhost(&vhost).inspect(|vhost| vhost.delete_parameter(&component, &name));
        }
        broker.store().synced(broker.services.definitions(Section::Migration).set("", None)).await?;
        Ok(moved.into_values().collect())
    }

    pub(super) fn all_pairs(&self) -> Vec<Arc<QueuePair>> {
        self.pairs.lock().values().cloned().collect()
    }

    async fn move_all_here(&self, moved: &mut MovedBacklogs) -> Result<()> {
        self.require_no_clients().await?;
        self.require_all_linked().await?;
        let pairs = self.all_pairs();
        let (mut empty_passes, mut idle_passes) = (0, 0);
        while empty_passes < 2 {
            let before = self.link.forwarded();
            let left = self.move_backlogs(&pairs, moved).await?;
            empty_passes = if left.is_empty() { empty_passes + 1 } else { 0 };
            idle_passes = if self.link.forwarded() == before { idle_passes + 1 } else { 0 };
            if idle_passes > MAX_IDLE_PASSES {
                refuse("these queues count messages that they do not deliver", left)?;
            }
            // A client that has come back could keep the queues from ever being empty.
            self.require_no_clients().await?;
            sleep(PASS_PAUSE).await;
        }
        // Last, since a dead letter can end in a stream.
        for pair in &pairs {
            let PairRole::Stream(stream) = &pair.role else { continue };
            let mut copy = StreamCopy::open(self, pair, stream).await.map_err(about(pair))?;
            note_moved(moved, pair, None, copy.copy_rest().await.map_err(about(pair))?);
            copy.close().await;
        }
        self.require_no_clients().await?;
        refuse("these queues have got new messages there, so finish again", self.move_backlogs(&pairs, moved).await?)?;
        self.require_all_linked().await
    }

    /// Goes through the queues once, and describes those that had messages. A new connection for each pass shows that
    /// the acks of the last have counted.
    async fn move_backlogs(&self, pairs: &[Arc<QueuePair>], moved: &mut MovedBacklogs) -> Result<Vec<String>> {
        let mut not_empty = Vec::new();
        for of_vhost in pairs.chunk_by(|a, b| a.vhost.name == b.vhost.name) {
            let mut client = self.old.open(&of_vhost[0].vhost.name, "backlogs").await?;
            let mut outcome = Ok(());
            for pair in of_vhost.iter().filter(|pair| !matches!(pair.role, PairRole::Outbox(_) | PairRole::Stream(_))) {
                let moving = async {
                    let found = client.find_queue(&pair.there).await?.map_or(0, |queue| queue.messages);
                    if found > 0 {
                        not_empty.push(format!("'{}' in '{}' has {found}", pair.there, pair.vhost.name));
                        let count = Puller { stop: None, migration: self, pair, client: &mut client }
                            .move_backlog(found)
                            .await?;
                        note_moved(moved, pair, Some(found), count);
                    }
                    Ok(())
                };
                outcome = moving.await.map_err(about(pair));
                if outcome.is_err() {
                    break;
                }
            }
            outcome.and(client.close().await)?;
        }
        Ok(not_empty)
    }

    async fn move_all_back(&self, moved: &mut MovedBacklogs) -> Result<()> {
        for pair in self.all_pairs() {
            let (PairRole::Shared(queue) | PairRole::Outbox(queue)) = &pair.role else { continue };
            let ready = || queue.inspect(|queue| queue.ready.count);
            let (found, before) = (ready(), self.link.forwarded());
            if found == 0 {
                continue;
            }
            let mut client = self.old.open(&pair.vhost.name, &pair.there).await?;
            let mut pusher =
                Pusher { migration: self, pair: &pair, client: &mut client, state: &mut PushState::default() };
            while ready() > 0 && !queue.is_deleted() {
                pusher.push_batch(queue).await.map_err(about(&pair))?;
                self.require_no_clients_here()?;
            }
            client.close().await.ok();
            note_moved(moved, &pair, Some(found), self.link.forwarded() - before);
        }
        Ok(())
    }

    /// Lets the streams here give out their own offsets, beginning with the messages in their outboxes.
    pub(super) async fn close_outboxes(&self) -> Result<()> {
        for vhost in self.connector.broker.vhosts() {
            for outbox in vhost.queues() {
                let Some(name) = outbox.name.strip_prefix(OUTBOX_PREFIX) else { continue };
                match vhost.queue(name).ok().filter(|queue| queue.kind() == QueueType::Stream) {
                    Some(stream) => close_stream_outbox(&vhost, &outbox, &stream).await?,
                    None => drop(vhost.delete_queue(&outbox, DeleteConditions::default())?),
                }
            }
        }
        Ok(())
    }

    /// With `removes_copies`, the queues, exchanges and bindings that were copied there go too. Clients that go back need
    /// those.
    async fn remove_helpers(&self, removes_copies: bool) -> Result<()> {
        for (vhost, there) in SideCatalog::of_old(&self.old).await? {
            let made = self.record.lock().made.get(&vhost).filter(|_| removes_copies).cloned().unwrap_or_default();
            let is_own = |item: &CatalogItem| match item {
                CatalogItem::Exchange(name) | CatalogItem::Queue(name) if is_helper(name) => true,
                item => made.contains(item),
            };
            let own: Vec<_> = there.items().filter(is_own).collect();
            if own.is_empty() {
                continue;
            }
            let mut client = self.old.open(&vhost, "cleaning up").await?;
            for item in own.iter().rev() {
                match item {
                    CatalogItem::Binding(digest) => {
                        client.unbind(&there.bindings[digest]);
                        client.replies().await?;
                    }
                    CatalogItem::Queue(name) => client.delete_queue(name).await?,
                    CatalogItem::Exchange(name) => client.delete_exchange(name).await?,
                }
            }
            client.close().await?;
        }
        Ok(())
    }
}

async fn close_stream_outbox(vhost: &Arc<Vhost>, outbox: &Arc<HostedQueue>, stream: &Arc<HostedQueue>) -> Result<()> {
    let mut give_up_at = Instant::after(OUTBOX_TIMEOUT);
    let mut fewest = u64::MAX;
    loop {
        let moved = vhost.empty_outbox(outbox, stream)?;
        if vhost.delete_queue(outbox, DeleteConditions { if_empty: true, ..Default::default() }).is_ok() {
            return Ok(());
        }
        let left = outbox.inspect(|queue| queue.total().count);
        if left < fewest {
            fewest = left;
            give_up_at = Instant::after(OUTBOX_TIMEOUT);
        } else if Instant::now() > give_up_at {
            return Err(LinkError::new(format!(
                "the publishers of stream '{}' leave no moment to switch it over",
                stream.name
            )));
        }
        if moved == 0 || vhost.services.store.is_congested() {
            sleep(Duration::from_millis(1)).await;
        } else {
            tokio::task::yield_now().await;
        }
    }
}
