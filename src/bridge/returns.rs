//! A link that fails gives its deliveries back, and each time counts against the source queue's delivery limit. If the
//! same ones go back twice, one of them may be the cause. They are then taken one at a time, so that only it is counted.

#[derive(Default)]
pub struct ReturnedDeliveries {
    /// At most this many have gone back, and have not been moved since.
    count: u64,
    is_repeated: bool,
}

impl ReturnedDeliveries {
    pub fn note_return(&mut self, most: u64) {
        *self = Self { count: most, is_repeated: self.count > 0 };
    }

    /// Those that have gone back come first, so a first delivery shows that they are all through.
    pub fn note_moved(&mut self, count: u64, has_first_delivery: bool) {
        self.count = if has_first_delivery { 0 } else { self.count.saturating_sub(count) };
    }

    pub fn must_go_singly(&self) -> bool {
        self.is_repeated && self.count > 0
    }
}
