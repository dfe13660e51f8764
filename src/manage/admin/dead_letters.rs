//! The dead letters of a queue, grouped by why they died.

use serde::{Deserialize, Serialize};

use super::messages::MessageAdmin;
use super::{Error, Result};
use crate::broker::access::Permission;

/// The most groups that a view lists. So each that has more than a thousandth of the dead letters is among them.
const MAX_LISTED_GROUPS: usize = 1000;

#[derive(Debug, Serialize, Deserialize)]
pub struct DeathGroupView {
    /// What a move or a redrive takes as its `group`.
    pub id: String,
    pub count: u64,
    /// The reason and the queue of the latest entry in `x-death`.
    pub reason: String,
    pub queue: String,
    /// If not, a redrive leaves these messages where they are.
    pub queue_exists: bool,
    /// The header `x-reject-reason`.
    pub reject_reason: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DeadLettersView {
    /// The largest first.
    pub groups: Vec<DeathGroupView>,
    /// How many dead letters are in groups that are not listed.
    pub other_dead_letters: u64,
    pub never_died: u64,
    /// How many ready messages are past those that were read.
    pub unread: u64,
}

pub(super) fn parse_group_id(id: &str) -> Result<u64> {
    u64::from_str_radix(id, 16).map_err(|_| Error::invalid("group: expected the id of a group of dead letters"))
}

impl MessageAdmin<'_> {
    /// Reads the first `count` ready messages, or all of them.
    pub async fn dead_letters(self, vhost: &str, queue: &str, count: Option<u64>) -> Result<DeadLettersView> {
        let (vhost, queue) = self.admin.usable_queue(vhost, queue, Permission::Read)?;
        self.admin.audit_read("read dead letters", &[("vhost", &vhost.name), ("queue", &queue.name)]);
        let census = vhost.death_census(&queue, count.unwrap_or(u64::MAX)).await?;
        let listed = census.groups.into_iter().take(MAX_LISTED_GROUPS).map(|group| DeathGroupView {
            id: format!("{:016x}", group.id),
            count: group.count,
            reason: group.reason,
            queue_exists: vhost.queue(&group.queue).is_ok(),
            queue: group.queue,
            reject_reason: group.reject_reason,
        });
        let groups: Vec<_> = listed.collect();
        let ready = queue.inspect(|queue| queue.ready.count);
        Ok(DeadLettersView {
            other_dead_letters: census.dead_letters - groups.iter().map(|group| group.count).sum::<u64>(),
            groups,
            never_died: census.read - census.dead_letters,
            unread: if Some(census.read) == count { ready.saturating_sub(census.read) } else { 0 },
        })
    }
}
