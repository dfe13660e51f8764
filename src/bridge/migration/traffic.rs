//! The time between the start and the end of a migration: the topology is kept in step, and each pair of queues that has
//! something to move gets a connection of its own, so that no queue's trouble holds up another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Migration;
use super::pair::{PairDirection, PairKey, PairRole, QueuePair};
use super::pull::Puller;
use super::push::{PushState, Pusher};
use super::stream::StreamCopy;
use super::topology::TopologySync;
use crate::bridge::client::AmqpClient;
use crate::bridge::error::Result;
use crate::bridge::plan::MAX_LINKS;
use crate::sys::clock::{Instant, sleep, timeout};

/// The old broker is asked for its topology this often, or after a change here. A large one is asked less often, so that
/// this takes a quarter of the time at most.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
const PAIR_INTERVAL: Duration = Duration::from_millis(25);
const RECONNECT_DELAY: Duration = Duration::from_secs(1);
const IDLE_POLL: Duration = Duration::from_millis(5);
/// A pair that has had nothing to move for this long gives up its connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the old broker's count of consumers is believed.
const CONSUMER_CHECK_INTERVAL: Duration = Duration::from_millis(50);
const STOP_TIMEOUT: Duration = Duration::from_secs(60);

impl Migration {
    /// Returns once `stop` is cancelled and all that was in flight is settled.
    pub(super) async fn link_queues(self: &Arc<Self>, sync: &mut TopologySync, stop: &CancellationToken) {
        tokio::join!(stop.run_until_cancelled(self.keep_in_step(sync)), self.serve_pairs(stop));
        sync.close_connections().await;
    }

    async fn keep_in_step(&self, sync: &mut TopologySync) {
        let mut changes = self.connector.broker.services.definition_changes.subscribe();
        loop {
            changes.mark_unchanged();
            let began = Instant::now();
            let outcome = sync.round(self).await;
            let pause = if outcome.is_ok() { (3 * began.elapsed()).min(30 * SYNC_INTERVAL) } else { RECONNECT_DELAY };
            match outcome {
                Ok(()) => self.link.note_running(),
                Err(error) => self.link.fail(error),
            }
            self.rounds.send_replace(());
            sleep(pause).await;
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                () = self.wake.notified() => {}
                () = sleep(SYNC_INTERVAL.saturating_sub(pause)) => {}
            }
        }
    }

    async fn serve_pairs(self: &Arc<Self>, stop: &CancellationToken) {
        let mut running = BTreeMap::<PairKey, (CancellationToken, AbortOnDropHandle<()>)>::new();
        loop {
            let began = Instant::now();
            running.retain(|_, (_, task)| !task.is_finished());
            let pairs = self.pairs.lock().clone();
            for (_, (stop, _)) in running.iter().filter(|(key, _)| !pairs.contains_key(*key)) {
                stop.cancel();
            }
            for (key, pair) in pairs {
                if running.contains_key(&key) || running.len() >= MAX_LINKS {
                    continue;
                } else if pair.direction().is_none() {
                    pair.link.note_running();
                    continue;
                }
                let (migration, own_stop) = (self.clone(), stop.child_token());
                let handle = own_stop.clone();
                let task = self.connector.start_task(async move {
                    if let Err(error) = migration.serve_pair(&pair, &own_stop).await {
                        pair.link.fail(error);
                        own_stop.run_until_cancelled(sleep(RECONNECT_DELAY)).await;
                    }
                });
                running.insert(key, (handle, task));
            }
            if stop.run_until_cancelled(sleep(PAIR_INTERVAL.max(10 * began.elapsed()))).await.is_none() {
                break;
            }
        }
        timeout(STOP_TIMEOUT, futures_util::future::join_all(running.into_values().map(|(_, task)| task))).await.ok();
    }

    async fn serve_pair(&self, pair: &QueuePair, stop: &CancellationToken) -> Result<()> {
        if let PairRole::Stream(stream) = &pair.role {
            let mut copy = StreamCopy::open(self, pair, stream).await?;
            while let Some(copied) = stop.run_until_cancelled(copy.copy_some()).await {
                copied?;
                pair.link.note_running();
            }
            copy.close().await;
            return Ok(());
        }
        let Some(client) = stop.run_until_cancelled(self.old.open(&pair.vhost.name, &pair.there)).await else {
            return Ok(());
        };
        let mut client = client?;
        let outcome = self.move_messages(pair, &mut client, stop).await;
        // Even after an error, this gets the last acks through.
        client.close().await.ok();
        outcome
    }

    async fn move_messages(&self, pair: &QueuePair, client: &mut AmqpClient, stop: &CancellationToken) -> Result<()> {
        let mut state = PushState::default();
        let mut last_busy = Instant::now();
        let mut consumers_seen: Option<Instant> = None;
        while !stop.is_cancelled() && last_busy.elapsed() < IDLE_TIMEOUT {
            match (pair.direction(), &pair.role) {
                (Some(PairDirection::Pull), _) => {
                    let served = Puller { stop: Some(stop), migration: self, pair, client }.serve_consumers().await;
                    pair.is_consuming_there.store(false, Relaxed);
                    served?;
                }
                (Some(PairDirection::Push), PairRole::Shared(_))
                    if consumers_seen.is_none_or(|seen| seen.elapsed() > CONSUMER_CHECK_INTERVAL) =>
                {
                    let has_consumers = client.find_queue(&pair.there).await?.is_some_and(|queue| queue.consumers > 0);
                    pair.may_be_consumed_there.store(has_consumers, Relaxed);
                    consumers_seen = (has_consumers || pair.gets_there.lock().is_polled()).then(Instant::now);
                    continue;
                }
                (Some(PairDirection::Push), PairRole::Shared(queue) | PairRole::Outbox(queue)) => {
                    Pusher { migration: self, pair, client, state: &mut state }.push_batch(queue).await?;
                    pair.link.note_running();
                }
                _ => {
                    client.serve_during(sleep(IDLE_POLL)).await?;
                    continue;
                }
            }
            last_busy = Instant::now();
        }
        Ok(())
    }
}
