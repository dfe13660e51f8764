//! `LIKE` patterns. The parts between `%` signs are each taken at their first fit, so matching never backtracks.

use memchr::memmem;

#[derive(Clone, Debug)]
pub struct Pattern {
    /// What the `%` signs separate. There is always at least one.
    parts: Vec<Part>,
}

/// Runs of literal text with one `_` between each and the next. There is always at least one.
#[derive(Clone, Debug)]
struct Part(Vec<Vec<u8>>);

impl Pattern {
    /// `None` if `pattern` ends in the middle of an escape.
    pub fn compile(pattern: &str, escape: Option<char>) -> Option<Self> {
        let (mut parts, mut characters) = (vec![Part::literal("")], pattern.chars());
        while let Some(character) = characters.next() {
            let runs = &mut parts.last_mut()?.0;
            let mut push = |literal: char| runs.last_mut().map(|run| run.extend(literal.to_string().bytes()));
            match character {
                _ if Some(character) == escape => push(characters.next()?)?,
                '%' => parts.push(Part::literal("")),
                '_' => runs.push(Vec::new()),
                _ => push(character)?,
            }
        }
        Some(Self { parts })
    }

    /// The pattern of literal `parts` with `%` between them.
    pub fn joining(parts: &[&str]) -> Self {
        Self { parts: parts.iter().copied().map(Part::literal).collect() }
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

impl Part {
    fn literal(text: &str) -> Self {
        Self(vec![text.into()])
    }

    fn strip_prefix<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let (first, others) = self.0.split_first()?;
        others.iter().try_fold(text.strip_prefix(&first[..])?, |rest, run| skip_character(rest)?.strip_prefix(&run[..]))
    }

    fn strip_suffix<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let (last, others) = self.0.split_last()?;
        others.iter().try_rfold(text.strip_suffix(&last[..])?, |rest, run| {
            rest[..rest.iter().rposition(starts_character)?].strip_suffix(&run[..])
        })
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

fn starts_character(byte: &u8) -> bool {
    byte & 0b1100_0000 != 0b1000_0000
}

fn skip_character(text: &[u8]) -> Option<&[u8]> {
    let rest = text.get(1..)?;
    Some(&rest[rest.iter().position(starts_character).unwrap_or(rest.len())..])
}
