//! Lays a directed graph out from left to right.
//!
//! Nodes take the even columns. An edge takes a slot in every column that it crosses, so it never runs
//! through a node, and the odd columns have room for labels.

use crate::manage::admin::sort::sort_by;

const NODE_HEIGHT: f64 = 72.0;
const EDGE_HEIGHT: f64 = 26.0;
const SWEEPS: usize = 3;
/// The indexes of a slot's two lists of neighbours.
const LEFT: usize = 0;
const RIGHT: usize = 1;

pub struct LayoutSlot {
    pub column: usize,
    /// Of its middle.
    pub y: f64,
    height: f64,
    /// The slots that it is joined to, on its left and on its right.
    neighbours: [Vec<usize>; 2],
    /// For a slot that has a label, the node that it stays level with.
    owner: Option<usize>,
}

pub struct Layout {
    /// The first are the nodes, in their order.
    pub slots: Vec<LayoutSlot>,
    /// For each edge, its slots from left to right, ends included. A loop has only one.
    pub paths: Vec<Vec<usize>>,
    /// For each edge, the slot of its label. A loop has none.
    pub labels: Vec<Option<usize>>,
    pub height: f64,
}

/// The nodes in an order that every edge follows, but for those that close a cycle.
fn topological_order(count: usize, edges: &[(usize, usize)]) -> Vec<usize> {
    fn visit(node: usize, edges: &[(usize, usize)], seen: &mut [bool], finished: &mut Vec<usize>) {
        if !std::mem::replace(&mut seen[node], true) {
            for (_, to) in edges.iter().rev().filter(|(from, _)| *from == node) {
                visit(*to, edges, seen, finished);
            }
            finished.push(node);
        }
    }
    let mut seen = vec![false; count];
    let mut finished = Vec::new();
    let sources = (0..count).rev().filter(|node| edges.iter().all(|(_, to)| to != node));
    for node in sources.chain(0..count) {
        visit(node, edges, &mut seen, &mut finished);
    }
    finished.reverse();
    finished
}

impl Layout {
    /// `owners` has, for each edge, the end that its label is put next to.
    pub fn new(count: usize, edges: &[(usize, usize)], owners: &[usize]) -> Self {
        let slot = |height| LayoutSlot { column: 0, y: 0.0, height, neighbours: Default::default(), owner: None };
        let mut slots: Vec<_> = (0..count).map(|_| slot(NODE_HEIGHT)).collect();
        let mut placed = vec![false; count];
        let order = topological_order(count, edges);
        for &node in &order {
            let ends = edges.iter().flat_map(|&(from, to)| [(from, to), (to, from)]);
            let earlier = ends.filter(|&(other, end)| end == node && placed[other]);
            slots[node].column = earlier.map(|(other, _)| slots[other].column + 2).max().unwrap_or(0);
            placed[node] = true;
        }
        let mut paths = Vec::new();
        let mut labels = Vec::new();
        let mut label_counts = vec![[0_u32; 2]; count];
        for (&(from, to), &owner) in edges.iter().zip(owners) {
            let (left, right) = if slots[from].column <= slots[to].column { (from, to) } else { (to, from) };
            let mut path = vec![left];
            for column in slots[left].column + 1..slots[right].column {
                path.push(slots.len());
                slots.push(LayoutSlot { column, ..slot(EDGE_HEIGHT) });
            }
            if right != left {
                path.push(right);
            }
            for pair in path.windows(2) {
                slots[pair[0]].neighbours[RIGHT].push(pair[1]);
                slots[pair[1]].neighbours[LEFT].push(pair[0]);
            }
            let side = if owner == left { RIGHT } else { LEFT };
            let label = (path.len() > 2).then(|| if side == RIGHT { path[1] } else { path[path.len() - 2] });
            if let Some(label) = label {
                slots[label].owner = Some(owner);
                // A node takes the room of its labels, so that they do not push those of the next away from it.
                label_counts[owner][side] += 1;
                slots[owner].height = slots[owner].height.max(f64::from(label_counts[owner][side]) * EDGE_HEIGHT);
            }
            labels.push(label);
            paths.push(path);
        }
        let mut layout = Self { slots, paths, labels, height: 0.0 };
        layout.arrange(&order);
        layout
    }

    /// Sweeps right and left, moving each slot level with its neighbours in the column just done.
    fn arrange(&mut self, order: &[usize]) {
        let mut columns = vec![Vec::new(); self.slots.iter().map(|slot| slot.column + 1).max().unwrap_or(0)];
        for (rank, index) in order.iter().copied().chain(order.len()..self.slots.len()).enumerate() {
            self.slots[index].y = rank as f64 * NODE_HEIGHT;
            columns[self.slots[index].column].push(index);
        }
        for _ in 0..SWEEPS {
            for column in &mut columns {
                self.align(column, LEFT);
            }
            for column in columns.iter_mut().rev() {
                self.align(column, RIGHT);
            }
        }
        for column in columns.iter_mut().skip(1) {
            self.align(column, LEFT);
        }
        for column in columns.iter_mut().skip(1).step_by(2) {
            for &index in &*column {
                self.slots[index].y = self.slots[self.slots[index].owner.unwrap_or(index)].y;
            }
            self.separate(column);
        }
        self.close_gaps();
    }

    /// Moves the slots of a column as near to their neighbours on one side as they can go without overlapping.
    fn align(&mut self, column: &mut [usize], side: usize) {
        for &index in &*column {
            let neighbours = &self.slots[index].neighbours[side];
            if !neighbours.is_empty() {
                self.slots[index].y =
                    neighbours.iter().map(|other| self.slots[*other].y).sum::<f64>() / neighbours.len() as f64;
            }
        }
        self.separate(column);
    }

    /// Moves the slots of a column apart, as little as it takes.
    fn separate(&mut self, column: &mut [usize]) {
        sort_by(column, |one, other| self.slots[*one].y.total_cmp(&self.slots[*other].y));
        // Slots that would overlap form a block, which is centred on where its members want to be.
        let mut blocks = Vec::<(f64, usize)>::new();
        let mut above = 0.0;
        let mut offsets = Vec::new();
        for slot in column.iter().map(|index| &self.slots[*index]) {
            offsets.push(above + slot.height / 2.0);
            let mut shift = slot.y - above - slot.height / 2.0;
            let mut size = 1;
            while let Some((earlier, more)) = blocks.pop_if(|(earlier, _)| *earlier > shift) {
                shift = (shift * size as f64 + earlier * more as f64) / (size + more) as f64;
                size += more;
            }
            blocks.push((shift, size));
            above += slot.height;
        }
        let shifts = blocks.into_iter().flat_map(|(shift, size)| std::iter::repeat_n(shift, size));
        for ((index, offset), shift) in column.iter().zip(offsets).zip(shifts) {
            self.slots[*index].y = offset + shift;
        }
    }

    /// Takes out the bands in which no column has anything.
    fn close_gaps(&mut self) {
        let top = |slot: &LayoutSlot| slot.y - slot.height / 2.0;
        let mut slots: Vec<_> = self.slots.iter_mut().collect();
        sort_by(&mut slots, |one, other| top(one).total_cmp(&top(other)));
        let mut lift = slots.first().map_or(0.0, |first| top(first));
        for slot in slots {
            lift = lift.max(top(slot) - self.height);
            slot.y -= lift;
            self.height = self.height.max(slot.y + slot.height / 2.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_overlaps_and_every_edge_crosses_one_column_at_a_time() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let count = random.usize(1..20);
            let edges: Vec<_> =
                (0..random.usize(..40)).map(|_| (random.usize(..count), random.usize(..count))).collect();
            let owners: Vec<_> = edges.iter().map(|(_, to)| *to).collect();
            let Layout { slots, paths, height, .. } = Layout::new(count, &edges, &owners);
            for (index, slot) in slots.iter().enumerate() {
                let is_clear =
                    |other: &LayoutSlot| (slot.y - other.y).abs() > (slot.height + other.height) / 2.0 - 0.01;
                assert!(slots[..index].iter().filter(|other| other.column == slot.column).all(is_clear), "seed {seed}");
                assert!((0.0..height).contains(&slot.y), "seed {seed}");
            }
            let is_step = |pair: &[usize]| slots[pair[0]].column + 1 == slots[pair[1]].column;
            assert!(paths.iter().all(|path| path.windows(2).all(is_step)), "seed {seed}");
        }
    }
}
