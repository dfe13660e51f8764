//! Global parameters: named JSON values that belong to no virtual host.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value as Json;

use crate::services::{Section, Services};
use crate::store::Result;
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
