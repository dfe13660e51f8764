//! Reporting stored messages that are damaged: their bytes are set aside, and the log and the
//! metrics say whose they were.

use std::sync::Arc;

use serde_json::Value;

use super::definitions::Numbered;
use super::{Section, Services, Vhost};
use crate::store::{Damage, LaneId, OwnerId, Problem, Shelf, Space};
use crate::sys::hash::HashMap;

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
        let [queue, exchange] = [queue, exchange].map(|name| name.map(|name| &**name));
        tracing::error!(
            vhost = &**vhost,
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

/// What the owners of a stopped data directory are called, learnt from its records.
#[derive(Default)]
pub struct Names(HashMap<OwnerId, (&'static str, String, OwnerId)>);

impl Names {
    pub fn learn(&mut self, space: Space, record: &[u8]) {
        let (kind, name) = match space.kind {
            kind if kind == Section::Vhosts as u8 => ("vhost", "/0"),
            kind if kind == Section::Exchanges as u8 => ("exchange", "/name"),
            kind if kind == Section::Queues as u8 => ("queue", "/1/name"),
            _ => return,
        };
        if let Ok(Numbered::<Value> { id, definition }) = serde_json::from_slice(record)
            && let Some(name) = definition.pointer(name).and_then(Value::as_str)
        {
            self.0.insert(id, (kind, name.into(), space.owner));
        }
    }

    /// The problem, after the name of what it is about.
    pub fn explain(&self, problem: &Problem) -> String {
        let owner = problem.owner.and_then(|owner| self.describe(owner));
        owner.map(|name| name + ": ").unwrap_or_default() + &problem.text
    }

    fn describe(&self, owner: OwnerId) -> Option<String> {
        let (kind, name, vhost) = self.0.get(&owner)?;
        let vhost = self.0.get(vhost).map(|(_, vhost, _)| format!(" in vhost {vhost:?}"));
        Some(format!("{kind} {name:?}{}", vhost.unwrap_or_default()))
    }
}
