//! What keeps a migration from ending: clients, alarms, and messages that could not be moved or would be dropped.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value as Json;

use super::listings::OldClient;
use super::pair::{PairRole, QueuePair};
use super::pull::require_no_alarm;
use super::push::OLD_ALARM;
use super::{Migration, MigrationEnd};
use crate::bridge::error::{LinkError, Result};
use crate::sys::clock::{Instant, sleep};

/// How long the old broker may go on listing a connection that has closed.
const CLOSE_LAG: Duration = Duration::from_secs(2);
const CLOSE_POLL: Duration = Duration::from_millis(250);
const MAX_NAMED: usize = 20;

/// An error with `heading` and the first `lines`, unless there are none.
pub fn refuse(heading: &str, lines: impl IntoIterator<Item = String>) -> Result<()> {
    let mut lines: Vec<_> = lines.into_iter().collect();
    let more = lines.len().saturating_sub(MAX_NAMED);
    lines.truncate(MAX_NAMED);
    lines.extend((more > 0).then(|| format!("and {more} more")));
    if lines.is_empty() { Ok(()) } else { Err(LinkError::new(format!("{heading}:\n  {}", lines.join("\n  ")))) }
}

fn refuse_clients<'a>(clients: impl Iterator<Item = &'a OldClient>) -> Result<()> {
    refuse("these clients still use the old broker", clients.map(OldClient::to_string))
}

impl Migration {
    /// What can be told before the links stop.
    pub(super) async fn check_end(&self, end: MigrationEnd) -> Result<()> {
        match end {
            _ if self.record.lock().end.is_some() => Ok(()),
            // A broker without statistics describes no connection, and behind a proxy the links' own would count.
            MigrationEnd::Finish => {
                require_no_alarm(&self.connector.broker)?;
                refuse_clients(self.old.clients(true).await?.iter().filter(|client| !client.protocol.is_empty()))
            }
            MigrationEnd::GoBack => {
                self.require_no_clients_here()?;
                let nodes: Vec<Json> = self.old.get("nodes").await?;
                let has_alarm = nodes.iter().any(|node| node["mem_alarm"] == true || node["disk_free_alarm"] == true);
                if has_alarm { Err(LinkError::new(OLD_ALARM)) } else { Ok(()) }
            }
            MigrationEnd::Abandon => Ok(()),
        }
    }

    pub(super) fn require_no_clients_here(&self) -> Result<()> {
        let vhosts: std::collections::BTreeSet<_> = self.pairs.lock().keys().map(|(vhost, ..)| vhost.clone()).collect();
        let mut clients = self.connector.broker.clients.all();
        clients.retain(|client| client.peer.link.is_none() && vhosts.contains(&client.vhost.name));
        let describe = |client: &Arc<crate::broker::Client>| {
            format!("{}, as '{}' in '{}'", client.peer.remote, client.negotiated.user, client.vhost.name)
        };
        refuse("these clients still use this broker", clients.iter().map(describe))
    }

    /// Each side has kept to a queue's length limit by itself. Together, the two backlogs could push each other out.
    pub(super) async fn require_backlogs_to_fit(&self) -> Result<()> {
        let there = self.old.counted_queues().await?;
        let there: BTreeMap<_, _> = there.iter().map(|queue| ((&queue.vhost, &queue.name), queue)).collect();
        let describe = |pair: &Arc<QueuePair>| {
            let PairRole::Shared(here) = &pair.role else { return None };
            let there = there.get(&(&pair.vhost.name, &pair.there)).filter(|queue| queue.messages() > 0)?;
            here.inspect(|here| {
                let (ready, settings) = (here.ready, here.settings());
                let is_over = |limit: Option<u64>, here: u64, there| {
                    limit.is_some_and(|limit| here.saturating_add(there) > limit)
                };
                let would_drop = !here.may_refuse()
                    && ready.count > 0
                    && (is_over(settings.max_length, ready.count, there.messages())
                        || is_over(settings.max_bytes, ready.bytes, there.bytes()));
                would_drop.then(|| {
                    format!(
                        "'{}' in '{}' has {} there and {} here",
                        there.name,
                        there.vhost,
                        there.messages(),
                        ready.count
                    )
                })
            })
        };
        let heading = "these queues would pass their length limit and drop messages: consume or purge one side, or raise the limit";
        refuse(heading, self.all_pairs().iter().filter_map(describe))
    }

    pub(super) async fn require_no_clients(&self) -> Result<()> {
        let began = Instant::now();
        loop {
            let refusal = refuse_clients(self.old.clients(false).await?.iter());
            if refusal.is_ok() || began.elapsed() > CLOSE_LAG {
                return refusal;
            }
            sleep(CLOSE_POLL).await;
        }
    }

    /// Refuses while the old broker has messages that no link can reach, or would get more.
    pub(super) async fn require_all_linked(&self) -> Result<()> {
        let held = self.record.lock().held.clone();
        let describe = |[vhost, component, name]: [String; 3]| format!("{component} '{name}' in '{vhost}'");
        refuse("delete these on the old broker, so that they start here", held.into_iter().map(describe))?;
        let exchanges: Vec<Json> = self.old.get("exchanges").await?;
        let delaying =
            exchanges.iter().filter(|exchange| exchange["messages_delayed"].as_u64().is_some_and(|count| count > 0));
        let describe = |exchange: &Json| {
            format!("{} in {} has {}", exchange["name"], exchange["vhost"], exchange["messages_delayed"])
        };
        refuse("these exchanges still hold delayed messages there", delaying.map(describe))?;
        let is_pulled = |pair: &&Arc<QueuePair>| !matches!(pair.role, PairRole::Outbox(_));
        let pairs = self.all_pairs();
        let linked: std::collections::BTreeSet<_> =
            pairs.iter().filter(is_pulled).map(|pair| (&pair.vhost.name, &pair.there)).collect();
        let queues = self.old.counted_queues().await?;
        let unlinked =
            queues.iter().filter(|queue| queue.messages() > 0 && !linked.contains(&(&queue.vhost, &queue.name)));
        let lines = unlinked.map(|queue| format!("'{}' in '{}' has {}", queue.name, queue.vhost, queue.messages()));
        refuse(
            "these queues have messages there and no counterpart here: declare them here, or delete them there",
            lines,
        )
    }
}
