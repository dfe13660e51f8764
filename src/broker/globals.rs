//! Global parameters: named JSON values that belong to no virtual host.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value as Json;

use crate::services::{Section, Services};
use crate::store::{OwnerId, Replica, Result};
use crate::sys::sync::RwLock;

pub const CLUSTER_NAME: &str = "cluster_name";

pub struct Globals {
    services: Arc<Services>,
    values: RwLock<BTreeMap<String, Json>>,
}

impl Globals {
    pub(super) fn load(services: &Arc<Services>) -> Result<Self> {
        // A value is stored as text, so that any depth that was parsed once can be parsed again.
        let mut values = BTreeMap::new();
        for (name, text) in services.definitions(Section::Globals).load::<(String, String)>()? {
            values.insert(name, serde_json::from_str(&text).unwrap_or_default());
        }
        Ok(Self { services: services.clone(), values: RwLock::new(values) })
    }

    /// The cluster's name, on a node that runs no broker. This blocks.
    pub fn stored_cluster_name(replica: &Replica) -> Option<String> {
        let records = replica.records(Section::Globals.of(OwnerId::BROKER)).ok()?;
        let mut values = records.iter().filter_map(|record| serde_json::from_slice::<(String, String)>(record).ok());
        serde_json::from_str(&values.find(|(name, _)| name == CLUSTER_NAME)?.1).ok()
    }

    pub fn get(&self, name: &str) -> Option<Json> {
        self.values.read().get(name).cloned()
    }

    pub fn all(&self) -> BTreeMap<String, Json> {
        self.values.read().clone()
    }

    /// Sets a parameter, or with `None` removes it. Returns whether it existed.
    pub fn set(&self, name: &str, value: Option<Json>) -> bool {
        let _one_commit = self.services.store.gate();
        let mut values = self.values.write();
        let stored = self.services.definitions(Section::Globals);
        let key = if value.is_some() { "parameter.set" } else { "parameter.cleared" };
        self.services.report(key, || serde_json::json!({ "component": "global", "name": name }));
        match value {
            Some(value) => {
                stored.put(name, &(name, value.to_string()));
                values.insert(name.into(), value).is_some()
            }
            None => {
                stored.set(name, None);
                values.remove(name).is_some()
            }
        }
    }
}
