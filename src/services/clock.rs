//! The broker's own time, which a step of the wall clock does not move.
//!
//! It runs on the monotonic clock, and is stored so that the next start can go on with it. Every stored deadline is
//! measured on it, such as those of times to live and delays. The wall clock is only for times that a client names
//! or is shown, and for how long a broker has been down.
//!
//! In a test broker, a [`TestClock`] stands in for both.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::testing::TestClock;
use super::{Section, Services};
use crate::store::{Result, Store, Ticket};
use crate::sys::clock::{Instant, since_1970};
use crate::sys::sync::Mutex;
use crate::time::{ClockKind, Deadline, Millis, Timestamp, WallTime};

/// The two clocks can differ by this many milliseconds through rounding alone.
const ROUNDING: i64 = 2;
/// A step of the wall clock is stored only if it is longer than this many milliseconds.
const STEP: u64 = 250;
/// How often the time is stored while the broker is in use. A start never goes back past the stored time, so this
/// bounds how late a wrong clock can make things.
const STORE_INTERVAL: Millis = Millis::new(10_000);

/// What the next start needs to carry on with the same time, since stored deadlines are in it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct ClockReading {
    time: Timestamp,
    ahead_of_wall: i64,
}

/// The reading that was stored last.
pub(super) struct StoredTime {
    reading: ClockReading,
    /// How far the time was really ahead of the wall clock then, by which the next step is noticed.
    ahead_of_wall: i64,
    /// The commit that holds it, unless it is from before this start.
    ticket: Option<Ticket>,
}

#[derive(Clone, Debug)]
pub struct Clock {
    started: Instant,
    at_start: Duration,
    /// How many milliseconds the time began behind the steady wall clock, if by more than [`STEP`]. A wall clock that
    /// steps back hides this. The next start may see the steady clock again, and must not jump forward to it.
    behind_steady: Option<i64>,
    test: Option<Arc<TestClock>>,
}

impl Clock {
    /// The clock to go on with after a start. If the wall clock had stepped, it may have been put right since, or this
    /// may be another node. So the earliest time that fits is taken, which can make things late but expires nothing early.
    ///
    /// `steady` is what the wall clock would show if it had not stepped since the node started. Only a leader stores
    /// steps, so a follower that becomes the leader needs this to allow for its own.
    fn resume(stored: ClockReading, wall: Duration, steady: Duration) -> Self {
        let behind = Duration::from_millis(stored.ahead_of_wall.min(0).unsigned_abs());
        let earliest = wall.min(steady).saturating_sub(behind);
        let at_start = earliest.max(Duration::from_millis(stored.time.get()));
        let lag = steady.saturating_sub(at_start).as_millis() as i64;
        let behind_steady = (lag > STEP as i64).then_some(lag);
        Self { started: Instant::now(), at_start, behind_steady, test: None }
    }

    pub(super) fn recover(store: &Store, test: Option<Arc<TestClock>>) -> Result<(Self, Mutex<StoredTime>)> {
        let stored = Section::Clock.of_broker(store).load()?.pop().unwrap_or_default();
        let (opened, opened_by_wall) = store.disk().opened;
        let wall = since_1970();
        let steady = opened_by_wall + opened.elapsed();
        let stored_time = StoredTime { reading: stored, ahead_of_wall: stored.ahead_of_wall, ticket: None };
        Ok((Self { test, ..Self::resume(stored, wall, steady) }, Mutex::new(stored_time)))
    }

    /// Rounded down to a millisecond.
    #[inline]
    pub fn now(&self) -> Timestamp {
        if let Some(test) = &self.test {
            return test.now();
        }
        let time = self.at_start + self.started.elapsed();
        Timestamp::new(time.as_secs() * 1000 + u64::from(time.subsec_millis()))
    }

    pub fn wall_time(&self) -> WallTime {
        self.test.as_ref().map_or_else(WallTime::now, |test| WallTime::new(test.now().get()))
    }

    #[inline]
    pub fn test(&self) -> Option<&TestClock> {
        self.test.as_deref()
    }

    #[inline]
    pub fn kind(&self) -> ClockKind {
        if self.test.is_some() { ClockKind::Test } else { ClockKind::Real }
    }

    /// When to try again, after a lock was taken or the store was behind.
    pub fn after_pause(&self, pause: Millis) -> Deadline {
        self.now() + self.kind().pause(pause)
    }

    /// When to repeat something that has no end. During a test's skip the intervals grow, so that a day takes some
    /// hundred repeats and not tens of thousands.
    pub fn after_interval(&self, interval: Millis) -> Deadline {
        let now = self.now();
        let stretched = |skip: std::ops::Range<Timestamp>| {
            (now + Millis::new(now.since(skip.start).get() / 16)).min(Deadline::at(skip.end))
        };
        (now + interval).max(self.test().and_then(TestClock::skip).map_or(Deadline::AT_ONCE, stretched))
    }

    /// When the consumer timeout of a delivery that goes out now begins. During a test's skip, that is at its end.
    #[inline]
    pub fn consumer_timeout_start(&self) -> Timestamp {
        self.test().and_then(TestClock::skip).map_or_else(|| self.now(), |skip| skip.end) - self.kind().early_end()
    }

    fn ahead_of_wall(&self) -> i64 {
        if self.test.is_some() {
            return 0;
        }
        let ahead = self.now().get() as i64 - WallTime::now().get() as i64;
        if ahead.abs() <= ROUNDING { 0 } else { ahead }
    }

    /// What has to be stored so that no later start, on any node, moves the time forward.
    fn reading(&self, ahead: i64) -> ClockReading {
        ClockReading { time: self.now(), ahead_of_wall: self.behind_steady.map_or(ahead, |behind| ahead.min(-behind)) }
    }

    pub fn to_wall(&self, time: Timestamp) -> WallTime {
        WallTime::new(time.get().saturating_add_signed(-self.ahead_of_wall()))
    }

    /// The broker's time at which the wall clock shows `time`, if it does not step.
    pub fn at_wall(&self, time: WallTime) -> Timestamp {
        Timestamp::new(time.get().saturating_add_signed(self.ahead_of_wall()))
    }
}

impl Services {
    /// Stores the time if it is due. It is called at the start, every second, and when `stopping`.
    pub fn note_time(&self, stopping: bool) {
        let mut stored = self.stored_time.lock();
        let ahead_of_wall = self.clock.ahead_of_wall();
        let reading = self.clock.reading(ahead_of_wall);
        let has_stepped = ahead_of_wall.abs_diff(stored.ahead_of_wall) > STEP;
        // An idle broker with a correct clock writes nothing.
        let is_in_use = stored.ticket.is_some_and(|ticket| self.store.latest() > ticket);
        let start_would_go_back = ahead_of_wall > reading.ahead_of_wall.min(0) + STEP as i64;
        let is_old = stopping || reading.time.since(stored.reading.time) > STORE_INTERVAL;
        let is_stale = stored.ticket.is_none() || (is_old && (is_in_use || start_would_go_back));
        if has_stepped {
            tracing::warn!(behind_ms = ahead_of_wall, "the wall clock has stepped: timeouts keep their own time");
        }
        if has_stepped || is_stale {
            let ticket = self.definitions(Section::Clock).put("time", &reading);
            *stored = StoredTime { reading, ahead_of_wall, ticket: Some(ticket) };
        }
    }
}

#[test]
fn a_leader_whose_clock_had_stepped_back_does_not_make_the_next_one_jump_forward() {
    let day = Duration::from_hours(24);
    let stepped = since_1970();
    let correct = stepped + day;
    let first = Clock::resume(ClockReading::default(), stepped, correct);
    let next = Clock::resume(first.reading(0), correct, correct);
    assert!(next.at_start.abs_diff(first.at_start) < Duration::from_hours(1));
}

#[test]
fn a_time_that_lags_does_not_catch_up_through_another_step_of_the_wall_clock() {
    const HOUR: i64 = 3_600_000;
    let wall = since_1970();
    let lagging = Clock::resume(ClockReading { ahead_of_wall: -HOUR, ..ClockReading::default() }, wall, wall);
    let after_step_back = Clock::resume(lagging.reading(23 * HOUR), wall, wall);
    let during_step_forward = Clock::resume(lagging.reading(-HOUR), wall + Duration::from_hours(24), wall);
    for next in [after_step_back, during_step_forward] {
        assert!(next.at_start.abs_diff(lagging.at_start) < Duration::from_mins(30));
    }
}

#[test]
fn a_start_after_a_step_never_moves_the_time_forward_by_it() {
    const HOUR: u64 = 3_600_000;
    let resumed = |time, ahead_of_wall, wall| {
        let wall = Duration::from_millis(wall);
        Clock::resume(ClockReading { time: Timestamp::new(time), ahead_of_wall }, wall, wall).at_start.as_millis()
            as u64
    };
    assert_eq!(resumed(0, 0, 10 * HOUR), 10 * HOUR);
    assert_eq!(resumed(10 * HOUR, -(HOUR as i64), 11 * HOUR + 5), 10 * HOUR + 5, "it stepped forward");
    assert_eq!(resumed(10 * HOUR, -(HOUR as i64), 10 * HOUR + 5), 10 * HOUR, "and was put right");
    assert_eq!(resumed(10 * HOUR, HOUR as i64, 9 * HOUR + 5), 10 * HOUR, "it stepped back");
    assert_eq!(resumed(10 * HOUR, HOUR as i64, 10 * HOUR + 5), 10 * HOUR + 5, "and was put right");
}
