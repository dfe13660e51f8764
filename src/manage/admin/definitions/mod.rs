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
    /// Imports the file that the configuration names.
    pub async fn load_definitions(&self, path: &Path) -> Result<()> {
        let config = &self.broker().config;
        let path = path.to_owned();
        let file = self
            .spawn_blocking(move |_| crate::sys::fs::read(path).map_err(|error| Error::Invalid(error.to_string())))
            .await?;
        // If the file has users, the default user goes, since everybody knows its password.
        let unwanted = self.broker().is_new && config.default_pass == Config::default().default_pass;
        self.definitions().import_replacing(None, file.into(), unwanted.then(|| config.default_user.clone())).await
    }
}

#[derive(Clone, Copy)]
pub struct DefinitionsAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl DefinitionsAdmin<'_> {
    /// Imports a whole broker's definitions or, with `vhost`, puts the file's contents in that virtual host.
    pub async fn import(self, vhost: Option<&str>, file: Bytes) -> Result<()> {
        self.import_replacing(vhost, file, None).await
    }

    /// The user `placeholder` is deleted if the file has users, and that is not one of them.
    async fn import_replacing(self, vhost: Option<&str>, file: Bytes, placeholder: Option<String>) -> Result<()> {
        self.admin.require_administrator()?;
        let settings = self.admin.app.settings.clone().lock_owned().await;
        let vhost = vhost.map(|name| self.admin.visible_vhost(name).map_err(vhost_missing)).transpose()?;
        self.admin
            .spawn_blocking(move |admin| {
                let _settings = settings;
                let mut plan = ImportPlan::read(admin.broker(), vhost.as_ref().map(|vhost| &*vhost.name), &file)?;
                let displaced = placeholder.filter(|name| !plan.users.is_empty() && !plan.users.contains(name));
                plan.access.extend(displaced.map(AccessChange::DeleteUser));
                admin.definitions().apply(plan)
            })
            .await?;
        tracing::info!(by = self.admin.caller.name(), "definitions imported");
        self.admin.sync().await
    }

    /// Fails only if a client has meanwhile changed what the plan was checked against.
    fn apply(self, plan: ImportPlan) -> Result<()> {
        let broker = self.admin.broker();
        let mut vhosts = Vec::new();
        for (name, mut contents) in plan.vhosts {
            let vhost = match contents.spec.take() {
                Some(spec) => self.admin.vhosts().create_or_update(&name, spec).0,
                None => self.admin.visible_vhost(&name)?,
            };
            vhosts.push((vhost, contents));
        }
        broker.change_access(plan.access);
        for (name, value) in plan.globals {
            broker.globals.set(&name, Some(value));
        }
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
            for binding in &contents.bindings {
                vhost.bind(binding)?;
            }
        }
        Ok(())
    }
}
