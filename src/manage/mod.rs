//! Management. [`admin`] has each operation and view once, and the other modules are its three faces.

pub mod admin;
pub mod console;
pub mod ctl;
pub mod http;
