//! The deterministic simulator.

use std::ffi::{c_uint, c_void};

#[global_allocator]
static ALLOCATOR: leveret::Allocator = leveret::Allocator;

fn main() -> std::process::ExitCode {
    leveret::simulator_main()
}

/// Stands in for the C library's function where the standard library seeds its hash maps.
///
/// Tokio takes its own seeds from there, and they decide the order of `select!` and of waking tasks. It has no
/// stable way to set them, and a run could not be repeated with other ones.
///
/// # Safety
///
/// `buffer` must be valid for writing `length` bytes, as for the function that this replaces.
#[allow(unsafe_code, reason = "Tokio's seeds cannot be set in any other way")]
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut c_void, length: usize, _flags: c_uint) -> isize {
    // SAFETY: the caller promises this much room.
    unsafe { buffer.write_bytes(0x5a, length) };
    length as isize
}
