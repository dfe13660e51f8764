//! Who is asking, and the rules for what they may reach.
//!
//! Tags decide which kinds of operation a user may do. Without the `administrator` tag they see only
//! the virtual hosts that they have permissions in. Using a queue or an exchange takes the same
//! permissions as over AMQP, from administrators too.

use std::net::SocketAddr;
use std::sync::Arc;

use super::{Admin, Error, Result};
use crate::auth::Authorizer;
use crate::broker::Client;
use crate::broker::access::{Permission, Tag, User};
use crate::config::Config;
use crate::resource::ResourceKind;
use crate::vhost::Vhost;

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
        self.user().map_or("(local)", |user| &user.name)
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

fn not_in_vhost() -> Error {
    Error::refused("User not authorised to access virtual host")
}

impl Admin {
    pub fn require_administrator(&self) -> Result<()> {
        self.caller.require(Tag::Administrator)
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// Whether the caller has `permission` for a queue or an exchange, so that a face can offer only what would work.
    pub fn may(&self, vhost: &str, permission: Permission, kind: ResourceKind, name: &str) -> bool {
        self.enter(vhost).is_ok_and(|(_, authorizer)| authorizer.check(permission, kind, name).is_ok())
    }

    /// Whether the caller has `permission` for any name at all, for a form in which the name is yet to be typed.
    pub fn may_some(&self, vhost: &str, permission: Permission) -> bool {
        let grant = self.broker().access().grant(self.caller.name(), vhost);
        grant.is_some_and(|grant| !matches!(grant.permissions().pattern(permission).as_str(), "" | "^$"))
    }

    /// The virtual hosts that the caller may look into.
    pub fn vhost_names(&self) -> Vec<Arc<str>> {
        self.visible_vhosts(None).unwrap_or_default().iter().map(|vhost| vhost.name.clone()).collect()
    }

    /// The virtual hosts in which the caller may declare anything.
    pub fn configurable_vhosts(&self) -> Vec<Arc<str>> {
        self.vhost_names().into_iter().filter(|vhost| self.may_some(vhost, Permission::Configure)).collect()
    }

    fn reaches(&self, vhost: &Vhost, all_with: Tag) -> bool {
        self.caller.is(all_with) || self.broker().access().grant(self.caller.name(), &vhost.name).is_some()
    }

    /// A virtual host that the caller may look into.
    pub(super) fn visible_vhost(&self, name: &str) -> Result<Arc<Vhost>> {
        let vhost = self.broker().vhost(name).ok_or(Error::NotFound)?;
        if self.reaches(&vhost, Tag::Administrator) { Ok(vhost) } else { Err(not_in_vhost()) }
    }

    /// The virtual host named, or with no name all that the caller may look into.
    pub(super) fn visible_vhosts(&self, name: Option<&str>) -> Result<Vec<Arc<Vhost>>> {
        self.vhosts_within(name, Tag::Administrator)
    }

    /// As [`Self::visible_vhosts`], where the tag `all_with` opens every one.
    pub(super) fn vhosts_within(&self, name: Option<&str>, all_with: Tag) -> Result<Vec<Arc<Vhost>>> {
        let mut vhosts = match name {
            Some(name) => vec![self.broker().vhost(name).ok_or(Error::NotFound)?],
            None => self.broker().vhosts(),
        };
        vhosts.retain(|vhost| self.reaches(vhost, all_with));
        if name.is_some() && vhosts.is_empty() { Err(not_in_vhost()) } else { Ok(vhosts) }
    }

    /// A virtual host that the caller may use, and their permissions in it.
    pub(super) fn enter(&self, name: &str) -> Result<(Arc<Vhost>, Authorizer)> {
        let vhost = self.broker().vhost(name).ok_or(Error::NotFound)?;
        let authorizer = match &self.caller {
            Caller::Owner => Authorizer::unrestricted(self.caller.name(), vhost.clone()),
            Caller::User(user) => Authorizer::new(self.broker(), &user.name, vhost.clone()),
        };
        if authorizer.user().is_some() { Ok((vhost, authorizer)) } else { Err(not_in_vhost()) }
    }
}

/// For an operation that would create something in a virtual host, whose absence is not that thing's.
pub(super) fn vhost_missing(error: Error) -> Error {
    if error == Error::NotFound { Error::Missing("vhost_not_found".into()) } else { error }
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
