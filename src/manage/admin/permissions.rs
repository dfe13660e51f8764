//! Permissions and topic permissions.

use serde::{Deserialize, Serialize};

use super::{Admin, Error, Named, Outcome, Result, input};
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

impl Admin {
    fn check_holder(&self, holder: Holder<'_>) -> Result<()> {
        self.require_administrator()?;
        match holder {
            Holder::All => Ok(()),
            Holder::User(user) => self.user(user).map(drop),
            Holder::Vhost(vhost) => self.visible_vhost(vhost).map(drop),
            Holder::Both { vhost, user } => self.user(user).and(self.visible_vhost(vhost)).map(drop),
        }
    }

    pub fn permissions(&self, holder: Holder<'_>) -> Result<Vec<Permissions>> {
        self.check_holder(holder)?;
        Ok(self
            .broker()
            .access()
            .permissions()
            .filter(|each| holder.covers(&each.vhost, &each.user))
            .cloned()
            .collect())
    }

    pub fn topic_permissions(&self, holder: Holder<'_>) -> Result<Vec<TopicPermissions>> {
        self.check_holder(holder)?;
        let access = self.broker().access();
        Ok(access.topic_permissions().filter(|each| holder.covers(&each.vhost, &each.user)).cloned().collect())
    }

    pub async fn put_permissions(&self, vhost: &str, user: &str, spec: PermissionsSpec) -> Result<Outcome> {
        let PermissionsSpec { configure, write, read } = spec;
        let change = AccessChange::PutPermissions(Permissions {
            user: user.into(),
            vhost: vhost.into(),
            configure,
            write,
            read,
        });
        self.grant(vhost, user, change, |access| access.grant(user, vhost).is_none()).await
    }

    pub async fn put_topic_permissions(&self, vhost: &str, user: &str, spec: TopicPermissionsSpec) -> Result<Outcome> {
        let TopicPermissionsSpec { exchange, write, read } = spec;
        input::short("exchange's name", &exchange)?;
        let topic = TopicPermissions { user: user.into(), vhost: vhost.into(), exchange, write, read };
        let is_first =
            |access: &Access| !access.topic_permissions().any(|each| each.vhost == vhost && each.user == user);
        self.grant(vhost, user, AccessChange::PutTopicPermissions(topic), is_first).await
    }

    async fn grant(
        &self,
        vhost: &str,
        user: &str,
        change: AccessChange,
        is_new: impl FnOnce(&Access) -> bool,
    ) -> Result<Outcome> {
        self.require_administrator()?;
        let settings = self.app.settings.lock().await;
        self.check_holder(Holder::Both { vhost, user }).map_err(|_| Error::invalid("vhost_or_user_not_found"))?;
        let outcome = Outcome::new(is_new(&self.broker().access()));
        self.broker().change_access([change]);
        drop(settings);
        tracing::info!(user, vhost, by = self.caller.name(), "permissions set");
        self.synced(outcome).await
    }

    pub async fn delete_permissions(&self, vhost: &str, user: &str) -> Result<()> {
        let held = self.permissions(Holder::Both { vhost, user })?.into_iter();
        self.revoke(
            vhost,
            user,
            held.map(|Permissions { user, vhost, .. }| AccessChange::DeletePermissions { user, vhost }).collect(),
        )
        .await
    }

    /// Deletes a user's topic permissions for one exchange, or for all.
    pub async fn delete_topic_permissions(&self, vhost: &str, user: &str, exchange: Option<&str>) -> Result<()> {
        let mut held = self.topic_permissions(Holder::Both { vhost, user })?;
        held.retain(|topic| exchange.is_none_or(|exchange| exchange == topic.exchange));
        let delete = |TopicPermissions { user, vhost, exchange, .. }| AccessChange::DeleteTopicPermissions {
            user,
            vhost,
            exchange,
        };
        self.revoke(vhost, user, held.into_iter().map(delete).collect()).await
    }

    async fn revoke(&self, vhost: &str, user: &str, changes: Vec<AccessChange>) -> Result<()> {
        if changes.is_empty() {
            return Err(Error::NotFound);
        }
        self.broker().change_access(changes);
        tracing::info!(user, vhost, by = self.caller.name(), "permissions cleared");
        self.synced(()).await
    }
}
