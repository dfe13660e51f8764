//! The dry run of replacing a queue's arguments.

use super::{DryRun, EffectKind};
use crate::arguments::{QUEUE_TYPE, QueueType};
use crate::manage::admin::wording::counted;
use crate::manage::admin::{effective, fields};
use crate::vhost::{Alteration, Applied, Forecast, HostedQueue, Vhost};

impl DryRun {
    pub(in crate::manage::admin) fn of_alteration(
        vhost: &Vhost,
        queue: &HostedQueue,
        alteration: &Alteration,
        forecast: &Forecast,
        is_forced: bool,
    ) -> Self {
        let mut run = Self::new(format!("Alter queue '{}'", queue.name), Some(&vhost.name));
        if alteration.options.is_same(&queue.options()) {
            run.note(EffectKind::Unchanged, "the queue has these arguments already");
            return run;
        }
        let settings = &alteration.settings;
        run.add_changed_arguments(queue, alteration);
        run.add_changed_policies(&queue.applied(), &alteration.applied);
        run.add_new_settings("the queue", settings, forecast);
        if forecast.leaving() > 0 && !is_forced {
            run.note(EffectKind::Warning, "The change drops messages, so it is refused unless you force it");
        }
        for remark in effective::alteration_remarks(vhost, alteration) {
            run.note(EffectKind::Warning, remark);
        }
        let old = queue.inspect(|queue| queue.settings().clone());
        let held = if forecast.expires_in.is_some() { 0 } else { forecast.remaining };
        let mut kept = format!("{}, with the queue's bindings and consumers", counted(held, "message"));
        if old.message_ttl != settings.message_ttl && settings.kind != QueueType::Stream {
            kept += "; each keeps the time to live that it came with";
        }
        if (old.kind, settings.kind) == (QueueType::Classic, QueueType::Quorum) {
            kept += "; those that are not persistent would still be lost in a restart";
        }
        if alteration.serves_present_messages_first {
            kept += "; they go before all later messages, whatever their priorities";
        }
        run.add(EffectKind::Stays, held, kept);
        run
    }

    fn add_changed_arguments(&mut self, queue: &HostedQueue, alteration: &Alteration) {
        let [(old_type, old), (new_type, new)] = [&queue.options(), &alteration.options].map(|options| {
            (options.kind, fields::from_table(options.arguments.view().without(QUEUE_TYPE.name()).view()))
        });
        if old_type != new_type {
            self.note(EffectKind::Changed, format!("the type, from {} to {}", old_type.name(), new_type.name()));
        }
        for (name, value) in &new {
            match old.get(name) {
                None => self.note(EffectKind::Added, format!("{name} = {value}")),
                Some(before) if before != value => {
                    self.note(EffectKind::Changed, format!("{name}, from {before} to {value}"))
                }
                Some(_) => {}
            }
        }
        for (name, value) in old.iter().filter(|(name, _)| !new.contains_key(*name)) {
            self.note(EffectKind::Changed, format!("{name}, from {value} to not set"));
        }
    }

    /// A policy can be for one type of queue only.
    fn add_changed_policies(&mut self, old: &Applied, new: &Applied) {
        let pairs =
            [("policy", &old.policy, &new.policy), ("operator policy", &old.operator_policy, &new.operator_policy)];
        for (noun, old, new) in pairs {
            let [old, new] =
                [old, new].map(|policy| policy.as_ref().map_or("none".into(), |policy| format!("'{}'", policy.name)));
            if old != new {
                self.note(EffectKind::Changed, format!("its {noun}, from {old} to {new}"));
            }
        }
    }
}
