//! Keeps a person at the console from locking every administrator out of it.
//!
//! The HTTP API and `leveretctl` have no such check. Scripts for RabbitMQ delete `guest` before they add its successor.

use std::net::IpAddr;

use super::{Admin, Error, Result};
use crate::broker::access::{AccessChange, Tag, User};
use crate::sys::hash::HashMap;

impl Admin {
    /// Makes changes to users fail if they would leave no administrator who can log in from `address`.
    #[must_use]
    pub fn keeping_an_administrator(self, address: IpAddr) -> Self {
        Self { administered_from: Some(address), ..self }
    }

    /// A caller that goes on to make the changes holds the lock on settings.
    pub(super) fn require_administrator_after(&self, changes: &[AccessChange]) -> Result<()> {
        let Some(address) = self.administered_from else { return Ok(()) };
        let config = self.broker().current_config();
        let is_administrator = |user: &User| user.has_tag(Tag::Administrator) && !user.password.to_base64().is_empty();
        let access = self.broker().access();
        let mut users: HashMap<&str, &User> = access.users().map(|user| (&*user.name, &**user)).collect();
        for change in changes {
            match change {
                AccessChange::PutUser(user) => _ = users.insert(&user.name, user),
                AccessChange::DeleteUser(name) => _ = users.remove(name.as_str()),
                _ => {}
            }
        }
        users.retain(|_, user| is_administrator(user));
        if users.keys().any(|name| config.admits_from(name, address.to_canonical().is_loopback())) {
            return Ok(());
        }
        let left = match users.keys().min() {
            Some(name) => {
                format!("no administrator who can log in from here: {name} can only on the broker's own machine")
            }
            None => "no administrator who can log in".into(),
        };
        Err(Error::Invalid(format!(
            "This would leave {left}. Make another user with a password an administrator first."
        )))
    }
}
