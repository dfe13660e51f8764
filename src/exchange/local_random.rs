//! `x-local-random`: a message goes to one binding, picked at random. Every queue is local to the broker.

use super::RouterError;
use super::binding::{BindingId, BindingSet};

pub fn check_key(key: &[u8]) -> Result<(), RouterError> {
    if key.is_empty() {
        return Ok(());
    }
    Err(RouterError::KeyNotEmpty(key.into()))
}

/// The binding that the number `random` picks, among those that accept the message.
pub fn choose(bindings: &BindingSet, random: u64, accepts: impl Fn(BindingId) -> bool) -> Option<BindingId> {
    let accepting = || bindings.iter().filter(|id| accepts(*id));
    let position = random.checked_rem(accepting().count() as u64)?;
    accepting().nth(position as usize)
}

#[test]
fn the_number_picks_among_the_bindings_that_accept_the_message() {
    let mut bindings = BindingSet::default();
    for id in 0..3 {
        bindings.insert(id);
    }
    assert_eq!([0, 1, 2].map(|random| choose(&bindings, random, |id| id != 1)), [Some(0), Some(2), Some(0)]);
    assert_eq!(choose(&bindings, 7, |_| false), None);
}
