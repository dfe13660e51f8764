//! From the protocol header to two open channels.

use super::{AmqpClient, CONTROL, DATA, MAX_FRAME};
use crate::bridge::AmqpUri;
use crate::bridge::error::{LinkError, Result};
use crate::message::{FieldTable, Value};
use crate::net::ClientStream;
use crate::net::Heartbeat;
use crate::protocol::amqp091::codec::frame::PROTOCOL_HEADER;
use crate::protocol::amqp091::codec::method::*;
use crate::sys::clock::Instant;

/// AMQP's own minimum.
const MIN_FRAME: usize = 4096;
const CAPABILITIES: [&str; 5] = [
    "publisher_confirms",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "authentication_failure_close",
];

impl AmqpClient {
    /// `name` is what the broker lists the connection as. A delivery with a body over `max_body` is an error.
    pub async fn open(stream: Box<dyn ClientStream>, uri: &AmqpUri, name: &str, max_body: usize) -> Result<Self> {
        let mut client = Self::new(stream, uri.to_string(), max_body);
        client.output.extend_from_slice(PROTOCOL_HEADER);
        client.inbox.awaited_replies = 1;
        client.replies().await?;
        client.log_in(uri, name).await?;
        client.tune(if uri.address.is_some() { uri.heartbeat } else { 0 })?;
        let vhost = uri.vhost.as_bytes();
        client.call(0, Method::ConnectionOpen(ConnectionOpen { vhost, ..Default::default() })).await?;
        for channel in [DATA, CONTROL] {
            client.request(channel, Method::ChannelOpen(ChannelOpen::default()));
        }
        client.replies().await?;
        Ok(client)
    }

    fn out_of_turn(&self) -> LinkError {
        LinkError::new("its handshake is not that of AMQP 0-9-1").at(self.uri())
    }

    async fn log_in(&mut self, uri: &AmqpUri, name: &str) -> Result<()> {
        let Ok(Method::ConnectionStart(start)) = Method::parse(&self.inbox.greeting) else {
            return Err(self.out_of_turn());
        };
        let server_text = |name| start.properties.get(name)?.as_str().map(String::from);
        self.site.cluster_name = server_text("cluster_name").unwrap_or_default();
        self.site.cluster_id = server_text("cluster_id");
        self.site.vhost = uri.vhost.clone();

        let capabilities: FieldTable = CAPABILITIES.into_iter().map(|name| (name, Value::Bool(true))).collect();
        let properties = FieldTable::new()
            .with("capabilities", Value::Table(capabilities.view()))
            .with("connection_name", Value::text(name))
            .with("product", Value::text("Leveret"))
            .with("version", Value::text(env!("CARGO_PKG_VERSION")));
        let [user, password] = [&uri.user, &uri.password].map(|part| part.as_deref().unwrap_or("guest"));
        let (mechanism, response) = if uri.logs_in_by_certificate {
            ("EXTERNAL", String::new())
        } else {
            ("PLAIN", format!("\0{user}\0{password}"))
        };
        let start_ok = ConnectionStartOk {
            properties: properties.view(),
            mechanism: mechanism.as_bytes(),
            response: response.as_bytes(),
            locale: b"en_US",
        };
        self.call(0, Method::ConnectionStartOk(start_ok)).await
    }

    fn tune(&mut self, wanted_heartbeat: u16) -> Result<()> {
        let Ok(Method::ConnectionTune(offer)) = Method::parse(&self.inbox.greeting) else {
            return Err(self.out_of_turn());
        };
        if offer.frame_max != 0 {
            self.frame_max = (offer.frame_max as usize).clamp(MIN_FRAME, MAX_FRAME);
        }
        let heartbeat = if offer.heartbeat == 0 { wanted_heartbeat } else { wanted_heartbeat.min(offer.heartbeat) };
        ConnectionTuneOk { channel_max: offer.channel_max, frame_max: self.frame_max as u32, heartbeat }
            .write(0, &mut self.output);
        self.heartbeat = Heartbeat::new(heartbeat, Instant::now());
        Ok(())
    }
}
