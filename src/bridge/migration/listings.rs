//! The lists that a migration reads from the old broker's HTTP API.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::names::is_helper;
use super::old_broker::OldBroker;
use crate::bridge::error::Result;
use crate::sys::clock::{Instant, sleep};

/// RabbitMQ knows of a connection at once, but describes it only with its next statistics, every 5 seconds.
const DESCRIPTION_WAIT: Duration = Duration::from_secs(6);
const DESCRIPTION_POLL: Duration = Duration::from_millis(250);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct OldQueue {
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    #[serde(deserialize_with = "flag")]
    pub durable: bool,
    #[serde(deserialize_with = "flag")]
    pub auto_delete: bool,
    #[serde(deserialize_with = "flag")]
    pub exclusive: bool,
    pub arguments: Json,
    // The figures are JSON, since RabbitMQ gives those that it lacks in several ways.
    messages: Json,
    message_bytes: Json,
    consumers: Json,
    message_stats: Json,
}

/// RabbitMQ gives `null` for a flag that a type of queue does not have.
fn flag<'de, D: serde::Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

impl OldQueue {
    pub fn is_stream(&self) -> bool {
        self.kind.as_deref() == Some("stream")
    }

    pub fn messages(&self) -> u64 {
        self.messages.as_u64().unwrap_or(0)
    }

    pub fn bytes(&self) -> u64 {
        self.message_bytes.as_u64().unwrap_or(0)
    }

    pub fn consumers(&self) -> u64 {
        self.consumers.as_u64().unwrap_or(0)
    }

    /// How often clients have asked it for a message in vain.
    pub fn empty_gets(&self) -> u64 {
        self.message_stats["get_empty"].as_u64().unwrap_or(0)
    }
}

/// A connection to the old broker that is not the migration's own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OldClient {
    /// The name that it gave itself, or else its library's.
    pub name: String,
    pub address: String,
    pub user: String,
    pub vhost: String,
    pub protocol: String,
}

impl std::fmt::Display for OldClient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = if self.name.is_empty() { "a client" } else { &self.name };
        write!(f, "{name} at {}, as '{}' in '{}'", self.address, self.user, self.vhost)
    }
}

impl OldBroker {
    /// Their figures are a few seconds old.
    pub async fn queues(&self) -> Result<Vec<OldQueue>> {
        let columns = "vhost,name,type,durable,auto_delete,exclusive,arguments,messages,message_bytes,consumers,message_stats.get_empty";
        self.get(&format!("queues?columns={columns}")).await
    }

    /// As [`Self::queues`], without the migration's own, and with the counts of messages as they are now.
    pub async fn counted_queues(&self) -> Result<Vec<OldQueue>> {
        let exact: Vec<OldQueue> = self.get("queues?disable_stats=true&enable_queue_totals=true").await?;
        let mut exact: BTreeMap<_, _> =
            exact.into_iter().map(|queue| ((queue.vhost, queue.name), queue.messages)).collect();
        let mut queues = self.queues().await?;
        queues.retain(|queue| !is_helper(&queue.name));
        for queue in &mut queues {
            if let Some(count) = exact.remove(&(queue.vhost.clone(), queue.name.clone())).filter(Json::is_u64) {
                queue.messages = count;
            }
        }
        queues.sort_by(|a, b| (&a.vhost, &a.name).cmp(&(&b.vhost, &b.name)));
        Ok(queues)
    }

    /// With `waits_for_names`, a client that has only just connected is waited for until the broker describes it.
    pub async fn clients(&self, waits_for_names: bool) -> Result<Vec<OldClient>> {
        let began = Instant::now();
        loop {
            let mut own = self.own_addresses();
            let known: Vec<Json> = self.get("connections?disable_stats=true").await?;
            let described: Vec<Json> = self.get("connections").await?;
            own.extend(self.own_addresses());
            let own: crate::sys::hash::HashSet<_> = own.iter().map(ToString::to_string).collect();
            let name_of = |entry: &Json| entry["name"].as_str().unwrap_or_default().to_owned();
            let mut all: BTreeMap<_, _> = known.iter().map(|entry| (name_of(entry), (entry, false))).collect();
            all.extend(described.iter().map(|entry| (name_of(entry), (entry, true))));
            let mut clients = Vec::new();
            let mut is_complete = true;
            for (name, (entry, is_described)) in all {
                let client = read_client(&name, entry);
                if !own.contains(&client.address) && !client.name.starts_with(&self.connection_name()) {
                    is_complete &= is_described;
                    clients.push(client);
                }
            }
            if is_complete || !waits_for_names || began.elapsed() > DESCRIPTION_WAIT {
                return Ok(clients);
            }
            sleep(DESCRIPTION_POLL).await;
        }
    }
}

fn read_client(listed_as: &str, entry: &Json) -> OldClient {
    let properties = &entry["client_properties"];
    let names = [
        &properties["connection_name"],
        &entry["user_provided_name"],
        &properties["client_id"],
        &properties["product"],
    ];
    let text = |json: &Json| json.as_str().unwrap_or_default().to_owned();
    OldClient {
        name: names.into_iter().find_map(Json::as_str).unwrap_or_default().into(),
        address: listed_as.split(" -> ").next().unwrap_or_default().into(),
        user: text(&entry["user"]),
        vhost: text(&entry["vhost"]),
        protocol: text(&entry["protocol"]),
    }
}
