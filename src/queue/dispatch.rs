//! Handing ready messages to consumers and to `basic.get`.

use std::task::Waker;

use super::dead_letter::Reason;
use super::lane::{Place, weight};
use super::lease::Annotation;
use super::paging::Purpose;
use super::stream::Reader;
use super::{ConsumerKey, Lease, Queue, QueueType, Turn};
use crate::collections::RangeSet;
use crate::selector::Filter;
use crate::store::Seq;
use crate::time::Deadline;

/// A quorum queue serves this many high-priority messages for each older one of normal priority.
const HIGH_PRIORITY_WEIGHT: u8 = 2;
/// How many messages are delivered before the queue's lock is let go.
const MAX_DELIVERIES: usize = 16_384;
/// Past this many places times scanning consumers, they go back instead of noting each place.
const MAX_REOFFERS: usize = 50_000;

pub enum Got {
    Message(Lease),
    Empty,
    /// There may be a message, but it is not at hand. The waker is woken when it is worth asking again.
    Wait,
}

/// The result of looking for a message that is in memory and may be delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    /// A lane's index and a place in it.
    Found(usize, Seq),
    Nothing,
    /// A page is on its way, or the turn is spent.
    Later,
}

/// How far a consumer that passes over messages has looked, so that it reads each only once.
#[derive(Debug)]
pub(super) struct Scan {
    filter: Option<Filter>,
    stream: Option<Reader>,
    cursors: Vec<Cursor>,
}

#[derive(Debug, Default)]
pub(super) struct Cursor {
    pub priority: u8,
    pub next: Seq,
    /// Places before `next` that have become available since it passed them.
    again: RangeSet,
}

impl Scan {
    pub fn new(filter: Option<Filter>, stream: Option<Reader>) -> Self {
        Self { filter, stream, cursors: Vec::new() }
    }

    pub fn cursor(&mut self, priority: u8) -> &mut Cursor {
        let index = self.cursors.binary_search_by_key(&priority, |cursor| cursor.priority).unwrap_or_else(|index| {
            self.cursors.insert(index, Cursor { priority, ..Cursor::default() });
            index
        });
        &mut self.cursors[index]
    }

    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.cursors
            .iter()
            .map(|cursor| Place { priority: cursor.priority, seq: cursor.again.first().unwrap_or(cursor.next) })
    }
}

impl Cursor {
    fn pass(&mut self, seq: Seq) {
        if seq < self.next {
            self.again.remove(seq);
        } else {
            self.next = seq + 1;
        }
    }
}

impl Queue {
    pub(super) fn dispatch(&mut self, turn: &mut Turn) {
        if !self.consumers.reoffered.is_empty() {
            self.apply_reoffers();
        }
        let mut deliveries = 0;
        for ring in 0..self.consumers.rings.len() {
            if self.ready.count == 0 || self.releasing > 0 || !self.dispatch_ring(ring, &mut deliveries, turn) {
                return;
            }
        }
    }

    /// Returns whether consumers of a lower priority may find something.
    #[inline]
    fn dispatch_ring(&mut self, ring: usize, deliveries: &mut usize, turn: &mut Turn) -> bool {
        let mut passed = Vec::new();
        let deliveries_before = *deliveries;
        let mut is_cut_short = false;
        while self.ready.count > 0
            && !is_cut_short
            && let Some(&key) = self.consumers.rings[ring].keys.front()
        {
            let Some(consumer) = self.consumers.all.get_mut(key) else {
                self.consumers.rings[ring].keys.pop_front();
                continue;
            };
            let mailbox = &consumer.subscription.mailbox;
            if !mailbox.has_room(turn.mail_for(mailbox, &mut consumer.post_hint)) {
                self.consumers.stall(ring, turn);
                continue;
            }
            let is_scanning = consumer.scan.is_some();
            match if is_scanning { self.next_scanned(key, turn) } else { self.next_head(turn) } {
                Next::Found(index, seq) => {
                    self.deliver(ring, key, index, seq, turn);
                    *deliveries += 1;
                    is_cut_short = *deliveries >= MAX_DELIVERIES || is_scanning && turn.is_spent();
                }
                _ if self.consumers.scanning.is_empty() => return false,
                next => {
                    turn.passes += self.lanes.len();
                    passed.extend(self.consumers.rings[ring].keys.pop_front());
                    is_cut_short = next == Next::Later && turn.is_spent();
                }
            }
        }
        let keys = &mut self.consumers.rings[ring].keys;
        // A delivery that needs no ack frees its group, perhaps for a consumer that was passed.
        let may_have_freed = *deliveries > deliveries_before && !passed.is_empty() && self.groups.is_some();
        if is_cut_short {
            // Those that were not reached go first next time.
            keys.extend(passed);
        } else {
            passed.into_iter().rev().for_each(|key| keys.push_front(key));
        }
        if is_cut_short || may_have_freed {
            self.due_by(Deadline::at(turn.now));
        }
        !is_cut_short
    }

    /// Delivers to `key`, the first of `ring`.
    #[inline]
    fn deliver(&mut self, ring: usize, key: ConsumerKey, index: usize, seq: Seq, turn: &mut Turn) {
        let subscription = &self.consumers.all[key].subscription;
        let no_ack = subscription.no_ack;
        let window = &subscription.window;
        let limited = window.limit() > 0;
        let windowed = limited && !no_ack;
        // A consumer that does not acknowledge takes no place in the window, but waits while it is full.
        if limited && !(if no_ack { window.is_open() } else { window.try_acquire() }) {
            return self.consumers.stall(ring, turn);
        }
        let is_stream = self.settings.kind == QueueType::Stream;
        let lease = if is_stream { self.read(index, seq) } else { self.lease(index, seq, no_ack, turn) };
        let Some(mut lease) = lease else { return };
        lease.windowed = windowed;
        *if no_ack { &mut self.counters.delivered_no_ack } else { &mut self.counters.delivered } += 1;

        let consumer = &mut *self.consumers.all[key];
        if let Some(scan) = &mut consumer.scan {
            scan.cursor(lease.priority).pass(seq);
        }
        consumer.unacked += u32::from(!no_ack);
        turn.mail_for(&consumer.subscription.mailbox, &mut consumer.post_hint)
            .deliver(consumer.subscription.address, lease);
        let keys = &mut self.consumers.rings[ring].keys;
        if !consumer.has_credit() {
            self.consumers.rest(ring);
        } else if keys.len() > 1 {
            keys.rotate_left(1);
        }
    }

    pub fn get(&mut self, no_ack: bool, waker: &Waker, turn: &mut Turn) -> Got {
        self.touch(turn.now);
        let next = if self.releasing > 0 { Next::Later } else { self.next_head(turn) };
        if let Next::Found(index, seq) = next
            && let Some(lease) = self.lease(index, seq, no_ack, turn)
        {
            *if no_ack { &mut self.counters.got_no_ack } else { &mut self.counters.got } += 1;
            // The count that goes with the message leaves out what had expired behind it.
            self.enforce_limits(turn);
            return Got::Message(lease);
        }
        if next == Next::Nothing && (self.ready.count == 0 || self.awaited_ticket().is_none()) {
            self.counters.got_empty += 1;
            return Got::Empty;
        }
        self.paging.note_reader(self.lanes.iter().find_map(|lane| Some(lane.place(lane.ready.first()?))));
        if turn.is_spent() {
            waker.wake_by_ref()
        } else {
            self.wait(waker)
        }
        Got::Wait
    }

    /// Takes a ready message out, if it is in memory.
    #[inline(always)]
    pub(super) fn take(&mut self, index: usize, seq: Seq) -> Option<Lease> {
        let lane = &mut self.lanes[index];
        let mut lease = Lease::new(lane.place(seq), lane.uncache(seq)?);
        lease.redelivered = lease.returns > 0 || seq < lane.redelivered_below;
        lane.ready.remove(seq);
        self.ready.subtract(lease.size);
        lease.grouping = self.grouping;
        if let Some(groups) = &self.groups {
            lane.eligible.remove(seq);
            lease.group = groups.group_of(&lease.message);
        }
        Some(lease)
    }

    /// Takes a ready message out for a receiver.
    #[inline(always)]
    fn lease(&mut self, index: usize, seq: Seq, no_ack: bool, turn: &mut Turn) -> Option<Lease> {
        let mut lease = self.take(index, seq)?;
        self.counters.redelivered += u64::from(lease.redelivered);
        if lease.returns > 0 && self.settings.counts_deliveries {
            lease.annotation = Annotation::DeliveryCount;
            self.returned.pop_front_if(|place| *place == lease.place());
        }
        self.high_streak = if lease.priority > 0 { self.high_streak.saturating_add(1) } else { 0 };
        if no_ack {
            self.retire(&lease, turn);
        } else {
            self.unacked.add(lease.size);
            if self.paging.should_detach(&lease, turn) {
                self.detach(index, &mut lease, turn);
            } else {
                self.paging.leased += weight(&lease.message);
            }
        }
        Some(lease)
    }

    /// The message that a consumer without a filter gets next.
    #[inline]
    fn next_head(&mut self, turn: &mut Turn) -> Next {
        loop {
            let head = self.choose_head(turn);
            let Next::Found(index, seq) = head else { return head };
            match self.examine(index, seq, Purpose::Head, turn) {
                Next::Nothing => {}
                next => return next,
            }
        }
    }

    /// Checks that a ready message is in memory and alive. `Nothing` means that it had expired, and is gone.
    #[inline(always)]
    fn examine(&mut self, index: usize, seq: Seq, purpose: Purpose, turn: &mut Turn) -> Next {
        match self.lanes[index].cache.get(seq) {
            None => self.request_page(index, seq, purpose, turn),
            Some(entry) if self.settings.kind == QueueType::Stream || !self.has_expired(entry, turn.now) => {
                return Next::Found(index, seq);
            }
            Some(_) => {
                if self.may_drop(turn) {
                    self.discard(index, seq, Reason::Expired, turn);
                    return Next::Nothing;
                }
            }
        }
        Next::Later
    }

    #[inline]
    fn choose_head(&mut self, turn: &mut Turn) -> Next {
        while let Some(&Place { priority, seq }) = self.returned.front() {
            match self.lane_index(priority) {
                Ok(index) if self.groups.is_none() && self.lanes[index].ready.contains(seq) => {
                    return Next::Found(index, seq);
                }
                _ => self.returned.pop_front(),
            };
        }
        for index in 0..self.lanes.len() {
            match self.available_from(index, Seq::FIRST, turn) {
                Next::Nothing => {}
                Next::Found(0, high) if self.lanes.len() == 2 && self.settings.kind == QueueType::Quorum => {
                    return self.share_between_priorities(high, turn);
                }
                next => return next,
            }
        }
        Next::Nothing
    }

    /// Lets a quorum queue's normal messages through among newer high-priority ones.
    fn share_between_priorities(&mut self, high: Seq, turn: &mut Turn) -> Next {
        let normal = if self.high_streak < HIGH_PRIORITY_WEIGHT {
            Next::Nothing
        } else {
            self.available_from(1, Seq::FIRST, turn)
        };
        let Next::Found(_, normal) = normal else { return Next::Found(0, high) };
        match (self.peek(0, high), self.peek(1, normal)) {
            (Some(high), Some(older)) if older.arrival < high.arrival => Next::Found(1, normal),
            (Some(_), None) => Next::Found(1, normal),
            _ => Next::Found(0, high),
        }
    }

    /// The first place from `from` on that may be delivered, whether or not it is in memory.
    #[inline(always)]
    fn available_from(&mut self, index: usize, from: Seq, turn: &mut Turn) -> Next {
        if self.groups.is_some() {
            return self.eligible_from(index, from, turn);
        }
        let lane = &self.lanes[index];
        lane.ready
            .first_from(from)
            .filter(|&seq| lane.is_visible(seq))
            .map_or(Next::Nothing, |seq| Next::Found(index, seq))
    }

    /// The next message that a scanning consumer accepts. Its cursor stops on that message.
    fn next_scanned(&mut self, key: ConsumerKey, turn: &mut Turn) -> Next {
        let Some(mut scan) = self.consumers.all[key].scan.take() else { return Next::Nothing };
        let mut lanes = (0..self.lanes.len()).map(|index| self.scan_lane(&mut scan, index, turn));
        let next = lanes.find(|next| *next != Next::Nothing).unwrap_or(Next::Nothing);
        self.consumers.all[key].scan = Some(scan);
        next
    }

    fn scan_lane(&mut self, scan: &mut Scan, index: usize, turn: &mut Turn) -> Next {
        let priority = self.lanes[index].priority();
        loop {
            let cursor = scan.cursor(priority);
            let lane = &self.lanes[index];
            let available = if self.groups.is_some() { &lane.eligible } else { &lane.ready };
            let seq = match cursor.again.first() {
                Some(seq) if available.contains(seq) => seq,
                Some(seq) => {
                    cursor.pass(seq);
                    continue;
                }
                None => match self.available_from(index, cursor.next, turn) {
                    Next::Found(_, seq) => seq,
                    next => return next,
                },
            };
            match self.examine(index, seq, Purpose::Scan, turn) {
                Next::Found(..) => {}
                Next::Nothing => continue,
                Next::Later => return Next::Later,
            }
            if turn.is_spent() {
                return Next::Later;
            }
            let accepted = self.lanes[index].cache.get(seq).is_some_and(|entry| {
                turn.charge(scan.filter.as_ref().map_or(0, |filter| filter.cost(entry.message.properties())));
                turn.charge(scan.stream.as_ref().map_or(0, |reader| reader.cost(entry)));
                scan.stream.as_mut().is_none_or(|reader| reader.accepts(entry))
                    && scan.filter.as_ref().is_none_or(|filter| filter.matches(entry.message.properties()))
            });
            if accepted {
                return Next::Found(index, seq);
            }
            scan.cursor(priority).pass(seq);
            if !turn.step() {
                return Next::Later;
            }
        }
    }

    /// Has the scanning consumers that are past `place` look at it again.
    pub(super) fn reoffer(&mut self, place: Place) {
        if !self.consumers.scanning.is_empty() {
            self.consumers.reoffered.push(place);
        }
    }

    fn apply_reoffers(&mut self) {
        let mut places = std::mem::take(&mut self.consumers.reoffered);
        let goes_back =
            self.consumers.scanning.len() > 1 && places.len() * self.consumers.scanning.len() > MAX_REOFFERS;
        if goes_back {
            places.sort_unstable();
            places.dedup_by_key(|place| place.priority);
        }
        for &key in &self.consumers.scanning {
            let Some(scan) = &mut self.consumers.all[key].scan else { continue };
            for &Place { priority, seq } in &places {
                let cursor = scan.cursor(priority);
                if goes_back {
                    cursor.next = cursor.next.min(seq).min(std::mem::take(&mut cursor.again).first().unwrap_or(seq));
                } else if seq < cursor.next && !cursor.again.contains(seq) {
                    cursor.again.insert(seq..seq + 1);
                }
            }
        }
    }

    /// Has every scanning consumer start over, as when the meaning of "available" changes.
    pub(super) fn rewind_scans(&mut self) {
        for &key in &self.consumers.scanning {
            if let Some(scan) = &mut self.consumers.all[key].scan {
                scan.cursors.clear();
            }
        }
    }
}
