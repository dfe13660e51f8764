//! Durable definitions, each stored as one JSON record.

use std::fmt::Display;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::Services;
use crate::store::{OwnerId, Result, Space, Store, StoreError, Ticket};

/// The kinds of record. These numbers are part of the data format.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum Section {
    // The broker's, under `OwnerId::BROKER`.
    Vhosts = 0,
    Access = 1,
    /// Global parameters and other settings that a cluster shares.
    Globals = 2,
    /// What the broker notes about itself.
    Notes = 3,
    CleanStop = 4,
    Clock = 5,
    Format = 6,
    /// A random name that no other broker has.
    ClusterId = 7,
    /// A migration from another broker, while it lasts.
    Migration = 8,
    // A virtual host's.
    Exchanges = 10,
    Queues = 11,
    Bindings = 12,
    Policies = 13,
    /// Shovels and federation's upstreams.
    Parameters = 15,
    // A queue's.
    TtlHistory = 14,
    /// Whether it is paused, and what it was before it was last altered.
    QueueControls = 16,
    // A queue's or an exchange's shelves, each of which also takes the next number.
    Retries = 20,
    /// Only in format 1.
    CopiedDeadLetters = 22,
    /// Scheduled messages that wait for a span, on the broker's clock.
    Scheduled = 24,
    HalfMessages = 26,
    PendingDeadLetters = 28,
    KeptDeadLetters = 30,
    /// Scheduled messages that wait for a date, on the wall clock.
    ScheduledByDate = 32,
    /// The deliveries that count against a queue's rates.
    DeliveryLog = 34,
    /// A queue's, by the places of their messages. This is no shelf.
    RejectReasons = 36,
    /// A queue's redelivery watermarks, by lane.
    Watermarks = crate::store::WATERMARKS,
    // A virtual host's retained messages.
    RetainedTopics = 50,
    RetainedMessages = 51,
    RetainedExpiries = 52,
    RetainedTotals = 53,
    /// The QoS 2 exchanges of the MQTT session that has this queue.
    MqttPackets = 54,
    /// Its shared subscriptions.
    MqttShares = 55,
    /// The stored sessions that have this queue's shared subscription.
    MqttShareMembers = 56,
    // Only a cluster stores the rest. These two are a queue's, and have no content.
    HasTransientMessages = 39,
    HasHadConsumer = 40,
    // These are the broker's.
    Sessions = 41,
    AppliedRequests = 42,
    Receivers = 43,
}

impl Section {
    pub fn of(self, owner: OwnerId) -> Space {
        Space { owner, kind: self as u8 }
    }

    pub fn of_owner(self, owner: OwnerId, store: &Store) -> Definitions<'_> {
        Definitions { store, space: self.of(owner) }
    }

    pub(super) fn of_broker(self, store: &Store) -> Definitions<'_> {
        self.of_owner(OwnerId::BROKER, store)
    }
}

/// One section of one owner's definitions, keyed by names of any length.
#[derive(Clone, Copy)]
pub struct Definitions<'a> {
    store: &'a Store,
    space: Space,
}

impl Definitions<'_> {
    pub fn put(self, name: impl AsRef<[u8]>, value: &impl Serialize) -> Ticket {
        self.set(name, Some(serde_json::to_vec(value).expect("definitions have only text keys")))
    }

    /// Stores JSON under `name`, or with `None` deletes the record.
    pub fn set(self, name: impl AsRef<[u8]>, json: Option<Vec<u8>>) -> Ticket {
        let key = xxh3_128(name.as_ref()).to_be_bytes();
        match json {
            Some(json) => self.store.put(self.space, &key, json),
            None => self.store.delete(self.space, &key),
        }
    }

    /// Every record, decoded.
    pub fn load<T: DeserializeOwned>(self) -> Result<Vec<T>> {
        let mut values = Vec::new();
        for json in self.load_json()? {
            values.push(serde_json::from_slice(&json).map_err(|error| self.damaged(&error))?);
        }
        Ok(values)
    }

    /// Every record, as it is stored.
    pub fn load_json(self) -> Result<Vec<Bytes>> {
        let mut records = Vec::new();
        self.store.scan(self.space, &[], |_, json| {
            records.push(json);
            true
        })?;
        records.into_iter().map(|json| json.ok_or_else(|| self.damaged(&"fails its checksum"))).collect()
    }

    fn damaged(self, cause: &dyn Display) -> StoreError {
        StoreError::Damaged(format!("a definition of kind {}: {cause}", self.space.kind))
    }
}

impl Services {
    /// One of the broker's own sections.
    pub fn definitions(&self, section: Section) -> Definitions<'_> {
        section.of_broker(&self.store)
    }
}

/// A definition with the number that its messages are stored under.
#[derive(Serialize, Deserialize)]
pub struct Numbered<T> {
    pub id: OwnerId,
    pub definition: T,
}
