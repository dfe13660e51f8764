//! Changing a queue that is in use: pausing it, and replacing its arguments.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::dry_run::HeldLeases;
use super::input::Object;
use super::queues::{QueueAdmin, arguments_of};
use super::{DryRun, Error, Result, Version, fields};
use crate::broker::access::Permission;
use crate::sys::blocking::in_place;
use crate::vhost::{Alteration, Forecaster, HostedQueue, ReadAllowance, Vhost};

/// A misspelt field is refused, since without `arguments` the queue would lose them all.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AlterSpec {
    pub arguments: Object,
    /// Alter the queue even if that drops messages.
    #[serde(default, deserialize_with = "super::input::boolean")]
    pub force: Option<bool>,
}

/// What altering a queue came to.
#[derive(Debug, Serialize, Deserialize)]
pub struct AlteredView {
    /// False if the queue had these arguments already.
    pub changed: bool,
    /// How many messages were over its new limits. They leave it over the next moments, or when retries end.
    pub messages_dropped: u64,
    /// How many of those a dead-letter queue has room for.
    #[serde(default)]
    pub messages_dead_lettered: u64,
}

/// An alteration that the caller may make.
pub(super) struct CheckedAlteration {
    pub vhost: Arc<Vhost>,
    pub queue: Arc<HostedQueue>,
    pub alteration: Alteration,
    pub dry_run: DryRun,
    pub messages_dropped: u64,
}

impl QueueAdmin<'_> {
    /// Returns whether that changed anything.
    pub async fn set_paused(self, vhost: &str, name: &str, is_paused: bool) -> Result<bool> {
        let (vhost, queue) = self.admin.usable_queue(vhost, name, Permission::Configure)?;
        let has_changed = vhost.set_paused(&queue, is_paused)?;
        let event = if is_paused { "queue paused" } else { "queue resumed" };
        tracing::info!(queue = name, vhost = &*vhost.name, by = self.admin.caller.name(), "{event}");
        self.admin.synced(has_changed).await
    }

    pub(super) async fn check_alteration(self, vhost: &str, name: &str, spec: &AlterSpec) -> Result<CheckedAlteration> {
        let (vhost, queue) = self.admin.usable_queue(vhost, name, Permission::Configure)?;
        let arguments = fields::to_arguments(&spec.arguments)?;
        let (_, authorizer) = self.admin.enter(&vhost.name)?;
        authorizer.check_alteration(&queue, arguments.view())?;
        let alteration = vhost.plan_alteration(&queue, arguments).await?;
        let held = match HeldLeases::matter_to(&queue, &alteration.settings) {
            true => HeldLeases::in_vhost(self.admin, &vhost).await,
            false => HeldLeases::default(),
        };
        let mut allowance = ReadAllowance::default();
        let mut forecaster = Forecaster::new(&vhost, &mut allowance);
        let forecast = forecaster.of_settings(&queue, &alteration.settings, held.of_queue(&queue)).await?;
        let dry_run = DryRun::of_alteration(&vhost, &queue, &alteration, &forecast, spec.force == Some(true));
        Ok(CheckedAlteration { vhost, queue, alteration, dry_run, messages_dropped: forecast.leaving() })
    }

    pub async fn dry_run_alter(self, vhost: &str, name: &str, spec: AlterSpec) -> Result<DryRun> {
        Ok(self.check_alteration(vhost, name, &spec).await?.dry_run)
    }

    pub async fn alter(self, vhost: &str, name: &str, spec: AlterSpec) -> Result<AlteredView> {
        let CheckedAlteration { vhost, queue, alteration, dry_run, messages_dropped } =
            self.check_alteration(vhost, name, &spec).await?;
        if messages_dropped > 0 && spec.force != Some(true) {
            return Err(Error::WouldDrop(messages_dropped));
        }
        let check =
            |queue: &HostedQueue| self.admin.require_unchanged("queue", Some(Version::of(&arguments_of(queue))));
        let changed = in_place(|| self.admin.broker().alter_queue(&vhost, &queue, alteration, check))?;
        if changed {
            let by = self.admin.caller.name();
            tracing::info!(queue = name, vhost = &*vhost.name, by, messages_dropped, "queue altered");
        }
        self.admin
            .synced(AlteredView { changed, messages_dropped, messages_dead_lettered: dry_run.messages_dead_lettered })
            .await
    }
}
