//! The process: its identity, its limits and its signals.

use std::io;

use rustix::process::{Resource, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{self, SignalKind, signal};

use super::platform;

/// Whether a signal that the process ignores is lost even to a thread that has blocked it and waits for it.
pub const DISCARDS_IGNORED_SIGNALS: bool = platform::DISCARDS_IGNORED_SIGNALS;

pub fn id() -> u32 {
    if_simulated!(_ => 1);
    std::process::id()
}

pub fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

pub fn processors() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// How many files and sockets may be open.
pub fn descriptor_limit() -> u64 {
    within_system_limit(getrlimit(Resource::Nofile).current).unwrap_or(u64::MAX)
}

/// `None` stands for no limit.
fn within_system_limit(descriptors: Option<u64>) -> Option<u64> {
    descriptors.into_iter().chain(platform::most_descriptors()).min()
}

pub fn descriptors_in_use() -> u64 {
    super::memory::of_process(sysinfo::Process::open_files).unwrap_or(0) as u64
}

/// Each connection takes a descriptor, and the usual soft limit is only 1,024 on Linux and 256 on macOS.
pub fn raise_descriptor_limit() -> io::Result<()> {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = within_system_limit(limit.maximum);
    Ok(setrlimit(Resource::Nofile, limit)?)
}

/// A program that embeds brokers keeps its own limit, except where the usual one is too low for its tests.
pub fn raise_descriptor_limit_for_embedding() {
    if platform::HAS_FEW_DESCRIPTORS
        && let Err(error) = raise_descriptor_limit()
    {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

/// The signals that tell the process to stop.
pub struct StopSignals {
    terminate: unix::Signal,
    interrupt: unix::Signal,
}

impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    pub async fn received(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

/// The signal that asks for the certificates to be read again.
pub fn reload_signal() -> io::Result<unix::Signal> {
    signal(SignalKind::hangup())
}

/// Makes a write past the limit on file size fail, as on a full disk, instead of ending the process.
pub fn survive_oversized_files() -> io::Result<()> {
    // Tokio's handler stays in place after the listener is dropped.
    signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).map(drop)
}

/// The data files are read through a map, so one that shrinks or cannot be read raises SIGBUS.
#[allow(unsafe_code, reason = "a signal that cannot be returned from needs a handler of its own")]
pub fn explain_bus_errors() {
    extern "C" fn explain(_: libc::c_int) {
        let text = "leveret: a data file was cut short or cannot be read: check the disk, then run `leveret check`\n";
        // SAFETY: both calls are allowed in a signal handler, and the text outlives them.
        unsafe {
            libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len());
            libc::_exit(1);
        }
    }
    // SAFETY: the handler has the signature that is expected, and touches no state of the program.
    unsafe { libc::signal(libc::SIGBUS, explain as *const () as libc::sighandler_t) };
}
