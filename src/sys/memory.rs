//! How much memory there is, and how much the process uses.

use std::path::Path;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use rustix::process::{Resource, getrlimit};
use sysinfo::{MemoryRefreshKind, Process, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

use super::platform;

/// The size of a page on most machines that this build runs on.
pub const USUAL_PAGE_SIZE: usize = platform::USUAL_PAGE_SIZE;

/// Reads a figure of this process.
pub(super) fn of_process<T>(read: impl FnOnce(&Process) -> Option<T>) -> Option<T> {
    let pid = sysinfo::get_current_pid().ok()?;
    let mut system = System::new().ok()?;
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
    read(system.process(pid)?)
}

/// The memory that the process may use: the machine's, or its control group's limit if that is lower.
pub fn total() -> u64 {
    /// Reading it takes as long as the rest of a test broker's start, and it seldom changes.
    const KEPT_FOR: Duration = Duration::from_secs(5);
    static LAST: Mutex<Option<(Instant, u64)>> = Mutex::new(None);
    if_simulated!(host => host.total_memory());
    let mut last = LAST.lock();
    last.take_if(|(read_at, _)| read_at.elapsed() > KEPT_FOR);
    last.get_or_insert_with(|| (Instant::now(), read_total())).1
}

fn read_total() -> u64 {
    let wanted = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let machine = System::new_with_specifics(wanted).ok().map(|system| system.total_memory());
    let group = of_process(|process| Some(process.cgroup_limits()?.total_memory));
    // A figure of 0 means that it could not be read, and must not raise the memory alarm.
    machine.into_iter().chain(group).filter(|bytes| *bytes > 0).min().unwrap_or(u64::MAX)
}

/// The process's resident memory, apart from pages of files, which the system can take back.
pub fn resident() -> u64 {
    if_simulated!(host => host.resident_memory());
    platform::resident_memory()
}

/// The limit on the process's addresses, as set by `ulimit -v`.
pub fn address_limit() -> Option<usize> {
    // The maps of crashed hosts stay in the process, so each has to be small.
    if_simulated!(_ => Some(4 << 30));
    getrlimit(Resource::As).current.and_then(|limit| usize::try_from(limit).ok())
}

pub fn addresses_in_use() -> usize {
    if_simulated!(_ => 0);
    of_process(|process| usize::try_from(process.virtual_memory()).ok()).unwrap_or(0)
}

/// Where the file at `path` is mapped for shared reading, on systems that count its pages as the process's memory.
pub fn mapped_address(path: &Path) -> Option<usize> {
    if_simulated!(_ => None);
    platform::mapped_address(path)
}

/// Stops the program's code and constants from counting as its memory until they are used again. Most of what a start
/// has touched never is.
///
/// A recent Linux maps up to 2 MiB of a file around each page that is used, which would soon be the whole program
/// again. It does not go past the end of a mapping, so the mappings are cut into small ones.
#[cfg(feature = "program")]
#[allow(unsafe_code, reason = "madvise has no safe wrapper")]
pub fn release_program_pages() {
    for pages in platform::program_pages() {
        platform::cut_mapping(&pages);
        // SAFETY: they cannot be written to, and are still the file's own, so they come back unchanged.
        unsafe { release_mapped(pages.start, pages.len()) }.ok();
    }
}

/// Stops a stretch of a mapped file from counting as the process's memory. It stays in the page cache.
///
/// # Safety
///
/// The stretch must lie in a read-only mapping of a file, and have no private copy of any page.
#[allow(unsafe_code, reason = "madvise has no safe wrapper")]
pub unsafe fn release_mapped(address: usize, length: usize) -> std::io::Result<()> {
    // SAFETY: the caller promises that no contents are lost.
    Ok(unsafe { rustix::mm::madvise(address as *mut _, length, platform::RELEASE_ADVICE) }?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn memory_that_is_written_to_counts_as_resident() {
        let block = std::hint::black_box(vec![1_u8; 32 << 20]);
        assert!((block.len() as u64..super::total()).contains(&super::resident()));
    }
}
