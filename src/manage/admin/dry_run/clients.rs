//! Dry runs of closing connections, deleting users and changing permissions. Exclusive queues go with their connections,
//! and auto-delete queues with their last consumers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::removal::RemovalTrial;
use super::{DryRun, EffectKind, HeldLeases};
use crate::arguments::QueueType;
use crate::broker::Client;
use crate::broker::access::{AccessChange, Grant, Permission, Permissions, Tag};
use crate::ids::ConnectionId;
use crate::manage::admin::Error;
use crate::manage::admin::Result;
use crate::manage::admin::connections::ConnectionAdmin;
use crate::manage::admin::permissions::{Holder, PermissionAdmin, PermissionsSpec};
use crate::manage::admin::queues::queues_of;
use crate::manage::admin::users::UserAdmin;
use crate::manage::admin::wording::counted;
use crate::queue::Queue;
use crate::sys::blocking::in_place;
use crate::sys::hash::HashSet;
use crate::vhost::{Forecaster, ReadAllowance};

/// How many of a queue's consumers belong to these connections.
fn consumers_of(queue: &Queue, connections: &HashSet<ConnectionId>) -> usize {
    let consumers = queue.consumer_keys().filter_map(|key| queue.consumer(key));
    consumers.filter(|(consumer, _)| connections.contains(&consumer.subscription.connection)).count()
}

async fn report_closing(run: &mut DryRun, clients: &[Arc<Client>]) {
    let closing: HashSet<_> = clients.iter().map(|client| client.id).collect();
    let vhosts: BTreeMap<_, _> =
        clients.iter().map(|client| (client.vhost.name.clone(), client.vhost.clone())).collect();
    let held = HeldLeases::of(clients).await;
    let mut allowance = ReadAllowance::default();
    for vhost in vhosts.into_values() {
        let place = if run.vhost.is_some() { String::new() } else { format!(" in virtual host '{}'", vhost.name) };
        let mut forecaster = Forecaster::new(&vhost, &mut allowance);
        let mut requeuing = Vec::new();
        in_place(|| {
            let mut trial = RemovalTrial::new(&vhost);
            for queue in queues_of(&vhost) {
                let name = &queue.name;
                let (own, all) = queue.inspect(|queue| (consumers_of(queue, &closing), queue.consumer_count()));
                let removed = if queue.owner.is_some_and(|owner| closing.contains(&owner)) {
                    format!("Exclusive queue '{name}'{place}")
                } else if queue.auto_delete && own > 0 && own == all {
                    format!("Auto-delete queue '{name}'{place}, which loses its last consumer")
                } else {
                    let unsettled = held.of_queue(&queue);
                    if queue.kind() != QueueType::Stream && (unsettled.unknown > 0 || !unsettled.known.is_empty()) {
                        requeuing.push((queue, unsettled, all - own));
                    }
                    continue;
                };
                run.note(EffectKind::Removed, removed);
                trial.delete_queue(run, &queue, false);
                forecaster.delete(&queue);
            }
        });
        for (queue, unsettled, consumers) in requeuing {
            // A queue that has been deleted meanwhile has nothing to drop.
            let Ok(forecast) = forecaster.of_requeue(&queue, unsettled, consumers).await else { continue };
            let name = format!("queue '{}'{place}", queue.name);
            run.add_departures(&name, &queue.inspect(|queue| queue.settings().clone()), &forecast);
            let staying = counted(forecast.remaining, "unacknowledged message");
            run.add(EffectKind::Stays, forecast.remaining, format!("{staying}, requeued in {name}"));
        }
    }
}

async fn report_closing_all(run: &mut DryRun, clients: &[Arc<Client>]) {
    run.add(EffectKind::Removed, clients.len() as u64, counted(clients.len() as u64, "open connection"));
    report_closing(run, clients).await;
}

impl ConnectionAdmin<'_> {
    pub async fn dry_run_close(self, name: &str) -> Result<DryRun> {
        let client = self.admin.visible_client(name, Tag::Administrator)?;
        let operation = format!("Close connection {name} of user '{}'", client.negotiated.user);
        let mut run = DryRun::new(operation, Some(&client.vhost.name));
        report_closing(&mut run, &[client]).await;
        Ok(run)
    }

    pub async fn dry_run_close_all_of(self, user: &str) -> Result<DryRun> {
        let mut run = DryRun::new(format!("Close the connections of user '{user}'"), None);
        report_closing_all(&mut run, &self.clients_of(user, Tag::Administrator)?).await;
        Ok(run)
    }
}

impl PermissionAdmin<'_> {
    pub fn dry_run_put(self, vhost: &str, user: &str, spec: PermissionsSpec) -> Result<DryRun> {
        self.admin.require_administrator()?;
        self.list(Holder::Both { vhost, user }).map_err(|_| Error::invalid("vhost_or_user_not_found"))?;
        self.dry_run_change("Set", vhost, user, Some(spec.granted_to(user, vhost)))
    }

    pub fn dry_run_delete(self, vhost: &str, user: &str) -> Result<DryRun> {
        self.list(Holder::Both { vhost, user })?.pop().ok_or(Error::NotFound)?;
        self.dry_run_change("Revoke", vhost, user, None)
    }

    fn dry_run_change(self, verb: &str, vhost: &str, user: &str, permissions: Option<Permissions>) -> Result<DryRun> {
        let vhost = self.admin.visible_vhost(vhost)?;
        let mut run = DryRun::new(format!("{verb} the permissions of user '{user}'"), Some(&vhost.name));
        let grant = permissions.map(|permissions| Grant::new(permissions, std::iter::empty()));
        let own = self
            .admin
            .broker()
            .clients_of(&vhost)
            .filter(|client| client.negotiated.own_user().is_some_and(|name| name == user));
        let connections: HashSet<_> = own.map(|client| client.id).collect();
        let mut trial = RemovalTrial::new(&vhost);
        for queue in queues_of(&vhost) {
            let name = &queue.name;
            let (own, all) = queue.inspect(|queue| (consumers_of(queue, &connections) as u64, queue.consumer_count()));
            if own == 0 || grant.as_ref().is_some_and(|grant| grant.allows(Permission::Read, name)) {
                continue;
            }
            run.add(EffectKind::Removed, own, format!("{} of queue '{name}'", counted(own, "consumer")));
            if queue.auto_delete && own == all as u64 {
                run.note(EffectKind::Removed, format!("Auto-delete queue '{name}', which loses its last consumer"));
                trial.delete_queue(&mut run, &queue, false);
            }
        }
        Ok(run)
    }
}

impl UserAdmin<'_> {
    pub async fn dry_run_delete_many(self, names: &[String]) -> Result<DryRun> {
        self.admin.require_administrator()?;
        let names: HashSet<_> = names.iter().collect();
        let found = self.list()?.into_iter().map(|user| user.name).filter(|name| names.contains(name));
        let mut run = DryRun::new("Delete users", None);
        run.add_names(EffectKind::Removed, "user", found.map(|name| format!("'{name}'")));
        let mut clients = self.admin.broker().clients.all();
        clients.retain(|client| client.negotiated.own_user().is_some_and(|name| names.contains(name)));
        report_closing_all(&mut run, &clients).await;
        Ok(run)
    }

    pub async fn dry_run_delete(self, name: &str) -> Result<DryRun> {
        let user = self.get(name)?;
        self.admin.require_administrator_after(&[AccessChange::DeleteUser(name.into())])?;
        let mut run = DryRun::new(format!("Delete user '{name}'"), None);
        let mut clients = self.admin.connections().clients_of(name, Tag::Administrator)?;
        clients.retain(|client| !client.negotiated.is_outsider);
        report_closing_all(&mut run, &clients).await;
        let access = self.admin.broker().access();
        let vhosts = access.permissions().filter(|each| each.user == name).map(|each| format!("in '{}'", each.vhost));
        run.add_names(EffectKind::Removed, "permission", vhosts);
        let topics = access.topic_permissions().filter(|each| each.user == name);
        let topics = topics.map(|each| format!("on '{}' in '{}'", each.exchange, each.vhost));
        run.add_names(EffectKind::Removed, "topic permission", topics);
        run.add_limits(&user.limits);
        if self.admin.caller.stored_name() == Some(name) {
            run.note(EffectKind::Warning, "This is the user that you are logged in as");
        }
        Ok(run)
    }
}
