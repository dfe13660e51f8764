//! The parameters of a virtual host that describe links to other brokers. [`crate::bridge`] runs them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Vhost;
use crate::services::Section;
use crate::store::Result;

/// By component and name.
pub(super) type Parameters = BTreeMap<(String, String), Parameter>;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    pub component: String,
    pub name: String,
    /// JSON. It is kept as text, so that any depth that was parsed once can be parsed again.
    pub value: String,
    /// The user who set it, or `None` for the owner of the data directory.
    pub set_by: Option<String>,
}

impl Vhost {
    pub(super) fn load_parameters(&self) -> Result<()> {
        let stored = self.definitions(Section::Parameters).load::<Parameter>()?.into_iter();
        *self.parameters.lock() = stored.map(|each| ((each.component.clone(), each.name.clone()), each)).collect();
        Ok(())
    }

    /// In order of name.
    pub fn parameters(&self, component: &str) -> Vec<Parameter> {
        self.parameters.lock().values().filter(|each| each.component == component).cloned().collect()
    }

    /// Returns whether there was one of that name.
    pub fn put_parameter(&self, parameter: Parameter) -> bool {
        self.set_parameter((parameter.component.clone(), parameter.name.clone()), Some(parameter), None)
    }

    pub fn delete_parameter(&self, component: &str, name: &str) {
        self.set_parameter((component.into(), name.into()), None, None);
    }

    /// Deletes a parameter, unless it has been replaced meanwhile.
    pub fn delete_unchanged_parameter(&self, parameter: &Parameter) {
        self.set_parameter((parameter.component.clone(), parameter.name.clone()), None, Some(parameter));
    }

    fn set_parameter(&self, key: (String, String), parameter: Option<Parameter>, expected: Option<&Parameter>) -> bool {
        let _not_deleted_meanwhile = self.lock_catalog();
        if self.is_deleted() || (expected.is_some() && self.parameters.lock().get(&key) != expected) {
            return false;
        }
        let stored_key = format!("{}/{}", key.0, key.1);
        let replaced = match parameter {
            Some(parameter) => {
                self.store_definition(Section::Parameters, stored_key.as_bytes(), &parameter);
                self.report_parameter("parameter.set", &parameter);
                self.parameters.lock().insert(key, parameter)
            }
            None => {
                self.delete_definition(Section::Parameters, stored_key.as_bytes());
                self.parameters.lock().remove(&key).inspect(|gone| self.report_parameter("parameter.cleared", gone))
            }
        };
        self.note_change();
        replaced.is_some()
    }
}
