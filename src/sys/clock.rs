//! The monotonic clock, the wall clock, and timers for async code.

use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A wait that would overflow the clock ends after this long instead.
const LONGEST_WAIT: Duration = Duration::from_hours(30 * 365 * 24);

/// A reading of the monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub(super) std::time::Instant);

impl Instant {
    #[inline]
    pub fn now() -> Self {
        if_simulated!(host => host.now());
        Self(std::time::Instant::now())
    }

    /// The time at which a wait of `span` that begins now ends.
    pub fn after(span: Duration) -> Self {
        Self::now() + span.min(LONGEST_WAIT)
    }

    #[inline]
    pub fn elapsed(self) -> Duration {
        Self::now() - self
    }

    pub fn checked_add(self, span: Duration) -> Option<Self> {
        self.0.checked_add(span).map(Self)
    }

    pub fn checked_sub(self, span: Duration) -> Option<Self> {
        self.0.checked_sub(span).map(Self)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0 + span)
    }
}

impl AddAssign<Duration> for Instant {
    fn add_assign(&mut self, span: Duration) {
        self.0 += span;
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0 - span)
    }
}

impl SubAssign<Duration> for Instant {
    fn sub_assign(&mut self, span: Duration) {
        self.0 -= span;
    }
}

/// The result is zero if `earlier` is in fact later.
impl Sub for Instant {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_duration_since(earlier.0)
    }
}

/// The wall clock's time. It can step in either direction, so spans are never measured on it.
pub fn since_1970() -> Duration {
    if_simulated!(host => host.since_1970());
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// The wall clock's time in whole milliseconds.
pub fn wall_time() -> u64 {
    since_1970().as_millis() as u64
}

/// A future that completes at its deadline.
pub enum Sleep {
    Real(Pin<Box<tokio::time::Sleep>>),
    #[cfg(feature = "simulator")]
    Simulated(super::simulated::Timer),
}

impl Sleep {
    pub fn deadline(&self) -> Instant {
        match self {
            Self::Real(sleep) => Instant(sleep.deadline().into_std()),
            #[cfg(feature = "simulator")]
            Self::Simulated(timer) => timer.deadline(),
        }
    }

    pub fn reset(&mut self, deadline: Instant) {
        match self {
            Self::Real(sleep) => sleep.as_mut().reset(deadline.0.into()),
            #[cfg(feature = "simulator")]
            Self::Simulated(timer) => timer.reset(deadline),
        }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        match self.get_mut() {
            Self::Real(sleep) => sleep.as_mut().poll(context),
            #[cfg(feature = "simulator")]
            Self::Simulated(timer) => timer.poll(context),
        }
    }
}

pub fn sleep(span: Duration) -> Sleep {
    sleep_until(Instant::after(span))
}

pub fn sleep_until(deadline: Instant) -> Sleep {
    if_simulated!(host => Sleep::Simulated(host.timer(deadline)));
    Sleep::Real(Box::pin(tokio::time::sleep_until(deadline.0.into())))
}

#[derive(Debug, thiserror::Error)]
#[error("the time is up")]
pub struct TimedOut;

pin_project_lite::pin_project! {
    /// See [`timeout`].
    pub struct Timeout<F> {
        #[pin]
        work: F,
        timer: Sleep,
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, TimedOut>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Poll::Ready(output) = this.work.poll(context) {
            return Poll::Ready(Ok(output));
        }
        // Work that uses up the task's budget on every poll would otherwise keep the timer from being looked at.
        let timer = std::pin::pin!(tokio::task::coop::unconstrained(this.timer));
        timer.poll(context).map(|()| Err(TimedOut))
    }
}

/// Gives up on `work` after `span`.
pub fn timeout<F: IntoFuture>(span: Duration, work: F) -> Timeout<F::IntoFuture> {
    timeout_at(Instant::after(span), work)
}

pub fn timeout_at<F: IntoFuture>(deadline: Instant, work: F) -> Timeout<F::IntoFuture> {
    Timeout { work: work.into_future(), timer: sleep_until(deadline) }
}

/// These clocks and timers, as hyper asks for them.
pub struct HttpTimer;

impl hyper::rt::Sleep for Sleep {}

impl hyper::rt::Timer for HttpTimer {
    fn sleep(&self, span: Duration) -> Pin<Box<dyn hyper::rt::Sleep>> {
        Box::pin(sleep(span))
    }

    fn sleep_until(&self, deadline: std::time::Instant) -> Pin<Box<dyn hyper::rt::Sleep>> {
        Box::pin(sleep_until(Instant(deadline)))
    }

    fn now(&self) -> std::time::Instant {
        Instant::now().0
    }
}
