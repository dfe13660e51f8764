//! Virtual hosts and their limits.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::caller::vhost_missing;
use super::history::StatSubject;
use super::stats::Stats;
use super::{Admin, DeclareOutcome, Error, Named, Result, Version, input, readings};
use crate::arguments::QueueType;
use crate::broker::access::{AccessChange, Permissions, Tag};
use crate::limits::Limits;
use crate::vhost::{Profile, Vhost};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct VhostSpec {
    pub description: Option<String>,
    #[serde(deserialize_with = "input::tags")]
    pub tags: Option<Vec<String>>,
    #[serde(alias = "defaultqueuetype", deserialize_with = "queue_type")]
    pub default_queue_type: Option<QueueType>,
    #[serde(deserialize_with = "input::boolean")]
    pub tracing: Option<bool>,
    #[serde(deserialize_with = "input::boolean")]
    pub protected_from_deletion: Option<bool>,
}

fn queue_type<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<QueueType>, D::Error> {
    let name = Option::<String>::deserialize(input)?.filter(|name| !matches!(name.as_str(), "" | "undefined"));
    let unknown = |name: &str| serde::de::Error::custom(format!("'{name}' is not classic, quorum or stream"));
    name.map(|name| QueueType::from_name(input::queue_type_name(&name)).ok_or_else(|| unknown(&name))).transpose()
}

impl VhostSpec {
    /// As in RabbitMQ, a description, tags or a queue type that are not given are cleared, and the rest stays.
    pub(super) fn apply(self, profile: &mut Profile, broker_default: QueueType) {
        profile.description = self.description.unwrap_or_default();
        profile.tags = self.tags.unwrap_or_default();
        profile.default_queue_type = self.default_queue_type.unwrap_or(broker_default);
        profile.tracing = self.tracing.unwrap_or(profile.tracing);
        profile.protected = self.protected_from_deletion.unwrap_or(profile.protected);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VhostMetadata {
    pub description: String,
    pub tags: Vec<String>,
    pub default_queue_type: QueueType,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub protected_from_deletion: bool,
}

impl From<Profile> for VhostMetadata {
    fn from(Profile { description, tags, default_queue_type, protected, .. }: Profile) -> Self {
        Self { description, tags, default_queue_type, protected_from_deletion: protected }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct VhostView {
    pub name: Arc<str>,
    pub description: String,
    pub tags: Vec<String>,
    pub default_queue_type: QueueType,
    pub protected_from_deletion: bool,
    pub metadata: VhostMetadata,
    pub tracing: bool,
    pub cluster_state: BTreeMap<Arc<str>, VhostNodeState>,
    #[serde(flatten)]
    pub depths: Stats,
    pub message_stats: Stats,
}

impl VhostView {
    pub fn version(&self) -> Version {
        Version::of(&(&self.metadata, self.tracing))
    }
}

/// The state of a virtual host on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum VhostNodeState {
    Running,
    NodeDown,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct VhostLimitsView {
    pub vhost: Arc<str>,
    pub value: Limits,
}

named!(VhostView => name, VhostLimitsView => vhost);

#[derive(Clone, Copy)]
pub struct VhostAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl VhostAdmin<'_> {
    fn views(self, vhosts: &[Arc<Vhost>]) -> Vec<VhostView> {
        let view = |(vhost, totals): (&Arc<Vhost>, readings::Totals)| {
            let subject = StatSubject::Vhost(vhost.name.clone());
            let profile = vhost.profile();
            let Profile { description, tags, default_queue_type, tracing, protected, .. } = profile.clone();
            VhostView {
                name: vhost.name.clone(),
                description,
                tags,
                default_queue_type,
                protected_from_deletion: protected,
                metadata: profile.into(),
                tracing,
                cluster_state: self
                    .admin
                    .replicas()
                    .into_iter()
                    .map(|(node, up)| (node, if up { VhostNodeState::Running } else { VhostNodeState::NodeDown }))
                    .collect(),
                depths: self.admin.stats(&subject, &totals.depths),
                message_stats: self.admin.stats(&subject, &totals.traffic),
            }
        };
        vhosts.iter().zip(readings::totals(self.admin.broker(), vhosts)).map(view).collect()
    }

    pub fn list(self) -> Result<Vec<VhostView>> {
        Ok(self.views(&self.admin.vhosts_within(None, Tag::Monitoring)?))
    }

    pub fn get(self, name: &str) -> Result<VhostView> {
        Ok(self.views(&[self.admin.administered_vhost(name)?]).remove(0))
    }

    pub async fn put(self, name: &str, spec: VhostSpec) -> Result<DeclareOutcome> {
        self.admin.require_administrator()?;
        input::name("virtual host's name", name)?;
        let settings = self.admin.app.settings.lock().await;
        let current = self.admin.broker().vhost(name).map(|vhost| vhost.profile());
        let version = current.map(|profile| Version::of(&(VhostMetadata::from(profile.clone()), profile.tracing)));
        self.admin.require_unchanged("virtual host", version)?;
        let (_, outcome) = self.create_or_update(name, spec);
        drop(settings);
        self.admin.sync().await?;
        Ok(outcome)
    }

    /// Whoever creates a virtual host gets full permissions in it.
    pub(super) fn create_or_update(self, name: &str, spec: VhostSpec) -> (Arc<Vhost>, DeclareOutcome) {
        let mut profile = Profile::default();
        let broker_default = self.admin.broker().default_queue_type();
        spec.clone().apply(&mut profile, broker_default);
        let (vhost, created) = self.admin.broker().add_vhost(name, profile);
        if created {
            let creator = self.admin.caller.stored_name().and_then(|name| self.admin.broker().access().user(name));
            self.admin
                .broker()
                .change_access(creator.map(|user| AccessChange::PutPermissions(Permissions::full(&user.name, name))));
            tracing::info!(vhost = name, by = self.admin.caller.name(), "virtual host added");
        } else {
            vhost.update_profile(|profile| spec.apply(profile, broker_default));
        }
        (vhost, DeclareOutcome::new(created))
    }

    /// Deletes a virtual host with everything in it, and closes its connections.
    pub async fn delete(self, name: &str) -> Result<()> {
        let settings = self.admin.app.settings.lock().await;
        let vhost = self.admin.administered_vhost(name)?;
        if vhost.profile().protected {
            return Err(Error::Protected(name.into()));
        }
        self.admin.spawn_blocking(move |admin| admin.broker().delete_vhost(&vhost.name).ok_or(Error::NotFound)).await?;
        drop(settings);
        tracing::info!(vhost = name, by = self.admin.caller.name(), "virtual host deleted");
        self.admin.sync().await
    }

    pub async fn protect(self, name: &str, protected: bool) -> Result<()> {
        let vhost = self.admin.administered_vhost(name).map_err(vhost_missing)?;
        let settings = self.admin.app.settings.lock().await;
        vhost.update_profile(|profile| profile.protected = protected);
        drop(settings);
        self.admin.sync().await
    }

    /// Switches the firehose on `amq.rabbitmq.trace`.
    pub async fn set_tracing(self, name: &str, tracing: bool) -> Result<()> {
        let vhost = self.admin.administered_vhost(name)?;
        let settings = self.admin.app.settings.lock().await;
        vhost.update_profile(|profile| profile.tracing = tracing);
        drop(settings);
        self.admin.sync().await
    }

    /// The limits of one virtual host, or of all. Those with none are left out.
    pub fn limits(self, name: Option<&str>) -> Result<Vec<VhostLimitsView>> {
        let vhosts = self.admin.vhosts_within(name, Tag::Monitoring)?.into_iter();
        let views = vhosts.map(|vhost| VhostLimitsView { vhost: vhost.name.clone(), value: vhost.profile().limits });
        Ok(views.filter(|view| !view.value.0.is_empty()).collect())
    }

    /// Sets a limit, or with `None` clears it.
    pub async fn set_limit(self, name: &str, limit: &str, value: Option<i64>) -> Result<()> {
        let vhost = self.admin.administered_vhost(name).map_err(vhost_missing)?;
        if value.is_some() {
            input::limit_name(limit, &Profile::LIMITS).map_err(Error::validation)?;
        }
        let settings = self.admin.app.settings.lock().await;
        self.admin.require_unchanged("limit", vhost.profile().limits.0.get(limit).map(Version::of))?;
        vhost.update_profile(|profile| profile.limits.set(limit, value));
        drop(settings);
        self.admin.sync().await
    }
}
