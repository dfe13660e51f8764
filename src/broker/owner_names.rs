//! Naming what a check of a stopped data directory finds damaged.

use serde::de::DeserializeOwned;

use crate::resource::ResourceKind;
use crate::services::Section;
use crate::store::{OwnerId, Problem, Space};
use crate::sys::hash::HashMap;
use crate::vhost::{ExchangeRecord, QueueRecord, VhostRecord};

enum NamedOwner {
    Vhost(String),
    Resource { kind: ResourceKind, name: String, vhost: OwnerId },
}

/// The names of the virtual hosts, queues and exchanges in a data directory, by their numbers.
#[derive(Default)]
pub struct OwnerNames(HashMap<OwnerId, NamedOwner>);

/// The record, if `space` is of that section and the record decodes.
fn decode<T: DeserializeOwned>(section: Section, space: Space, record: &[u8]) -> Option<T> {
    if space == section.of(space.owner) { serde_json::from_slice(record).ok() } else { None }
}

impl OwnerNames {
    pub fn learn(&mut self, space: Space, record: &[u8]) {
        let resource = |kind, name: &str| NamedOwner::Resource { kind, name: name.into(), vhost: space.owner };
        if let Some(VhostRecord { id, definition: (name, _) }) = decode(Section::Vhosts, space, record) {
            self.0.insert(id, NamedOwner::Vhost(name));
        } else if let Some(ExchangeRecord { id, definition }) = decode(Section::Exchanges, space, record) {
            self.0.insert(id, resource(ResourceKind::Exchange, &definition.name));
        } else if let Some(QueueRecord { id, definition: (_, queue) }) = decode(Section::Queues, space, record) {
            self.0.insert(id, resource(ResourceKind::Queue, &queue.name));
        }
    }

    /// The problem, after the name of what it is about.
    pub fn explain(&self, problem: &Problem) -> String {
        match problem.owner.and_then(|owner| self.describe(owner)) {
            Some(owner) => format!("{owner}: {}", problem.text),
            None => problem.text.clone(),
        }
    }

    fn describe(&self, owner: OwnerId) -> Option<String> {
        Some(match self.0.get(&owner)? {
            NamedOwner::Vhost(name) => format!("vhost {name:?}"),
            NamedOwner::Resource { kind, name, vhost } => match self.0.get(vhost) {
                Some(NamedOwner::Vhost(vhost)) => format!("{kind} {name:?} in vhost {vhost:?}"),
                _ => format!("{kind} {name:?}"),
            },
        })
    }
}
