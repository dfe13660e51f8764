//! Limits on a user or a virtual host.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The limits by name, as an operator gave them. A negative value means no limit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits(pub BTreeMap<String, i64>);

impl Limits {
    pub fn get(&self, name: &str) -> Option<u64> {
        u64::try_from(*self.0.get(name)?).ok()
    }

    /// Sets a limit, or with `None` clears it.
    pub fn set(&mut self, name: &str, value: Option<i64>) {
        match value {
            Some(value) => self.0.insert(name.into(), value),
            None => self.0.remove(name),
        };
    }
}
