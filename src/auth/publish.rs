//! The checks of a message that a client publishes, over AMQP or through the management API.

use crate::auth::Authorizer;
use crate::broker::Broker;
use crate::broker::access::Permission;
use crate::message::{Mark, Message, Property, Value};
use crate::protocol::amqp091::codec::ProtocolError;
use crate::queue::arguments::MAX_TIME;
use crate::vhost::Result;

impl Broker {
    #[inline]
    pub fn check_size(&self, body_size: u64) -> Result<()> {
        let limit = self.config.max_message_size;
        if body_size > limit as u64 {
            let text = format!("message size {body_size} is larger than configured max size {limit}");
            return Err(ProtocolError::precondition(text));
        }
        Ok(())
    }
}

impl Authorizer {
    /// Checks the properties that mean something to the broker, and returns the message to route.
    pub fn validate(&self, exchange: &str, message: Message) -> Result<Message> {
        let (properties, user) = (message.properties(), self.name());
        if let Some(claimed) = properties.get(Property::UserId)
            && claimed != user.as_bytes()
            && !self.may_impersonate()
        {
            let claimed = String::from_utf8_lossy(claimed);
            let text = format!("user_id property set to '{claimed}' but authenticated user was '{user}'");
            return Err(ProtocolError::precondition(text));
        }
        properties.get(Property::Expiration).map_or(Ok(()), check_expiration)?;
        let message = mark_copies(message)?;
        message.copy_keys().try_for_each(|key| self.check_topic(Permission::Write, exchange, key))?;
        Ok(message)
    }
}

/// Marks a message whose `CC` or `BCC` header is to route it.
pub fn mark_copies(message: Message) -> Result<Message> {
    let mut marks = [None, None];
    for (name, value) in message.properties().headers().iter() {
        let (slot, mark) = match name {
            b"CC" => (0, Mark::Copied),
            b"BCC" => (1, Mark::BlindCopied),
            _ => continue,
        };
        if !matches!(value, Value::Array(_)) {
            let (name, kind) = (String::from_utf8_lossy(name), value.type_name());
            let text = format!("invalid message: {{unacceptable_type_in_header,\"{name}\",{kind}}}");
            return Err(ProtocolError::precondition(text));
        }
        marks[slot] = Some(mark);
    }
    Ok(marks.into_iter().flatten().fold(message, Message::marked))
}

/// Checks the `expiration` property, with the reasons that RabbitMQ gives.
fn check_expiration(expiration: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(expiration);
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let leftover = unsigned.trim_start_matches(|letter: char| letter.is_ascii_digit());
    let reason = match unsigned.parse::<u64>() {
        _ if leftover.len() == unsigned.len() => "no_integer".into(),
        _ if !leftover.is_empty() => format!("{{leftover_string,\"{leftover}\"}}"),
        _ if text.starts_with('-') => format!("{{value_negative,{text}}}"),
        Ok(..=MAX_TIME) => return Ok(()),
        _ => format!("{{value_too_large,{text}}}"),
    };
    Err(ProtocolError::precondition(format!("invalid expiration '{text}': {reason}")))
}
