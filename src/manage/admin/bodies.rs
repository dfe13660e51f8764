//! The small bodies of requests and answers that the HTTP API and `leveretctl` share.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{Decision, input};

/// The answer to any request that fails.
#[derive(Debug, Serialize, Deserialize)]
pub struct ErrorView {
    /// A word for the kind of error, such as `not_found`.
    pub error: String,
    pub reason: String,
}

#[derive(Serialize, Deserialize)]
pub struct LoginSpec {
    pub username: String,
    #[serde(deserialize_with = "input::secret")]
    pub password: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LoginView {
    pub authenticated: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UserNames {
    pub users: Vec<String>,
}

/// A new value for a setting of the running broker.
#[derive(Debug, Serialize, Deserialize)]
pub struct SettingSpec {
    pub value: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LimitSpec {
    #[serde(deserialize_with = "input::integer")]
    pub value: i64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ParameterSpec {
    pub value: Json,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ClusterNameSpec {
    pub name: String,
}

/// What becomes of a half message.
#[derive(Debug, Serialize, Deserialize)]
pub struct ResolutionSpec {
    #[serde(serialize_with = "serialize_decision")]
    pub decision: Decision,
}

fn serialize_decision<S: serde::Serializer>(decision: &Decision, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(match decision {
        Decision::Commit => "commit",
        Decision::Rollback => "rollback",
    })
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DeletedQueueView {
    /// How many messages were ready in it.
    pub message_count: u64,
}
