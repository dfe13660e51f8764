//! What differs between Linux and macOS. Both files have the same items, and the rest of `sys` says what they are for.
//!
//! `scripts/check-apple` compiles the macOS side on Linux.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(any(target_os = "macos", test))]
mod portable;

#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(target_os = "macos")]
pub use macos::*;

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
compile_error!("Leveret runs only on Linux and macOS");
