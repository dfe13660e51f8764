//! Random numbers. In a simulation they all follow from its seed.

/// A number that is quick to make, and not secret.
#[inline]
pub fn number() -> u64 {
    if_simulated!(host => host.random());
    fastrand::u64(..)
}

/// Bytes that nobody can guess.
pub fn secret<const N: usize>() -> [u8; N] {
    if_simulated!(host => std::array::from_fn(|_| host.random() as u8));
    let mut bytes = [0; N];
    // The standard library's hash maps panic in the same case, so the process could not have got this far.
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}
