//! Definitions: everything but messages, as the JSON that RabbitMQ exports and imports.
//!
//! An import is read and checked whole ([`plan`]) before anything changes. It only adds and updates,
//! so it can be repeated.

mod export;
mod plan;

use std::path::Path;

use bytes::Bytes;

use super::caller::vhost_missing;
use super::{Admin, Error, Result};
use crate::broker::access::AccessChange;
use crate::config::Config;
use crate::vhost::PolicyChange;
use plan::ImportPlan;

impl Admin {
    /// Imports a whole broker's definitions or, with `vhost`, puts the file's contents in that virtual host.
    pub async fn import_definitions(&self, vhost: Option<&str>, file: Bytes) -> Result<()> {
        self.import(vhost, file, None).await
    }

    /// Imports the file that the configuration names.
    pub async fn load_definitions(&self, path: &Path) -> Result<()> {
        let (config, path) = (&self.broker().config, path.to_owned());
        let file = self
            .spawn_blocking(move |_| crate::sys::fs::read(path).map_err(|error| Error::Invalid(error.to_string())))
            .await?;
        // A file that brings its own users is not joined by one whose password everybody knows.
        let unwanted = self.broker().is_new && config.default_pass == Config::default().default_pass;
        self.import(None, file.into(), unwanted.then(|| config.default_user.clone())).await
    }

    async fn import(&self, vhost: Option<&str>, file: Bytes, stand_in: Option<String>) -> Result<()> {
        self.require_administrator()?;
        let settings = self.app.settings.clone().lock_owned().await;
        let vhost = vhost.map(|name| self.visible_vhost(name).map_err(vhost_missing)).transpose()?;
        self.spawn_blocking(move |admin| {
            let _settings = settings;
            let mut plan = ImportPlan::read(admin.broker(), vhost.as_ref().map(|vhost| &*vhost.name), &file)?;
            let displaced = stand_in.filter(|name| !plan.users.is_empty() && !plan.users.contains(name));
            plan.access.extend(displaced.map(AccessChange::DeleteUser));
            admin.carry_out(plan)
        })
        .await?;
        tracing::info!(by = self.caller.name(), "definitions imported");
        self.synced(()).await
    }

    /// Fails only if a client has meanwhile changed what the plan was checked against.
    fn carry_out(&self, plan: ImportPlan) -> Result<()> {
        let (broker, mut vhosts) = (self.broker(), Vec::new());
        for (name, mut contents) in plan.vhosts {
            let vhost = match contents.spec.take() {
                Some(spec) => self.set_vhost(&name, spec).0,
                None => self.visible_vhost(&name)?,
            };
            vhosts.push((vhost, contents));
        }
        broker.change_access(plan.access);
        plan.globals.into_iter().for_each(|(name, value)| _ = broker.globals.set(&name, Some(value)));
        for (vhost, contents) in vhosts {
            if let Some(limits) = contents.limits {
                vhost.update_profile(|profile| profile.limits = limits);
            }
            broker.change_policies(&vhost, contents.policies.into_iter().map(PolicyChange::Put).collect());
            for exchange in contents.exchanges.into_values() {
                vhost.declare_exchange(exchange, |_| Ok(()))?;
            }
            for queue in contents.queues.into_values() {
                vhost.declare_queue(queue, None, |_| Ok(()))?;
            }
            contents.bindings.iter().try_for_each(|each| vhost.bind(each).map(drop))?;
        }
        Ok(())
    }
}
