//! Dry runs of purging and deleting a queue.

use super::{DryRun, EffectKind};
use crate::arguments::QueueType;
use crate::broker::access::Permission;
use crate::manage::admin::Result;
use crate::manage::admin::queues::QueueAdmin;
use crate::manage::admin::wording::counted;
use crate::resource::ResourceKind;
use crate::vhost::VhostError;

impl QueueAdmin<'_> {
    pub fn dry_run_purge(self, vhost: &str, name: &str) -> Result<DryRun> {
        let (vhost, queue) = self.admin.usable_queue(vhost, name, Permission::Read)?;
        if queue.kind() == QueueType::Stream {
            return Err(Box::new(VhostError::PurgeOfStream(vhost.resource(ResourceKind::Queue, name))).into());
        }
        let mut run = DryRun::new(format!("Purge queue '{name}'"), Some(&vhost.name));
        let [ready, delayed, unacked, kept] =
            queue.inspect(|queue| [queue.ready, queue.delayed, queue.unacked, queue.unsent()].map(|tally| tally.count));
        run.add(EffectKind::Lost, ready, counted(ready, "ready message"));
        run.add(EffectKind::Lost, delayed, format!("{} waiting to retry", counted(delayed, "message")));
        run.add(EffectKind::Stays, unacked, counted(unacked, "unacknowledged message"));
        run.add(EffectKind::Stays, kept, counted(kept, "kept dead letter"));
        Ok(run)
    }
}
