//! A test broker's time. It begins at the wall clock's, and runs with real time unless it is frozen or skipping.

use std::ops::Range;
use std::time::Duration;

use crate::sys::clock::{Instant, since_1970};
use crate::sys::sync::Mutex;
use crate::time::{Millis, Timestamp};

#[derive(Debug)]
struct TestTime {
    /// The time outside a skip, or what it was at `running_since`.
    base: Duration,
    /// `None` while it is frozen.
    running_since: Option<Instant>,
    skip: Option<Skip>,
    /// The sum of all skips.
    skipped: Millis,
}

/// A skip under way. The time stands still between its steps.
#[derive(Debug)]
struct Skip {
    span: Range<Timestamp>,
    reached: Timestamp,
}

impl Default for TestTime {
    fn default() -> Self {
        Self { base: since_1970(), running_since: Some(Instant::now()), skip: None, skipped: Millis::ZERO }
    }
}

impl TestTime {
    fn outside_skip(&self) -> Duration {
        self.base + self.running_since.map_or(Duration::ZERO, Instant::elapsed)
    }

    fn now(&self) -> Timestamp {
        self.skip.as_ref().map_or_else(|| Timestamp::new(self.outside_skip().as_millis() as u64), |skip| skip.reached)
    }
}

#[derive(Debug, Default)]
pub struct TestClock(Mutex<TestTime>);

impl TestClock {
    pub fn now(&self) -> Timestamp {
        self.0.lock().now()
    }

    /// Whether waiting makes its time pass.
    pub fn is_running(&self) -> bool {
        let time = self.0.lock();
        time.running_since.is_some() && time.skip.is_none()
    }

    pub fn is_frozen(&self) -> bool {
        self.0.lock().running_since.is_none()
    }

    pub fn set_frozen(&self, is_frozen: bool) {
        let mut time = self.0.lock();
        time.base = time.outside_skip();
        time.running_since = (!is_frozen).then(Instant::now);
    }

    pub fn skipped(&self) -> Millis {
        self.0.lock().skipped
    }

    /// Where the skip that is under way began and will end.
    pub fn skip(&self) -> Option<Range<Timestamp>> {
        self.0.lock().skip.as_ref().map(|skip| skip.span.clone())
    }

    /// Holds the time still until [`Self::end_skip`], and returns where the skip will end.
    pub fn begin_skip(&self, span: Millis) -> Timestamp {
        let mut time = self.0.lock();
        let start = time.now();
        let end = (start + span).time();
        time.skip = Some(Skip { span: start..end, reached: start });
        time.base += span.to_duration();
        time.skipped = time.skipped + span;
        end
    }

    pub fn step_to(&self, time: Timestamp) {
        if let Some(skip) = &mut self.0.lock().skip {
            skip.reached = time.clamp(skip.reached, skip.span.end);
        }
    }

    /// A clock that is not frozen also makes up for the real time that the skip took, so it never falls behind a client's.
    pub fn end_skip(&self) {
        self.0.lock().skip = None;
    }

    pub(super) fn reset(&self) {
        *self.0.lock() = TestTime::default();
    }
}

#[test]
fn a_skip_goes_only_forward_and_no_further_than_its_end() {
    let clock = TestClock::default();
    clock.set_frozen(true);
    let start = clock.now();
    let end = clock.begin_skip(Millis::new(100));
    let step_by = |millis| {
        clock.step_to((start + Millis::new(millis)).time());
        clock.now().since(start).get()
    };
    assert_eq!([step_by(0), step_by(40), step_by(10), step_by(500)], [0, 40, 40, 100]);
    clock.end_skip();
    assert_eq!(clock.now(), end);
}
