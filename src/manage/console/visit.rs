//! One request of someone who is logged in, and the answer to an action.

use bytes::Bytes;
use serde::Serialize;

use super::url::{Params, Url};
use crate::manage::admin::{Admin, Permission, Result, Tag, Version};
use crate::resource::ResourceKind;

#[derive(Clone)]
pub struct Visit {
    pub admin: Admin,
    pub url: Url,
    pub body: Bytes,
    /// The name by which the browser knows this machine.
    pub host: String,
    /// The script is refreshing the page on its timer, and will leave `data-still` parts as they are.
    pub is_poll: bool,
    pub theme: Option<&'static str>,
}

impl Visit {
    pub fn query(&self) -> &Params {
        &self.url.query
    }

    /// The fields that were posted. `name` is always that of something new, so it is trimmed.
    pub fn form(&self) -> Params {
        Params::parse(&self.body).trimming("name")
    }

    /// A field that the address gives, or else the form.
    pub fn field(&self, name: &str) -> String {
        self.query().find(name).map_or_else(|| self.form().get(name).into(), String::from)
    }

    /// What saves a form that [edits](super::ui::forms::Dialog::edits) something. It refuses if that has changed since.
    /// A form without a version can only add something new.
    pub fn editor(&self) -> Result<Admin> {
        Ok(self.admin.expecting(self.form().find("version").map_or(Ok(Version::ABSENT), str::parse)?))
    }

    /// The virtual host that lists are narrowed to.
    pub fn scope(&self) -> Option<&str> {
        self.query().filled("vhost")
    }

    /// The name of the thing that the address is about.
    pub fn name(&self) -> &str {
        self.query().get("name")
    }

    /// The virtual host of the thing that the address is about.
    pub fn vhost(&self) -> &str {
        self.query().get("vhost")
    }

    /// Both its virtual host and its name.
    pub fn subject(&self) -> (&str, &str) {
        (self.vhost(), self.name())
    }

    /// Another address about the same queue, exchange or policy.
    pub fn about(&self, path: &'static str) -> Url {
        Url::hosted(path, self.vhost(), self.name())
    }

    pub fn is(&self, tag: Tag) -> bool {
        self.admin.caller().is(tag)
    }

    /// Whether the visitor has `permission` for the queue or exchange that the address is about.
    pub fn may(&self, permission: Permission, kind: ResourceKind) -> bool {
        self.admin.may(self.vhost(), permission, kind, self.name())
    }

    /// Whether lists need to say which virtual host each row is in.
    pub fn spans_vhosts(&self) -> bool {
        self.scope().is_none() && self.admin.vhost_names().len() != 1
    }

    /// Runs work that grows with the broker off the threads that carry messages.
    pub async fn spawn_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let visit = self.clone();
        crate::sys::failure::spawn_blocking(move || work(&visit)).await?
    }
}

/// What the script tells the user after an action, and where it takes them.
#[derive(Serialize)]
pub struct ActionReply {
    notice: String,
    warnings: Vec<String>,
    pub(super) location: Option<String>,
}

impl ActionReply {
    /// What was done. It goes away by itself, unless there is a warning too.
    pub fn new(notice: impl Into<String>) -> Self {
        Self { notice: notice.into(), warnings: Vec::new(), location: None }
    }

    /// The action was done, but probably did not have the effect that the user wanted.
    pub fn warning(warning: impl Into<String>) -> Self {
        Self::new("").warn([warning])
    }

    /// Adds sentences to the notice. Like [`Self::warn`], it takes an `Option`, an array or an iterator.
    #[must_use]
    pub fn and(mut self, sentences: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        for sentence in sentences {
            self.notice.extend([" ", sentence.as_ref()]);
        }
        self
    }

    /// Adds warnings, each as a paragraph. A reply that has any stays until the user dismisses it.
    #[must_use]
    pub fn warn(mut self, warnings: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.warnings.extend(warnings.into_iter().map(Into::into));
        self
    }

    #[must_use]
    pub fn then(self, url: &Url) -> Self {
        Self { location: Some(url.to_string()), ..self }
    }
}
