//! The audit trail: who logged in, who was refused, and who changed or read what.
//!
//! A record holds names and addresses, and never a password, a token or a message. Recording does not wait for a disk.

mod file;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use lru::LruCache;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::config::Config;
use crate::log::clip;
use crate::sys::clock::Instant;
use crate::sys::hash::RandomState;
use crate::sys::sync::Mutex;
use crate::time::WallTime;
use file::AuditFile;

/// For each kind, so that a flood of logins cannot push the actions out.
const KEPT_RECORDS: usize = 500;
const REPEAT_INTERVAL: Duration = Duration::from_secs(300);
const REMEMBERED_REPEATS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum AuditKind {
    Login,
    /// A login or a request that was not allowed.
    Refusal,
    Action,
}

/// The way by which a user has reached the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Interface {
    Amqp,
    Amqp10,
    Mqtt,
    Stomp,
    Api,
    Console,
    ControlSocket,
}

impl Interface {
    /// Whether it is for managing the broker, and no protocol of its clients.
    pub fn manages(self) -> bool {
        matches!(self, Self::Api | Self::Console | Self::ControlSocket)
    }
}

#[derive(Clone, Copy)]
pub struct Actor<'a> {
    pub user: &'a str,
    pub address: Option<SocketAddr>,
    pub via: Interface,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum AuditOutcome {
    Ok,
    Refused,
    /// It was allowed, and did not succeed.
    Failed,
}

#[derive(Clone, Debug, Serialize)]
pub struct AuditRecord {
    /// Rises with each record since the node started.
    pub number: u64,
    #[serde(serialize_with = "as_date")]
    pub time: WallTime,
    pub kind: AuditKind,
    pub user: String,
    pub address: Option<SocketAddr>,
    pub via: Interface,
    pub action: String,
    /// What the action was about.
    pub details: IndexMap<String, String>,
    pub outcome: AuditOutcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

fn as_date<S: serde::Serializer>(time: &WallTime, serializer: S) -> Result<S::Ok, S::Error> {
    let time = std::time::UNIX_EPOCH + Duration::from_millis(time.get());
    serializer.collect_str(&humantime::format_rfc3339_millis(time))
}

impl AuditRecord {
    pub fn action(actor: Actor<'_>, action: &str) -> Self {
        Self {
            number: 0,
            time: WallTime::now(),
            kind: AuditKind::Action,
            user: clip(actor.user).into(),
            address: actor.address,
            via: actor.via,
            action: action.into(),
            details: IndexMap::new(),
            outcome: AuditOutcome::Ok,
            reason: None,
        }
    }

    pub fn login(actor: Actor<'_>) -> Self {
        Self { kind: AuditKind::Login, ..Self::action(actor, "log in") }
    }

    #[must_use]
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.details.insert(name.into(), clip(value).into());
        self
    }

    #[must_use]
    pub fn refused(self, reason: &str) -> Self {
        Self { kind: AuditKind::Refusal, outcome: AuditOutcome::Refused, reason: Some(clip(reason).into()), ..self }
    }

    #[must_use]
    pub fn failed(self, reason: &str) -> Self {
        Self { outcome: AuditOutcome::Failed, reason: Some(clip(reason).into()), ..self }
    }

    /// The same for records that differ only in their times and their clients' ports.
    fn likeness(&self) -> [u8; 32] {
        let Self { user, via, action, details, outcome, .. } = self;
        let fields = (user, self.address.map(|address| address.ip()), via, action, details, outcome);
        Sha256::digest(serde_json::to_vec(&fields).expect("a record is text")).into()
    }
}

#[derive(Default)]
struct RecentRecords {
    by_kind: [VecDeque<Arc<AuditRecord>>; 3],
    count: u64,
}

/// One node's trail. It outlives the brokers that run on the node.
pub struct Audit {
    recent: Mutex<RecentRecords>,
    repeats: Mutex<LruCache<[u8; 32], Instant, RandomState>>,
    file: Option<Arc<AuditFile>>,
}

impl Default for Audit {
    fn default() -> Self {
        let repeats = LruCache::unbounded_with_hasher(RandomState::default()).into();
        Self { recent: Mutex::default(), repeats, file: None }
    }
}

impl Audit {
    /// Fails if the file that the settings name cannot be written.
    pub fn open(config: &Config) -> Result<Self, String> {
        let open =
            |path: &std::path::Path| AuditFile::open(path).map_err(|error| format!("audit_log {path:?}: {error}"));
        Ok(Self { file: config.audit_log.as_deref().map(open).transpose()?, ..Self::default() })
    }

    pub fn record(&self, mut record: AuditRecord) {
        let mut recent = self.recent.lock();
        recent.count += 1;
        record.number = recent.count;
        let record = Arc::new(record);
        let of_kind = &mut recent.by_kind[record.kind as usize];
        if of_kind.len() == KEPT_RECORDS {
            of_kind.pop_front();
        }
        of_kind.push_back(record.clone());
        drop(recent);
        let line = || serde_json::to_string(&*record).expect("a record is text");
        match &self.file {
            Some(file) => file.add(&line()),
            None => tracing::info!(record = %line(), "audit"),
        }
    }

    /// For what a client does again and again, such as logging in with each request. A record is left out if one like
    /// it has been made in the last few minutes.
    pub fn record_unless_repeated(&self, record: AuditRecord) {
        let likeness = record.likeness();
        let mut repeats = self.repeats.lock();
        if repeats.get(&likeness).is_some_and(|time| time.elapsed() < REPEAT_INTERVAL) {
            return;
        }
        repeats.put(likeness, Instant::now());
        if repeats.len() > REMEMBERED_REPEATS {
            repeats.pop_lru();
        }
        drop(repeats);
        self.record(record);
    }

    /// The newest first.
    pub fn recent(&self) -> Vec<Arc<AuditRecord>> {
        let mut records = Vec::from_iter(self.recent.lock().by_kind.iter().flatten().cloned());
        records.sort_by_key(|record| std::cmp::Reverse(record.number));
        records
    }

    /// How many records have not reached the file.
    pub fn lost_count(&self) -> u64 {
        self.file.as_ref().map_or(0, |file| file.lost_count())
    }

    /// Writes what is waiting. This blocks.
    pub fn flush(&self) {
        if let Some(file) = &self.file {
            file.write_waiting();
        }
    }
}
