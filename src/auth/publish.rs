//! The checks of a message that a client publishes, over AMQP or through the management API.

use crate::arguments::MAX_TIME;
use crate::auth::Authorizer;
use crate::broker::Broker;
use crate::broker::access::Permission;
use crate::message::{Mark, Message, Property, Value};
use crate::time::Millis;
use crate::vhost::{ExpirationProblem, MessageError, Result};

impl Broker {
    #[inline]
    pub fn check_size(&self, body_size: u64) -> Result<()> {
        let limit = self.config.max_message_size;
        if body_size > limit as u64 {
            return Err(MessageError::TooLarge { size: body_size, limit }.into());
        }
        Ok(())
    }
}

impl Authorizer {
    /// Checks the properties that mean something to the broker, and returns the message to route.
    pub fn validate(&self, exchange: &str, message: Message) -> Result<Message> {
        let properties = message.properties();
        let user = self.name();
        if let Some(claimed) = properties.get(Property::UserId)
            && claimed != user.as_bytes()
            && !self.may_impersonate()
        {
            let claimed = String::from_utf8_lossy(claimed).into();
            return Err(MessageError::ForeignUserId { claimed, user: user.into() }.into());
        }
        let message = check_properties(message)?;
        if message.copy_keys().next().is_some() && self.restricts_keys(Permission::Write, exchange) {
            let mut verdict = Ok(());
            // The checks go on past an undecided one, so that a backend is asked about all the keys together.
            for key in message.copy_keys() {
                match self.check_key(Permission::Write, exchange, key) {
                    Err(error) if !error.is_undecided() => return Err(error),
                    checked => verdict = verdict.and(checked),
                }
            }
            verdict?;
        }
        Ok(message)
    }
}

/// The checks that do not depend on who publishes. Returns the message to route.
pub fn check_properties(message: Message) -> Result<Message> {
    message.properties().get(Property::Expiration).map_or(Ok(()), check_expiration)?;
    mark_copies(message)
}

/// Marks a message whose `CC` or `BCC` header is to route it.
fn mark_copies(message: Message) -> Result<Message> {
    let mut marks = [None, None];
    for (name, value) in message.properties().headers().iter() {
        let (slot, name, mark) = match name {
            b"CC" => (0, "CC", Mark::Copied),
            b"BCC" => (1, "BCC", Mark::BlindCopied),
            _ => continue,
        };
        if !matches!(value, Value::Array(_)) {
            return Err(MessageError::CopyHeaderType { name, type_name: value.type_name() }.into());
        }
        marks[slot] = Some(mark);
    }
    Ok(marks.into_iter().flatten().fold(message, Message::marked))
}

/// Checks the `expiration` property.
fn check_expiration(expiration: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(expiration);
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let leftover = unsigned.trim_start_matches(|letter: char| letter.is_ascii_digit());
    let problem = match unsigned.parse::<u64>() {
        _ if leftover.len() == unsigned.len() => ExpirationProblem::NotANumber,
        _ if !leftover.is_empty() => ExpirationProblem::TrailingText(leftover.into()),
        _ if text.starts_with('-') => ExpirationProblem::Negative,
        Ok(millis) if Millis::new(millis) <= MAX_TIME => return Ok(()),
        _ => ExpirationProblem::TooLong,
    };
    Err(MessageError::InvalidExpiration { text: text.into(), problem }.into())
}
