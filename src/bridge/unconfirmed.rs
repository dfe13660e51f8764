//! The publishes of one channel that wait for their confirms, which may come in any order.

use std::collections::VecDeque;

use super::client::PeerConfirm;

pub struct Unconfirmed<T> {
    /// Each with its answer, once that has come.
    entries: VecDeque<(T, Option<bool>)>,
    /// How many publishes came before the first entry.
    passed: u64,
}

impl<T> Default for Unconfirmed<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), passed: 0 }
    }
}

impl<T> Unconfirmed<T> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn push(&mut self, publish: T) {
        self.entries.push_back((publish, None));
    }

    pub fn note(&mut self, PeerConfirm { last, multiple, is_accepted }: PeerConfirm) {
        let end = if multiple && last == 0 { u64::MAX } else { last.saturating_sub(self.passed) };
        let start = if multiple { 0 } else { end.saturating_sub(1) };
        let within = |index: u64| index.min(self.entries.len() as u64) as usize;
        for (_, answer) in self.entries.range_mut(within(start)..within(end)) {
            answer.get_or_insert(is_accepted);
        }
    }

    /// The oldest publish and whether it was accepted, if it has been answered.
    pub fn take_answered(&mut self) -> Option<(T, bool)> {
        let (publish, answer) = self.entries.pop_front_if(|(_, answer)| answer.is_some())?;
        self.passed += 1;
        Some((publish, answer == Some(true)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn publishes_are_answered_in_order_whatever_order_their_confirms_have() {
        let mut all = Unconfirmed::default();
        "abcde".chars().for_each(|publish| all.push(publish));
        let mut note = |last, multiple, is_accepted| {
            all.note(PeerConfirm { last, multiple, is_accepted });
            std::iter::from_fn(|| all.take_answered()).collect::<Vec<_>>()
        };
        assert_eq!(note(2, false, false), []);
        assert_eq!(note(9, false, true), [], "a number that was never given out answers nothing");
        assert_eq!(note(3, true, true), [('a', true), ('b', false), ('c', true)]);
        assert_eq!(note(1, false, false), []);
        assert_eq!(note(0, true, true), [('d', true), ('e', true)]);
    }
}
