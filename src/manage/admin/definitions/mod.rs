//! Definitions: everything but messages, as the JSON that RabbitMQ exports and imports.
//!
//! An import is read and checked whole ([`plan`]) before anything changes. It only adds and updates,
//! so it can be repeated.

mod dry_run;
mod export;
mod files;
mod mirroring;
mod plan;
mod report;

use std::sync::OnceLock;

use xxhash_rust::xxh3::Xxh3;

pub use files::DefinitionsFile;
pub use mirroring::is_mirroring_key;
pub use report::ImportReport;

use super::caller::vhost_missing;
use super::{Admin, Error, Result};
use crate::broker::access::AccessChange;
use crate::vhost::PolicyChange;
use plan::{ForeignSections, ImportPlan};

impl Admin {
    /// Imports the files that the settings name.
    pub async fn load_definitions(&self, skips_unchanged: bool) -> Result<()> {
        let broker = self.broker();
        let (files, digest, is_unchanged) = self.spawn_blocking(Self::read_configured_files).await?;
        if is_unchanged && skips_unchanged {
            tracing::info!("the definitions have not changed, and are not imported again");
            return Ok(());
        }
        // A test broker's URL has the default user, so that one stays.
        let replaces_default_user = broker.is_new && !self.management.is_test_broker();
        let default_user = replaces_default_user.then(|| broker.config.default_user.clone());
        self.definitions().import_replacing(None, files, ForeignSections::Refuse, default_user).await?;
        broker.note_loaded(&digest);
        self.sync().await
    }

    /// Returns them with their digest, and whether that is the digest of the last ones loaded.
    fn read_configured_files(&self) -> Result<(Vec<DefinitionsFile>, String, bool)> {
        let read_at_start = self.management.host.test.as_ref().map(|test| &test.definitions);
        let mut files = read_at_start.and_then(OnceLock::get).cloned().unwrap_or_default();
        if files.is_empty() {
            for path in &self.broker().config.load_definitions {
                files.extend(DefinitionsFile::read_all(path).map_err(|error| Error::Invalid(error.to_string()))?);
            }
        }
        if let Some(read_at_start) = read_at_start {
            read_at_start.get_or_init(|| files.clone());
        }
        let mut digest = Xxh3::new();
        for file in &files {
            digest.update(&file.bytes);
        }
        let digest = format!("{:x}", digest.digest128());
        let is_unchanged = self.broker().has_loaded(&digest).map_err(|error| Error::Internal(error.to_string()))?;
        Ok((files, digest, is_unchanged))
    }
}

#[derive(Clone, Copy)]
pub struct DefinitionsAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl DefinitionsAdmin<'_> {
    /// Imports a whole broker's definitions or, with `vhost`, puts the files' contents in that virtual host.
    pub async fn import(self, vhost: Option<&str>, files: Vec<DefinitionsFile>) -> Result<ImportReport> {
        self.import_replacing(vhost, files, ForeignSections::Refuse, None).await
    }

    /// As [`Self::import`], but as in RabbitMQ, an import into one virtual host skips the sections that it cannot take.
    pub async fn import_leniently(self, vhost: Option<&str>, files: Vec<DefinitionsFile>) -> Result<()> {
        self.import_replacing(vhost, files, ForeignSections::Skip, None).await.map(drop)
    }

    /// What an import would find. Nothing changes.
    pub async fn check(self, vhost: Option<&str>, files: Vec<DefinitionsFile>) -> Result<ImportReport> {
        self.with_plan(vhost, files, ForeignSections::Refuse, |_, plan| Ok(plan.report)).await
    }

    /// If the files have users, they replace `default_user`, with its permissions.
    async fn import_replacing(
        self,
        vhost: Option<&str>,
        files: Vec<DefinitionsFile>,
        foreign: ForeignSections,
        default_user: Option<String>,
    ) -> Result<ImportReport> {
        let import = move |admin: &Admin, mut plan: ImportPlan| {
            plan.report.refuse_faults()?;
            match default_user {
                Some(name) if plan.users.is_empty() => {
                    plan.report.note(format!("the definitions have no users, so the default user '{name}' stays"));
                }
                Some(name) => {
                    let position = if plan.users.contains(&name) { 0 } else { plan.access.len() };
                    plan.access.insert(position, AccessChange::DeleteUser(name));
                }
                None => {}
            }
            let users = Vec::from_iter(plan.users.iter().map(String::as_str)).join(",");
            let vhosts = Vec::from_iter(plan.vhosts.keys().map(String::as_str)).join(",");
            admin.audit_act("import definitions", &[("users", &users), ("vhosts", &vhosts)]);
            admin.definitions().apply(plan)
        };
        let report = self.with_plan(vhost, files, foreign, import).await?;
        for note in &report.notes {
            tracing::warn!(note = &*crate::log::clip(note), "importing definitions");
        }
        tracing::info!(by = self.admin.caller.name(), "definitions imported");
        self.admin.synced(report).await
    }

    async fn with_plan<T: Send + 'static>(
        self,
        vhost: Option<&str>,
        files: Vec<DefinitionsFile>,
        foreign: ForeignSections,
        act: impl FnOnce(&Admin, ImportPlan) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.admin.require_administrator()?;
        let settings = self.admin.app.settings.clone().lock_owned().await;
        let vhost = vhost.map(|name| self.admin.visible_vhost(name).map_err(vhost_missing)).transpose()?;
        self.admin
            .spawn_blocking(move |admin| {
                let _settings = settings;
                act(admin, ImportPlan::read(admin, vhost.as_ref().map(|vhost| &*vhost.name), &files, foreign))
            })
            .await
    }

    /// Fails only if a client has meanwhile changed what the plan was checked against.
    fn apply(self, plan: ImportPlan) -> Result<ImportReport> {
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
            for exchange in contents.exchanges.into_values() {
                vhost.declare_exchange(exchange, |_| Ok(()))?;
            }
            for queue in contents.queues.into_values() {
                vhost.declare_queue(queue, None, |_| Ok(()))?;
            }
            for binding in &contents.bindings {
                vhost.bind(binding)?;
            }
            // A policy may drop messages at once, so its dead-letter exchange has to be there and bound by now.
            broker.change_policies(&vhost, contents.policies.into_iter().map(PolicyChange::Put).collect());
            for parameter in contents.parameters {
                vhost.put_parameter(parameter);
            }
        }
        Ok(plan.report)
    }
}
