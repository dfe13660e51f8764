//! Someone who has logged in.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::answers::Answers;
use super::scopes::Scope;
use crate::broker::access::{Tag, User};
use crate::config::BackendKind;
use crate::time::WallTime;

/// It passes between nodes with a session, so a change to it needs a new version of the nodes' protocol.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Principal {
    pub name: String,
    pub tags: Vec<String>,
    /// In a pair of backends, the tags from the one that has checked the password, unless that is `internal`.
    pub(super) outside_tags: Vec<String>,
    pub(super) grants: Grants,
    pub expires_at: Option<WallTime>,
    pub authenticated_by: BackendKind,
    /// For [`Grants::Asked`]. Without it, those allow nothing.
    #[serde(skip)]
    pub(super) answers: Option<Arc<Answers>>,
}

/// Where a principal's permissions come from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Grants {
    /// Those that the broker has for its own user of this name, as they change.
    Stored,
    Scopes(Arc<[Scope]>),
    Everything,
    /// A backend is asked about each.
    Asked(BackendKind, Box<Subject>),
}

/// A user as a backend is told of them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Subject {
    pub name: String,
    pub tags: Vec<String>,
    /// Their entry in a directory.
    pub dn: String,
    /// The name and the password to bind with, if the directory is to be asked as the user.
    pub bind: Option<(String, String)>,
}

impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subject").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Principal {
    pub(super) fn new(name: String, tags: Vec<String>, grants: Grants, authenticated_by: BackendKind) -> Self {
        Self { name, tags, outside_tags: Vec::new(), grants, expires_at: None, authenticated_by, answers: None }
    }

    pub fn of_user(user: &User) -> Self {
        Self::new(user.name.clone(), user.tags.clone(), Grants::Stored, BackendKind::Internal)
    }

    /// For the broker's own user of this name, without their tags.
    pub fn named(name: &str) -> Self {
        Self::new(name.into(), Vec::new(), Grants::Stored, BackendKind::Internal)
    }

    pub fn without_permissions(tags: &[Tag]) -> Self {
        let tags = tags.iter().map(|tag| tag.name().into()).collect();
        Self::new(String::new(), tags, Grants::Scopes(Arc::default()), BackendKind::Internal)
    }

    pub fn unrestricted(name: &str) -> Self {
        Self::new(name.into(), vec![Tag::Impersonator.name().into()], Grants::Everything, BackendKind::Internal)
    }

    pub fn has_tag(&self, tag: Tag) -> bool {
        self.tags.iter().any(|name| name == tag.name())
    }

    pub fn may_manage(&self) -> bool {
        [Tag::Management, Tag::Policymaker, Tag::Monitoring, Tag::Administrator]
            .into_iter()
            .any(|tag| self.has_tag(tag))
    }

    /// Whether its permissions are those of the broker's own user of this name.
    pub fn is_stored(&self) -> bool {
        matches!(self.grants, Grants::Stored)
    }

    /// Whether the broker's own user of this name, if there is one, is someone else.
    pub fn is_outsider(&self) -> bool {
        !self.is_stored() && self.authenticated_by != BackendKind::Internal
    }

    /// Whether no other backend than the broker's own has had a say.
    pub fn is_internal(&self) -> bool {
        self.is_stored() && self.authenticated_by == BackendKind::Internal
    }

    /// Whether a check can be [undecided](crate::vhost::VhostError::Undecided).
    pub fn asks_backend(&self) -> bool {
        matches!(self.grants, Grants::Asked(..))
    }

    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|time| time <= WallTime::now())
    }

    /// Rises with each check that is undecided.
    pub fn undecided_count(&self) -> u64 {
        self.answers.as_ref().map_or(0, |answers| answers.undecided_count())
    }

    /// Waits until the checks that are undecided now can be repeated.
    pub async fn decided(&self) {
        for answer in self.answers.as_ref().map(|answers| answers.awaited()).unwrap_or_default() {
            answer.arrived().await;
        }
    }

    /// Has the backend asked again about whatever it has refused.
    pub fn forget_refusals(&self) {
        if let Some(answers) = &self.answers {
            answers.forget_refusals();
        }
    }
}
