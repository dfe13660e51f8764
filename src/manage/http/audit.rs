//! The audit record of a request, for the API and the console alike.

use axum::http::StatusCode;
use serde_json::Value as Json;

use crate::audit::AuditRecord;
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
/// A longer body is not parsed a second time.
const MAX_PARSED_BODY: usize = 64 * 1024;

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

    /// A field keeps the first value that it is given, so a body cannot pass for the path.
    #[must_use]
    pub fn with_fields<'a>(self, fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self(fields.into_iter().fold(self.0, |record, (name, value)| match name {
            _ if record.details.contains_key(name) => record,
            "password" | "password_hash" if !value.is_empty() => record.with("password", "(given)"),
            "value" if value.parse::<i64>().is_ok() => record.with(name, value),
            _ if RECORDED_FIELDS.contains(&name) => record.with(name, value),
            _ => record,
        }))
    }

    #[must_use]
    pub fn with_json(self, body: &[u8]) -> Self {
        let fields =
            Some(body).filter(|body| body.len() <= MAX_PARSED_BODY).and_then(|body| serde_json::from_slice(body).ok());
        let Some(Json::Object(fields)) = fields else { return self };
        let text = |value: &Json| value.as_str().map_or_else(|| value.to_string(), String::from);
        let fields = Vec::from_iter(fields.iter().map(|(name, value)| (name.as_str(), text(value))));
        self.with_fields(fields.iter().map(|(name, value)| (*name, value.as_str())))
    }

    pub fn record(self, management: &Management, outcome: AuditedOutcome) {
        management.authenticator.audit.record(match outcome {
            AuditedOutcome::Done => self.0,
            AuditedOutcome::Refused(reason) => self.0.refused(&reason),
            AuditedOutcome::Failed(status) => self.0.failed(&status.to_string()),
        });
    }
}
