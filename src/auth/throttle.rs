//! Slows the guessing of passwords.
//!
//! After some failures, each further one is followed by a pause in which no password is checked. A right password waits
//! too, or a quick answer would give it away. Failures are counted for an address and a user together, so that nobody
//! can slow that user down from elsewhere, and for an address alone, against one password tried on many names.
//!
//! Until then, any number of passwords are checked at once. If the failures pass their allowance meanwhile, each of those
//! checks has to wait for a turn before its outcome is told.

use std::hash::Hash;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use sha2::{Digest, Sha256};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::LoginError;
use crate::sys::clock::{Instant, sleep, sleep_until, timeout_at};
use crate::sys::hash::RandomState;
use crate::sys::sync::Mutex;

/// For each of the two tables. The least recently used entry makes room.
const MAX_ENTRIES: usize = 32_768;
/// A login that would have to wait longer is refused unchecked.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// Keeps a client that is refused unchecked from trying again at once.
const REFUSAL_DELAY: Duration = Duration::from_secs(1);

struct Allowance {
    free_failures: u32,
    max_failures: u32,
    /// One failure is forgotten in each such time.
    forgetting: Duration,
}

const FOR_USER: Allowance = Allowance { free_failures: 10, max_failures: 15, forgetting: Duration::from_secs(60) };
const FOR_ADDRESS: Allowance = Allowance { free_failures: 100, max_failures: 160, forgetting: Duration::from_secs(1) };
/// A user's pause begins with this, and doubles up to three times.
const PAUSE: Duration = Duration::from_millis(250);

struct FailureCount {
    count: u32,
    counted_at: Instant,
    /// When the next password may be checked.
    next_check: Instant,
}

impl FailureCount {
    fn new(now: Instant) -> Self {
        Self { count: 0, counted_at: now, next_check: now }
    }

    /// How many failures there are beyond the free ones. `None` while some are still free.
    fn excess(&mut self, rule: &Allowance, now: Instant) -> Option<u32> {
        let forgotten =
            ((now - self.counted_at).as_millis() / rule.forgetting.as_millis()).min(self.count.into()) as u32;
        self.count -= forgotten;
        self.counted_at = if self.count == 0 { now } else { self.counted_at + rule.forgetting * forgotten };
        self.count.checked_sub(rule.free_failures)
    }

    fn add(&mut self, rule: &Allowance, now: Instant) -> Option<u32> {
        self.excess(rule, now);
        self.count = rule.max_failures.min(self.count + 1);
        self.excess(rule, now)
    }
}

/// One user at one address.
struct UserState {
    /// Held through a check, once the user is slowed.
    turns: Arc<Semaphore>,
    failures: FailureCount,
    /// If so, the failures of other users at the address do not slow this one.
    has_logged_in: bool,
}

struct BoundedMap<K, V>(LruCache<K, V, RandomState>);

impl<K: Hash + Eq, V> BoundedMap<K, V> {
    fn new() -> Self {
        Self(LruCache::unbounded_with_hasher(RandomState::default()))
    }

    fn entry(&mut self, key: K, new: impl FnOnce() -> V) -> &mut V {
        if self.0.len() >= MAX_ENTRIES && !self.0.contains(&key) {
            self.0.pop_lru();
        }
        self.0.get_or_insert_mut(key, new)
    }
}

type UserKey = (IpAddr, [u8; 16]);

struct FailureCounts {
    users: BoundedMap<UserKey, UserState>,
    addresses: BoundedMap<IpAddr, FailureCount>,
}

impl FailureCounts {
    fn user(&mut self, key: UserKey, now: Instant) -> &mut UserState {
        self.users.entry(key, || UserState {
            turns: Semaphore::new(1).into(),
            failures: FailureCount::new(now),
            has_logged_in: false,
        })
    }
}

pub struct Throttle(Mutex<FailureCounts>);

/// Leave to check one password.
pub struct GuessTurn<'a> {
    throttle: &'a Throttle,
    key: UserKey,
    /// Present if it has waited for the user's turn.
    permit: Option<OwnedSemaphorePermit>,
    has_waited_for_address: bool,
}

/// One machine may have a whole /64 of IPv6.
fn origin(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & (u128::MAX << 64)).into(),
        address => address,
    }
}

/// A directory takes names that differ in letter case or spacing for the same.
fn key(address: IpAddr, user: &str) -> UserKey {
    let digest = user.split_whitespace().fold(Sha256::new(), |digest, word| digest.chain_update(word.to_lowercase()));
    (origin(address), *digest.finalize().first_chunk().expect("the digest has 32 bytes"))
}

impl Throttle {
    pub fn new() -> Self {
        Self(FailureCounts { users: BoundedMap::new(), addresses: BoundedMap::new() }.into())
    }

    /// Waits until a password of `user` from `address` may be checked. That takes no time if none has failed.
    pub async fn turn(&self, address: IpAddr, user: &str) -> Result<GuessTurn<'_>, LoginError> {
        let mut turn =
            GuessTurn { throttle: self, key: key(address, user), permit: None, has_waited_for_address: false };
        turn.wait().await.map(|()| turn)
    }

    /// For a token, which cannot be guessed. It counts against its address, and only the refusal waits.
    pub async fn note_bad_token(&self, address: IpAddr) {
        let now = Instant::now();
        let excess = self.0.lock().addresses.entry(origin(address), || FailureCount::new(now)).add(&FOR_ADDRESS, now);
        if excess.is_some() {
            sleep(PAUSE).await;
        }
    }
}

impl GuessTurn<'_> {
    /// Counts the outcome. If this fails, the outcome must not be told.
    pub async fn conclude(mut self, is_right: bool) -> Result<(), LoginError> {
        self.wait().await?;
        let now = Instant::now();
        let mut tables = self.throttle.0.lock();
        if is_right {
            tables.user(self.key, now).has_logged_in = true;
            return Ok(());
        }
        tables.addresses.entry(self.key.0, || FailureCount::new(now)).add(&FOR_ADDRESS, now);
        let failures = &mut tables.user(self.key, now).failures;
        if let Some(excess) = failures.add(&FOR_USER, now) {
            failures.next_check = now + PAUSE * (1 << excess.min(3));
        }
        Ok(())
    }

    /// The user's turn comes first, so that a flood on one name takes few of the address's turns.
    async fn wait(&mut self) -> Result<(), LoginError> {
        let deadline = Instant::now() + LONGEST_WAIT;
        if self.await_user(deadline).await.is_some() && self.await_address(deadline).await.is_some() {
            return Ok(());
        }
        self.permit = None;
        sleep(REFUSAL_DELAY).await;
        Err(LoginError::Throttled)
    }

    async fn await_user(&mut self, deadline: Instant) -> Option<()> {
        let now = Instant::now();
        let turns = self
            .throttle
            .0
            .lock()
            .users
            .0
            .get_mut(&self.key)
            .and_then(|user| user.failures.excess(&FOR_USER, now).map(|_| user.turns.clone()));
        let Some(turns) = turns.filter(|_| self.permit.is_none()) else { return Some(()) };
        self.permit = Some(timeout_at(deadline, turns.acquire_owned()).await.ok()?.ok()?);
        let next_check = self.throttle.0.lock().user(self.key, now).failures.next_check;
        if next_check > Instant::now() {
            timeout_at(deadline, sleep_until(next_check)).await.ok()?;
        }
        Some(())
    }

    async fn await_address(&mut self, deadline: Instant) -> Option<()> {
        let now = Instant::now();
        let start = {
            let tables = &mut *self.throttle.0.lock();
            let is_exempt =
                self.has_waited_for_address || tables.users.0.peek(&self.key).is_some_and(|user| user.has_logged_in);
            let Some(failures) = tables.addresses.0.get_mut(&self.key.0).filter(|_| !is_exempt) else {
                return Some(());
            };
            if failures.excess(&FOR_ADDRESS, now).is_none() {
                return Some(());
            }
            let start = Some(failures.next_check.max(now)).filter(|start| *start <= deadline)?;
            failures.next_check = start + PAUSE;
            start
        };
        self.has_waited_for_address = true;
        sleep_until(start).await;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn at_once<'a>(throttle: &'a Throttle, address: &str, user: &str) -> Option<GuessTurn<'a>> {
        throttle.turn(address.parse().unwrap(), user).now_or_never().map(Result::unwrap)
    }

    fn is_slowed(throttle: &Throttle, address: &str, user: &str) -> bool {
        let mut tables = throttle.0.lock();
        let key = key(address.parse().unwrap(), user);
        let user = tables.user(key, Instant::now());
        user.failures.excess(&FOR_USER, user.failures.counted_at).is_some()
    }

    #[tokio::test]
    async fn failures_slow_one_user_at_one_network_however_the_name_is_spelt() {
        let throttle = Throttle::new();
        for number in 0..FOR_USER.free_failures {
            let name = if number % 2 == 0 { "Ann Lee" } else { " ann  LEE" };
            at_once(&throttle, &format!("2001:db8::{number}"), name).unwrap().conclude(false).await.unwrap();
        }
        assert!(is_slowed(&throttle, "2001:db8::ffff", "ann lee"));
        assert!(at_once(&throttle, "2001:db8:1::1", "ann lee").is_some());
        assert!(at_once(&throttle, "2001:db8::1", "bob").is_some());
    }

    #[tokio::test]
    async fn checks_that_begin_together_tell_no_more_than_the_free_outcomes_at_once() {
        let told = |name: fn(u32) -> String, is_right| {
            let throttle = Throttle::new();
            let turns = Vec::from_iter((0..300).map(|number| at_once(&throttle, "::1", &name(number)).unwrap()));
            turns.into_iter().filter_map(|turn| turn.conclude(is_right).now_or_never()).count() as u32
        };
        assert_eq!(told(|_| "ann".into(), true), 300);
        assert!(told(|_| "ann".into(), false) < 2 * FOR_USER.free_failures);
        assert!(told(|number| number.to_string(), false) < 2 * FOR_ADDRESS.free_failures);
    }

    #[test]
    fn failures_are_forgotten_one_at_a_time() {
        let start = Instant::now();
        let mut failures = FailureCount::new(start);
        let excesses = Vec::from_iter((0..20).map(|_| failures.add(&FOR_USER, start)));
        assert_eq!((excesses[8], excesses[9], excesses[19]), (None, Some(0), Some(5)));
        assert_eq!(failures.excess(&FOR_USER, start + 5 * FOR_USER.forgetting), Some(0));
        assert_eq!(failures.excess(&FOR_USER, start + 6 * FOR_USER.forgetting), None);
    }

    #[tokio::test]
    async fn any_number_of_addresses_takes_bounded_memory() {
        let throttle = Throttle::new();
        for number in 0..MAX_ENTRIES as u32 + 10 {
            throttle
                .turn(std::net::Ipv4Addr::from_bits(number).into(), "ann")
                .await
                .unwrap()
                .conclude(false)
                .await
                .unwrap();
        }
        let tables = throttle.0.lock();
        assert_eq!((tables.users.0.len(), tables.addresses.0.len()), (MAX_ENTRIES, MAX_ENTRIES));
    }
}
