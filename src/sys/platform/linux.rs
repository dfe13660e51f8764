//! Linux.

use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FallocateFlags, StatxAttributes, StatxFlags, fallocate, statvfs, statx};
use tokio::net::UnixListener;

use crate::sys::fs::DiskSpace;
use crate::sys::process::user_id;

pub const USUAL_PAGE_SIZE: usize = 4096;
pub const DISCARDS_IGNORED_SIGNALS: bool = false;
pub const HAS_FEW_DESCRIPTORS: bool = false;

/// The kernel keeps the hard limit within its own.
pub fn most_descriptors() -> Option<u64> {
    None
}

/// `sysinfo` reports only the sum of this and the pages of files.
pub fn resident_memory() -> u64 {
    let statm = fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = |field| statm.split(' ').nth(field).and_then(|pages: &str| pages.parse::<u64>().ok()).unwrap_or(0);
    pages(1).saturating_sub(pages(2)) * rustix::param::page_size() as u64
}

pub fn mapped_address(path: &Path) -> Option<usize> {
    let suffix = format!(" {}", path.canonicalize().ok()?.to_str()?);
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let line = maps.lines().find(|line| line.contains(" r--s ") && line.ends_with(&suffix))?;
    usize::from_str_radix(line.split_once('-')?.0, 16).ok()
}

/// The read-only mappings of the program's file in which no page has been changed, as the loader does with some.
#[cfg(feature = "program")]
pub fn program_pages() -> Vec<std::ops::Range<usize>> {
    let Some(program) = std::env::current_exe().ok().and_then(|path| Some(format!(" {}", path.to_str()?))) else {
        return Vec::new();
    };
    let maps = fs::read_to_string("/proc/self/smaps").unwrap_or_default();
    let mut lines = maps.lines();
    let mut found = Vec::new();
    while let Some(line) = lines.find(|line| line.ends_with(&program)) {
        let mut fields = line.split([' ', '-']).map(|field| usize::from_str_radix(field, 16));
        let is_read_only = matches!(line.split(' ').nth(1), Some("r--p" | "r-xp"));
        let mut is_zero =
            |name| lines.find_map(|line| line.strip_prefix(name)).is_some_and(|size| size.trim() == "0 kB");
        if let (Some(Ok(start)), Some(Ok(end))) = (fields.next(), fields.next())
            && is_read_only
            && is_zero("Anonymous:")
            && is_zero("Swap:")
        {
            found.push(start..end);
        }
    }
    found
}

/// Cuts a mapping of the program into pieces, by giving every other piece a flag. Core dumps leave such pages out anyway.
#[cfg(feature = "program")]
#[allow(unsafe_code, reason = "madvise has no safe wrapper")]
pub fn cut_mapping(pages: &std::ops::Range<usize>) {
    let piece = rustix::param::page_size().max(16 << 10);
    for start in (pages.start + piece..pages.end.saturating_sub(piece)).step_by(2 * piece) {
        // SAFETY: this advice changes no contents.
        unsafe { rustix::mm::madvise(start as *mut _, piece, rustix::mm::Advice::LinuxDontDump) }.ok();
    }
}

pub const RELEASE_ADVICE: rustix::mm::Advice = rustix::mm::Advice::LinuxDontNeed;

pub fn is_mount_point(path: &Path) -> bool {
    let status = statx(CWD, path, AtFlags::empty(), StatxFlags::empty());
    status.is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

pub fn disk_space(directory: &Path) -> io::Result<DiskSpace> {
    let disk = statvfs(directory)?;
    let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
    Ok(DiskSpace { total: bytes(disk.f_blocks), free: bytes(disk.f_bavail) })
}

pub fn write_vectored_at(file: &File, parts: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
    Ok(rustix::io::pwritev(file, parts, offset)?)
}

pub fn punch_hole(file: &File, offset: u64, length: u64) -> io::Result<()> {
    Ok(fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, length)?)
}

/// A write with `O_DSYNC` has passed the drive's cache already.
pub fn flush_drive(_: &File) -> io::Result<()> {
    Ok(())
}

/// LMDB's locks are mutexes inside its lock file, and have no names.
pub fn unlink_lmdb_locks(_: &Path) {}

#[cfg(feature = "simulator")]
pub fn stay_on_this_processor() {
    let mut processors = rustix::thread::CpuSet::new();
    processors.set(rustix::thread::sched_getcpu());
    // The simulation is only slower without it.
    rustix::thread::sched_setaffinity(None, &processors).ok();
}

/// A path to a file that fits a socket address, however deep its directory lies.
pub struct SocketPath {
    path: PathBuf,
    _directory: File,
}

impl SocketPath {
    pub fn new(directory: &Path, name: &str) -> io::Result<Self> {
        let directory = File::open(directory)?;
        Ok(Self { path: format!("/proc/self/fd/{}/{name}", directory.as_raw_fd()).into(), _directory: directory })
    }

    pub fn as_path(&self) -> &Path {
        &self.path
    }
}

/// An abstract name.
pub fn user_socket_address(name: &str) -> PathBuf {
    format!("\0leveret/{}/{name}", user_id()).into()
}

/// Listens at [`user_socket_address`], and returns the file that this has made, if any.
pub fn bind_user_socket(name: &str) -> io::Result<(UnixListener, Option<PathBuf>)> {
    Ok((UnixListener::bind(user_socket_address(name))?, None))
}
