//! Matches many patterns in one pass over a text, by the shift-and algorithm.
//!
//! Each pattern has a state for its start and one for each character or `_`, and each state is a bit. All the patterns
//! of a selector fit in 64 words, which bounds the work for a character of text however they are written.

use super::{LikePattern, starts_character};
use crate::sys::hash::HashMap;

/// A set of states, a bit for each. It has at least one word.
type States = Vec<u64>;

/// For each of `patterns`, what [`LikePattern::matches`] says of `text`.
pub fn match_all(patterns: &[&LikePattern], text: &[u8]) -> Vec<bool> {
    let automaton = Automaton::new(patterns);
    let mut active = automaton.starts.clone();
    let mut next = automaton.starts.clone();
    let mut step = |entered: &States, kept: &States| {
        advance(&active, entered, kept, &mut next);
        std::mem::swap(&mut active, &mut next);
    };
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars() {
            step(automaton.entered_by.get(&character).unwrap_or(&automaton.entered_by_any), &automaton.kept_by_any);
        }
        for byte in chunk.invalid() {
            if starts_character(byte) {
                step(&automaton.entered_by_any, &automaton.kept_by_any);
            } else {
                step(&automaton.entered_by_stray, &automaton.kept_by_stray);
            }
        }
    }
    automaton.ends.iter().map(|end| active[end / 64] >> (end % 64) & 1 == 1).collect()
}

/// A state becomes active if it is in `entered` and the one before it was active. It stays so if it is in `kept`.
fn advance(active: &[u64], entered: &[u64], kept: &[u64], next: &mut [u64]) {
    // Equal lengths, and no carry from one word to the next, let the compiler use vector instructions.
    let active = &active[..next.len()];
    let entered = &entered[..next.len()];
    let kept = &kept[..next.len()];
    let word = |at: usize, below: u64| ((active[at] << 1 | below >> 63) & entered[at]) | (active[at] & kept[at]);
    next[0] = word(0, 0);
    for at in 1..next.len() {
        next[at] = word(at, active[at - 1]);
    }
}

/// A stray is a continuation byte in text that is not UTF-8. It belongs to the `_` before it if there is one.
/// Otherwise a `_` takes it as a character, except in a pattern's suffix, which is read backwards.
struct Automaton {
    starts: States,
    /// The last state of each pattern.
    ends: Vec<usize>,
    /// For each character that a pattern has, its states and those of `_`.
    entered_by: HashMap<char, States>,
    /// The states of `_`.
    entered_by_any: States,
    /// The states that `%` follows.
    kept_by_any: States,
    entered_by_stray: States,
    kept_by_stray: States,
}

impl Automaton {
    fn new(patterns: &[&LikePattern]) -> Self {
        let mut starts = Vec::new();
        let mut ends = Vec::new();
        let mut literals = Vec::new();
        let mut wildcards = Vec::new();
        let mut before_percent = Vec::new();
        let mut taking_stray = Vec::new();
        let mut state = 0;
        for pattern in patterns {
            starts.push(state);
            for (index, part) in pattern.parts.iter().enumerate() {
                let is_suffix = index > 0 && index + 1 == pattern.parts.len();
                if index > 0 {
                    before_percent.push(state);
                }
                for character in part.characters() {
                    state += 1;
                    if let Some(character) = character {
                        literals.push((character, state));
                        continue;
                    }
                    if !is_suffix && wildcards.last() != Some(&(state - 1)) {
                        taking_stray.push(state);
                    }
                    wildcards.push(state);
                }
            }
            ends.push(state);
            state += 1;
        }

        let set_of = |members: &[usize]| {
            let mut set = vec![0; state / 64 + 1];
            for &member in members {
                insert(&mut set, member);
            }
            set
        };
        let entered_by_any = set_of(&wildcards);
        let mut entered_by = HashMap::default();
        for (character, state) in literals {
            insert(entered_by.entry(character).or_insert_with(|| entered_by_any.clone()), state);
        }
        Self {
            starts: set_of(&starts),
            ends,
            entered_by,
            entered_by_any,
            kept_by_any: set_of(&before_percent),
            entered_by_stray: set_of(&taking_stray),
            kept_by_stray: set_of(&[before_percent, wildcards].concat()),
        }
    }
}

fn insert(set: &mut States, state: usize) {
    set[state / 64] |= 1 << (state % 64);
}
