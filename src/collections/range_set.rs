//! A set of sequence numbers, kept as ranges. One range costs no allocation.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::ids::Seq;

#[derive(Clone, Debug, Default)]
pub struct RangeSet {
    /// The lowest range. It is empty only when the set is.
    first: Range<Seq>,
    /// The other ranges, as a map from start to end. No two ranges touch.
    rest: BTreeMap<Seq, Seq>,
}

impl RangeSet {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first.is_empty()
    }

    #[inline]
    pub fn first(&self) -> Option<Seq> {
        (!self.is_empty()).then_some(self.first.start)
    }

    /// The lowest members, as far as they follow each other.
    #[inline]
    pub fn first_range(&self) -> &Range<Seq> {
        &self.first
    }

    /// Removes `count` members from the start of [`Self::first_range`].
    #[inline]
    pub fn remove_first(&mut self, count: u64) {
        self.first.start += count;
        if self.first.is_empty() {
            self.first = self.rest.pop_first().map_or(Seq::FIRST..Seq::FIRST, |(start, end)| start..end);
        }
    }

    /// The lowest member that is at least `from`.
    #[inline]
    pub fn first_from(&self, from: Seq) -> Option<Seq> {
        if from < self.first.end && !self.is_empty() {
            return Some(from.max(self.first.start));
        }
        match self.rest.range(..=from).next_back() {
            Some((_, &end)) if from < end => Some(from),
            _ => self.rest.range(from..).next().map(|(&start, _)| start),
        }
    }

    #[inline]
    pub fn contains(&self, number: Seq) -> bool {
        self.first_from(number) == Some(number)
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<Seq>> {
        let first = Some(self.first.clone()).filter(|first| !first.is_empty());
        first.into_iter().chain(self.rest.iter().map(|(&start, &end)| start..end))
    }

    /// Adds a range that has no member in the set.
    #[inline(always)]
    pub fn insert(&mut self, range: Range<Seq>) {
        if self.first.end == range.start && self.rest.is_empty() && !range.is_empty() {
            self.first.end = range.end;
        } else {
            self.insert_anywhere(range);
        }
    }

    fn insert_anywhere(&mut self, mut range: Range<Seq>) {
        if range.is_empty() {
            return;
        }
        if self.is_empty() {
            self.first = range;
        } else if range.end == self.first.start {
            self.first.start = range.start;
        } else if range.end < self.first.start {
            let old = std::mem::replace(&mut self.first, range);
            self.rest.insert(old.start, old.end);
        } else {
            if !self.rest.is_empty() {
                range.end = self.rest.remove(&range.end).unwrap_or(range.end);
            }
            if self.first.end == range.start {
                self.first.end = range.end;
            } else if let Some((_, end)) =
                self.rest.range_mut(..range.start).next_back().filter(|(_, end)| **end == range.start)
            {
                *end = range.end;
            } else {
                self.rest.insert(range.start, range.end);
            }
        }
    }

    /// Returns whether it was a member.
    #[inline]
    pub fn remove(&mut self, number: Seq) -> bool {
        if self.first() == Some(number) {
            self.remove_first(1);
            return true;
        }
        self.remove_range(number..number + 1) > 0
    }

    /// Returns how many members it removed.
    pub fn remove_range(&mut self, range: Range<Seq>) -> u64 {
        let mut removed = 0;
        while let Some(member) = self.first_from(range.start).filter(|member| *member < range.end) {
            let around = self.take_range_around(member);
            removed += around.end.min(range.end) - member;
            self.insert(around.start..member);
            self.insert(range.end..around.end);
        }
        removed
    }

    fn take_range_around(&mut self, member: Seq) -> Range<Seq> {
        if member < self.first.end {
            let next = self.rest.pop_first().map_or(Seq::FIRST..Seq::FIRST, |(start, end)| start..end);
            return std::mem::replace(&mut self.first, next);
        }
        let start = self.rest.range(..=member).next_back().map_or(member, |(&start, _)| start);
        start..self.rest.remove(&start).unwrap_or(start)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::{RangeSet, Seq};

    #[test]
    fn it_behaves_as_a_set() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut set = RangeSet::default();
        let mut model = BTreeSet::new();
        for _ in 0..20_000 {
            let number = Seq::new(random.u64(0..60));
            let half = Seq::new(number.get() / 2);
            match random.u8(0..8) {
                0 => {
                    let range = number..number + random.u64(0..9);
                    let expected = Seq::each_in(&range).filter(|member| model.remove(member)).count();
                    assert_eq!(set.remove_range(range), expected as u64);
                }
                1 | 2 => assert_eq!(set.remove(number), model.remove(&number)),
                _ if model.insert(number) => set.insert(number..number + 1),
                _ => {}
            }
            assert_eq!(set.first_from(half), model.range(half..).next().copied());
            assert!(set.ranges().flat_map(|range| Seq::each_in(&range)).eq(model.iter().copied()));
            assert!(set.ranges().zip(set.ranges().skip(1)).all(|(range, next)| range.end < next.start));
        }
    }
}
