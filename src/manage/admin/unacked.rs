//! Listing a queue's unacknowledged messages, with who holds each and since when.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::channels::channel_name;
use super::message_views::{MessageView, MessageWindow};
use super::messages::MessageAdmin;
use super::{Error, Result};
use crate::broker::access::Permission;
use crate::broker::{Client, Gauge, HeldDelivery};
use crate::message::Value;
use crate::sys::clock::{Instant, timeout_at};
use crate::sys::hash::HashSet;
use crate::time::WallTime;
use crate::vhost::{HostedQueue, MAX_SHOWN_BYTES, Vhost};

/// How long the connections have to say what they hold.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize, Deserialize)]
pub struct UnackedView {
    #[serde(flatten)]
    pub message: MessageView,
    /// `None` for a get.
    pub consumer_tag: Option<Arc<str>>,
    /// The channel's name.
    pub channel: String,
    pub user: String,
    /// The name that the client has given its connection.
    pub client_name: Option<String>,
    /// `None` if it has been settled in a transaction that is not committed.
    pub delivery_tag: Option<u64>,
    pub delivered_at: WallTime,
}

impl MessageAdmin<'_> {
    /// The oldest delivery comes first.
    pub async fn unacked(self, vhost: &str, queue: &str, window: MessageWindow) -> Result<Vec<UnackedView>> {
        if window.filter.is_some() {
            return Err(Error::invalid("unacknowledged messages cannot be filtered"));
        }
        let (vhost, queue) = self.admin.usable_queue(vhost, queue, Permission::Read)?;
        self.admin.audit_read("read unacknowledged messages", &[("vhost", &vhost.name), ("queue", &queue.name)]);
        let held = self.oldest_deliveries(&vhost, &queue, window.offset.saturating_add(window.count())).await?;
        let total = queue.inspect(|queue| queue.holders().map(|holder| holder.count).sum());
        let clock = &vhost.services.clock;
        let mut views = Vec::new();
        let mut bytes = 0;
        for (client, delivery) in held.into_iter().skip(window.offset) {
            let message = match delivery.message {
                Some(message) => Some(message),
                None => vhost.read_stored_message(&queue, delivery.place).await,
            };
            // One that the store no longer has was settled a moment ago.
            let Some(message) = message else { continue };
            let view = window.view(&message, views.len(), total);
            bytes += view.payload.len() + message.properties().as_bytes().len();
            let client_name = client.negotiated.properties.get("connection_name");
            views.push(UnackedView {
                message: MessageView {
                    redelivered: delivery.redelivered,
                    enqueued_at: Some(clock.to_wall(delivery.enqueued_at)),
                    ..view
                },
                consumer_tag: delivery.consumer_tag,
                channel: channel_name(&client, delivery.channel),
                user: client.negotiated.user.clone(),
                client_name: client_name.as_ref().and_then(Value::as_str).map(String::from),
                delivery_tag: delivery.delivery_tag,
                delivered_at: clock.to_wall((delivery.delivered_at + clock.kind().early_end()).time().min(clock.now())),
            });
            if bytes >= MAX_SHOWN_BYTES {
                break;
            }
        }
        Ok(views)
    }

    async fn oldest_deliveries(
        self,
        vhost: &Arc<Vhost>,
        queue: &HostedQueue,
        limit: usize,
    ) -> Result<Vec<(Arc<Client>, HeldDelivery)>> {
        let clients = self.clients_that_may_hold(vhost, queue);
        let answers: Vec<_> = clients.iter().map(|client| client.ask_what_it_holds(queue.id, limit)).collect();
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        let keep_oldest = |held: &mut Vec<(Arc<Client>, HeldDelivery)>| {
            held.sort_by_key(|(_, delivery)| (delivery.delivered_at, delivery.enqueued_at, delivery.place));
            held.truncate(limit);
        };
        let mut held = Vec::new();
        for (client, answer) in clients.into_iter().zip(answers) {
            let silent = |_| Error::Unavailable(format!("the connection {} does not say what it holds", client.peer));
            let deliveries = timeout_at(deadline, answer).await.map_err(silent)?.unwrap_or_default();
            held.extend(deliveries.into_iter().map(|delivery| (client.clone(), delivery)));
            if held.len() / 2 > limit {
                keep_oldest(&mut held);
            }
        }
        keep_oldest(&mut held);
        Ok(held)
    }

    /// The queue knows its consumers' connections. If anyone else holds a message, any connection with one may.
    fn clients_that_may_hold(self, vhost: &Arc<Vhost>, queue: &HostedQueue) -> Vec<Arc<Client>> {
        let connections: HashSet<_> = queue.inspect(|queue| {
            queue.holders().map(|holder| holder.consumer.map(|consumer| consumer.subscription.connection)).collect()
        });
        let holds_any = |client: &Client| {
            client.channels().iter().any(|(_, stats)| stats.get(Gauge::Unacked) + stats.get(Gauge::UncommittedAcks) > 0)
        };
        if connections.is_empty() {
            return Vec::new();
        }
        let may_hold = |client: &Arc<Client>| {
            connections.contains(&Some(client.id)) || connections.contains(&None) && holds_any(client)
        };
        self.admin.broker().clients_of(vhost).filter(may_hold).collect()
    }
}
