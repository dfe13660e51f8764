//! The queue's state machine. Classic queues, quorum queues and streams are options on this one engine.
//!
//! A queue reads no clock and touches no socket or disk. Its owner locks it, calls any of its
//! methods with a [`Turn`], calls [`Queue::advance`], and then carries out the effects that the
//! turn has gathered.
//!
//! A message is in one of four states: *ready*, *leased* to a receiver ([`Lease`]), *delayed* until a retry, or a dead
//! letter that is still *unsent*. The queue knows its ready messages as ranges of sequence numbers. The messages that
//! it has in memory are only a cache of what the store holds.

mod alteration;
mod browse;
mod consumer_slab;
mod consumers;
mod credit;
pub mod dead_letter;
pub mod dedup;
mod dispatch;
mod dropped;
mod enqueue;
mod failover;
mod failures;
mod forecast;
mod group_backlog;
mod groups;
mod lane;
mod lease;
mod limits;
mod mailbox;
mod overdue;
mod pacing;
mod paging;
mod purge;
mod rate;
mod reception;
mod regroup;
pub mod reject_reason;
pub mod retry;
mod run;
mod scan;
mod settings;
mod settle;
mod stream;
mod subscription;
#[cfg(test)]
mod tests;
mod ttl;
mod turn;
mod unacked;
mod unsent;
mod waits;
mod watermark;

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, LazyLock};
use std::task::Waker;

pub use browse::{Browse, BrowseChoice, Browsed};
pub use consumer_slab::ConsumerKey;
pub use consumers::{Consumer, SubscribeRefusal};
pub use credit::GrantedCredit;
pub use dispatch::GetOutcome;
pub use dropped::{DropCause, Dropped};
pub use enqueue::{Admission, Admitted};
pub use forecast::{BytesExcess, Excess, LeaseSummary, LimitPassed};
pub use lane::Place;
pub use lease::Lease;
pub use limits::RefusalCost;
pub use mailbox::{ConsumerAddress, Delivery, Mail, Mailbox, Notice};
pub use paging::SMALL_WINDOW;
pub use purge::Purge;
pub use rate::{CountedDeliveries, RateLimit};
pub use reception::Reception;
pub use settings::Settings;
pub use settle::Settlement;
pub use stream::StreamStart;
pub use subscription::{Acking, PrefetchWindow, Subscription};
pub use ttl::TtlHistory;
pub use turn::{PageRequest, Turn};
pub use unsent::{DeadLetter, DeadLetterPointer, FetchedDeadLetter};
pub use waits::Waits;
pub use watermark::StoredWatermark;

use crate::ids::{OwnerId, Seq, Ticket};
use crate::store::{LaneId, Summary};
use crate::time::{Deadline, Timestamp};
use consumers::Consumers;
use failover::TransientMessages;
use lane::Lane;

/// Most queues have no arguments and no policy, and share these settings to save memory.
static PLAIN: LazyLock<Arc<Settings>> = LazyLock::new(Arc::default);

/// The messages in one state, and the bytes of their bodies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub count: u64,
    pub bytes: u64,
}

impl Tally {
    #[inline]
    fn add(&mut self, size: u32) {
        self.count += 1;
        self.bytes += u64::from(size);
    }

    #[inline]
    fn subtract(&mut self, size: u32) {
        self.count = self.count.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(size.into());
    }
}

/// Totals since the broker started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub published: u64,
    pub delivered: u64,
    pub delivered_no_ack: u64,
    pub got: u64,
    pub got_no_ack: u64,
    pub got_empty: u64,
    pub redelivered: u64,
    pub acked: u64,
    pub duplicates: u64,
}

pub struct Queue {
    id: OwnerId,
    /// Whether its persistent messages go to the journal.
    journaled: bool,
    transient_messages: TransientMessages,
    settings: Arc<Settings>,
    /// Highest priority first. A level gets a lane when it is first used.
    lanes: Vec<Lane>,
    consumers: Consumers,
    pub ready: Tally,
    pub unacked: Tally,
    pub delayed: Tally,
    pub counters: Counters,
    /// `None` until its first delivery.
    pub waits: Option<Box<Waits>>,
    failures: Option<Box<failures::Failures>>,
    is_paused: bool,
    /// The deliveries that count against its rates, if it has any.
    recent: Option<Box<rate::RecentDeliveries>>,
    /// The messages that have a reject reason, or whose stored reason is empty.
    with_reason: BTreeSet<Place>,
    alterations: Option<Box<alteration::Alterations>>,
    /// When it was last declared, read from, or left by its last consumer.
    last_used: Timestamp,
    /// It is in use on another broker, so it neither expires nor is deleted with its last consumer here.
    pub is_used_elsewhere: bool,
    arrivals: enqueue::Arrivals,
    paging: paging::Paging,
    pacing: pacing::Pacing,
    groups: Option<Box<groups::Groups>>,
    /// Changes whenever the meaning of a group does, so that a lease from before can be recognised.
    grouping: u8,
    earlier_ttls: Box<[ttl::Period]>,
    unsent: Option<Box<unsent::UnsentDeadLetters>>,
    /// How many channels are giving their deliveries back over several turns. Nothing may overtake those.
    releasing: u32,
    /// It does not expire itself until it has sent on the dead letters that are due.
    owes_dead_letters: bool,
    dedup: Option<Box<dedup::Keys>>,
    /// A quorum queue serves returned messages first, in the order that they came back.
    returned: VecDeque<Place>,
    /// How many high-priority messages a quorum queue has served in a row.
    high_streak: u8,
    /// Messages have been requeued in a classic queue, which has yet to drop what no longer fits.
    refilled: bool,
    /// Callers that were told to wait for a page or a commit.
    waiters: Vec<Waker>,
    /// When work that was put off, or that falls due, needs a turn.
    due: Deadline,
}

impl Queue {
    pub fn new(id: OwnerId, journaled: bool, settings: Settings, now: Timestamp) -> Self {
        let mut queue = Self {
            id,
            journaled,
            transient_messages: TransientMessages::InMemory,
            settings: PLAIN.clone(),
            lanes: Vec::new(),
            consumers: Consumers::default(),
            ready: Tally::default(),
            unacked: Tally::default(),
            delayed: Tally::default(),
            counters: Counters::default(),
            waits: None,
            failures: None,
            is_paused: false,
            recent: None,
            with_reason: BTreeSet::new(),
            alterations: None,
            last_used: now,
            is_used_elsewhere: false,
            arrivals: enqueue::Arrivals::default(),
            paging: paging::Paging::default(),
            pacing: pacing::Pacing::default(),
            groups: None,
            grouping: 0,
            earlier_ttls: Box::default(),
            unsent: None,
            releasing: 0,
            owes_dead_letters: false,
            dedup: None,
            returned: VecDeque::new(),
            high_streak: 0,
            refilled: false,
            waiters: Vec::new(),
            due: Deadline::NEVER,
        };
        queue.configure(settings, &mut Turn::default());
        queue
    }

    /// Takes over a lane from the store.
    pub fn recover_lane(&mut self, priority: u8, first: Seq, summary: Summary, watermark: StoredWatermark) {
        let index = self.lane_for(priority);
        self.lanes[index].recover(first..summary.end, watermark);
        self.ready.count += summary.count;
        self.ready.bytes += summary.bytes;
    }

    /// Takes note of a stored message's arrival. The clock may have gone back in the restart, and new messages must
    /// still come after it.
    pub fn recover_arrival(&mut self, arrival: u64) {
        self.arrivals.begin_at(arrival + 1);
    }

    /// For each lane, the place below which messages are flagged as redelivered because of a crash.
    pub fn watermarks(&self) -> impl Iterator<Item = (LaneId, Seq)> {
        self.lanes.iter().map(|lane| (lane.id, lane.redelivered_below))
    }

    /// All the messages that it holds.
    pub fn total(&self) -> Tally {
        let parts = [self.ready, self.unacked, self.delayed, self.unsent()];
        Tally { count: parts.iter().map(|part| part.count).sum(), bytes: parts.iter().map(|part| part.bytes).sum() }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Applies new settings, as when a policy changes or the queue is altered.
    pub fn configure(&mut self, settings: Settings, turn: &mut Turn) {
        if settings.message_ttl != self.settings.message_ttl {
            self.end_ttl_period(self.settings.message_ttl, turn.now);
        }
        if settings.kind != self.settings.kind && !self.lanes.is_empty() {
            self.note_type_change();
        }
        let old =
            std::mem::replace(&mut self.settings, if settings == **PLAIN { PLAIN.clone() } else { settings.into() });
        self.configure_rate(turn);
        if (old.rate, old.group_concurrency) != (self.settings.rate, self.settings.group_concurrency) {
            self.apply_group_limits();
        }
        self.configure_groups(turn);
        if (old.single_active, old.kind) != (self.settings.single_active, self.settings.kind) {
            self.choose_active_consumers();
        }
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// A paused queue delivers nothing. Everything else goes on.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    /// Stops deliveries until [`Self::end_release`], so that messages given back in several turns keep their order.
    pub fn begin_release(&mut self) {
        self.releasing += 1;
    }

    pub fn end_release(&mut self) {
        self.releasing -= 1;
        self.wake_waiters();
    }

    /// Puts off the queue's own expiry.
    pub fn touch(&mut self, now: Timestamp) {
        self.last_used = now;
    }

    pub fn last_used(&self) -> Timestamp {
        self.last_used
    }

    /// When the queue itself expires, unless it is used first.
    pub fn expires_at(&self) -> Deadline {
        if self.owes_dead_letters { Deadline::NEVER } else { self.idle_until() }
    }

    fn idle_until(&self) -> Deadline {
        self.settings
            .expires
            .filter(|_| self.consumers.is_empty() && !self.is_used_elsewhere)
            .map_or(Deadline::NEVER, |span| self.last_used + span)
    }

    /// Does whatever has become possible: expiry, delivery, limits and paging. Ends every turn.
    pub fn advance(&mut self, turn: &mut Turn) {
        self.due = Deadline::NEVER;
        let mut lifted = false;
        for lane in &mut self.lanes {
            lifted |= lane.lift_fences(turn.committed);
            lane.watermark.note_commits(turn.committed);
        }
        if lifted {
            self.wake_waiters();
        }
        if self.groups.is_some() {
            self.read_outstanding_groups(turn);
        }
        if self.recent.is_some() {
            self.forget_old_deliveries(turn);
        }
        if self.consumers.overdue.is_some() {
            self.resume_overdue(turn);
        }
        if !self.refilled || self.shrink_to_fit(turn) {
            self.dispatch(turn);
        }
        if self.recent.is_some() {
            self.await_rate(turn);
        }
        if lifted && !turn.awaits_just_shown {
            for lane in &mut self.lanes {
                lane.just_shown = Default::default();
            }
        }
        self.enforce_limits(turn);
        self.owes_dead_letters = self.settings.expires.is_some() && self.has_dead_letters_due(turn.now);
        self.sweep_keys(turn);
        if self.groups.is_some() && self.settings.has_group_limits() {
            self.scan_ahead(turn);
        }
        if self.alterations.is_some() {
            self.forget_alterations();
        }
        if self.journaled {
            self.move_watermarks(turn);
        }
        self.page(turn);
        self.end_pacing(turn);
        if turn.is_spent() {
            self.due_by(Deadline::at(turn.now));
        }
    }

    /// When the queue next needs a turn, if nothing else gives it one.
    pub fn next_due(&self) -> Deadline {
        self.due
    }

    /// A commit that will make messages visible.
    pub fn awaited_ticket(&self) -> Option<Ticket> {
        self.lanes.iter().filter_map(Lane::awaited_ticket).min()
    }

    /// Asks for another turn by `deadline` at the latest.
    fn due_by(&mut self, deadline: Deadline) {
        self.due = self.due.min(deadline);
    }

    fn wait(&mut self, waker: &Waker) {
        if !self.waiters.iter().any(|known| known.will_wake(waker)) {
            self.waiters.push(waker.clone());
        }
    }

    fn wake_waiters(&mut self) {
        for waker in std::mem::take(&mut self.waiters) {
            waker.wake();
        }
    }

    /// The arrival and the group of a ready message, if it is in memory or was at the last call for its lane.
    #[inline]
    fn peek(&mut self, index: usize, seq: Seq) -> Option<lane::Peeked> {
        let lane = &mut self.lanes[index];
        if lane.peeked.is_none_or(|peeked| peeked.seq != seq) {
            let entry = lane.cache.get(seq)?;
            let group = self.groups.as_ref().map_or(0, |groups| groups.group_of(&entry.message));
            lane.peeked = Some(lane::Peeked { seq, arrival: entry.arrival, group });
        }
        lane.peeked
    }

    #[inline]
    fn lane_index(&self, priority: u8) -> Result<usize, usize> {
        self.lanes.binary_search_by(|lane| priority.cmp(&lane.priority()))
    }

    fn is_ready(&self, place: Place) -> bool {
        self.lane_index(place.priority).is_ok_and(|index| self.lanes[index].ready.contains(place.seq))
    }

    /// The index of a priority's lane, which is created if need be.
    #[inline(always)]
    fn lane_for(&mut self, priority: u8) -> usize {
        if self.lanes.first().is_some_and(|lane| lane.priority() == priority) {
            0
        } else {
            self.find_or_add_lane(priority)
        }
    }

    fn find_or_add_lane(&mut self, priority: u8) -> usize {
        self.lane_index(priority).unwrap_or_else(|index| {
            self.lanes.reserve_exact(1);
            self.lanes.insert(index, Lane::new(LaneId { owner: self.id, lane: priority.into() }));
            index
        })
    }
}
