//! The audit record of a request, for the API and the console alike.

use axum::http::StatusCode;
use indexmap::IndexMap;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::audit::AuditRecord;
use crate::log::clip;
use crate::manage::admin::{Caller, Management};

/// The fields of a path, a query or a body that say what a request is about. No other is recorded, since it could hold a
/// password, a URI with one, or a message.
const RECORDED_FIELDS: &[&str] = &[
    "ackmode",
    "action",
    "component",
    "configure",
    "count",
    "decision",
    "destination",
    "exchange",
    "id",
    "limit",
    "name",
    "node",
    "pattern",
    "queue",
    "read",
    "resource",
    "routing_key",
    "source",
    "tags",
    "to_queue",
    "user",
    "username",
    "users",
    "vhost",
    "write",
];

/// The fields of a JSON object that may be recorded. The others are skipped, so a large body takes no memory.
#[derive(Default)]
struct RecordedFields(IndexMap<String, String>);

impl<'de> Deserialize<'de> for RecordedFields {
    fn deserialize<D: Deserializer<'de>>(body: D) -> Result<Self, D::Error> {
        body.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for RecordedFields {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = fields.next_entry::<String, &RawValue>()? {
            let is_wanted =
                RECORDED_FIELDS.contains(&&*name) || matches!(&*name, "password" | "password_hash" | "value");
            if is_wanted && value.get() != "null" {
                let text = serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned());
                self.0.insert(name, clip(&text).into());
            }
        }
        Ok(self)
    }
}

pub enum AuditedOutcome {
    Done,
    Refused(String),
    /// The text of an error is not recorded, since it can quote the request.
    Failed(StatusCode),
}

pub struct AuditedRequest(AuditRecord);

impl AuditedRequest {
    /// `route` is the path without the names in it.
    pub fn new(caller: &Caller, method: &str, route: &str) -> Self {
        Self(AuditRecord::action(caller.actor(), &format!("{method} {route}")))
    }

    /// A field that an earlier part of the request has given another value is recorded as `PART.NAME`, so that no
    /// part can pass for another.
    #[must_use]
    pub fn with_fields<'a>(self, part: &str, fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut given = IndexMap::<_, Vec<_>>::new();
        for (name, value) in fields {
            match name {
                "password" | "password_hash" if !value.is_empty() => drop(given.insert("password", vec!["(given)"])),
                "value" if self.0.action.contains("limit") && value.parse::<i64>().is_ok() => {
                    drop(given.insert(name, vec![value]))
                }
                _ if RECORDED_FIELDS.contains(&name) => given.entry(name).or_default().push(value),
                _ => {}
            }
        }
        Self(given.into_iter().fold(self.0, |record, (name, values)| {
            let value = values.join(",");
            match record.details.get(name) {
                None => record.with(name, &value),
                Some(earlier) if *earlier == clip(&value) => record,
                Some(_) => record.with(&format!("{part}.{name}"), &value),
            }
        }))
    }

    #[must_use]
    pub fn with_json(self, body: &[u8]) -> Self {
        let RecordedFields(fields) = serde_json::from_slice(body).unwrap_or_default();
        self.with_fields("body", fields.iter().map(|(name, value)| (&**name, &**value)))
    }

    pub fn record(self, management: &Management, outcome: AuditedOutcome) {
        management.authenticator.audit.record(match outcome {
            AuditedOutcome::Done => self.0,
            AuditedOutcome::Refused(reason) => self.0.refused(&reason),
            AuditedOutcome::Failed(status) => self.0.failed(&status.to_string()),
        });
    }
}
