//! Users, their passwords and their permissions. No I/O and no clock.
//!
//! Every change is an [`AccessChange`]. Applying one gives the records to store, and restoring those
//! records, in any order, gives the same state again.

mod grant;
mod password;
#[cfg(test)]
mod tests;
mod user;

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use crate::resource::Permission;
pub use grant::{Grant, Permissions, TopicPermissions};
pub use password::{Hashing, PasswordHash};
pub use user::{LinkUser, OWNER_NAME, Tag, User};

/// A key, and the JSON to store under it or `None` to delete it.
pub type Record = (String, Option<Vec<u8>>);

/// The three `Put` changes are also the stored form.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AccessChange {
    PutUser(User),
    PutPermissions(Permissions),
    PutTopicPermissions(TopicPermissions),
    /// Deletes the user's permissions too.
    DeleteUser(String),
    DeletePermissions {
        user: String,
        vhost: String,
    },
    DeleteTopicPermissions {
        user: String,
        vhost: String,
        exchange: String,
    },
    /// Deletes everyone's permissions in a virtual host.
    DeleteVhost(String),
}

impl AccessChange {
    pub fn user_that_may_lose_rights(&self) -> Option<&str> {
        match self {
            Self::PutPermissions(Permissions { user, .. })
            | Self::DeletePermissions { user, .. }
            | Self::DeleteUser(user) => Some(user),
            _ => None,
        }
    }
}

/// One user's rights in one virtual host. Topic permissions can exist without the others.
#[derive(Clone, Debug, Default)]
struct Rights {
    grant: Option<Arc<Grant>>,
    topics: BTreeMap<String, TopicPermissions>,
}

impl Rights {
    /// Builds the grant again, from new permissions or else from those that it has.
    fn compile(&mut self, permissions: Option<Permissions>) {
        let permissions = permissions.or_else(|| Some(self.grant.as_ref()?.permissions().clone()));
        self.grant = permissions.map(|permissions| Arc::new(Grant::new(permissions, self.topics.values())));
    }

    fn deletions(&self, user: &str, vhost: &str) -> Vec<Record> {
        let grant = self.grant.iter().map(|_| key(&[user, vhost]));
        let topics = self.topics.keys().map(|exchange| key(&[user, vhost, exchange]));
        grant.chain(topics).map(|key| (key, None)).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Access {
    users: BTreeMap<String, Arc<User>>,
    /// By user, then by virtual host.
    rights: BTreeMap<String, BTreeMap<String, Rights>>,
}

impl Access {
    /// The user, if this is their password. An unknown name takes as long as a wrong password.
    pub fn login(&self, name: &str, password: &[u8]) -> Option<Arc<User>> {
        let user = self.users.get(name);
        let nobody = PasswordHash::default();
        let accepted = user.map_or(&nobody, |user| &user.password).accepts(password);
        user.filter(|_| accepted).cloned()
    }

    pub fn user(&self, name: &str) -> Option<Arc<User>> {
        self.users.get(name).cloned()
    }

    /// In order of name.
    pub fn users(&self) -> impl Iterator<Item = &Arc<User>> {
        self.users.values()
    }

    /// `None` when the user may not enter the virtual host at all.
    pub fn grant(&self, user: &str, vhost: &str) -> Option<Arc<Grant>> {
        self.rights.get(user)?.get(vhost)?.grant.clone()
    }

    pub fn topic_grant(&self, user: &str, vhost: &str, exchange: &str) -> Option<&TopicPermissions> {
        self.rights.get(user)?.get(vhost)?.topics.get(exchange)
    }

    pub fn permissions(&self) -> impl Iterator<Item = &Permissions> {
        self.all_rights().filter_map(|rights| Some(rights.grant.as_ref()?.permissions()))
    }

    pub fn topic_permissions(&self) -> impl Iterator<Item = &TopicPermissions> {
        self.all_rights().flat_map(|rights| rights.topics.values())
    }

    /// Makes a change, and returns what to store for it.
    pub fn apply(&mut self, change: AccessChange) -> Vec<Record> {
        let stored = Some(serde_json::to_vec(&change).expect("a change is plain data"));
        match change {
            AccessChange::PutUser(user) => {
                let key = key(&[&user.name]);
                self.users.insert(user.name.clone(), Arc::new(user));
                vec![(key, stored)]
            }
            AccessChange::PutPermissions(permissions) => {
                let key = key(&[&permissions.user, &permissions.vhost]);
                self.rights_mut(&permissions.user, &permissions.vhost).compile(Some(permissions));
                vec![(key, stored)]
            }
            AccessChange::PutTopicPermissions(topic) => {
                let key = key(&[&topic.user, &topic.vhost, &topic.exchange]);
                let rights = self.rights_mut(&topic.user, &topic.vhost);
                rights.topics.insert(topic.exchange.clone(), topic);
                rights.compile(None);
                vec![(key, stored)]
            }
            AccessChange::DeleteUser(user) => {
                self.users.remove(&user);
                let rights = self.rights.remove(&user).unwrap_or_default();
                let rights = rights.iter().flat_map(|(vhost, rights)| rights.deletions(&user, vhost));
                rights.chain([(key(&[&user]), None)]).collect()
            }
            AccessChange::DeletePermissions { user, vhost } => {
                self.rights_mut(&user, &vhost).grant = None;
                vec![(key(&[&user, &vhost]), None)]
            }
            AccessChange::DeleteTopicPermissions { user, vhost, exchange } => {
                let rights = self.rights_mut(&user, &vhost);
                rights.topics.remove(&exchange);
                rights.compile(None);
                vec![(key(&[&user, &vhost, &exchange]), None)]
            }
            AccessChange::DeleteVhost(vhost) => {
                let mut records = Vec::new();
                for (user, by_vhost) in &mut self.rights {
                    if let Some(rights) = by_vhost.remove(&vhost) {
                        records.extend(rights.deletions(user, &vhost));
                    }
                }
                records
            }
        }
    }

    /// Takes back one value that [`Self::apply`] gave.
    pub fn restore(&mut self, json: &[u8]) -> Result<(), serde_json::Error> {
        self.apply(serde_json::from_slice(json)?);
        Ok(())
    }

    fn all_rights(&self) -> impl Iterator<Item = &Rights> {
        self.rights.values().flat_map(BTreeMap::values)
    }

    fn rights_mut(&mut self, user: &str, vhost: &str) -> &mut Rights {
        self.rights.entry(user.into()).or_default().entry(vhost.into()).or_default()
    }
}

/// A digest of the names, so that a key is short however long they are.
fn key(names: &[&str]) -> String {
    let digest = names.iter().fold(Sha256::new(), |digest, name| digest.chain_update(name).chain_update([0xff]));
    format!("access/{}", BASE64_URL_SAFE_NO_PAD.encode(digest.finalize()))
}
