//! `x-local-random`: a message goes to one binding, picked at random. Every queue is local to the broker.

use super::RouterError;
use super::binding::{BindingId, BindingSet};

pub fn check_key(key: &[u8]) -> Result<(), RouterError> {
    if key.is_empty() {
        return Ok(());
    }
    Err(RouterError::KeyNotEmpty(key.into()))
}

pub fn choose(bindings: &BindingSet, accepts: impl Fn(BindingId) -> bool) -> Option<BindingId> {
    let accepting = || bindings.iter().filter(|id| accepts(*id));
    crate::sys::random::index(accepting().count()).and_then(|place| accepting().nth(place))
}
