//! Users, their passwords and their limits.

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use super::input::{self, Object};
use super::{Admin, DeclareOutcome, Error, Named, Result, Version};
use crate::audit::Interface;
use crate::auth::{Credentials, Users};
use crate::broker::CloseReason;
use crate::broker::access::{AccessChange, Hashing, PasswordHash, Tag, User};
use crate::limits::Limits;
use crate::sys::hash::HashSet;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UserSpec {
    #[serde(deserialize_with = "input::secret")]
    pub password: Option<String>,
    #[serde(deserialize_with = "input::secret")]
    pub password_hash: Option<String>,
    #[serde(deserialize_with = "hashing")]
    pub hashing_algorithm: Option<Hashing>,
    #[serde(deserialize_with = "input::tags")]
    pub tags: Option<Vec<String>>,
    #[serde(deserialize_with = "input::object")]
    pub limits: Object,
}

fn hashing<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<Hashing>, D::Error> {
    let name = Option::<String>::deserialize(input)?.filter(|name| !name.is_empty());
    name.map(|name| Hashing::deserialize(name.into_deserializer())).transpose()
}

impl UserSpec {
    /// `user`, with whatever the spec gives.
    pub(super) fn apply(self, mut user: User) -> Result<User> {
        input::name("user's name", &user.name)?;
        let hashing = self.hashing_algorithm.unwrap_or_default();
        // Some clients send both fields, one of them empty.
        match (self.password, self.password_hash) {
            (Some(password), Some(hash)) if !password.is_empty() && !hash.is_empty() => {
                return Err(Error::invalid("both_password_and_password_hash_are_provided"));
            }
            (Some(password), _) if !password.is_empty() => {
                user.password = PasswordHash::new(hashing, password.as_bytes())
            }
            (None, None) => {}
            (_, hash) => {
                let hash = PasswordHash::from_base64(self.hashing_algorithm, hash.unwrap_or_default().trim());
                user.password = hash.map_err(|_| Error::invalid("password_hash is not base64"))?;
            }
        }
        user.tags = self.tags.unwrap_or(user.tags);
        user.limits.0.extend(input::limits(&self.limits, &User::LIMITS).map_err(Error::Invalid)?.0);
        Ok(user)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UserView {
    pub name: String,
    pub password_hash: String,
    pub hashing_algorithm: Hashing,
    pub tags: Vec<String>,
    pub limits: Limits,
}

impl UserView {
    fn new(user: &User) -> Self {
        let User { name, password, tags, limits } = user.clone();
        Self { name, password_hash: password.to_base64(), hashing_algorithm: password.hashing(), tags, limits }
    }

    pub fn version(&self) -> Version {
        Version::of(&(&self.password_hash, &self.tags))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UserLimitsView {
    pub user: String,
    pub value: Limits,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CallerView {
    pub name: String,
    pub tags: Vec<String>,
    pub is_internal_user: bool,
}

named!(UserView => name, UserLimitsView => user);

/// Makes a user from the one that has the name now, if there is one.
type UserEdit<'a> = Box<dyn FnOnce(Option<User>) -> Result<User> + Send + 'a>;

impl Admin {
    pub fn whoami(&self) -> CallerView {
        let tags =
            self.caller.principal().map_or_else(|| vec![Tag::Administrator.name().into()], |user| user.tags.clone());
        CallerView { name: self.caller.name().into(), tags, is_internal_user: self.caller.stored_name().is_some() }
    }
}

#[derive(Clone, Copy)]
pub struct UserAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl UserAdmin<'_> {
    pub fn list(self) -> Result<Vec<UserView>> {
        self.admin.require_administrator()?;
        Ok(self.admin.broker().access().users().map(|user| UserView::new(user)).collect())
    }

    pub fn without_permissions(self) -> Result<Vec<UserView>> {
        let mut users = self.list()?;
        let access = self.admin.broker().access();
        let permitted: HashSet<_> = access.permissions().map(|permissions| &permissions.user).collect();
        users.retain(|user| !permitted.contains(&user.name));
        Ok(users)
    }

    pub fn get(self, name: &str) -> Result<UserView> {
        self.admin.require_administrator()?;
        self.admin.broker().access().user(name).map(|user| UserView::new(&user)).ok_or(Error::NotFound)
    }

    /// Creates or replaces a user. As in RabbitMQ, one given no password has none afterwards, and limits stay.
    pub async fn put(self, name: &str, spec: UserSpec) -> Result<DeclareOutcome> {
        let replace = |current: Option<User>| {
            self.require_unchanged(current.as_ref())?;
            if spec.tags.is_none() {
                return Err(Error::invalid("tags_not_present"));
            }
            let limits = current.map(|user| user.limits).unwrap_or_default();
            spec.apply(User { name: name.into(), limits, ..User::default() })
        };
        self.edit(name, Box::new(replace)).await
    }

    /// Changes what `spec` gives of an existing user, and keeps the rest.
    pub async fn change(self, name: &str, spec: UserSpec) -> Result<()> {
        let change = |current: Option<User>| {
            self.require_unchanged(current.as_ref())?;
            spec.apply(current.ok_or(Error::NotFound)?)
        };
        self.edit(name, Box::new(change)).await?;
        Ok(())
    }

    fn require_unchanged(self, current: Option<&User>) -> Result<()> {
        self.admin.require_unchanged("user", current.map(|user| UserView::new(user).version()))
    }

    /// Sets a limit, or with `None` clears it.
    pub async fn set_limit(self, name: &str, limit: &str, value: Option<i64>) -> Result<()> {
        let set = |current: Option<User>| {
            let kind = if value.is_some() { Error::Invalid } else { Error::Missing };
            let mut user = current.ok_or_else(|| kind(format!("no_such_user: '{name}'")))?;
            if value.is_some() {
                input::limit_name(limit, &User::LIMITS).map_err(Error::Invalid)?;
            }
            self.admin.require_unchanged("limit", user.limits.0.get(limit).map(Version::of))?;
            user.limits.set(limit, value);
            Ok(user)
        };
        self.edit(name, Box::new(set)).await?;
        Ok(())
    }

    async fn edit(self, name: &str, edit: UserEdit<'_>) -> Result<DeclareOutcome> {
        self.admin.require_administrator()?;
        let settings = self.admin.app.settings.lock().await;
        let current = self.admin.broker().access().user(name).map(|user| User::clone(&user));
        let outcome = DeclareOutcome::new(current.is_none());
        let changes = [AccessChange::PutUser(edit(current)?)];
        self.admin.require_administrator_after(&changes)?;
        self.admin.broker().change_access(changes);
        drop(settings);
        tracing::info!(user = name, by = self.admin.caller.name(), ?outcome, "user set");
        self.admin.sync().await?;
        Ok(outcome)
    }

    pub async fn delete(self, name: &str) -> Result<()> {
        self.get(name)?;
        self.delete_many(&[name.into()]).await
    }

    /// Deletes those of `names` that exist, and closes their connections.
    pub async fn delete_many(self, names: &[String]) -> Result<()> {
        self.admin.require_administrator()?;
        let settings = self.admin.app.settings.lock().await;
        let changes: Vec<_> = names.iter().cloned().map(AccessChange::DeleteUser).collect();
        self.admin.require_administrator_after(&changes)?;
        self.admin.broker().change_access(changes);
        drop(settings);
        let deleted: HashSet<_> = names.iter().collect();
        for client in self
            .admin
            .broker()
            .clients
            .all()
            .iter()
            .filter(|client| client.negotiated.own_user().is_some_and(|name| deleted.contains(name)))
        {
            client.close(CloseReason::UserDeleted(client.negotiated.user.clone()));
        }
        tracing::info!(users = &*crate::log::clip(&names.join(", ")), by = self.admin.caller.name(), "users deleted");
        self.admin.sync().await
    }

    /// The limits of one user, or of all. Those with none are left out.
    pub fn limits(self, name: Option<&str>) -> Result<Vec<UserLimitsView>> {
        let access = self.admin.broker().access();
        let users = match name {
            Some(name) => vec![access.user(name).ok_or(Error::NotFound)?],
            None => access.users().cloned().collect(),
        };
        let limited = users.iter().filter(|user| !user.limits.0.is_empty());
        Ok(limited.map(|user| UserLimitsView { user: user.name.clone(), value: user.limits.clone() }).collect())
    }

    /// Whether a backend would accept this login from a client.
    pub async fn authenticate(self, name: String, password: String) -> Result<bool> {
        self.admin.require_administrator()?;
        let credentials = Credentials { user: name, secret: Some(password.into()) };
        let users = Users::Of(self.admin.broker().clone());
        Ok(self.admin.management.authenticator.check(&users, &credentials, Interface::Amqp).await.is_ok())
    }

    pub fn hash_password(self, password: &str) -> Result<String> {
        self.admin.require_administrator()?;
        Ok(PasswordHash::new(Hashing::default(), password.as_bytes()).to_base64())
    }
}
