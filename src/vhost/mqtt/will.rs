//! A delayed will waits in a queue, with the delay as its expiration, and is published as a dead letter.

use super::MQTT_WILL_PREFIX;
use crate::arguments::MAX_TIME;
use crate::message::mqtt_section::MqttSection;
use crate::message::{Message, Property};
use crate::time::Millis;
use crate::vhost::{Change, HostedQueue};

impl Change<'_> {
    /// If `dead_letter` is a will whose delay has ended in `source`, gives it its own expiration and retains it if it asks
    /// for that.
    pub(in crate::vhost) fn release_will(&self, source: &HostedQueue, dead_letter: Message) -> Message {
        let section = MqttSection::of(&dead_letter);
        let Some(will) = section.filter(|section| section.is_will && source.name.starts_with(MQTT_WILL_PREFIX)) else {
            return dead_letter;
        };
        let expiration = will.expiry.map(|seconds| Millis::from_secs(seconds.into()).min(MAX_TIME).to_string());
        let released = dead_letter.with_properties(&[(Property::Expiration, expiration.as_deref().map(str::as_bytes))]);
        let retained = match will.retain {
            false => Ok(()),
            true if self.has_entered() => self.vhost.retain_within_gate(&released).map(drop),
            true => self.vhost.retain(&released).map(drop),
        };
        if let Err(error) = retained {
            tracing::error!(queue = &*source.name, %error, "cannot retain a will");
        }
        released
    }
}
