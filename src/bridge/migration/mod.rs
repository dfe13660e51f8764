//! Moving a live system here from another broker.
//!
//! A message is routed once, by the broker that it is published to. Each queue exists on both, and its messages are then
//! moved, queue by queue, to the side that has its consumers. That is why nothing loops, and why a fan-out gives each
//! queue one copy.
//!
//! | Module | Job |
//! |---|---|
//! | `old_broker`, `listings` | Talking to the old broker |
//! | `survey`, `status` | What operators are told before and during a migration |
//! | `catalog`, `differences`, `topology`, `names` | Giving both sides the same queues and bindings |
//! | `pair`, `traffic` | Deciding which queue's messages go which way |
//! | `pull`, `push`, `stream`, `stream_times` | Moving them |
//! | `preconditions`, `ending` | Checking that it can end, moving the backlogs, and cleaning up |

mod catalog;
mod differences;
mod ending;
mod listings;
mod names;
mod old_broker;
mod pair;
mod preconditions;
mod pull;
mod push;
mod status;
mod stream;
mod stream_times;
mod survey;
mod topology;
mod traffic;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

pub use ending::{MigrationEnd, MovedBacklog};
pub use old_broker::{MigrationSpec, OldBroker};
pub use status::MigrationStatus;
pub use survey::{MigrationCheck, OldBrokerSurvey, survey};
pub use topology::held_among;
#[cfg(feature = "console")]
pub use {listings::OldClient, status::QueueProgress};

use super::end::Connector;
use super::error::{LinkError, Result};
use super::link::{Link, LinkKind, LinkName};
use super::{SHOVEL, UPSTREAM};
use crate::services::Section;
use crate::sys::clock::Instant;
use crate::sys::sync::Mutex;
use crate::time::WallTime;
use crate::vhost::{OUTBOX_PREFIX, Vhost};
use catalog::CatalogItem;
use pair::{PairKey, QueuePair};
use topology::TopologySync;

/// Such a link would bring each message twice if it ran on both brokers.
const HELD_COMPONENTS: [&str; 2] = [SHOVEL, UPSTREAM];
/// Requests make no more outboxes for their replies than this, in one virtual host.
const MAX_OUTBOXES: usize = 10_000;
/// An outbox that a request has made is kept this long, even if the old broker does not list its queue.
const REPLY_GRACE: Duration = Duration::from_secs(60);

/// What is stored of a migration.
#[derive(Clone, Serialize, Deserialize)]
pub struct MigrationRecord {
    /// Its AMQP URL is always there.
    pub spec: MigrationSpec,
    pub started_at: WallTime,
    /// The shovels and upstreams that still run there.
    pub held: BTreeSet<[String; 3]>,
    /// What has been copied there, by virtual host.
    pub made: BTreeMap<Arc<str>, BTreeSet<CatalogItem>>,
    /// Once this is set, all messages have been moved, and only cleaning up is left.
    pub end: Option<MigrationEnd>,
}

/// A virtual host, and the name of a queue in it.
type QueueAddress = (Arc<str>, Arc<str>);

pub type EndRequest = (MigrationEnd, oneshot::Sender<Result<Vec<MovedBacklog>>>);

pub struct Migration {
    connector: Arc<Connector>,
    pub old: OldBroker,
    pub record: Mutex<MigrationRecord>,
    /// It is down while the topology cannot be kept in step. It counts the messages of all pairs, in both directions.
    pub link: Link,
    pairs: Mutex<BTreeMap<PairKey, Arc<QueuePair>>>,
    problems: Mutex<Vec<String>>,
    /// When a request last named each reply queue.
    reply_queues: Mutex<BTreeMap<QueueAddress, Instant>>,
    may_impersonate: AtomicBool,
    /// Brings the next comparison of the topologies forward.
    wake: Notify,
    /// Signals the end of each comparison.
    pub rounds: watch::Sender<()>,
    is_ending: AtomicBool,
    is_over: AtomicBool,
}

impl Migration {
    pub fn new(connector: Arc<Connector>, record: MigrationRecord) -> Result<Arc<Self>> {
        let old = OldBroker::new(connector.clone(), &record.spec)?;
        let name =
            LinkName { vhost: "".into(), kind: LinkKind::Migration, name: old.url.authority().into(), upstream: None };
        Ok(Arc::new(Self {
            connector,
            link: Link::new(name, old.url.to_string(), String::new()),
            old,
            record: Mutex::new(record),
            pairs: Mutex::default(),
            problems: Mutex::default(),
            reply_queues: Mutex::default(),
            may_impersonate: false.into(),
            wake: Notify::new(),
            rounds: watch::Sender::default(),
            is_ending: false.into(),
            is_over: false.into(),
        }))
    }

    /// Returns once the change is synced.
    pub async fn update_record(&self, update: impl FnOnce(&mut MigrationRecord)) -> Result<()> {
        let services = &self.connector.broker.services;
        let ticket = {
            let mut record = self.record.lock();
            update(&mut record);
            services.definitions(Section::Migration).put("", &*record)
        };
        services.definition_changes.send_replace(());
        Ok(services.store.synced(ticket).await?)
    }

    pub fn is_over(&self) -> bool {
        self.is_over.load(Relaxed)
    }

    pub fn is_linked(&self) -> bool {
        !self.is_ending.load(Relaxed) && self.record.lock().end.is_none()
    }

    /// The first error of its own link or of a pair's.
    pub fn error(&self) -> Option<String> {
        let of = |link: &Link| link.status().error().map(String::from);
        of(&self.link).or_else(|| self.pairs.lock().values().find_map(|pair| of(&pair.link)))
    }

    fn replace_pairs(&self, pairs: BTreeMap<PairKey, Arc<QueuePair>>) {
        let before = std::mem::replace(&mut *self.pairs.lock(), pairs.clone());
        for (_, unlinked) in before.iter().filter(|(key, _)| !pairs.contains_key(*key)) {
            unlinked.role.queue().inspect(|queue| unlinked.vhost.note_use_elsewhere(queue, false));
        }
    }

    /// Links the queues until `stop` is cancelled, or a request has ended the migration.
    pub async fn run(self: Arc<Self>, mut requests: mpsc::Receiver<EndRequest>, stop: CancellationToken) {
        let mut sync = TopologySync::default();
        loop {
            let pause = stop.child_token();
            let next_request = async {
                let request = stop.run_until_cancelled(requests.recv()).await.flatten();
                self.is_ending.store(request.is_some(), Relaxed);
                pause.cancel();
                request
            };
            let linked = async {
                if self.record.lock().end.is_none() {
                    self.link_queues(&mut sync, &pause).await;
                } else {
                    pause.run_until_cancelled(self.close_outboxes()).await;
                    self.link.fail("its end was cut short: run migrate finish or migrate cancel again");
                }
            };
            let (Some((end, reply)), ()) = tokio::join!(next_request, linked) else { return };
            let Some(outcome) = stop.run_until_cancelled(self.end(end, &mut sync)).await else { return };
            self.is_ending.store(false, Relaxed);
            self.is_over.store(outcome.is_ok(), Relaxed);
            reply.send(outcome).ok();
            if self.is_over() {
                self.replace_pairs(BTreeMap::new());
                tracing::info!(old_broker = %self.old.url, ?end, "the migration has ended");
                self.connector.broker.services.definition_changes.send_replace(());
                return;
            }
        }
    }

    /// Has the task that runs it end the migration, which goes on even if the caller does not wait.
    pub async fn request_end(
        &self,
        requests: &mpsc::Sender<EndRequest>,
        end: MigrationEnd,
    ) -> Result<Vec<MovedBacklog>> {
        self.check_end(end).await?;
        let (reply, outcome) = oneshot::channel();
        requests.send((end, reply)).await.ok();
        outcome.await.map_err(|_| match self.is_over() {
            true => LinkError::new("another request has ended the migration meanwhile"),
            false => LinkError::new("the migration has stopped meanwhile: see migrate status"),
        })?
    }

    /// A request that is about to be delivered here names `reply_to`. If that queue is only there, it gets an outbox now,
    /// since the reply may come before the next comparison of the topologies.
    fn expect_reply(&self, vhost: &Vhost, reply_to: &[u8]) {
        let Ok(name) = str::from_utf8(reply_to) else { return };
        if name.is_empty() || vhost.queue(name).is_ok() || vhost.reply_address_exists(name) == Some(true) {
            return;
        }
        let mut named = self.reply_queues.lock();
        if named.len() < MAX_OUTBOXES {
            named.insert((vhost.name.clone(), name.into()), Instant::now());
        }
        drop(named);
        if let Some(outbox) = vhost.outbox(name) {
            vhost.change().with(&outbox, |outbox, turn| outbox.touch(turn.now));
        } else if vhost.outbox_count() < MAX_OUTBOXES {
            topology::declare_outbox(vhost, name, false).ok();
        }
    }

    fn forget_old_reply_queues(&self) {
        self.reply_queues.lock().retain(|_, time| time.elapsed() < REPLY_GRACE);
    }

    fn was_lately_named(&self, vhost: &Arc<str>, outbox: &str) -> bool {
        let named = outbox
            .strip_prefix(OUTBOX_PREFIX)
            .and_then(|name| self.reply_queues.lock().get(&(vhost.clone(), name.into())).copied());
        named.is_some_and(|time| time.elapsed() < REPLY_GRACE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_format_2_is_read_whole() {
        let stored = concat!(
            r#"{"spec":{"url":"http://a:b@old","amqp_url":"amqp://old","ca_file":"ca.pem"},"started_at":1798000000000,"#,
            r#""held":[["/","shovel","s"]],"made":{"/":[{"Exchange":"x"},{"Queue":"q"},{"Binding":7}]},"end":"GoBack"}"#
        );
        let record: MigrationRecord = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&record).unwrap(), stored);
    }
}
