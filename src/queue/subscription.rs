//! What a consumer asks for when it subscribes, and the prefetch limit that consumers can share.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use super::{ConsumerAddress, GrantedCredit, Lease, Mailbox};
use crate::ids::ConnectionId;
use crate::message::FieldTable;

/// What settles a delivery.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Acking {
    #[default]
    ByClient,
    /// It is gone from the queue as soon as it is sent.
    OnSend,
    /// The client does not acknowledge, but the node that it is connected to does: see [`super::Settlement::Received`].
    OnReceipt,
}

impl Acking {
    #[inline]
    pub fn is_no_ack(self) -> bool {
        self != Self::ByClient
    }
}

/// What `basic.consume` asked for.
#[derive(Debug)]
pub struct Subscription {
    pub mailbox: Arc<Mailbox>,
    pub address: ConsumerAddress,
    /// The connection's number, for those who list consumers.
    pub connection: ConnectionId,
    pub tag: Arc<str>,
    pub ack_mode: Acking,
    pub exclusive: bool,
    /// An earlier leader has admitted it, so no exclusive use keeps it out.
    pub is_resumed: bool,
    /// 0 for no limit.
    pub prefetch: u16,
    pub granted: GrantedCredit,
    pub window: Arc<PrefetchWindow>,
    pub priority: i64,
    pub arguments: FieldTable,
}

/// A channel's prefetch limit, which its consumers on all queues share.
#[derive(Debug, Default)]
pub struct PrefetchWindow {
    /// 0 for no limit.
    limit: AtomicU32,
    used: AtomicU32,
}

impl PrefetchWindow {
    pub fn set_limit(&self, limit: u16) {
        self.limit.store(limit.into(), SeqCst);
    }

    #[inline]
    pub fn limit(&self) -> u32 {
        self.limit.load(SeqCst)
    }

    pub fn is_open(&self) -> bool {
        self.limit() == 0 || self.used.load(SeqCst) < self.limit()
    }

    pub(super) fn room(&self) -> u32 {
        if self.limit() == 0 { u32::MAX } else { self.limit().saturating_sub(self.used.load(SeqCst)) }
    }

    pub(super) fn try_acquire(&self) -> bool {
        self.used.try_update(SeqCst, SeqCst, |used| (used < self.limit()).then_some(used + 1)).is_ok()
    }

    /// Counts a delivery that was made before there was a limit.
    pub fn adopt(&self, lease: &mut Lease) {
        if !std::mem::replace(&mut lease.windowed, true) {
            self.used.fetch_add(1, SeqCst);
        }
    }

    pub fn release(&self, count: u32) {
        self.used.fetch_sub(count, SeqCst);
    }
}
