//! macOS. What needs no call of its own is in [`portable`], where it is tested on Linux too.

#![allow(unsafe_code, reason = "these calls of macOS have no safe wrapper")]

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::LazyLock;

use tokio::net::UnixListener;

use super::portable;
pub use super::portable::{LinkedPath as SocketPath, is_mount_point, write_vectored_at};
use crate::sys::fs::DiskSpace;
use crate::sys::process::user_id;

pub const USUAL_PAGE_SIZE: usize = if cfg!(target_arch = "aarch64") { 16384 } else { 4096 };
pub const DISCARDS_IGNORED_SIGNALS: bool = true;
/// The usual soft limit is 256.
pub const HAS_FEW_DESCRIPTORS: bool = true;

/// The hard limit is usually infinite, and this one applies anyway. Older versions refuse a soft limit above it.
pub fn most_descriptors() -> Option<u64> {
    /// What the manual of `setrlimit` says to ask for.
    const OPEN_MAX: u64 = 10240;
    static MOST: LazyLock<u64> = LazyLock::new(|| {
        let mut most: c_int = 0;
        let mut size = size_of::<c_int>();
        let name = c"kern.maxfilesperproc";
        // SAFETY: the name ends in a zero, and `size` is the room at `most`.
        let status = unsafe { libc::sysctlbyname(name.as_ptr(), (&raw mut most).cast(), &mut size, null_mut(), 0) };
        if status == 0 && most > 0 { most as u64 } else { OPEN_MAX }
    });
    Some(*MOST)
}

/// The footprint, which Activity Monitor shows. It has the memory that was compressed, and no clean pages of files.
pub fn resident_memory() -> u64 {
    let mut usage = MaybeUninit::<libc::rusage_info_v0>::zeroed();
    // SAFETY: the call takes the address of the structure that its flavour names, despite the type that it declares.
    // That has only integers, so it is valid even if the call fails.
    let usage = unsafe {
        libc::proc_pid_rusage(libc::getpid(), libc::RUSAGE_INFO_V0, usage.as_mut_ptr().cast());
        usage.assume_init()
    };
    usage.ri_phys_footprint
}

/// Pages that are read through a map are not in the footprint, so there is nothing to release.
pub fn mapped_address(_: &Path) -> Option<usize> {
    None
}

/// Pages of files do not count as a process's memory here.
#[cfg(feature = "program")]
pub fn program_pages() -> Vec<std::ops::Range<usize>> {
    Vec::new()
}

#[cfg(feature = "program")]
pub fn cut_mapping(_: &std::ops::Range<usize>) {}

pub const RELEASE_ADVICE: rustix::mm::Advice = rustix::mm::Advice::DontNeed;

/// `statvfs` counts blocks in only 32 bits here.
pub fn disk_space(directory: &Path) -> io::Result<DiskSpace> {
    let disk = rustix::fs::statfs(directory)?;
    let bytes = |blocks: u64| blocks.saturating_mul(disk.f_bsize.into());
    Ok(DiskSpace { total: bytes(disk.f_blocks), free: bytes(disk.f_bavail) })
}

/// A hole that is not made of whole blocks is refused.
pub fn punch_hole(file: &File, offset: u64, length: u64) -> io::Result<()> {
    let blocks = portable::whole_blocks(offset..offset + length, rustix::fs::fstatfs(file)?.f_bsize.into());
    if blocks.is_empty() {
        return Ok(());
    }
    let hole = libc::fpunchhole_t {
        fp_flags: 0,
        reserved: 0,
        fp_offset: blocks.start as i64,
        fp_length: (blocks.end - blocks.start) as i64,
    };
    // SAFETY: the file is open, and the command reads one such structure.
    let status = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_PUNCHHOLE, &raw const hole) };
    if status == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// A write with `O_DSYNC` may still be in the drive's cache. The standard library syncs with `F_FULLFSYNC`, which
/// empties that cache for all files.
pub fn flush_drive(file: &File) -> io::Result<()> {
    file.sync_data()
}

/// LMDB's locks are named semaphores. Those that a killed process leaves would count against a limit of the whole
/// system until it restarts.
pub fn unlink_lmdb_locks(lock_file: &Path) {
    let Ok(file) = lock_file.metadata() else { return };
    // A device's number has 32 bits, which `dev` has extended by their sign.
    for name in portable::lmdb_semaphore_names((file.dev() as u32).into(), file.ino()) {
        // SAFETY: the name ends in a zero. A semaphore that is open stays usable.
        unsafe { libc::sem_unlink(name.as_ptr()) };
    }
}

/// macOS cannot bind a thread to a processor. The simulation is only slower for it.
#[cfg(feature = "simulator")]
pub fn stay_on_this_processor() {}

/// A file, since there are no abstract names.
pub fn user_socket_address(name: &str) -> PathBuf {
    format!("{}/leveret-{}/{name}.sock", portable::SHORT_TEMPORARY_DIRECTORY, user_id()).into()
}

/// Listens at [`user_socket_address`], and returns the file that this has made, if any.
pub fn bind_user_socket(name: &str) -> io::Result<(UnixListener, Option<PathBuf>)> {
    let path = user_socket_address(name);
    Ok((portable::bind_in_private_directory(&path)?, Some(path)))
}
