//! What a cluster stores about its clients' sessions, so that the next leader can take them over.
//!
//! The node that has a client's socket knows what the client has been told. Only the journal can know which of the
//! client's requests have taken effect, so that is stored here, in the same commits as the effects.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::access::AccessChange;
use crate::ids::{ConnectionId, OwnerId, SessionId};
use crate::queue::Place;
use crate::services::Section;
use crate::store::{Replica, Result, Space, Store, StoreError, Ticket};
use crate::sys::clock::Instant;
use crate::sys::hash::{HashMap, HashSet};
use crate::sys::sync::Mutex;
use crate::vhost::{RecoveredLeases, Survivors};

const SESSIONS: Space = Space { owner: OwnerId::BROKER, kind: Section::Sessions as u8 };
/// By session and channel.
const APPLIED: Space = Space { owner: OwnerId::BROKER, kind: Section::AppliedRequests as u8 };
/// The sessions that have taken messages. Under the empty key is the note that the list is being kept.
const RECEIVERS: Space = Space { owner: OwnerId::BROKER, kind: Section::Receivers as u8 };

/// What comes before a broker.
pub enum BrokerStart {
    /// It is in no cluster.
    Alone,
    /// All the nodes of its cluster have stopped since the last leader.
    Restart,
    Failover(Vec<SessionClaims>),
}

/// A session whose client is still connected, and the deliveries that the client holds.
pub struct SessionClaims {
    pub id: SessionId,
    /// Each one's queue and place, and how often it had been requeued.
    pub deliveries: Vec<(OwnerId, Place, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SessionStanding {
    Open,
    /// Its node fell silent, so its deliveries have been requeued. It had no exclusive queue.
    Released,
    Closed,
    /// The client has asked for the close, and may be waiting for the answer.
    ClosedOnRequest,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StoredSession {
    pub id: SessionId,
    /// The node that its client is connected to.
    pub node: u64,
    pub connection: ConnectionId,
    pub standing: SessionStanding,
    pub user: NameHash,
    pub vhost: NameHash,
}

/// The hash of a user's or a virtual host's name, which keeps a stored session small however long the name is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NameHash(u64);

impl NameHash {
    pub fn of(name: &str) -> Self {
        Self(xxh3_64(name.as_bytes()))
    }
}

/// What a request came to, if that cannot be told from the request itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RequestOutcome {
    Unroutable,
    Refused,
    /// A purge or a deletion removed this many messages.
    Removed(u64),
    /// A transaction's messages with these indexes reached no queue.
    Committed(Vec<u32>),
}

/// How far one channel's requests have taken effect. A *position* counts the bytes that the client has sent on it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AppliedRequests {
    pub through: u64,
    /// The first and last positions of requests with the same outcome, in order, until the client's node has had it.
    pub outcomes: Vec<(u64, u64, RequestOutcome)>,
}

/// A stored session that no connection has at the moment.
pub struct DetachedSession {
    pub stored: StoredSession,
    pub applied: HashMap<u16, AppliedRequests>,
    pub is_receiver: bool,
    pub exclusive_queues: Vec<OwnerId>,
    since: Instant,
}

impl DetachedSession {
    pub fn new(stored: StoredSession, applied: HashMap<u16, AppliedRequests>) -> Self {
        Self { stored, applied, is_receiver: false, exclusive_queues: Vec::new(), since: Instant::now() }
    }
}

#[derive(Default)]
pub struct SessionStore {
    detached: Mutex<HashMap<SessionId, DetachedSession>>,
    /// The detached sessions that are [`SessionStanding::Released`]. Deleting a user looks only at these, since every
    /// connection that has closed lately is among the others.
    released: Mutex<HashSet<SessionId>>,
    /// The leases that have been claimed, until their sessions are resumed.
    pub leases: Mutex<RecoveredLeases>,
    subscriptions: AtomicU64,
    are_left_to_next_leader: AtomicBool,
}

fn key_of(id: SessionId, channel: u16) -> Vec<u8> {
    [&id.to_bytes()[..], &channel.to_be_bytes()].concat()
}

/// A record that is damaged is left out, which only costs its client the connection.
fn scan<T: serde::de::DeserializeOwned>(store: &Store, space: Space) -> Result<Vec<(Vec<u8>, Option<T>)>> {
    let mut records = Vec::new();
    store.scan(space, &[], |key, value| {
        records.push((key.to_vec(), value.and_then(|value| postcard::from_bytes(&value).ok())));
        true
    })?;
    Ok(records)
}

fn encode(record: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(record).expect("a session's records are numbers")
}

impl SessionStore {
    /// The nodes whose clients had sessions under the last leader. This blocks.
    pub fn entry_nodes(replica: &Replica) -> Result<HashSet<u64>, StoreError> {
        replica.fold_now()?;
        let records = replica.records(SESSIONS)?;
        let sessions = records.iter().filter_map(|record| postcard::from_bytes::<StoredSession>(record).ok());
        Ok(sessions.filter(|session| session.standing == SessionStanding::Open).map(|session| session.node).collect())
    }

    /// Reads the stored sessions. At a failover, this also returns what the surviving clients have.
    pub(super) fn recover(store: &Store, start: &BrokerStart) -> Result<(Self, Option<Survivors>)> {
        let mut detached = HashMap::default();
        for (key, stored) in scan::<StoredSession>(store, SESSIONS)? {
            match stored.filter(|_| matches!(start, BrokerStart::Failover(_))) {
                Some(stored) => drop(detached.insert(stored.id, DetachedSession::new(stored, HashMap::default()))),
                None => drop(store.delete(SESSIONS, &key)),
            }
        }
        for (key, applied) in scan::<AppliedRequests>(store, APPLIED)? {
            let owner = key.split_last_chunk().and_then(|(id, channel)| Some((SessionId::from_bytes(id)?, *channel)));
            match (owner.and_then(|(id, channel)| Some((detached.get_mut(&id)?, channel))), applied) {
                (Some((session, channel)), Some(applied)) => {
                    session.applied.insert(u16::from_be_bytes(channel), applied);
                }
                (session, _) => {
                    session.into_iter().for_each(|(session, _)| session.stored.standing = SessionStanding::Closed);
                    store.delete(APPLIED, &key);
                }
            }
        }
        let sessions = Self { detached: detached.into(), ..Self::default() };
        let BrokerStart::Failover(claims) = start else { return Ok((sessions, None)) };
        let survivors = sessions.survivors(claims);
        Ok((sessions, Some(survivors)))
    }

    fn survivors(&self, claims: &[SessionClaims]) -> Survivors {
        let detached = self.detached.lock();
        let mut survivors = Survivors::default();
        for SessionClaims { id, deliveries } in claims {
            let Some(session) = detached.get(id).filter(|it| it.stored.standing == SessionStanding::Open) else {
                continue;
            };
            survivors.connections.insert(session.stored.connection);
            for &(queue, place, returns) in deliveries {
                survivors.claims.entry(queue).or_default().push((place, returns));
            }
        }
        survivors
    }

    /// The stored receivers that are not among `survivors`. `None` if the last broker kept no list.
    pub(super) fn lost_receivers(&self, store: &Store, survivors: Option<&Survivors>) -> Result<Option<Vec<Vec<u8>>>> {
        let mut detached = self.detached.lock();
        let mut keys: Vec<_> = scan::<()>(store, RECEIVERS)?.into_iter().map(|(key, _)| key).collect();
        let is_kept = keys.first().is_some_and(Vec::is_empty);
        keys.retain(|key| {
            let Some(session) = SessionId::from_bytes(key).and_then(|id| detached.get_mut(&id)) else {
                return !key.is_empty();
            };
            session.is_receiver = survivors.is_some_and(|all| all.connections.contains(&session.stored.connection));
            !session.is_receiver
        });
        Ok(is_kept.then_some(keys))
    }

    /// Stores which sessions have been lost, after the queues have stored what follows from that. `exclusive_queues`
    /// are all that were stored, whether or not they have been kept.
    pub(super) fn conclude_recovery(
        &self,
        store: &Store,
        survivors: Option<&Survivors>,
        lost_receivers: &[Vec<u8>],
        mut exclusive_queues: HashMap<ConnectionId, Vec<OwnerId>>,
    ) {
        for session in self.detached.lock().values_mut() {
            let StoredSession { connection, standing, .. } = &mut session.stored;
            session.exclusive_queues = exclusive_queues.remove(connection).unwrap_or_default();
            if *standing == SessionStanding::Open && !survivors.is_some_and(|all| all.connections.contains(connection))
            {
                let had_queues = !std::mem::take(&mut session.exclusive_queues).is_empty();
                *standing = if had_queues { SessionStanding::Closed } else { SessionStanding::Released };
                Self::store(store, &session.stored);
            }
            self.note_if_released(&session.stored);
        }
        for key in lost_receivers {
            store.delete(RECEIVERS, key);
        }
    }

    /// Notes whether this broker keeps the list of receivers, if the last one differed.
    pub(super) fn keep_list_of_receivers(store: &Store, is_kept: bool) {
        if is_kept {
            store.put(RECEIVERS, &[], Vec::new())
        } else {
            store.delete(RECEIVERS, &[])
        };
    }

    pub(super) fn highest_connection(&self) -> u64 {
        self.detached.lock().values().map(|session| session.stored.connection.get()).max().unwrap_or(0)
    }

    pub fn store(store: &Store, session: &StoredSession) {
        store.put(SESSIONS, &session.id.to_bytes(), encode(session));
    }

    /// Call it with the gate held, in the change that has carried the requests out.
    pub fn store_applied(store: &Store, id: SessionId, channel: u16, applied: &AppliedRequests) {
        store.put(APPLIED, &key_of(id, channel), encode(applied));
    }

    /// The session may be given messages once the ticket has passed.
    pub fn add_receiver(store: &Store, id: SessionId) -> Ticket {
        store.put(RECEIVERS, &id.to_bytes(), Vec::new())
    }

    pub fn remove_receiver(store: &Store, id: SessionId) {
        store.delete(RECEIVERS, &id.to_bytes());
    }

    /// A number by which the next leader subscribes consumers again in their order. It is never 0.
    pub fn next_subscription(&self, store: &Store) -> u64 {
        const COUNTER_BITS: u32 = 24;
        (store.open_ticket().get() << COUNTER_BITS) | (self.subscriptions.fetch_add(1, SeqCst) % (1 << COUNTER_BITS))
    }

    pub fn take_detached(&self, id: SessionId) -> Option<DetachedSession> {
        let mut detached = self.detached.lock();
        self.released.lock().remove(&id);
        detached.remove(&id)
    }

    pub fn detach(&self, session: DetachedSession) {
        let mut detached = self.detached.lock();
        self.note_if_released(&session.stored);
        detached.insert(session.stored.id, session);
    }

    fn note_if_released(&self, session: &StoredSession) {
        if session.standing == SessionStanding::Released {
            self.released.lock().insert(session.id);
        }
    }

    /// Closes the released sessions of a user or a virtual host that `change` deletes. Their node could otherwise
    /// resume them once that name is in use again.
    pub(super) fn close_released(&self, store: &Store, change: &AccessChange) {
        let (user, vhost) = match change {
            AccessChange::DeleteUser(name) => (Some(NameHash::of(name)), None),
            AccessChange::DeleteVhost(name) => (None, Some(NameHash::of(name))),
            _ => return,
        };
        let mut detached = self.detached.lock();
        self.released.lock().retain(|id| {
            let Some(DetachedSession { stored, .. }) = detached.get_mut(id) else { return false };
            let is_affected = user == Some(stored.user) || vhost == Some(stored.vhost);
            if is_affected {
                stored.standing = SessionStanding::Closed;
                Self::store(store, stored);
            }
            !is_affected
        });
    }

    /// Deletes what is stored of a detached session, whose client has gone.
    pub fn forget(&self, store: &Store, id: SessionId) {
        let Some(session) = self.take_detached(id) else { return };
        store.delete(SESSIONS, &id.to_bytes());
        for channel in session.applied.into_keys() {
            store.delete(APPLIED, &key_of(id, channel));
        }
    }

    /// Forgets the sessions that have been detached for longer than `age`.
    pub fn forget_old(&self, store: &Store, age: Duration) {
        let is_old = |session: &&DetachedSession| session.since.elapsed() > age;
        let old: Vec<_> = self.detached.lock().values().filter(is_old).map(|session| session.stored.id).collect();
        for id in old {
            self.forget(store, id);
        }
    }

    /// From now on, a session that ends gives nothing back.
    pub fn leave_to_next_leader(&self) {
        self.are_left_to_next_leader.store(true, SeqCst);
    }

    pub fn are_left_to_next_leader(&self) -> bool {
        self.are_left_to_next_leader.load(SeqCst)
    }
}
