//! Bindings. One is named by its two ends and its `properties_key`.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::caller::vhost_missing;
use super::input::{self, Object};
use super::sort::sort_by;
use super::{Admin, Error, Named, Result, fields};
use crate::message::FieldTable;
use crate::resource::ResourceKind;
use crate::vhost::{Binding, Endpoint, MQTT_SHARED_PREFIX, MQTT_SUBSCRIPTION_PREFIX, Vhost};

/// What RabbitMQ escapes in a routing key. A space then becomes `+`.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b' ');

/// What a binding leads to.
pub type BindingEnd<'a> = (ResourceKind, &'a str);

fn endpoint((kind, name): BindingEnd<'_>) -> Endpoint {
    if kind == ResourceKind::Queue { Endpoint::Queue(name.into()) } else { Endpoint::Exchange(name.into()) }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BindingSpec {
    pub routing_key: Option<String>,
    #[serde(deserialize_with = "input::object")]
    pub arguments: Object,
}

impl BindingSpec {
    pub(super) fn binding(&self, source: &str, destination: BindingEnd<'_>) -> Result<Binding> {
        let key = self.routing_key.as_deref().unwrap_or_default();
        // A filter of MQTT can be longer than a key of AMQP, and exported definitions have its binding.
        let is_filter = key.len() <= u16::MAX.into()
            && destination.0 == ResourceKind::Queue
            && [MQTT_SUBSCRIPTION_PREFIX, MQTT_SHARED_PREFIX].iter().any(|start| destination.1.starts_with(start));
        if !is_filter {
            input::short("routing key", key)?;
        }
        let arguments = fields::to_arguments(&self.arguments)?;
        Ok(Binding { source: source.into(), destination: endpoint(destination), key: key.as_bytes().into(), arguments })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BindingView {
    pub source: Arc<str>,
    pub vhost: Arc<str>,
    pub destination: String,
    pub destination_type: ResourceKind,
    pub routing_key: String,
    pub arguments: Object,
    pub properties_key: String,
}

named!(BindingView => destination);

/// The routing key, and after a `~` a digest of any arguments.
fn properties_key(binding: &Binding) -> String {
    let key = percent_encode(&binding.key, ESCAPED).to_string().replace(' ', "+");
    match binding.arguments.view() {
        arguments if !arguments.is_empty() => {
            format!("{key}~{}", BASE64_URL_SAFE_NO_PAD.encode(xxh3_64(arguments.as_bytes()).to_be_bytes()))
        }
        _ if key.is_empty() => "~".into(),
        _ => key,
    }
}

/// In order of source, destination and key.
pub(super) fn views(vhost: &Vhost, mut bindings: Vec<Binding>) -> Vec<BindingView> {
    sort_by(&mut bindings, |left, right| {
        (&left.source, &left.destination, &left.key).cmp(&(&right.source, &right.destination, &right.key))
    });
    let view = |binding: &Binding| BindingView {
        source: binding.source.clone(),
        vhost: vhost.name.clone(),
        destination: binding.destination.name().into(),
        destination_type: binding.destination.kind(),
        routing_key: fields::text(&binding.key),
        arguments: fields::from_table(binding.arguments.view()),
        properties_key: properties_key(binding),
    };
    bindings.iter().map(view).collect()
}

/// The bindings with these ends, including the implicit ones from the default exchange.
fn between(vhost: &Vhost, source: Option<&str>, destination: Option<BindingEnd<'_>>) -> Vec<Binding> {
    let (mut bindings, queues) = match (source, destination) {
        (_, Some(end @ (ResourceKind::Queue, name))) => {
            (vhost.bindings_to(&endpoint(end)), vhost.queue(name).into_iter().collect())
        }
        (_, Some(end)) => (vhost.bindings_to(&endpoint(end)), Vec::new()),
        (Some(""), None) => (Vec::new(), vhost.queues()),
        (Some(source), None) => (vhost.bindings_from(source), Vec::new()),
        (None, None) => (vhost.bindings(), vhost.queues()),
    };
    bindings.extend(queues.iter().map(|queue| Binding {
        source: Arc::default(),
        destination: Endpoint::Queue(queue.name.clone()),
        key: queue.name.as_bytes().into(),
        arguments: FieldTable::new(),
    }));
    bindings.retain(|binding| source.is_none_or(|source| source == &*binding.source));
    bindings
}

pub(super) fn find(vhost: &Vhost, source: &str, destination: BindingEnd<'_>, key: &str) -> Result<Binding> {
    // A client may put the key in a path without escaping it again, and then it arrives as the plain routing key.
    let is_named = |binding: &Binding| properties_key(binding) == key;
    let is_plain = |binding: &Binding| binding.arguments.view().is_empty() && *binding.key == *key.as_bytes();
    let bindings = between(vhost, Some(source), Some(destination));
    bindings
        .iter()
        .find(|each| is_named(each))
        .or_else(|| bindings.iter().find(|each| is_plain(each)))
        .cloned()
        .ok_or(Error::NotFound)
}

#[derive(Clone, Copy)]
pub struct BindingAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl BindingAdmin<'_> {
    pub fn list(self, vhost: Option<&str>) -> Result<Vec<BindingView>> {
        Ok(self
            .admin
            .visible_vhosts(vhost)?
            .iter()
            .flat_map(|vhost| views(vhost, between(vhost, None, None)))
            .collect())
    }

    pub fn between(
        self,
        vhost: &str,
        source: Option<&str>,
        destination: Option<BindingEnd<'_>>,
    ) -> Result<Vec<BindingView>> {
        let vhost = self.admin.visible_vhost(vhost)?;
        Ok(views(&vhost, between(&vhost, source, destination)))
    }

    pub fn get(self, vhost: &str, source: &str, destination: BindingEnd<'_>, key: &str) -> Result<BindingView> {
        let vhost = self.admin.visible_vhost(vhost)?;
        Ok(views(&vhost, vec![find(&vhost, source, destination, key)?]).remove(0))
    }

    /// Returns the binding's `properties_key`.
    pub async fn create(
        self,
        vhost: &str,
        source: &str,
        destination: BindingEnd<'_>,
        spec: BindingSpec,
    ) -> Result<String> {
        let (vhost, authorizer) = self.admin.enter(vhost).map_err(vhost_missing)?;
        let binding = spec.binding(source, destination)?;
        authorizer.check_binding(&binding)?;
        if let (ResourceKind::Queue, name) = destination {
            vhost.queue_for(name, None)?;
        }
        vhost.bind(&binding)?;
        self.admin.sync().await?;
        Ok(properties_key(&binding))
    }

    pub async fn delete(self, vhost: &str, source: &str, destination: BindingEnd<'_>, key: &str) -> Result<()> {
        let (vhost, authorizer) = self.admin.enter(vhost)?;
        let binding = find(&vhost, source, destination, key)?;
        authorizer.check_binding(&binding)?;
        vhost.unbind(&binding)?;
        self.admin.sync().await
    }
}
