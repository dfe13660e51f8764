//! Writes definitions. What lives only as long as a connection, and what is built in, is left out.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value as Json, json};

use super::DefinitionsAdmin;
use crate::manage::admin::exchanges::{DeclaredExchange, exchanges_of};
use crate::manage::admin::input::Object;
use crate::manage::admin::parameters::parameters_of;
use crate::manage::admin::policies::policies_of;
use crate::manage::admin::queues::{arguments_of, queues_of};
use crate::manage::admin::vhosts::VhostMetadata;
use crate::manage::admin::{Error, Holder, PRODUCT, PolicyKind, RABBITMQ_VERSION, Result, VERSION, bindings};
use crate::vhost::{Endpoint, Vhost};

fn entries(views: impl IntoIterator<Item = impl Serialize>) -> Vec<Json> {
    views.into_iter().map(|view| json!(view)).collect()
}

/// The sections that a virtual host has entries in.
fn contents(vhost: &Vhost) -> [(&'static str, Vec<Json>); 5] {
    let is_shared = |end: &Endpoint| !matches!(end, Endpoint::Queue(name) if vhost.queue_for(name, None).is_err());
    let queues = queues_of(vhost).into_iter().filter(|queue| queue.owner.is_none()).map(|queue| {
        json!({
            "name": queue.name,
            "vhost": vhost.name,
            "durable": queue.durable,
            "auto_delete": queue.auto_delete,
            "arguments": arguments_of(&queue),
        })
    });
    let exchanges =
        exchanges_of(vhost).into_iter().filter(|each| !each.name.is_empty() && !each.name.starts_with("amq."));
    let bindings = vhost.bindings().into_iter().filter(|binding| is_shared(&binding.destination)).collect();
    [
        ("parameters", entries(parameters_of(vhost, None))),
        ("policies", entries(policies_of(vhost, PolicyKind::Policy))),
        ("queues", queues.collect()),
        ("exchanges", entries(exchanges.map(|exchange| DeclaredExchange::new(vhost, &exchange)))),
        ("bindings", without("properties_key", entries(bindings::views(vhost, bindings)))),
    ]
}

fn without(field: &str, mut entries: Vec<Json>) -> Vec<Json> {
    for entry in entries.iter_mut().filter_map(Json::as_object_mut) {
        entry.shift_remove(field);
    }
    entries
}

fn describe(vhost: &Arc<Vhost>) -> Json {
    let metadata = VhostMetadata::from(vhost.profile());
    json!({ "name": vhost.name, "description": metadata.description, "tags": metadata.tags, "metadata": metadata })
}

impl DefinitionsAdmin<'_> {
    /// The whole broker's definitions, or one virtual host's.
    pub fn export(self, only: Option<&str>) -> Result<Object> {
        self.admin.require_administrator()?;
        let vhosts = self.admin.visible_vhosts(only).map_err(|_| Error::invalid("vhost_not_found"))?;
        self.admin.audit_read("export definitions", only.map(|vhost| ("vhost", vhost)).as_slice());
        let mut file = Object::new();
        let mut put = |name: &str, value: Json| {
            file.insert(name.into(), value);
        };
        put("rabbit_version", RABBITMQ_VERSION.into());
        put("rabbitmq_version", RABBITMQ_VERSION.into());
        put("product_name", PRODUCT.into());
        put("product_version", VERSION.into());
        if let (Some(name), [vhost]) = (only, &vhosts[..]) {
            put("rabbitmq_definition_format", "single_virtual_host".into());
            put("original_vhost_name", name.into());
            put("description", vhost.profile().description.into());
            put("metadata", json!(VhostMetadata::from(vhost.profile())));
            put("limits", json!(vhost.profile().limits));
            for (section, entries) in contents(vhost) {
                put(section, without("vhost", entries).into());
            }
            return Ok(file);
        }
        put("rabbitmq_definition_format", "cluster".into());
        put("original_cluster_name", self.admin.cluster_name().into());
        put("users", json!(self.admin.users().list()?));
        put("vhosts", vhosts.iter().map(describe).collect());
        put("permissions", json!(self.admin.permissions().list(Holder::All)?));
        put("topic_permissions", json!(self.admin.permissions().list_topics(Holder::All)?));
        put("global_parameters", json!(self.admin.parameters().list_global()?));
        let mut sections = ["parameters", "policies", "queues", "exchanges", "bindings"].map(|name| (name, Vec::new()));
        for vhost in &vhosts {
            for ((_, all), (_, more)) in sections.iter_mut().zip(contents(vhost)) {
                all.extend(more);
            }
        }
        for (section, entries) in sections {
            put(section, entries.into());
        }
        Ok(file)
    }
}
