//! The bound on what is in flight: a leader's uncommitted entries, or the requests that a follower has yet to answer.

use tokio::sync::watch;

/// A window is full with this many items, or with this many bytes. One item may be of any size.
pub const WINDOW_ITEMS: usize = 64;
const WINDOW_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Default)]
struct WindowUse {
    items: usize,
    bytes: usize,
}

impl WindowUse {
    fn has_room(&self) -> bool {
        self.items < WINDOW_ITEMS && self.bytes < WINDOW_BYTES
    }
}

#[derive(Default)]
pub struct SendWindow(watch::Sender<WindowUse>);

/// One item's part of a window, until it is dropped.
pub struct WindowSlot {
    used: watch::Sender<WindowUse>,
    bytes: usize,
}

impl SendWindow {
    pub fn occupy(&self, bytes: usize) -> WindowSlot {
        self.0.send_modify(|used| *used = WindowUse { items: used.items + 1, bytes: used.bytes + bytes });
        WindowSlot { used: self.0.clone(), bytes }
    }

    pub async fn until_room(&self) {
        self.0.subscribe().wait_for(WindowUse::has_room).await.ok();
    }

    pub async fn until_empty(&self) {
        self.0.subscribe().wait_for(|used| used.items == 0).await.ok();
    }
}

impl Drop for WindowSlot {
    fn drop(&mut self) {
        self.used.send_modify(|used| *used = WindowUse { items: used.items - 1, bytes: used.bytes - self.bytes });
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_window_is_filled_by_many_items_or_by_a_large_one() {
        let window = SendWindow::default();
        let has_room = || window.until_room().now_or_never().is_some();
        let mut small: Vec<_> = (0..WINDOW_ITEMS).map(|_| window.occupy(1)).collect();
        assert!(!has_room());
        small.truncate(1);
        assert!(has_room());
        let large = window.occupy(WINDOW_BYTES);
        assert!(!has_room());
        drop(large);
        assert!(has_room() && window.until_empty().now_or_never().is_none());
    }
}
