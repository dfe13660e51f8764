//! Giving freed memory back to the system.
//!
//! mimalloc returns a thread's memory only while that thread allocates, so after a burst an idle
//! broker would keep all of it. Where a program uses another allocator, this does nothing, and without the
//! Cargo feature `program` mimalloc is not even built.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use tokio::runtime::Handle;

const TICK: Duration = Duration::from_millis(250);
/// A tick in which the runtime worked less than this is quiet.
const QUIET: Duration = Duration::from_millis(10);
/// The store lets go of its buffers only some time after the last message, so one trim is not enough.
const TRIMS: u32 = 4;

/// mimalloc's `mi_option_purge_delay`, for which the crate has no name.
#[cfg(feature = "program")]
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

static IS_WANTED: AtomicBool = AtomicBool::new(false);

/// Has a busy broker give back what it has not used again within a moment. mimalloc would wait a second, in which a
/// steady load goes through twice the memory that it needs. With 10 ms, the page faults cost a fifth of the speed.
#[cfg(feature = "program")]
#[allow(unsafe_code, reason = "mimalloc's options have no safe wrapper")]
pub fn shorten_purge_delay() {
    const MILLIS: std::ffi::c_long = 100;
    // SAFETY: it only stores a number, and no other thread has been started.
    unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY, MILLIS) };
}

/// Returns what this thread has freed, and has the runtime's threads do so soon. Memory that one thread frees
/// stays with the thread that allocated it until then.
pub fn trim_now() {
    IS_WANTED.store(true, Relaxed);
    trim();
}

/// Returns what this thread has freed.
#[allow(unsafe_code, reason = "mimalloc's collector has no safe wrapper")]
pub fn trim() {
    // SAFETY: it takes no pointer, and any thread may call it at any time.
    #[cfg(feature = "program")]
    unsafe {
        libmimalloc_sys::mi_collect(true)
    };
}

/// Has the runtime's threads trim whenever it falls quiet. This never returns.
///
/// Each first calls `drop_buffers`, since a buffer that a thread keeps pins the freed ones that share its page.
pub fn trim_when_quiet(runtime: &Handle, drop_buffers: fn()) {
    let metrics = runtime.metrics();
    let workers = 0..metrics.num_workers();
    let busy_time = || workers.clone().map(|worker| metrics.worker_total_busy_duration(worker)).sum::<Duration>();
    let mut trims_due: u32 = 0;
    loop {
        let before = busy_time();
        thread::sleep(TICK);
        let is_busy = busy_time() - before > QUIET;
        if is_busy {
            trims_due = TRIMS;
        }
        if IS_WANTED.swap(false, Relaxed) || !is_busy && trims_due > 0 {
            trims_due = trims_due.saturating_sub(1);
            for _ in workers.clone() {
                runtime.spawn(async move {
                    drop_buffers();
                    trim();
                    // Keeps this thread from taking the next of these tasks too.
                    thread::sleep(Duration::from_micros(200));
                });
            }
        }
    }
}

#[cfg(feature = "program")]
#[test]
#[allow(unsafe_code, reason = "mimalloc's options have no safe wrapper")]
fn the_number_of_the_purge_delay_is_that_of_the_option_whose_default_is_a_second() {
    // SAFETY: it only reads a number.
    assert_eq!(unsafe { libmimalloc_sys::mi_option_get(PURGE_DELAY) }, 1000);
}
