//! Who is asking. Their tags decide which kinds of operation they may do.

use std::net::SocketAddr;
use std::sync::Arc;

use super::{Error, Result};
use crate::audit::{Actor, Interface};
use crate::auth::Principal;
use crate::broker::Client;
use crate::broker::access::Tag;

/// A request is made this often at most, while a backend has more to say about it.
const MAX_ATTEMPTS: usize = 8;

pub(super) fn object_refused() -> Error {
    Error::refused("User not authorised to access object")
}

#[derive(Clone, Debug)]
pub struct Caller {
    /// `None` for the owner.
    principal: Option<Arc<Principal>>,
    pub(super) address: Option<SocketAddr>,
    pub(super) via: Interface,
}

impl Caller {
    /// Whoever owns the data directory: an administrator with every permission.
    pub const OWNER: Self = Self { principal: None, address: None, via: Interface::ControlSocket };

    pub(super) fn new(principal: Arc<Principal>, address: SocketAddr, via: Interface) -> Self {
        Self { principal: Some(principal), address: Some(address), via }
    }

    /// Someone who has not logged in, and so has no tag and no permission.
    pub fn anonymous() -> Self {
        Self::without_login(&[])
    }

    /// A monitor that has not logged in, where none has to.
    pub fn scraper() -> Self {
        Self::without_login(&[Tag::Monitoring])
    }

    fn without_login(tags: &[Tag]) -> Self {
        Self { principal: Some(Principal::without_permissions(tags).into()), address: None, via: Interface::Api }
    }

    /// Whether the caller has `tag`, or is an administrator.
    pub fn is(&self, tag: Tag) -> bool {
        self.principal().is_none_or(|principal| principal.has_tag(tag) || principal.has_tag(Tag::Administrator))
    }

    /// `None` for the owner.
    pub fn principal(&self) -> Option<&Arc<Principal>> {
        self.principal.as_ref()
    }

    /// The broker's own user that the caller is. A caller from another backend is not the user of the same name.
    pub fn stored_name(&self) -> Option<&str> {
        self.principal().filter(|principal| principal.is_stored()).map(|principal| principal.name.as_str())
    }

    /// The name for logs.
    pub fn name(&self) -> &str {
        self.principal().map_or(crate::broker::access::OWNER_NAME, |principal| &principal.name)
    }

    pub fn actor(&self) -> Actor<'_> {
        Actor { user: self.name(), address: self.address, via: self.via }
    }

    /// Makes a request, and makes it again once a backend has decided any check that it has left undecided.
    /// `may_repeat` says whether that is safe after a result: it is if the request only reads, or has failed as
    /// [`Error::Undecided`].
    pub async fn attempt<T, F: Future<Output = T>>(
        &self,
        request: impl Fn() -> F,
        may_repeat: impl Fn(&T) -> bool,
    ) -> T {
        let undecided = || self.principal().map(|principal| principal.undecided_count());
        let mut attempts = 0;
        loop {
            let before = undecided();
            let result = crate::services::acting_as_in(self.name().into(), request()).await;
            attempts += 1;
            match self.principal().filter(|_| undecided() != before && attempts < MAX_ATTEMPTS && may_repeat(&result)) {
                Some(principal) => principal.decided().await,
                None => return result,
            }
        }
    }

    pub(super) fn require(&self, tag: Tag) -> Result<()> {
        match tag {
            _ if self.is(tag) => Ok(()),
            Tag::Administrator => Err(Error::refused("Not administrator user")),
            Tag::Monitoring => Err(Error::refused("Not monitor user")),
            _ => Err(object_refused()),
        }
    }

    /// Passes for the user `name`, and for those with `tag`.
    pub(super) fn require_self_or(&self, name: &str, tag: Tag) -> Result<()> {
        let allowed = self.is(tag) || self.name() == name;
        if allowed { Ok(()) } else { Err(object_refused()) }
    }

    pub(super) fn sees(&self, client: &Client) -> bool {
        self.has_tag_or_owns(Tag::Monitoring, client)
    }

    pub(super) fn has_tag_or_owns(&self, tag: Tag, client: &Client) -> bool {
        let is_outsider = self.principal().is_some_and(|principal| principal.is_outsider());
        self.is(tag) || (self.name() == client.negotiated.user && is_outsider == client.negotiated.is_outsider)
    }
}

/// For an operation that creates something, "not found" would suggest that thing, so the virtual host is named.
pub(super) fn vhost_missing(error: Error) -> Error {
    error.or_missing("vhost_not_found")
}
