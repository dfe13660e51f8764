//! Flow control: whether a connection is read from, and when it lets the others have its thread.
//!
//! A connection that is not read from pushes back on its client through TCP. It works in rounds. At the start of each,
//! it weighs what its last changes added to the store against the broker's load. Only the session changes this state;
//! a protocol reads the result.

use std::time::Duration;

use crate::store::Ticket;
use crate::sys::clock::Instant;
use crate::vhost::{BUSY_PAUSE, Finished, Spread};

/// After this long in one round, a connection lets the others have the thread.
const FAIR_TIME: Duration = Duration::from_millis(2);
/// A publisher that outruns its consumers pauses until they have caught up, but no longer than this, rounded up by the
/// timer. It does so at most once in this many bytes.
const PACING_PAUSE: Duration = Duration::from_micros(200);
const BYTES_PER_PAUSE: usize = 256 * 1024;
/// It takes about as long to handle this much input as to give a queue a turn ten times, or to wake a connection and
/// write to it five times.
const INPUT_FOR_QUEUE: usize = 2 << 10;
const INPUT_FOR_CONNECTION: usize = 16 << 10;
/// A connection that adds no more than this to each commit does not wait for the backlog that others have made.
const LIGHT_BYTES: usize = 32 << 10;
/// One that has added more counts as heavy until it has sent this much without doing so again.
const HEAVY_UNTIL_BYTES: usize = 4 << 20;
/// During an alarm the store may never catch up. A connection that adds to it is then slowed rather than stopped,
/// so that its acknowledgements count and its next publish gets it told of the alarm.
const ALARM_PAUSE: Duration = Duration::from_millis(100);

/// How the broker stands at the start of a round.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct BrokerLoad {
    /// The last ticket that has passed.
    pub committed: Ticket,
    pub congested: bool,
    pub overloaded: bool,
    pub alarmed: bool,
    /// The consumers that it has outrun have not caught up yet.
    pub paced: bool,
}

#[derive(Debug)]
pub struct FlowControl {
    /// The bytes of messages that it has added to the journal since all its commits had last passed, and their ticket.
    uncommitted_bytes: usize,
    ticket: Ticket,
    /// How many bytes it has sent since it last added much to the store. `None` if that is long ago.
    since_heavy_write: Option<usize>,
    /// A change in this round has added to the journal or to scratch space.
    has_stored: bool,
    /// A change in this round has published faster than consumers take the messages.
    outruns_consumers: bool,
    /// The bytes read since its last pause for consumers.
    unpaused_bytes: usize,
    /// It tried to publish during an alarm.
    blocked: bool,
    /// It adds to the store, and the store is behind.
    throttled: bool,
    paused_until: Option<Instant>,
    /// That pause is only for consumers.
    is_pacing: bool,
    /// See [`Self::batch_size`].
    batch_size: u32,
    round_began: Instant,
    has_had_its_share: bool,
    /// How many of its channels have work left over from an earlier round.
    unfinished: usize,
}

impl FlowControl {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            uncommitted_bytes: 0,
            ticket: Ticket::NONE,
            since_heavy_write: None,
            has_stored: false,
            outruns_consumers: false,
            unpaused_bytes: 0,
            blocked: false,
            throttled: false,
            paused_until: None,
            is_pacing: false,
            batch_size: 0,
            round_began: now,
            has_had_its_share: false,
            unfinished: 0,
        }
    }

    /// Whether it has added to the store lately. If not, the store's congestion does not hold it back.
    pub(super) fn has_stored_lately(&self) -> bool {
        self.since_heavy_write.is_some() || self.uncommitted_bytes > 0
    }

    /// Returns whether an alarm had blocked it and has now ended.
    pub(super) fn begin_round(&mut self, now: Instant, load: BrokerLoad) -> bool {
        self.round_began = now;
        self.has_had_its_share = false;
        self.paused_until = self.paused_until.filter(|until| *until > now && (load.paced || !self.is_pacing));
        if std::mem::take(&mut self.outruns_consumers) && load.paced && self.unpaused_bytes >= BYTES_PER_PAUSE {
            self.unpaused_bytes = 0;
            let is_pacing = self.is_pacing || self.paused_until.is_none();
            self.pause(PACING_PAUSE);
            self.is_pacing = is_pacing;
        }
        if std::mem::take(&mut self.has_stored) && load.congested && load.alarmed {
            self.pause(ALARM_PAUSE);
        }
        if !load.congested && self.since_heavy_write.is_some_and(|bytes| bytes > HEAVY_UNTIL_BYTES) {
            self.since_heavy_write = None;
        }
        if self.ticket <= load.committed && !load.overloaded {
            self.uncommitted_bytes = 0;
        }
        let loads_store = self.since_heavy_write.is_some() || load.overloaded && self.uncommitted_bytes > 0;
        self.throttled = loads_store && load.congested && !load.alarmed;
        let is_unblocked = self.blocked && !load.alarmed;
        self.blocked &= load.alarmed;
        is_unblocked
    }

    fn pause(&mut self, span: Duration) {
        self.is_pacing = false;
        self.paused_until = self.paused_until.max(Some(self.round_began + span));
    }

    pub(super) fn received(&mut self, bytes: usize) {
        self.unpaused_bytes += bytes;
        self.batch_size = 0;
        if let Some(since) = &mut self.since_heavy_write {
            *since += bytes;
        }
    }

    /// Notes what one of its changes came to. A later change that stored nothing does not undo an earlier one that did.
    #[inline]
    pub(super) fn note(&mut self, change: Finished) {
        if change.journaled_bytes > 0 || change.spills {
            self.has_stored = true;
            self.uncommitted_bytes += change.journaled_bytes;
            self.ticket = self.ticket.max(change.ticket);
            if change.spills || self.uncommitted_bytes > LIGHT_BYTES {
                self.since_heavy_write = Some(0);
            }
        }
        self.outruns_consumers |= change.outruns_consumers;
        let Spread { queues, connections } = change.spread;
        let batch_size = queues * INPUT_FOR_QUEUE + connections * INPUT_FOR_CONNECTION;
        self.batch_size = self.batch_size.max(batch_size.try_into().unwrap_or(u32::MAX));
        self.note_time(Instant::now());
    }

    #[inline]
    pub(super) fn note_time(&mut self, now: Instant) {
        self.has_had_its_share |= now - self.round_began >= FAIR_TIME;
    }

    /// Something that it is about to do has to wait for a lock, or for the store to catch up.
    pub(super) fn back_off(&mut self) {
        self.since_heavy_write = Some(0);
        self.pause(self.round_began.elapsed() + BUSY_PAUSE);
    }

    pub(super) fn block(&mut self) {
        self.blocked = true;
    }

    /// A channel leaves work for a later round. Nothing more is read until it has been done.
    pub(super) fn add_unfinished(&mut self) {
        self.unfinished += 1;
        self.has_had_its_share = true;
    }

    pub(super) fn remove_unfinished(&mut self) {
        self.unfinished -= 1;
    }

    pub(super) fn has_unfinished_work(&self) -> bool {
        self.unfinished > 0
    }

    /// How much input to take at once, if that much is waiting. It grows when the last input was spread over many queues
    /// or consumers, so that each of them gets several messages at a time.
    pub fn batch_size(&self) -> usize {
        self.batch_size as usize
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked
    }

    #[inline]
    pub fn has_had_its_share(&self) -> bool {
        self.has_had_its_share
    }

    /// Whether unfinished work may go on in this round. What was read before an alarm is finished during it.
    pub fn may_go_on(&self) -> bool {
        !(self.throttled || self.paused_until.is_some() || self.has_had_its_share)
    }

    pub fn wants_input(&self) -> bool {
        !(self.blocked || self.throttled || self.paused_until.is_some() || self.unfinished > 0)
    }

    /// Whether it wants no input for a reason that passes by itself, as an alarm need not.
    pub(super) fn is_held_up(&self) -> bool {
        self.throttled || self.paused_until.is_some() || self.unfinished > 0
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.paused_until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALM: BrokerLoad =
        BrokerLoad { committed: Ticket::NONE, congested: false, overloaded: false, alarmed: false, paced: true };
    const CONGESTED: BrokerLoad = BrokerLoad { congested: true, ..CALM };
    const FAILING: BrokerLoad = BrokerLoad { alarmed: true, ..CONGESTED };
    const NOTHING: Finished = Finished {
        ticket: Ticket::NONE,
        journaled_bytes: 0,
        spills: false,
        outruns_consumers: false,
        spread: Spread { queues: 0, connections: 0 },
    };
    const STORES: Finished = Finished { ticket: Ticket::new(1), journaled_bytes: LIGHT_BYTES + 1, ..NOTHING };
    const OUTRUNS: Finished = Finished { outruns_consumers: true, ..NOTHING };

    /// Its time is ahead of the real one, which therefore never uses up a share.
    fn start() -> (FlowControl, Instant) {
        let now = Instant::now() + Duration::from_secs(3600);
        (FlowControl::new(now), now)
    }

    fn reads(flow: &mut FlowControl, now: Instant, load: BrokerLoad) -> bool {
        flow.begin_round(now, load);
        flow.wants_input()
    }

    #[test]
    fn a_publisher_that_adds_to_the_store_waits_for_it_whatever_else_it_publishes() {
        let (mut flow, now) = start();
        assert!(reads(&mut flow, now, CONGESTED), "one that stores nothing goes on");
        flow.note(STORES);
        flow.note(Finished::default());

        assert!(!reads(&mut flow, now, CONGESTED));
        assert!(reads(&mut flow, now, CALM));
        assert!(!reads(&mut flow, now, CONGESTED), "a calm round does not wipe the slate");
    }

    #[test]
    fn a_publisher_that_adds_little_to_each_commit_does_not_wait_for_the_backlog_of_others() {
        let (mut flow, now) = start();
        for ticket in (1..100).map(Ticket::new) {
            flow.note(Finished { ticket, journaled_bytes: LIGHT_BYTES, ..STORES });
            assert!(reads(&mut flow, now, BrokerLoad { committed: ticket, ..CONGESTED }));
        }
        flow.note(Finished { ticket: Ticket::new(100), journaled_bytes: 1, ..STORES });
        assert!(
            !reads(&mut flow, now, BrokerLoad { committed: Ticket::new(100), overloaded: true, ..CONGESTED }),
            "many such add up"
        );
        assert!(reads(&mut flow, now, BrokerLoad { committed: Ticket::new(99), ..CONGESTED }));
        flow.note(Finished { ticket: Ticket::new(100), journaled_bytes: LIGHT_BYTES, ..STORES });
        assert!(
            !reads(&mut flow, now, BrokerLoad { committed: Ticket::new(99), ..CONGESTED }),
            "nor may it get ahead of its commits"
        );
    }

    #[test]
    fn a_publisher_whose_messages_go_to_scratch_waits_for_the_store() {
        let (mut flow, now) = start();
        flow.note(Finished { spills: true, ..Finished::default() });
        assert!(!reads(&mut flow, now, CONGESTED));
    }

    #[test]
    fn a_publisher_that_has_long_stored_nothing_is_no_longer_held_back() {
        let (mut flow, now) = start();
        flow.note(STORES);
        flow.received(HEAVY_UNTIL_BYTES + 1);
        assert!(!reads(&mut flow, now, CONGESTED));
        assert!(reads(&mut flow, now, CALM));
        assert!(reads(&mut flow, now, CONGESTED));
    }

    #[test]
    fn a_publisher_that_outruns_consumers_pauses_once_for_each_stretch_of_bytes() {
        let (mut flow, now) = start();
        flow.received(BYTES_PER_PAUSE);
        flow.note(OUTRUNS);
        flow.note(Finished::default());
        assert!(!reads(&mut flow, now, CALM));
        assert_eq!(flow.deadline(), Some(now + PACING_PAUSE));
        flow.note(OUTRUNS);
        assert!(reads(&mut flow, now + PACING_PAUSE, CALM));
    }

    #[test]
    fn consumers_that_catch_up_end_their_own_pause_and_no_other() {
        let (mut flow, now) = start();
        for backs_off in [false, true] {
            flow.received(BYTES_PER_PAUSE);
            flow.note(OUTRUNS);
            if backs_off {
                flow.back_off();
            }
            assert!(!reads(&mut flow, now, CALM));
            assert_eq!(reads(&mut flow, now, BrokerLoad { paced: false, ..CALM }), !backs_off);
        }
    }

    #[test]
    fn during_an_alarm_a_connection_that_adds_to_the_store_is_slowed_but_not_stopped() {
        let (mut flow, now) = start();
        flow.note(STORES);
        assert!(!reads(&mut flow, now, FAILING));
        assert!(reads(&mut flow, now + ALARM_PAUSE, FAILING));
        assert!(reads(&mut flow, now + ALARM_PAUSE, FAILING), "plain acknowledgements do not slow it again");
    }

    #[test]
    fn a_blocked_connection_is_unblocked_once_when_the_alarm_ends() {
        let (mut flow, now) = start();
        flow.block();

        assert!(!flow.begin_round(now, FAILING) && !flow.wants_input());
        assert!(flow.begin_round(now, CALM) && flow.wants_input());
        assert!(!flow.begin_round(now, CALM));
    }

    #[test]
    fn unfinished_work_goes_on_in_a_later_round_and_before_any_input() {
        let (mut flow, now) = start();
        flow.note(STORES);
        flow.add_unfinished();
        assert!(!flow.may_go_on());
        assert!(!reads(&mut flow, now, CONGESTED) && !flow.may_go_on());
        assert!(!reads(&mut flow, now, CALM) && flow.may_go_on());
        flow.remove_unfinished();
        assert!(flow.wants_input());
    }

    #[test]
    fn a_round_that_takes_long_ends() {
        let (mut flow, now) = start();
        flow.note_time(now + FAIR_TIME / 2);
        assert!(!flow.has_had_its_share());
        flow.note_time(now + FAIR_TIME);
        assert!(flow.has_had_its_share());
        flow.begin_round(now + FAIR_TIME, CALM);
        assert!(!flow.has_had_its_share());
    }
}
