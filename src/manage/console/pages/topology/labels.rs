//! Shortens names for the drawing, so that no two become the same.

use crate::manage::console::ui::format;
use crate::sys::hash::HashMap;

/// This much of what names have in common is kept on each side of where they differ.
const CONTEXT: usize = 6;

/// How many characters all of `names` have in common at their start.
fn common_length(names: &[Vec<char>]) -> usize {
    let common = |name: &Vec<char>| name.iter().zip(&names[0]).take_while(|(one, other)| one == other).count();
    names.iter().map(common).min().unwrap_or(0)
}

/// Leaves out the middle of a part that names have in common.
fn abridged(common: &[char]) -> String {
    match common.len().checked_sub(CONTEXT).filter(|end| *end > CONTEXT + 1) {
        Some(end) => common[..CONTEXT].iter().chain(&['…']).chain(&common[end..]).collect(),
        None => common.iter().collect(),
    }
}

/// Each name in at most `limit` characters, or in more where it takes more to tell it from another.
pub fn shortened(names: &[&str], limit: usize) -> Vec<String> {
    let mut labels: Vec<_> = names.iter().map(|name| format::shorten(name, limit)).collect();
    let mut alike = HashMap::<String, Vec<usize>>::default();
    for (index, label) in labels.iter().enumerate() {
        alike.entry(label.clone()).or_default().push(index);
    }
    for indexes in alike.values().filter(|indexes| indexes.iter().any(|index| names[*index] != names[indexes[0]])) {
        let whole: Vec<Vec<char>> = indexes.iter().map(|index| names[*index].chars().collect()).collect();
        let start = common_length(&whole);
        let reversed: Vec<Vec<char>> = whole.iter().map(|name| name[start..].iter().rev().copied().collect()).collect();
        let end = common_length(&reversed);
        for (index, name) in indexes.iter().zip(&whole) {
            let own: String = name[start..name.len() - end].iter().collect();
            labels[*index] = format!("{}{own}{}", abridged(&name[..start]), abridged(&name[name.len() - end..]));
        }
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_differ_only_in_their_middle_stay_different() {
        let names = [
            "company.production.billing.events.dead-letters",
            "company.production.mailing.events.dead-letters",
            "short",
        ];
        assert_eq!(shortened(&names, 20), ["compan…ction.billing.e…etters", "compan…ction.mailing.e…etters", "short"]);
    }
}
