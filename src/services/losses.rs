//! Stored messages that were found damaged. Their bytes are set aside, and the log and the metrics say whose they were.

use std::sync::Arc;

use super::Services;
use crate::resource::ResourceKind;
use crate::store::OwnerId;

/// How many losses are kept for the metrics. The log has them all.
const REMEMBERED: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Loss {
    pub vhost: Arc<str>,
    pub kind: ResourceKind,
    pub name: Arc<str>,
    /// The first and last place in the queue, or when a held message was due.
    pub range: String,
}

impl Services {
    /// The first losses since the start.
    pub fn losses(&self) -> Vec<Loss> {
        self.losses.lock().clone()
    }

    /// `bytes` are what could be read of the messages.
    pub fn report_loss(&self, loss: Loss, owner: OwnerId, bytes: &[u8]) {
        let Loss { vhost, kind, name, range } = &loss;
        let set_aside = self.store.set_aside(&format!("{kind}-{owner}-{range}"), bytes);
        let set_aside = set_aside.map_or_else(|error| format!("failed: {error}"), |path| path.display().to_string());
        let name_if = |wanted| (*kind == wanted).then_some(&**name);
        tracing::error!(
            vhost = &**vhost,
            queue = name_if(ResourceKind::Queue),
            exchange = name_if(ResourceKind::Exchange),
            range,
            set_aside,
            "stored messages are damaged, and will not be delivered"
        );
        let mut losses = self.losses.lock();
        if losses.len() < REMEMBERED
            && let Err(position) = losses.binary_search(&loss)
        {
            losses.insert(position, loss);
        }
    }
}
