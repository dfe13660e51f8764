//! Management. [`admin`] has each operation and view once, and the other modules are its three faces.

pub mod admin;
#[cfg(feature = "console")]
pub mod console;
#[cfg(feature = "ctl")]
pub mod ctl;
pub mod http;
