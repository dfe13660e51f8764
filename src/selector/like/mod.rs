//! `LIKE` patterns. The parts between `%` signs are each taken at their first fit, so matching never backtracks.

mod automaton;

use std::iter::once;

use memchr::memmem;

pub use automaton::match_all;

/// What it costs to try one byte of a part with `_` at one place, where a search for plain text costs 1.
const WILDCARD_COST: usize = 4;

#[derive(Clone, Debug)]
pub struct LikePattern {
    /// What the `%` signs separate. There is always at least one.
    parts: Vec<LikePart>,
    cost_per_byte: usize,
}

/// Runs of literal text with one `_` between each and the next. There is always at least one.
#[derive(Clone, Debug)]
struct LikePart(Vec<Vec<u8>>);

impl LikePattern {
    /// `None` if `pattern` ends in the middle of an escape.
    pub fn compile(pattern: &str, escape: Option<char>) -> Option<Self> {
        let mut parts = vec![LikePart::literal("")];
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            let runs = &mut parts.last_mut()?.0;
            match character {
                _ if Some(character) == escape => runs.last_mut()?.extend(characters.next()?.to_string().bytes()),
                '%' => parts.push(LikePart::literal("")),
                '_' => runs.push(Vec::new()),
                _ => runs.last_mut()?.extend(character.to_string().bytes()),
            }
        }
        Some(Self::new(parts))
    }

    /// The pattern of literal `parts` with `%` between them.
    pub fn joining(parts: &[&str]) -> Self {
        Self::new(parts.iter().copied().map(LikePart::literal).collect())
    }

    fn new(parts: Vec<LikePart>) -> Self {
        let with_wildcards = parts.iter().filter(|part| part.0.len() > 1);
        let cost_per_byte = match with_wildcards.map(|part| part.0.join(&b'_').len()).max() {
            Some(longest) => longest * WILDCARD_COST,
            None if parts.len() > 2 => 1,
            None => 0,
        };
        Self { parts, cost_per_byte }
    }

    /// In characters, without any escapes.
    pub fn length(&self) -> usize {
        self.parts.iter().map(|part| 1 + part.characters().count()).sum::<usize>() - 1
    }

    /// The most work that [`Self::matches`] does on `text`, beyond reading the pattern.
    pub fn cost(&self, text: &[u8]) -> usize {
        text.len().saturating_mul(self.cost_per_byte)
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        match &self.parts[..] {
            [] => text.is_empty(),
            [only] => only.strip_prefix(text).is_some_and(<[u8]>::is_empty),
            [first, middle @ .., last] => first
                .strip_prefix(text)
                .and_then(|rest| last.strip_suffix(rest))
                .and_then(|rest| middle.iter().try_fold(rest, |rest, part| part.after_first_fit(rest)))
                .is_some(),
        }
    }
}

impl LikePart {
    fn literal(text: &str) -> Self {
        Self(vec![text.into()])
    }

    /// `None` stands for `_`.
    fn characters(&self) -> impl Iterator<Item = Option<char>> {
        let runs = self.0.iter().map(|run| str::from_utf8(run).unwrap_or_default());
        runs.flat_map(|run| once(None).chain(run.chars().map(Some))).skip(1)
    }

    fn strip_prefix<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let (first, others) = self.0.split_first()?;
        others.iter().try_fold(after(text, first)?, |rest, run| after(skip_character(rest)?, run))
    }

    fn strip_suffix<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let (last, others) = self.0.split_last()?;
        others
            .iter()
            .try_rfold(before(text, last)?, |rest, run| before(&rest[..rest.iter().rposition(starts_character)?], run))
    }

    fn after_first_fit<'a>(&self, mut text: &'a [u8]) -> Option<&'a [u8]> {
        loop {
            text = &text[memmem::find(text, self.0.first()?)?..];
            match self.strip_prefix(text) {
                None => text = skip_character(text)?,
                fit => return fit,
            }
        }
    }
}

/// Empty runs are common, and on some processors `memcmp` takes 100 ns over an empty vector's dangling pointer.
fn after<'a>(text: &'a [u8], run: &[u8]) -> Option<&'a [u8]> {
    if run.is_empty() { Some(text) } else { text.strip_prefix(run) }
}

fn before<'a>(text: &'a [u8], run: &[u8]) -> Option<&'a [u8]> {
    if run.is_empty() { Some(text) } else { text.strip_suffix(run) }
}

fn starts_character(byte: &u8) -> bool {
    byte & 0b1100_0000 != 0b1000_0000
}

fn skip_character(text: &[u8]) -> Option<&[u8]> {
    let rest = text.get(1..)?;
    Some(&rest[rest.iter().position(starts_character).unwrap_or(rest.len())..])
}
