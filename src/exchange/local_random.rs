//! `x-local-random`: a message goes to one binding, picked at random. Every queue is local to the broker.

use super::binding::{BindingId, BindingSet};
use crate::protocol::amqp091::codec::ProtocolError;

pub fn check_key(key: &[u8]) -> Result<(), ProtocolError> {
    if key.is_empty() {
        return Ok(());
    }
    Err(ProtocolError::precondition(format!("Non empty binding '{}' key not permitted", String::from_utf8_lossy(key))))
}

pub fn choose(bindings: &BindingSet, accepts: impl Fn(BindingId) -> bool) -> Option<BindingId> {
    let accepting = || bindings.iter().filter(|id| accepts(*id));
    crate::sys::random::index(accepting().count()).and_then(|place| accepting().nth(place))
}
