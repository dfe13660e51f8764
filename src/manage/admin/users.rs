//! Users, their passwords and their limits.

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use super::input::{self, Object};
use super::{Admin, Error, Named, Outcome, Result};
use crate::broker::CloseReason;
use crate::broker::access::{AccessChange, Hashing, PasswordHash, Tag, User};
use crate::limits::Limits;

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

impl Admin {
    pub fn whoami(&self) -> CallerView {
        let tags = self.caller.user().map_or_else(|| vec![Tag::Administrator.name().into()], |user| user.tags.clone());
        CallerView { name: self.caller.name().into(), tags, is_internal_user: self.caller.user().is_some() }
    }

    pub fn users(&self) -> Result<Vec<UserView>> {
        self.require_administrator()?;
        Ok(self.broker().access().users().map(|user| UserView::new(user)).collect())
    }

    pub fn users_without_permissions(&self) -> Result<Vec<UserView>> {
        let mut users = self.users()?;
        let access = self.broker().access();
        let permitted: crate::sys::hash::HashSet<_> =
            access.permissions().map(|permissions| &permissions.user).collect();
        users.retain(|user| !permitted.contains(&user.name));
        Ok(users)
    }

    pub fn user(&self, name: &str) -> Result<UserView> {
        self.require_administrator()?;
        self.broker().access().user(name).map(|user| UserView::new(&user)).ok_or(Error::NotFound)
    }

    /// Creates or replaces a user. As in RabbitMQ, one given no password has none afterwards, and limits stay.
    pub async fn put_user(&self, name: &str, spec: UserSpec) -> Result<Outcome> {
        self.edit_user(name, |current| {
            if spec.tags.is_none() {
                return Err(Error::invalid("tags_not_present"));
            }
            let limits = current.map(|user| user.limits).unwrap_or_default();
            spec.apply(User { name: name.into(), limits, ..User::default() })
        })
        .await
    }

    /// Changes what `spec` gives of an existing user, and keeps the rest.
    pub async fn change_user(&self, name: &str, spec: UserSpec) -> Result<Outcome> {
        self.edit_user(name, |current| spec.apply(current.ok_or(Error::NotFound)?)).await
    }

    /// Sets a limit, or with `None` clears it.
    pub async fn set_user_limit(&self, name: &str, limit: &str, value: Option<i64>) -> Result<Outcome> {
        self.edit_user(name, |current| {
            let kind = if value.is_some() { Error::Invalid } else { Error::Missing };
            let mut user = current.ok_or_else(|| kind(format!("no_such_user: '{name}'")))?;
            value.map(|_| input::limit_name(limit, &User::LIMITS)).transpose().map_err(Error::Invalid)?;
            user.limits.set(limit, value);
            Ok(user)
        })
        .await
    }

    async fn edit_user(&self, name: &str, edit: impl FnOnce(Option<User>) -> Result<User>) -> Result<Outcome> {
        self.require_administrator()?;
        let settings = self.app.settings.lock().await;
        let current = self.broker().access().user(name).map(|user| User::clone(&user));
        let outcome = Outcome::new(current.is_none());
        self.broker().change_access([AccessChange::PutUser(edit(current)?)]);
        drop(settings);
        tracing::info!(user = name, by = self.caller.name(), ?outcome, "user set");
        self.synced(outcome).await
    }

    pub async fn delete_user(&self, name: &str) -> Result<()> {
        self.user(name)?;
        self.delete_users(&[name.into()]).await
    }

    /// Deletes those of `names` that exist, and closes their connections.
    pub async fn delete_users(&self, names: &[String]) -> Result<()> {
        self.require_administrator()?;
        let settings = self.app.settings.lock().await;
        self.broker().change_access(names.iter().cloned().map(AccessChange::DeleteUser));
        drop(settings);
        let deleted: crate::sys::hash::HashSet<_> = names.iter().collect();
        for client in self.broker().clients.all().iter().filter(|client| deleted.contains(&client.negotiated.user)) {
            client.close(CloseReason::UserDeleted(client.negotiated.user.clone()));
        }
        tracing::info!(users = &*crate::log::clip(&names.join(", ")), by = self.caller.name(), "users deleted");
        self.synced(()).await
    }

    /// The limits of one user, or of all. Those with none are left out.
    pub fn user_limits(&self, name: Option<&str>) -> Result<Vec<UserLimitsView>> {
        let access = self.broker().access();
        let users = match name {
            Some(name) => vec![access.user(name).ok_or(Error::NotFound)?],
            None => access.users().cloned().collect(),
        };
        let limited = users.iter().filter(|user| !user.limits.0.is_empty());
        Ok(limited.map(|user| UserLimitsView { user: user.name.clone(), value: user.limits.clone() }).collect())
    }

    pub fn authenticate(&self, name: &str, password: &str) -> Result<bool> {
        self.require_administrator()?;
        Ok(self.broker().access().login(name, password.as_bytes()).is_some())
    }

    pub fn hash_password(&self, password: &str) -> Result<String> {
        self.require_administrator()?;
        Ok(PasswordHash::new(Hashing::default(), password.as_bytes()).to_base64())
    }
}
