//! What a caller may see and use.
//!
//! Without the `administrator` tag a user sees only the virtual hosts that they have permissions in.
//! Using a queue or an exchange takes the same permissions as over AMQP, from administrators too.

use std::sync::Arc;

use super::caller::object_refused;
use super::{Admin, Error, Result};
use crate::auth::Authorizer;
use crate::broker::Client;
use crate::broker::access::{Permission, Tag};
use crate::resource::ResourceKind;
use crate::vhost::{HostedExchange, HostedQueue, Vhost};

fn not_in_vhost() -> Error {
    Error::refused("User not authorised to access virtual host")
}

impl Admin {
    pub fn require_administrator(&self) -> Result<()> {
        self.caller.require(Tag::Administrator)
    }

    pub fn caller(&self) -> &super::Caller {
        &self.caller
    }

    /// Whether the caller has `permission` for a queue or an exchange, so that a face can offer only what would work.
    /// A backend is not asked, so its users are offered everything.
    pub fn may(&self, vhost: &str, permission: Permission, kind: ResourceKind, name: &str) -> bool {
        self.enter(vhost).is_ok_and(|(_, authorizer)| authorizer.check_again(permission, kind, name).is_ok())
    }

    /// Whether the caller has `permission` for any name at all, for a form in which the name is yet to be typed.
    pub fn may_some(&self, vhost: &str, permission: Permission) -> bool {
        self.enter(vhost).is_ok_and(|(_, authorizer)| authorizer.may_allow(permission))
    }

    /// The virtual hosts that the caller may look into.
    pub fn vhost_names(&self) -> Vec<Arc<str>> {
        self.visible_vhosts(None).unwrap_or_default().iter().map(|vhost| vhost.name.clone()).collect()
    }

    /// The virtual hosts, or the one named, that a caller with the monitoring tag knows of but may not look into.
    pub fn closed_vhosts(&self, only: Option<&str>) -> Vec<Arc<str>> {
        let known = self.vhosts_within(only, Tag::Monitoring).unwrap_or_default();
        known
            .iter()
            .filter(|vhost| self.reaches(vhost, Tag::Administrator) == Ok(false))
            .map(|vhost| vhost.name.clone())
            .collect()
    }

    /// The virtual hosts in which the caller may declare anything.
    pub fn configurable_vhosts(&self) -> Vec<Arc<str>> {
        self.vhost_names().into_iter().filter(|vhost| self.may_some(vhost, Permission::Configure)).collect()
    }

    fn authorizer(&self, vhost: &Arc<Vhost>) -> Authorizer {
        match self.caller.principal() {
            Some(principal) => Authorizer::new(self.broker(), principal.clone(), vhost.clone()),
            None => Authorizer::unrestricted(self.broker(), self.caller.name(), vhost.clone()),
        }
    }

    fn may_enter(&self, authorizer: &Authorizer) -> Result<bool> {
        Ok(authorizer.may_enter(self.caller.address.map(|address| address.ip()))?)
    }

    fn reaches(&self, vhost: &Arc<Vhost>, all_with: Tag) -> Result<bool> {
        if self.caller.is(all_with) { Ok(true) } else { self.may_enter(&self.authorizer(vhost)) }
    }

    /// A virtual host that the caller may look into.
    pub(super) fn visible_vhost(&self, name: &str) -> Result<Arc<Vhost>> {
        let vhost = self.broker().vhost(name).ok_or(Error::NotFound)?;
        if self.reaches(&vhost, Tag::Administrator)? { Ok(vhost) } else { Err(not_in_vhost()) }
    }

    /// The virtual host named, or with no name all that the caller may look into.
    pub(super) fn visible_vhosts(&self, name: Option<&str>) -> Result<Vec<Arc<Vhost>>> {
        self.vhosts_within(name, Tag::Administrator)
    }

    /// As [`Self::visible_vhosts`], but a caller with the tag `all_with` may look into every one.
    pub(super) fn vhosts_within(&self, name: Option<&str>, all_with: Tag) -> Result<Vec<Arc<Vhost>>> {
        let mut vhosts = match name {
            Some(name) => vec![self.broker().vhost(name).ok_or(Error::NotFound)?],
            None => self.broker().vhosts(),
        };
        // The checks go on past an undecided one, so that a backend is asked about all of them together.
        let mut verdict = Ok(());
        vhosts.retain(|vhost| self.reaches(vhost, all_with).map_err(|error| verdict = Err(error)).unwrap_or(false));
        verdict?;
        if name.is_some() && vhosts.is_empty() { Err(not_in_vhost()) } else { Ok(vhosts) }
    }

    /// A virtual host that the caller may use, and their permissions in it.
    pub(super) fn enter(&self, name: &str) -> Result<(Arc<Vhost>, Authorizer)> {
        let vhost = self.broker().vhost(name).ok_or(Error::NotFound)?;
        let authorizer = self.authorizer(&vhost);
        if self.may_enter(&authorizer)? { Ok((vhost, authorizer)) } else { Err(not_in_vhost()) }
    }

    pub(super) fn administered_vhost(&self, name: &str) -> Result<Arc<Vhost>> {
        self.require_administrator()?;
        self.visible_vhost(name)
    }

    /// A queue that the caller has `permission` for. Only the node's owner may use an exclusive one.
    pub(super) fn usable_queue(
        &self,
        vhost: &str,
        name: &str,
        permission: Permission,
    ) -> Result<(Arc<Vhost>, Arc<HostedQueue>)> {
        let (vhost, authorizer) = self.enter(vhost)?;
        let queue = vhost.queue(name).map_err(|_| Error::NotFound)?;
        authorizer.check(permission, ResourceKind::Queue, name)?;
        let queue = if authorizer.is_unrestricted() { queue } else { vhost.queue_for(name, None)? };
        Ok((vhost, queue))
    }

    /// An exchange that the caller has `permission` for.
    pub(super) fn usable_exchange(
        &self,
        vhost: &str,
        name: &str,
        permission: Permission,
    ) -> Result<(Arc<Vhost>, Arc<HostedExchange>)> {
        let (vhost, authorizer) = self.enter(vhost)?;
        let exchange = vhost.exchange(name).map_err(|_| Error::NotFound)?;
        authorizer.check(permission, ResourceKind::Exchange, name)?;
        Ok((vhost, exchange))
    }

    /// The connections that the caller may see, oldest first.
    pub(super) fn visible_clients(&self, vhost: Option<&str>) -> Result<Vec<Arc<Client>>> {
        if let Some(vhost) = vhost {
            self.visible_vhost(vhost)?;
        }
        let mut clients = self.broker().clients.all();
        clients.retain(|client| self.caller.sees(client) && vhost.is_none_or(|vhost| vhost == &*client.vhost.name));
        // A connection that was told to close is left out at once, although its task may not have run yet.
        clients.retain(|client| client.close_request().is_none());
        Ok(clients)
    }

    /// A connection of the caller's own, or with `tag` anyone's.
    pub(super) fn visible_client(&self, name: &str, tag: Tag) -> Result<Arc<Client>> {
        let mut clients = self.broker().clients.all().into_iter();
        let client = clients.find(|client| client.peer.to_string() == name).ok_or(Error::NotFound)?;
        if !self.caller.has_tag_or_owns(tag, &client) {
            return Err(object_refused());
        }
        Ok(client)
    }
}
