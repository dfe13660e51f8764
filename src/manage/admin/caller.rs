//! Who is asking. Their tags decide which kinds of operation they may do.

use std::net::SocketAddr;
use std::sync::Arc;

use super::{Error, Result};
use crate::broker::Client;
use crate::broker::access::{Tag, User};
use crate::config::Config;

#[derive(Clone, Debug)]
pub enum Caller {
    /// Whoever owns the data directory: an administrator with every permission.
    Owner,
    User(Arc<User>),
}

impl Caller {
    /// Someone who has not logged in, and so has no tag and no permission.
    pub fn anonymous() -> Self {
        Self::User(Arc::default())
    }

    /// A monitor that has not logged in, where none has to.
    pub fn scraper() -> Self {
        Self::User(Arc::new(User { tags: vec![Tag::Monitoring.name().into()], ..User::default() }))
    }

    /// Admits a user whose password has been checked.
    pub fn admit(user: Arc<User>, address: SocketAddr, config: &Config) -> Result<Self> {
        if !config.admits_from(&user.name, address.ip().to_canonical().is_loopback()) {
            return Err(Error::refused("User can only log in via localhost"));
        }
        let caller = Self::User(user);
        let may_manage = [Tag::Management, Tag::Policymaker, Tag::Monitoring].into_iter().any(|tag| caller.is(tag));
        if may_manage { Ok(caller) } else { Err(Error::refused("Not management user")) }
    }

    /// Whether the caller has `tag`, or is an administrator.
    pub fn is(&self, tag: Tag) -> bool {
        self.user().is_none_or(|user| user.has_tag(tag) || user.has_tag(Tag::Administrator))
    }

    pub fn user(&self) -> Option<&Arc<User>> {
        if let Self::User(user) = self { Some(user) } else { None }
    }

    /// The name for logs.
    pub fn name(&self) -> &str {
        self.user().map_or(crate::broker::access::OWNER_NAME, |user| &user.name)
    }

    pub(super) fn require(&self, tag: Tag) -> Result<()> {
        match tag {
            _ if self.is(tag) => Ok(()),
            Tag::Administrator => Err(Error::refused("Not administrator user")),
            Tag::Monitoring => Err(Error::refused("Not monitor user")),
            _ => Err(Error::refused("User not authorised to access object")),
        }
    }

    /// Passes for the user `name`, and for those with `tag`.
    pub(super) fn require_self_or(&self, name: &str, tag: Tag) -> Result<()> {
        let allowed = self.is(tag) || self.name() == name;
        if allowed { Ok(()) } else { Err(Error::refused("User not authorised to access object")) }
    }

    pub(super) fn sees(&self, client: &Client) -> bool {
        self.is(Tag::Monitoring) || self.name() == client.negotiated.user
    }
}

/// For an operation that creates something, "not found" would suggest that thing, so the virtual host is named.
pub(super) fn vhost_missing(error: Error) -> Error {
    error.or_missing("vhost_not_found")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guest_is_admitted_only_from_loopback() {
        let admits = |name: &str, address: &str| {
            let user = User { name: name.into(), tags: vec!["administrator".into()], ..User::default() };
            Caller::admit(user.into(), address.parse().unwrap(), &Config::default()).is_ok()
        };
        assert!(["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"].iter().all(|address| admits("guest", address)));
        assert!(!admits("guest", "192.0.2.1:1") && admits("other", "192.0.2.1:1"));
    }
}
