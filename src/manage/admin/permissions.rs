//! Permissions and topic permissions.

use serde::{Deserialize, Serialize};

use super::{Admin, DeclareOutcome, Error, Named, Result, Version, input};
use crate::broker::access::{Access, AccessChange, Permissions, TopicPermissions};
use crate::pattern::Pattern;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PermissionsSpec {
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopicPermissionsSpec {
    pub exchange: String,
    pub write: Pattern,
    pub read: Pattern,
}

/// Whose permissions to list.
#[derive(Clone, Copy, Debug)]
pub enum Holder<'a> {
    All,
    User(&'a str),
    Vhost(&'a str),
    Both { vhost: &'a str, user: &'a str },
}

impl Holder<'_> {
    fn covers(self, its_vhost: &str, its_user: &str) -> bool {
        match self {
            Self::All => true,
            Self::User(user) => user == its_user,
            Self::Vhost(vhost) => vhost == its_vhost,
            Self::Both { vhost, user } => (vhost, user) == (its_vhost, its_user),
        }
    }
}

named!(Permissions => user, TopicPermissions => user);

/// The version of the permissions that `change` would replace, if there are any.
fn replaced_version(access: &Access, change: &AccessChange) -> Option<Version> {
    match change {
        AccessChange::PutPermissions(new) => {
            access.permissions().find(|old| old.user == new.user && old.vhost == new.vhost).map(Version::of)
        }
        AccessChange::PutTopicPermissions(new) => {
            let mut held = access.topic_permissions().filter(|old| old.user == new.user && old.vhost == new.vhost);
            held.find(|old| old.exchange == new.exchange).map(Version::of)
        }
        _ => None,
    }
}

#[derive(Clone, Copy)]
pub struct PermissionAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl PermissionsSpec {
    pub(super) fn granted_to(self, user: &str, vhost: &str) -> Permissions {
        let Self { configure, write, read } = self;
        Permissions { user: user.into(), vhost: vhost.into(), configure, write, read }
    }
}

impl PermissionAdmin<'_> {
    fn check_holder(self, holder: Holder<'_>) -> Result<()> {
        self.admin.require_administrator()?;
        if let Holder::User(user) | Holder::Both { user, .. } = holder {
            self.admin.users().get(user)?;
        }
        if let Holder::Vhost(vhost) | Holder::Both { vhost, .. } = holder {
            self.admin.visible_vhost(vhost)?;
        }
        Ok(())
    }

    pub fn list(self, holder: Holder<'_>) -> Result<Vec<Permissions>> {
        self.check_holder(holder)?;
        Ok(self
            .admin
            .broker()
            .access()
            .permissions()
            .filter(|each| holder.covers(&each.vhost, &each.user))
            .cloned()
            .collect())
    }

    pub fn list_topics(self, holder: Holder<'_>) -> Result<Vec<TopicPermissions>> {
        self.check_holder(holder)?;
        let access = self.admin.broker().access();
        Ok(access.topic_permissions().filter(|each| holder.covers(&each.vhost, &each.user)).cloned().collect())
    }

    pub async fn put(self, vhost: &str, user: &str, spec: PermissionsSpec) -> Result<DeclareOutcome> {
        let change = AccessChange::PutPermissions(spec.granted_to(user, vhost));
        self.grant(vhost, user, change, &|access| access.grant(user, vhost).is_none()).await
    }

    pub async fn put_topic(self, vhost: &str, user: &str, spec: TopicPermissionsSpec) -> Result<DeclareOutcome> {
        let TopicPermissionsSpec { exchange, write, read } = spec;
        input::short("exchange's name", &exchange)?;
        let topic = TopicPermissions { user: user.into(), vhost: vhost.into(), exchange, write, read };
        let is_first =
            |access: &Access| !access.topic_permissions().any(|each| each.vhost == vhost && each.user == user);
        self.grant(vhost, user, AccessChange::PutTopicPermissions(topic), &is_first).await
    }

    async fn grant(
        self,
        vhost: &str,
        user: &str,
        change: AccessChange,
        is_new: &(dyn Fn(&Access) -> bool + Sync),
    ) -> Result<DeclareOutcome> {
        self.admin.require_administrator()?;
        let settings = self.admin.app.settings.lock().await;
        self.check_holder(Holder::Both { vhost, user }).map_err(|_| Error::invalid("vhost_or_user_not_found"))?;
        let outcome = DeclareOutcome::new(is_new(&self.admin.broker().access()));
        self.admin.require_unchanged("permission", replaced_version(&self.admin.broker().access(), &change))?;
        self.admin.broker().change_access([change]);
        drop(settings);
        tracing::info!(user, vhost, by = self.admin.caller.name(), "permissions set");
        self.admin.sync().await?;
        Ok(outcome)
    }

    pub async fn delete(self, vhost: &str, user: &str) -> Result<()> {
        let held = self.list(Holder::Both { vhost, user })?;
        let delete = |Permissions { user, vhost, .. }| AccessChange::DeletePermissions { user, vhost };
        self.revoke(vhost, user, held.into_iter().map(delete).collect()).await
    }

    /// Deletes a user's topic permissions for one exchange, or for all.
    pub async fn delete_topics(self, vhost: &str, user: &str, exchange: Option<&str>) -> Result<()> {
        let mut held = self.list_topics(Holder::Both { vhost, user })?;
        held.retain(|topic| exchange.is_none_or(|exchange| exchange == topic.exchange));
        let delete = |TopicPermissions { user, vhost, exchange, .. }| AccessChange::DeleteTopicPermissions {
            user,
            vhost,
            exchange,
        };
        self.revoke(vhost, user, held.into_iter().map(delete).collect()).await
    }

    async fn revoke(self, vhost: &str, user: &str, changes: Vec<AccessChange>) -> Result<()> {
        if changes.is_empty() {
            return Err(Error::NotFound);
        }
        self.admin.broker().change_access(changes);
        tracing::info!(user, vhost, by = self.admin.caller.name(), "permissions cleared");
        self.admin.sync().await
    }
}
