//! The monotonic clock, the wall clock, and timers for async code.

use std::num::NonZeroU64;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A wait that would overflow the clock ends after this long instead.
const LONGEST_WAIT: Duration = Duration::from_hours(30 * 365 * 24);

/// When the clock was first read, and the reading that stands for that: over a century from either end of the range.
static ORIGIN: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
const AT_ORIGIN: Instant = Instant(NonZeroU64::new(1 << 62).unwrap());

/// A reading of the monotonic clock, in nanoseconds. It is half the size of the system's, and every connection has
/// several. Arithmetic stops at the ends of the range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(NonZeroU64);

#[inline]
fn nanos(span: Duration) -> u64 {
    span.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Instant {
    #[inline]
    pub fn now() -> Self {
        if_simulated!(host => host.now());
        Self::real_now()
    }

    #[inline]
    pub(super) fn real_now() -> Self {
        AT_ORIGIN + ORIGIN.elapsed()
    }

    fn from_system(time: std::time::Instant) -> Self {
        AT_ORIGIN + time.saturating_duration_since(*ORIGIN)
    }

    /// A time before the first reading becomes that of the first reading, which has passed as well.
    fn to_system(self) -> std::time::Instant {
        *ORIGIN + (self - AT_ORIGIN)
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
        self.0.checked_add(nanos(span)).map(Self)
    }

    pub fn checked_sub(self, span: Duration) -> Option<Self> {
        NonZeroU64::new(self.0.get().saturating_sub(nanos(span))).map(Self)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }
}

impl AddAssign<Duration> for Instant {
    fn add_assign(&mut self, span: Duration) {
        *self = *self + span;
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        self.checked_sub(span).unwrap_or(Self(NonZeroU64::MIN))
    }
}

impl SubAssign<Duration> for Instant {
    fn sub_assign(&mut self, span: Duration) {
        *self = *self - span;
    }
}

/// The result is zero if `earlier` is in fact later.
impl Sub for Instant {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.get().saturating_sub(earlier.0.get()))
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
            Self::Real(sleep) => Instant::from_system(sleep.deadline().into_std()),
            #[cfg(feature = "simulator")]
            Self::Simulated(timer) => timer.deadline(),
        }
    }

    pub fn reset(&mut self, deadline: Instant) {
        match self {
            Self::Real(sleep) => sleep.as_mut().reset(deadline.to_system().into()),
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
    Sleep::Real(Box::pin(tokio::time::sleep_until(deadline.to_system().into())))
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
        Box::pin(sleep_until(Instant::from_system(deadline)))
    }

    fn now(&self) -> std::time::Instant {
        Instant::now().to_system()
    }
}

#[test]
fn instants_keep_their_nanoseconds_and_stop_at_the_ends_of_the_range() {
    let (now, span) = (Instant::now(), Duration::new(86_400, 1));
    assert_eq!(((now + span) - now, now - (now - span), now - (now + span)), (span, span, Duration::ZERO));
    assert_eq!(Instant::from_system((now + span).to_system()), now + span);
    assert!(now + Duration::MAX > now + LONGEST_WAIT && now - Duration::MAX < now - LONGEST_WAIT);
    assert_eq!((now.checked_add(Duration::MAX), now.checked_sub(Duration::MAX)), (None, None));
}
