//! Reporting the damaged messages that a virtual host's queues and shelves come across.

use std::sync::Arc;

use crate::ids::{OwnerId, Seq};
use crate::resource::ResourceKind;
use crate::services::Loss;
use crate::store::{Damage, LaneId, Shelf};
use crate::vhost::Vhost;

impl Vhost {
    #[cold]
    pub(in crate::vhost) fn report_damage(&self, queue: &Arc<str>, lane: LaneId, damage: &Damage) {
        let priority = if lane.lane == 0 { String::new() } else { format!("-priority-{}", lane.lane) };
        let last = damage.range.end.previous().unwrap_or(Seq::FIRST);
        let range = format!("{}-{last}{priority}", damage.range.start);
        let loss = Loss { vhost: self.name.clone(), kind: ResourceKind::Queue, name: queue.clone(), range };
        self.services.report_loss(loss, lane.owner, &damage.bytes);
    }

    /// Reports what `shelf` has found damaged since the last call.
    pub(in crate::vhost) fn report_shelf(
        &self,
        kind: ResourceKind,
        name: &Arc<str>,
        owner: OwnerId,
        shelf: &mut Shelf,
    ) {
        for (due, bytes) in shelf.take_damaged() {
            let loss = Loss { vhost: self.name.clone(), kind, name: name.clone(), range: format!("due-{due}") };
            self.services.report_loss(loss, owner, &bytes);
        }
    }
}
