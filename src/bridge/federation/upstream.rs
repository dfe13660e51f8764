//! Upstreams and sets of them, with RabbitMQ's keys, and which of them a policy chooses.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value as Json;

use crate::arguments::{FEDERATION_UPSTREAM, FEDERATION_UPSTREAM_PATTERN, FEDERATION_UPSTREAM_SET};
use crate::bridge::end::owner_of;
use crate::bridge::keys::{DefinitionKeys, Result};
use crate::bridge::pump::LinkAckMode;
use crate::bridge::{AmqpUri, UPSTREAM, UPSTREAM_SET};
use crate::broker::access::LinkUser;
use crate::message::Table;
use crate::message::json::{Object, as_object};
use crate::pattern::Pattern;
use crate::vhost::{Parameter, Vhost};

/// A binding's count of hops is a signed 16-bit number.
const MAX_HOPS: u64 = i16::MAX as u64;

#[derive(Clone, PartialEq)]
pub struct Upstream {
    pub name: String,
    pub uris: Vec<AmqpUri>,
    /// Who has set the upstream. The link's local end has this user's permissions.
    pub owner: LinkUser,
    /// The names there, if they differ from those here.
    pub exchange: Option<String>,
    pub queue: Option<String>,
    pub consumer_tag: String,
    pub prefetch: u16,
    pub reconnect_delay: Duration,
    pub ack_mode: LinkAckMode,
    pub trusts_user_id: bool,
    pub max_hops: u64,
    /// These three are for the queue that an exchange's link declares there.
    pub expires: Option<u64>,
    pub message_ttl: Option<u64>,
    pub queue_type: &'static str,
    pub keeps_queue: bool,
}

impl Upstream {
    pub fn parse(parameter: &Parameter, vhost: &str) -> Result<Self> {
        Self::read(DefinitionKeys::parse(&parameter.value)?, &parameter.name, owner_of(parameter), vhost)
    }

    fn read(mut keys: DefinitionKeys, name: &str, owner: LinkUser, vhost: &str) -> Result<Self> {
        let mut default_tag = format!("federation-link-{name}");
        default_tag.truncate(default_tag.floor_char_boundary(255));
        let upstream = Self {
            name: name.into(),
            uris: keys.uris("uri", vhost)?,
            owner,
            exchange: keys.name("exchange")?.filter(|name| !name.is_empty()),
            queue: keys.name("queue")?.filter(|name| !name.is_empty()),
            consumer_tag: keys.name("consumer-tag")?.filter(|tag| !tag.is_empty()).unwrap_or(default_tag),
            prefetch: keys.prefetch(&["prefetch-count"])?,
            reconnect_delay: keys.reconnect_delay()?,
            ack_mode: keys.ack_mode()?,
            trusts_user_id: keys.flag(&["trust-user-id"])?,
            max_hops: keys.count(&["max-hops"])?.unwrap_or(1).min(MAX_HOPS),
            expires: keys.count(&["expires"])?,
            message_ttl: keys.count(&["message-ttl"])?,
            queue_type: keys.word("queue-type", &[("classic", "classic"), ("quorum", "quorum")])?.unwrap_or("classic"),
            keeps_queue: keys.word("resource-cleanup-mode", &[("default", false), ("never", true)])? == Some(true),
        };
        // These tune RabbitMQ's own links.
        keys.flag(&["bind-nowait"])?;
        keys.word("channel-use-mode", &[("multiple", ()), ("single", ())])?;
        keys.name("ha-policy")?;
        keys.finish().map(|()| upstream)
    }
}

/// Each member's upstream, and the keys that the member replaces.
pub fn parse_set(json: &str) -> Result<Vec<(String, Object)>> {
    let members = serde_json::from_str::<Vec<Json>>(json).map_err(|_| "expected a list of upstreams")?;
    let read = |member: Json| {
        let mut keys = DefinitionKeys(as_object(member).ok_or("expected a list of objects")?);
        let name = keys.name("upstream")?.ok_or("Key \"upstream\" not found")?;
        let replaced = keys.0.clone();
        keys.0.insert("uri".into(), "amqp://".into()).map_or(Ok(()), |_| Err("a member of a set takes no uri"))?;
        Upstream::read(keys, &name, LinkUser::Owner, "/").map(|_| (name, replaced))
    };
    members.into_iter().map(read).collect()
}

/// An upstream by its name, or why its definition cannot be used.
pub type ChosenUpstream = (String, Result<Arc<Upstream>>);

/// The upstreams and sets of one virtual host.
pub struct Upstreams {
    vhost: Arc<str>,
    all: BTreeMap<String, Parameter>,
    sets: Vec<Parameter>,
}

impl Upstreams {
    /// `None` if it has no upstream.
    pub fn of(vhost: &Vhost) -> Option<Self> {
        let all: BTreeMap<_, _> =
            vhost.parameters(UPSTREAM).into_iter().map(|each| (each.name.clone(), each)).collect();
        (!all.is_empty()).then(|| Self { vhost: vhost.name.clone(), all, sets: vhost.parameters(UPSTREAM_SET) })
    }

    /// Those that a policy with these keys federates from.
    pub fn chosen_by(&self, policy: Table<'_>) -> Vec<ChosenUpstream> {
        let key = |spec: &crate::arguments::ArgumentSpec| policy.get(spec.policy_key()?)?.as_str();
        let matching = |is_chosen: &dyn Fn(&str) -> bool| {
            let chosen = self.all.values().filter(|each| is_chosen(&each.name));
            chosen.map(|each| (each.name.clone(), Upstream::parse(each, &self.vhost).map(Arc::new))).collect()
        };
        match (key(FEDERATION_UPSTREAM.spec), key(FEDERATION_UPSTREAM_SET.spec), key(FEDERATION_UPSTREAM_PATTERN.spec))
        {
            (Some(wanted), ..) => matching(&|name| name == wanted),
            (_, Some("all"), _) => matching(&|_| true),
            (_, Some(set), _) => {
                self.sets.iter().filter(|each| each.name == set).flat_map(|set| self.members(set)).collect()
            }
            (.., Some(pattern)) => {
                Pattern::new(pattern).map_or(Vec::new(), |pattern| matching(&|name| pattern.is_match(name)))
            }
            (None, None, None) => Vec::new(),
        }
    }

    fn members(&self, set: &Parameter) -> Vec<ChosenUpstream> {
        let member = |(name, replaced): (String, Object)| {
            let parameter = self.all.get(&name)?;
            let is_redirected = ["exchange", "queue"].iter().any(|key| replaced.contains_key(*key));
            let is_by_other = set.set_by.is_some() && set.set_by != parameter.set_by;
            let upstream = DefinitionKeys::parse(&parameter.value).and_then(|mut keys| {
                keys.0.extend(replaced);
                let upstream = Upstream::read(keys, &name, owner_of(parameter), &self.vhost)?;
                // The set's user would get the permissions of the upstream's.
                if is_redirected && is_by_other && upstream.uris.iter().any(|uri| uri.address.is_none()) {
                    return Err(
                        "only the user who has set an upstream in this broker may replace its exchange or queue".into(),
                    );
                }
                Ok(upstream)
            });
            Some((name, upstream.map(Arc::new)))
        };
        match parse_set(&set.value) {
            Ok(members) => members.into_iter().filter_map(member).collect(),
            Err(fault) => vec![(set.name.clone(), Err(fault))],
        }
    }
}
