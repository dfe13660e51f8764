//! How far a migration has come.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::Migration;
use super::listings::{OldClient, OldQueue};
use super::pair::{PairRole, QueuePair};

#[derive(Debug, Serialize, Deserialize)]
pub struct MigrationStatus {
    pub url: String,
    /// `linked`, `ending` while a request to end it runs, or `unfinished` if one was cut short in cleaning up.
    pub phase: String,
    pub started_at: String,
    /// Why the old broker cannot be reached. The lists of queues and clients are then empty.
    pub error: Option<String>,
    /// What could not be copied or linked.
    pub problems: Vec<String>,
    pub queues: Vec<QueueProgress>,
    pub clients: Vec<OldClient>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct QueueProgress {
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    #[serde(rename = "type")]
    pub kind: String,
    /// The messages that are still there. For a stream, those that have not been copied yet.
    pub left: u64,
    pub messages_here: u64,
    pub consumers_here: u64,
    /// How many messages have come here, and how many have gone there, since the broker started.
    pub pulled: u64,
    pub pushed: u64,
    pub error: Option<String>,
}

impl Migration {
    pub async fn status(&self, waits_for_names: bool) -> MigrationStatus {
        let asked = async { Ok((self.old.clients(waits_for_names).await?, self.old.counted_queues().await?)) };
        let asked: crate::bridge::error::Result<_> = asked.await;
        let error =
            asked.as_ref().err().map(ToString::to_string).or_else(|| self.link.status().error().map(String::from));
        let (clients, queues) = asked.unwrap_or_default();
        let pairs = self.pairs.lock().clone();
        let progress = |queue: OldQueue| {
            let from = (queue.vhost.clone(), queue.name.clone(), None);
            let own =
                pairs.range(from..).take_while(|((vhost, name, _), _)| (vhost, name) == (&queue.vhost, &queue.name));
            QueueProgress::of(&queue, own.map(|(_, pair)| &**pair))
        };
        let (end, started_at) = {
            let record = self.record.lock();
            (record.end, record.started_at)
        };
        let phase = match end {
            _ if self.is_ending.load(Relaxed) => "ending",
            Some(_) => "unfinished",
            None => "linked",
        };
        MigrationStatus {
            url: self.old.url.to_string(),
            phase: phase.into(),
            started_at: started_at.to_rfc3339(),
            error,
            problems: self.problems.lock().clone(),
            queues: queues.into_iter().map(progress).collect(),
            clients,
        }
    }
}

impl QueueProgress {
    fn of<'a>(queue: &OldQueue, pairs: impl Iterator<Item = &'a QueuePair>) -> Self {
        let kind = if queue.exclusive { "exclusive" } else { queue.kind.as_deref().unwrap_or("classic") };
        let (vhost, name) = (queue.vhost.clone(), queue.name.clone());
        let mut progress = Self { vhost, name, kind: kind.into(), left: queue.messages(), ..Self::default() };
        progress.error = Some("it has no counterpart here".into());
        for (index, pair) in pairs.enumerate() {
            let (count, consumers) = pair
                .role
                .queue()
                .map_or((0, 0), |here| here.inspect(|here| (here.total().count, here.consumer_count())));
            if matches!(pair.role, PairRole::Stream(_)) {
                progress.left = progress.left.saturating_sub(count);
            }
            progress.messages_here += count;
            progress.consumers_here += consumers as u64;
            progress.pulled += pair.link.forwarded();
            progress.pushed += pair.pushed.load(Relaxed);
            progress.error = progress.error.filter(|_| index > 0).or(pair.link.status().error().map(String::from));
        }
        progress
    }
}
