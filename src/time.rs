//! Spans, moments and deadlines, in whole milliseconds.
//!
//! There are two clocks. The broker's clock never steps, and every span is measured on it. The wall clock is only for
//! times that a client names or is shown. `services::Clock` reads the first, and converts between the two.
//!
//! Clients choose many of these numbers, so all arithmetic here saturates.

use std::cmp::Ordering;
use std::ops::{Add, Div, Mul, Sub};
use std::time::Duration;

use crate::ids::number_type;

number_type! {
    /// A span of time.
    pub struct Millis;
}

impl Millis {
    pub const ZERO: Self = Self(0);
    /// The clocks are rounded down, so a wait needs this much more if it must never end early.
    pub const TICK: Self = Self(1);

    pub const fn from_secs(seconds: u64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub fn from_secs_f64(seconds: f64) -> Self {
        Self((seconds * 1000.0).round() as u64)
    }

    pub fn as_secs_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    pub const fn from_mins(minutes: u64) -> Self {
        Self(minutes.saturating_mul(60_000))
    }

    /// A client's number. A negative one counts as zero.
    pub fn from_signed(millis: i64) -> Self {
        Self(millis.try_into().unwrap_or(0))
    }

    pub fn from_duration(span: Duration) -> Self {
        Self(span.as_millis().try_into().unwrap_or(u64::MAX))
    }

    pub const fn to_duration(self) -> Duration {
        Duration::from_millis(self.0)
    }
}

impl Add for Millis {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Mul<u64> for Millis {
    type Output = Self;

    #[inline]
    fn mul(self, times: u64) -> Self {
        Self(self.0.saturating_mul(times))
    }
}

/// How many whole times one span fits in another.
impl Div for Millis {
    type Output = u64;

    fn div(self, other: Self) -> u64 {
        self.0 / other.0
    }
}

number_type! {
    /// A moment on the broker's clock.
    pub struct Timestamp;
}

impl Timestamp {
    /// Comes before anything that the clock shows. It is the default.
    pub const EARLIEST: Self = Self(0);

    /// The result is zero if `earlier` is in fact later.
    #[inline]
    pub fn since(self, earlier: Self) -> Millis {
        Millis(self.0.saturating_sub(earlier.0))
    }
}

/// When a wait that begins at this moment ends.
impl Add<Millis> for Timestamp {
    type Output = Deadline;

    #[inline]
    fn add(self, span: Millis) -> Deadline {
        Deadline::at(self) + span
    }
}

impl Sub<Millis> for Timestamp {
    type Output = Self;

    fn sub(self, span: Millis) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

number_type! {
    /// A moment on the wall clock, counted from 1970.
    pub struct WallTime;
}

impl WallTime {
    pub const EPOCH: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);

    pub fn now() -> Self {
        Self(crate::sys::clock::wall_time())
    }

    pub const fn from_secs(seconds: u64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub fn as_secs(self) -> u64 {
        self.0 / 1000
    }

    /// The result is zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Millis {
        Millis(self.0.saturating_sub(earlier.0))
    }

    /// The date as RFC 3339 writes it, to the second. One after the year 9999 is shown as the end of that year.
    pub fn to_rfc3339(self) -> String {
        const LAST_DATE: WallTime = WallTime::from_secs(253_402_300_799);
        let since_1970 = Duration::from_millis(self.min(LAST_DATE).0);
        humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + since_1970).to_string()
    }
}

impl Add<Millis> for WallTime {
    type Output = Self;

    fn add(self, span: Millis) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub<Millis> for WallTime {
    type Output = Self;

    fn sub(self, span: Millis) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

number_type! {
    /// When something is due, on the broker's clock. The earlier of two is their `min`.
    pub struct Deadline;
}

impl Deadline {
    /// Has always passed. It is the default.
    pub const AT_ONCE: Self = Self(0);
    /// Never passes. A wait that is too long to count ends here.
    pub const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub const fn at(time: Timestamp) -> Self {
        Self(time.0)
    }

    /// The moment at which it passes.
    pub const fn time(self) -> Timestamp {
        Timestamp(self.0)
    }

    /// How long there is to go at `now`.
    pub fn remaining(self, now: Timestamp) -> Millis {
        self.time().since(now)
    }
}

impl Add<Millis> for Deadline {
    type Output = Self;

    #[inline]
    fn add(self, span: Millis) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

/// What moves the broker's clock, and what waits have to allow for because of that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClockKind {
    #[default]
    Real,
    /// A test moves it. Skipping exactly as long as a delay has to end that delay, and the clock may be frozen.
    Test,
}

impl ClockKind {
    /// What a wait adds so that rounding never ends it early.
    #[inline]
    pub fn rounding(self) -> Millis {
        if self == Self::Real { Millis::TICK } else { Millis::ZERO }
    }

    /// Some things end only once the time is *past* their deadline. This is how much earlier they are to end.
    #[inline]
    pub fn early_end(self) -> Millis {
        Millis(Millis::TICK.0 - self.rounding().0)
    }

    /// How long to wait before trying again, after a lock was taken or the store was behind. On a frozen clock, any
    /// wait would last for ever.
    pub fn pause(self, usual: Millis) -> Millis {
        if self == Self::Real { usual } else { Millis::ZERO }
    }
}

impl PartialEq<Timestamp> for Deadline {
    #[inline]
    fn eq(&self, time: &Timestamp) -> bool {
        self.0 == time.0
    }
}

impl PartialOrd<Timestamp> for Deadline {
    #[inline]
    fn partial_cmp(&self, time: &Timestamp) -> Option<Ordering> {
        Some(self.0.cmp(&time.0))
    }
}

#[test]
fn a_span_that_is_too_long_to_count_never_ends() {
    let now = Timestamp::new(1_700_000_000_000);
    let longest = Millis::from_secs(u64::MAX);
    assert_eq!(now + longest, Deadline::NEVER);
    assert_eq!(now + longest * 2 + Millis::TICK, Deadline::NEVER);
    assert_eq!(now - longest, Timestamp::EARLIEST);
    assert_eq!(Deadline::AT_ONCE.remaining(now), Millis::ZERO);
    assert!(Deadline::AT_ONCE < now && Deadline::NEVER > now);
}
