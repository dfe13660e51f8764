//! One sort for every list in management, since the standard library's is compiled again for each caller.

use std::cmp::Ordering;

/// A stable sort.
pub fn sort_by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    let order = sorted_indexes(items.len(), &|left, right| compare(&items[left], &items[right]));
    rearrange(order, &mut |left, right| items.swap(left, right));
}

/// The indexes up to `length`, in the order of their items. Ties keep their order.
fn sorted_indexes(length: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut indexes: Vec<_> = (0..length).collect();
    indexes.sort_by(|left, right| compare(*left, *right));
    indexes
}

/// Swaps items until each place holds the item that `order` names for it.
fn rearrange(mut order: Vec<usize>, swap: &mut dyn FnMut(usize, usize)) {
    for start in 0..order.len() {
        let mut place = start;
        while order[place] != start {
            let source = order[place];
            swap(place, source);
            order[place] = place;
            place = source;
        }
        order[place] = place;
    }
}
