//! Reporting stored messages that are damaged: their bytes are set aside, and the log and the
//! metrics say whose they were.

use std::sync::Arc;

use super::{Services, Vhost};
use crate::store::{Damage, LaneId, OwnerId, Shelf};

/// How many losses are kept for the metrics. The log has them all.
const REMEMBERED: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Loss {
    pub vhost: Arc<str>,
    /// `queue` or `exchange`.
    pub kind: &'static str,
    pub name: Arc<str>,
    /// The first and last place in the queue, or when a held message was due.
    pub range: String,
}

impl Services {
    /// The first losses since the start.
    pub fn losses(&self) -> Vec<Loss> {
        self.losses.lock().iter().cloned().collect()
    }

    fn report(&self, loss: Loss, owner: OwnerId, bytes: &[u8]) {
        let Loss { vhost, kind, name, range } = &loss;
        let set_aside = self.store.set_aside(&format!("{kind}-{owner}-{range}"), bytes);
        let set_aside = set_aside.map_or_else(|error| format!("failed: {error}"), |path| path.display().to_string());
        let (queue, exchange) = if *kind == "queue" { (Some(name), None) } else { (None, Some(name)) };
        let [queue, exchange] = [queue, exchange].map(|name| name.map(tracing::field::debug));
        tracing::error!(
            ?vhost,
            queue,
            exchange,
            range,
            set_aside,
            "stored messages are damaged, and will not be delivered"
        );
        let mut losses = self.losses.lock();
        if losses.len() < REMEMBERED {
            losses.insert(loss);
        }
    }
}

impl Vhost {
    #[cold]
    pub(super) fn report_damage(&self, queue: &Arc<str>, lane: LaneId, damage: &Damage) {
        let priority = if lane.lane == 0 { String::new() } else { format!("-priority-{}", lane.lane) };
        let range = format!("{}-{}{priority}", damage.range.start, damage.range.end.saturating_sub(1));
        let loss = Loss { vhost: self.name.clone(), kind: "queue", name: queue.clone(), range };
        self.services.report(loss, lane.owner, &damage.bytes);
    }

    /// Reports what `shelf` has found damaged since the last call.
    pub(super) fn report_shelf(&self, kind: &'static str, name: &Arc<str>, owner: OwnerId, shelf: &mut Shelf) {
        for (due, bytes) in shelf.take_damaged() {
            let loss = Loss { vhost: self.name.clone(), kind, name: name.clone(), range: format!("due-{due}") };
            self.services.report(loss, owner, &bytes);
        }
    }
}
