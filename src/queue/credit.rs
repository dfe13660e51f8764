//! Credit that a client grants a consumer: how many deliveries it may have in all, whatever it has settled.

use serde::{Deserialize, Serialize};

use super::dispatch::NextMessage;
use super::{ConsumerKey, Queue, Turn};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GrantedCredit {
    pub limit: u64,
    pub used: u64,
}

impl GrantedCredit {
    pub const NONE: Self = Self { limit: 0, used: 0 };
    pub const UNLIMITED: Self = Self { limit: u64::MAX, used: 0 };

    #[inline]
    pub fn left(self) -> u64 {
        self.limit.saturating_sub(self.used)
    }
}

impl Queue {
    pub fn grant(&mut self, key: ConsumerKey, limit: u64) {
        let Some(consumer) = self.consumers.all.get_mut(key) else { return };
        consumer.subscription.granted.limit = limit;
        if consumer.has_credit() { self.consumers.offer(key) } else { self.consumers.take_out_of_rotation(key) }
    }

    /// Takes the rest of a consumer's credit away, and returns how much it has used. `None`, with nothing changed, if it
    /// is about to get another message.
    pub fn drain(&mut self, key: ConsumerKey, turn: &mut Turn) -> Option<u64> {
        let Some((consumer, is_active)) = self.consumer(key) else { return Some(0) };
        let used = consumer.subscription.granted.used;
        let is_overdue = self.consumers.overdue.as_ref().is_some_and(|overdue| overdue.until.contains_key(&key));
        if consumer.has_credit() && is_active && !is_overdue && self.has_more_for(key, turn) {
            return None;
        }
        self.grant(key, used);
        Some(used)
    }

    fn has_more_for(&mut self, key: ConsumerKey, turn: &mut Turn) -> bool {
        if self.allowance() == 0 || self.ready.count == 0 {
            return false;
        }
        let is_scanning = self.consumers.all[key].scan.is_some();
        self.releasing > 0
            || self.awaits_commit_of_confirmed(turn)
            || NextMessage::Nothing != if is_scanning { self.next_scanned(key, turn) } else { self.next_head(turn) }
    }

    /// Whether messages are hidden until a commit that has passed, so that their publisher may have its confirm.
    fn awaits_commit_of_confirmed(&self, turn: &Turn) -> bool {
        self.awaited_ticket().is_some_and(|ticket| ticket <= turn.committed)
    }
}
