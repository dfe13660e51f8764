//! The broker.

use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// mimalloc gives freed memory back to the system only while it is being called, so after a burst
/// an idle broker would keep all of it.
#[allow(unsafe_code, reason = "mimalloc's collector has no safe wrapper")]
fn return_freed_memory() {
    loop {
        std::thread::sleep(Duration::from_millis(500));
        // SAFETY: it takes no pointer, and any thread may call it at any time.
        unsafe { libmimalloc_sys::mi_collect(true) };
    }
}

fn main() -> std::process::ExitCode {
    std::thread::spawn(return_freed_memory);
    leveret::leveret_main()
}
