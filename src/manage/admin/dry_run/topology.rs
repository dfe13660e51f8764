//! Dry runs of purging a queue, and of deleting a queue, an exchange, a binding or a virtual host.

use super::removal::{Holdings, RemovalTrial, describe_binding};
use super::{DryRun, EffectKind};
use crate::arguments::QueueType;
use crate::broker::access::Permission;
use crate::manage::admin::bindings::{self, BindingAdmin};
use crate::manage::admin::exchanges::ExchangeAdmin;
use crate::manage::admin::queues::QueueAdmin;
use crate::manage::admin::vhosts::VhostAdmin;
use crate::manage::admin::wording::counted;
use crate::manage::admin::{BindingEnd, Error, PolicyKind, Result};
use crate::queue::Queue;
use crate::resource::ResourceKind;
use crate::vhost::{Binding, DeleteConditions, Endpoint, VhostError};

fn report_bindings(run: &mut DryRun, mut bindings: Vec<Binding>) {
    bindings.sort_by(|one, other| (&one.source, &one.destination).cmp(&(&other.source, &other.destination)));
    for binding in &bindings {
        run.note(EffectKind::Removed, format!("The {}", describe_binding(binding)));
    }
}

impl QueueAdmin<'_> {
    pub fn dry_run_purge(self, vhost: &str, name: &str) -> Result<DryRun> {
        let (vhost, queue) = self.admin.usable_queue(vhost, name, Permission::Read)?;
        if queue.kind() == QueueType::Stream {
            return Err(Box::new(VhostError::PurgeOfStream(vhost.resource(ResourceKind::Queue, name))).into());
        }
        let mut run = DryRun::new(format!("Purge queue '{name}'"), Some(&vhost.name));
        let Holdings { ready, delayed, unacked, kept, .. } = Holdings::default().with_queue(&queue);
        Holdings { ready, delayed, ..Holdings::default() }.report(&mut run, EffectKind::Lost, "");
        Holdings { unacked, kept, ..Holdings::default() }.report(&mut run, EffectKind::Stays, "");
        Ok(run)
    }

    pub fn dry_run_delete(self, vhost: &str, name: &str, if_unused: bool, if_empty: bool) -> Result<DryRun> {
        let (vhost, queue) = self.admin.usable_queue(vhost, name, Permission::Configure)?;
        vhost.check_queue_deletion(&queue, DeleteConditions { if_unused, if_empty, expired: false })?;
        let mut run = DryRun::new(format!("Delete queue '{name}'"), Some(&vhost.name));
        let consumers = queue.inspect(Queue::consumer_count) as u64;
        run.add(EffectKind::Removed, consumers, counted(consumers, "consumer"));
        RemovalTrial::new(&vhost).delete_queue(&mut run, &queue, true);
        report_bindings(&mut run, vhost.bindings_to(&Endpoint::Queue(queue.name.clone())));
        Ok(run)
    }
}

impl ExchangeAdmin<'_> {
    pub fn dry_run_delete(self, vhost: &str, name: &str, if_unused: bool) -> Result<DryRun> {
        let (vhost, exchange) = self.admin.usable_exchange(vhost, name, Permission::Configure)?;
        vhost.check_exchange_deletion(name, if_unused)?;
        let mut run = DryRun::new(format!("Delete exchange '{name}'"), Some(&vhost.name));
        RemovalTrial::new(&vhost).delete_exchange(&mut run, &exchange);
        let mut bindings = vhost.bindings_to(&Endpoint::Exchange(exchange.name.clone()));
        bindings.retain(|binding| binding.source != exchange.name);
        bindings.extend(vhost.bindings_from(name));
        report_bindings(&mut run, bindings);
        Ok(run)
    }
}

impl BindingAdmin<'_> {
    pub fn dry_run_delete(self, vhost: &str, source: &str, destination: BindingEnd<'_>, key: &str) -> Result<DryRun> {
        let (vhost, authorizer) = self.admin.enter(vhost)?;
        let binding = bindings::find(&vhost, source, destination, key)?;
        authorizer.check_binding(&binding)?;
        binding.check_ends()?;
        let mut run = DryRun::new(format!("Delete the {}", describe_binding(&binding)), Some(&vhost.name));
        let exchange = vhost.exchange(source)?;
        if exchange.auto_delete {
            RemovalTrial::new(&vhost).unbind(&mut run, vec![binding.source]);
        }
        if run.effects.is_empty() {
            let (scheduled, half) = exchange.held_counts();
            let held = counted(scheduled + half, "scheduled or half message");
            let text = format!("Exchange '{source}' holds {held}, to be routed by the bindings that remain");
            run.add(EffectKind::Warning, scheduled + half, text);
        }
        Ok(run)
    }
}

impl VhostAdmin<'_> {
    pub fn dry_run_delete(self, name: &str) -> Result<DryRun> {
        let vhost = self.admin.administered_vhost(name)?;
        let profile = vhost.profile();
        if profile.protected {
            return Err(Error::Protected(name.into()));
        }
        let mut run = DryRun::new(format!("Delete virtual host '{name}'"), None);
        run.vhost = Some(vhost.name.clone());
        let (queues, exchanges) = (vhost.queues(), vhost.exchanges());
        let holdings = queues.iter().fold(Holdings::default(), |all, queue| all.with_queue(queue));
        exchanges.iter().fold(holdings, |all, each| all.with_exchange(each)).report(&mut run, EffectKind::Lost, "");

        let declared = exchanges.iter().filter(|each| !each.name.is_empty() && !each.name.starts_with("amq."));
        let clients = self.admin.broker().clients.all();
        for (count, noun) in [
            (queues.len(), "queue"),
            (declared.count(), "exchange"),
            (vhost.bindings().len(), "binding"),
            (clients.iter().filter(|client| client.vhost.name == vhost.name).count(), "open connection"),
        ] {
            run.add(EffectKind::Removed, count as u64, counted(count as u64, noun));
        }
        let policies = vhost.policies();
        for kind in [PolicyKind::Policy, PolicyKind::Operator] {
            let names = policies.iter().filter(|policy| PolicyKind::of(policy) == kind);
            run.add_names(EffectKind::Removed, kind.name(), names.map(|policy| format!("'{}'", policy.name)));
        }
        let access = self.admin.broker().access();
        let users = access.permissions().filter(|each| each.vhost == name).map(|each| format!("of '{}'", each.user));
        run.add_names(EffectKind::Removed, "permission", users);
        let topics = access.topic_permissions().filter(|each| each.vhost == name);
        let topics = topics.map(|each| format!("of '{}' on '{}'", each.user, each.exchange));
        run.add_names(EffectKind::Removed, "topic permission", topics);
        run.add_limits(&profile.limits);
        Ok(run)
    }
}
