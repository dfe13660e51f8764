//! A channel that operators see only once it has been used. Until then it is dropped between requests, so that a device
//! which is only connected pays nothing for it. A session that can outlive its leader cannot have one.

use std::sync::Arc;

use super::Session;
use super::channel::ChannelState;
use super::failover::InputPosition;
use crate::broker::Gauge;
use crate::services::Count;

impl Session {
    /// Opens it, with confirms, unless it is open.
    pub fn open_unlisted_channel(&mut self, number: u16) {
        self.channels.get_or_insert_with(number, || {
            let mut state = Box::new(ChannelState::new(number, Arc::default(), InputPosition::new(0)));
            state.confirms = Some(Box::default());
            state.stats.set(Gauge::Confirming, 1);
            state
        });
    }

    /// Makes it an ordinary channel if it has published or subscribed, and returns whether it has. No limit applies.
    pub fn list_channel_if_used(&mut self, number: u16) -> bool {
        let (Some(state), Some(client)) = (self.channels.get(number), &self.context.client) else { return false };
        let is_used = state.deliveries.is_some()
            || state.stats.traffic.get(Count::Published) > 0
            || state.confirms.as_ref().is_some_and(|confirms| confirms.published() > 0);
        if is_used && self.context.broker.clients.open_channel(client, number, state.stats.clone(), None).is_ok() {
            client.report_channel("channel.created", number);
        }
        is_used
    }

    /// For one that is not used, and has no request under way.
    pub fn drop_unlisted_channel(&mut self, number: u16) {
        self.channels.remove(number);
    }
}
