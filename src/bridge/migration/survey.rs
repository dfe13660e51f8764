//! Looking at the old broker before a migration. Nothing changes on either side.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::listings::OldQueue;
use super::names::is_helper;
use super::old_broker::OldBroker;
use crate::arguments::QueueType;
use crate::bridge::error::{LinkError, Result};
use crate::broker::Broker;
use crate::broker::access::Tag;
use crate::config::built_in_plugins::BUILT_IN;
use crate::queue::Queue;

/// About what a stored message takes beside its body.
const MESSAGE_OVERHEAD: u64 = 200;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct MigrationCheck {
    pub url: String,
    pub amqp_url: Option<String>,
    pub version: String,
    /// Any one of these keeps the migration from starting.
    pub faults: Vec<String>,
    /// What will not carry over, or will behave otherwise.
    pub notes: Vec<String>,
    pub queues: u64,
    pub messages: u64,
    pub message_bytes: u64,
    pub clients: u64,
    pub disk_needed: u64,
    /// What this node can use before its disk alarm, if that is known.
    pub disk_available: Option<u64>,
}

pub struct OldBrokerSurvey {
    pub check: MigrationCheck,
    /// Without what a migration has made there.
    pub definitions: Json,
    /// With any options that it was given with.
    pub amqp_url: Option<String>,
}

fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

pub async fn survey(old: &mut OldBroker, broker: &Broker, given_amqp_url: Option<&str>) -> Result<OldBrokerSurvey> {
    let overview: Json = old.get("overview").await?;
    if !old.has_tag(Tag::Administrator).await? {
        return Err(LinkError::new(format!("'{}' is no administrator of the old broker", old.user)));
    }
    let mut definitions: Json = old.get("definitions").await?;
    let names_helper = |entry: &Json| {
        ["name", "source", "destination"].iter().any(|field| entry[field].as_str().is_some_and(is_helper))
    };
    for section in ["queues", "exchanges", "bindings"] {
        if let Some(Json::Array(entries)) = definitions.get_mut(section) {
            entries.retain(|entry| !names_helper(entry));
        }
    }
    let number = overview["product_version"].as_str().or(overview["rabbitmq_version"].as_str());
    let version = [overview["product_name"].as_str(), number].map(Option::unwrap_or_default).join(" ");
    let mut check = MigrationCheck { url: old.url.to_string(), version, ..MigrationCheck::default() };

    let open_vhost = check_permissions(&definitions, &old.user, &mut check.faults);
    let mut amqp_url = None;
    if let Some(vhost) = open_vhost {
        amqp_url = old
            .find_amqp_port(given_amqp_url, &overview, vhost)
            .await
            .map_err(|error| check.faults.push(error.to_string()))
            .ok();
        check.amqp_url = old.amqp.as_ref().map(ToString::to_string);
    }
    let queues = old.counted_queues().await?;
    check_backlog(&queues, broker, &mut check);
    check_streams(&queues, broker, &mut check.faults);
    check_plugins(&old.get("nodes").await?, &mut check.notes);
    check_clients(old, &mut check).await?;
    check_behaviour(old, &definitions, &mut check.notes).await?;
    Ok(OldBrokerSurvey { check, definitions, amqp_url })
}

/// Returns a virtual host that the user may use.
fn check_permissions<'a>(definitions: &'a Json, user: &str, faults: &mut Vec<String>) -> Option<&'a str> {
    let is_full = |entry: &&Json| {
        entry["user"] == user
            && ["configure", "write", "read"]
                .iter()
                .all(|kind| matches!(entry[kind].as_str(), Some(".*" | "^.*" | "^.*$" | ".+")))
    };
    let open: BTreeSet<_> =
        items(&definitions["permissions"]).filter(is_full).filter_map(|entry| entry["vhost"].as_str()).collect();
    let vhosts: Vec<_> = items(&definitions["vhosts"]).filter_map(|vhost| vhost["name"].as_str()).collect();
    if vhosts.is_empty() {
        faults.push("the old broker has no virtual host".into());
    }
    for vhost in vhosts.into_iter().filter(|vhost| !open.contains(vhost)) {
        faults.push(format!("'{user}' needs every permission ('.*') in the virtual host '{vhost}' of the old broker"));
    }
    open.first().copied()
}

fn check_backlog(queues: &[OldQueue], broker: &Broker, check: &mut MigrationCheck) {
    check.queues = queues.len() as u64;
    for queue in queues {
        check.messages = check.messages.saturating_add(queue.messages());
        check.message_bytes = check.message_bytes.saturating_add(queue.bytes());
    }
    check.disk_needed = check.message_bytes.saturating_add(check.messages.saturating_mul(MESSAGE_OVERHEAD));
    check.disk_available = broker.alarms.disk_free().map(|free| free.saturating_sub(broker.alarms.disk_free_limit()));
    if check.disk_available.is_some_and(|available| available < check.disk_needed) {
        check.notes.push(
            "the disk has no room for the backlog: let consumers work it off, or make room, before finishing".into(),
        );
    }
    let unsized_streams =
        queues.iter().filter(|queue| queue.is_stream() && queue.messages() > 0 && queue.bytes() == 0).count();
    if unsized_streams > 0 {
        check.notes.push(format!(
            "the old broker does not tell the size of streams, so the bytes leave out {unsized_streams} of them"
        ));
    }
}

fn check_streams(queues: &[OldQueue], broker: &Broker, faults: &mut Vec<String>) {
    for there in queues.iter().filter(|queue| !queue.exclusive) {
        let Some(vhost) = broker.vhost(&there.vhost) else { continue };
        let Ok(here) = vhost.queue(&there.name) else { continue };
        let has_own_offsets = here.inspect(Queue::next_offset).get() > 0 && vhost.outbox(&there.name).is_none();
        if there.is_stream() != (here.kind() == QueueType::Stream) || (there.is_stream() && has_own_offsets) {
            faults.push(unlinkable_stream(&there.vhost, &there.name));
        }
    }
}

pub fn unlinkable_stream(vhost: &str, name: &str) -> String {
    format!("queue '{name}' in '{vhost}' is a stream on one side only, or has offsets of its own here: delete it here")
}

fn check_plugins(nodes: &Json, notes: &mut Vec<String>) {
    let enabled: BTreeSet<_> =
        items(nodes).flat_map(|node| items(&node["enabled_plugins"])).filter_map(Json::as_str).collect();
    for plugin in enabled.into_iter().filter(|plugin| !BUILT_IN.contains(plugin)) {
        notes.push(format!("the plugin {plugin} is enabled there, and Leveret does not have its features"));
    }
}

async fn check_clients(old: &OldBroker, check: &mut MigrationCheck) -> Result<()> {
    let mut by_protocol = BTreeMap::<_, u64>::new();
    for client in old.clients(true).await? {
        check.clients += 1;
        *by_protocol.entry(client.protocol).or_default() += 1;
    }
    for (protocol, count) in
        by_protocol.iter().filter(|(protocol, _)| !protocol.is_empty() && !protocol.contains("0-9"))
    {
        check.notes.push(format!(
            "the protocol {protocol} is in use there ({count} connected), and Leveret does not speak it"
        ));
    }
    Ok(())
}

async fn check_behaviour(old: &OldBroker, definitions: &Json, notes: &mut Vec<String>) -> Result<()> {
    for parameter in items(&definitions["parameters"])
        .filter(|each| super::HELD_COMPONENTS.iter().any(|held| each["component"] == *held))
    {
        let [component, name, vhost] =
            ["component", "name", "vhost"].map(|field| parameter[field].as_str().unwrap_or_default());
        notes.push(format!("{component} '{name}' in '{vhost}' is copied, and starts here once you delete it there"));
    }
    for exchange in items(&definitions["exchanges"]) {
        let [name, vhost] = ["name", "vhost"].map(|field| exchange[field].as_str().unwrap_or_default());
        let note = match exchange["type"].as_str() {
            Some("x-consistent-hash" | "x-modulus-hash") => {
                "shares out its keys otherwise here, so a key may change its queue"
            }
            Some("x-delayed-message") => {
                "holds its delayed messages there until they are due, and finishing waits for them"
            }
            Some("x-message-deduplication") => "starts here with an empty cache",
            _ => continue,
        };
        notes.push(format!("exchange '{name}' in '{vhost}' {note}"));
    }
    if !old.has_tag(Tag::Impersonator).await? {
        let user = &old.user;
        notes.push(format!(
            "a message that goes to a consumer there loses its user_id, unless '{user}' has the tag impersonator"
        ));
    }
    Ok(())
}
