//! Credit that a client grants a consumer, as in AMQP 1.0. Unlike a prefetch, settling does not give it back.

use super::deliver::DeliverySource;
use super::{EventSink, RecordUpdate, SessionChannel};

impl SessionChannel<'_> {
    fn consumer(&self, tag: &str) -> Option<&DeliverySource> {
        let deliveries = self.state.deliveries.as_ref()?;
        deliveries.sources.get(*deliveries.by_tag.get(tag)? as usize)
    }

    /// Lets a consumer have `limit` deliveries in all, counted from its first. An unknown tag is ignored.
    pub fn grant(&mut self, tag: &str, limit: u64) {
        let Some(&DeliverySource { queue: Some(ref queue), key: Some(key), subscription, .. }) = self.consumer(tag)
        else {
            return;
        };
        self.context.vhost.change().with(queue, |queue, _| queue.grant(key, limit));
        if let Some(recorder) = &mut self.context.recorder {
            recorder.record_progress(RecordUpdate::Granted(self.state.number, subscription, limit));
        }
    }

    /// Takes a consumer's credit away, if its queue has nothing more for it now, and hands over what was on its way.
    /// Returns whether it has.
    pub fn drain(&mut self, tag: &str, sink: &mut impl EventSink) -> bool {
        let Some(&DeliverySource { queue: Some(ref queue), key: Some(key), subscription, .. }) = self.consumer(tag)
        else {
            return true;
        };
        let drained = self.context.vhost.change().with(queue, |queue, turn| queue.drain(key, turn));
        match drained {
            Some(None) => return false,
            Some(Some(limit)) => self.context.record(|| RecordUpdate::Granted(self.state.number, subscription, limit)),
            None => {}
        }
        self.take_own_mail(sink);
        true
    }
}
