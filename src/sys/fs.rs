//! Files and directories. What is created here can be read only by its owner.
//!
//! A simulated disk keeps real files, and stands in for writing, syncing and the amount of space.

use std::fs::{DirBuilder, TryLockError};
use std::io::{self, ErrorKind, IoSlice, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};
use tempfile::NamedTempFile;

pub use std::fs::{File, read, read_dir, read_to_string, remove_file, rename};
pub use tempfile::TempDir;

use super::platform;

pub fn create_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Creates a file, or empties the one that is there.
pub fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

/// As [`create`], for a file that is to have the same owner as `original`.
pub fn create_for_owner_of(path: &Path, original: &Path) -> io::Result<File> {
    let original = original.metadata()?;
    let file = create(path)?;
    std::os::unix::fs::fchown(&file, Some(original.uid()), Some(original.gid()))?;
    Ok(file)
}

/// Creates a file that takes `size` bytes of the disk.
pub fn allocate(path: &Path, size: u64) -> io::Result<()> {
    if_simulated!(_ => create(path)?.set_len(size));
    Ok(fallocate(create(path)?, FallocateFlags::empty(), 0, size)?)
}

/// A pipe, for a library that writes only to files.
pub fn pipe() -> io::Result<(io::PipeReader, File)> {
    io::pipe().map(|(reader, writer)| (reader, OwnedFd::from(writer).into()))
}

pub fn exists(path: &Path) -> io::Result<bool> {
    path.try_exists()
}

/// The size of a file, or 0 if there is none.
pub fn size(path: &Path) -> u64 {
    path.metadata().map_or(0, |file| file.len())
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub fn read_if_present(path: &Path) -> io::Result<Option<Vec<u8>>> {
    unless_missing(read(path))
}

/// The files of a folder that people keep settings in, in order of name. Hidden files, notes and the copies that
/// editors and package managers leave are not among them.
pub fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    const OTHER_ENDINGS: [&str; 10] =
        ["~", ".bak", ".old", ".orig", ".swp", ".dpkg-old", ".dpkg-dist", ".disabled", ".md", ".txt"];
    let mut files = Vec::new();
    for entry in read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        if path.is_file() && !name.starts_with('.') && !OTHER_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

/// Differs once a file has been written or replaced.
#[derive(PartialEq, Eq)]
pub struct FileVersion(u64, u64, i64, i64);

pub fn version(path: &Path) -> io::Result<FileVersion> {
    path.metadata().map(|file| FileVersion(file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

pub fn is_mount_point(path: &Path) -> bool {
    platform::is_mount_point(path)
}

pub fn remove_if_present(path: &Path) -> io::Result<()> {
    unless_missing(remove_file(path)).map(drop)
}

/// Syncs a file's contents, or the names in a directory.
pub fn sync(path: &Path) -> io::Result<()> {
    if_simulated!(host => host.disk().sync(path));
    File::open(path)?.sync_all()
}

/// Gives the file `name` new contents. After a crash it has either those or the old ones.
pub fn replace(directory: &Path, name: &str, contents: &[u8]) -> io::Result<()> {
    admit_write(|| contents.len() as u64)?;
    let mut file = NamedTempFile::new_in(directory)?;
    file.write_all(contents)?;
    sync(file.path())?;
    file.persist(directory.join(name))?;
    sync(directory)
}

/// Adds to the file `name`, which need not exist yet, and syncs it.
pub fn append(directory: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let path = directory.join(name);
    File::options().create(true).append(true).mode(0o600).open(&path)?.write_all(bytes)?;
    sync(&path)?;
    sync(directory)
}

/// Adds to a log, which need not exist yet. It is synced unless it is a pipe or a terminal.
pub fn append_to(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::options().create(true).append(true).mode(0o600).open(path)?;
    file.write_all(bytes)?;
    if file.metadata()?.is_file() { file.sync_data() } else { Ok(()) }
}

/// Locks a directory against every other process until the file is closed. `None` if another has locked it.
pub fn lock_directory(path: &Path) -> io::Result<Option<File>> {
    let directory = File::open(path)?;
    match directory.try_lock() {
        Ok(()) => Ok(Some(directory)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Makes the locks of an open LMDB file end with this process, even if it is killed. No other process may open the file
/// meanwhile.
pub fn unlink_lmdb_locks(lock_file: &Path) {
    platform::unlink_lmdb_locks(lock_file);
}

/// The bytes of a disk.
#[derive(Clone, Copy, Debug)]
pub struct DiskSpace {
    pub total: u64,
    pub free: u64,
}

pub fn space(directory: &Path) -> io::Result<DiskSpace> {
    if_simulated!(host => Ok(host.disk().space()));
    platform::disk_space(directory)
}

/// Comes before a write that a library makes by itself, and that takes `growth()` more bytes of the disk.
/// A simulated disk may delay or refuse it.
#[cfg_attr(not(feature = "simulator"), allow(unused_variables))]
pub fn admit_write(growth: impl FnOnce() -> u64) -> io::Result<()> {
    if_simulated!(host => host.disk().admit_write(growth()));
    Ok(())
}

/// Whether a library has to sync the files that it writes by itself. A simulated disk keeps them without that.
pub fn needs_syncs() -> bool {
    if_simulated!(_ => false);
    true
}

/// A file that is read and written at offsets.
#[derive(Debug)]
pub struct BlockFile {
    file: File,
    #[cfg(feature = "simulator")]
    path: Option<std::path::PathBuf>,
}

impl BlockFile {
    #[cfg_attr(not(feature = "simulator"), allow(unused_variables))]
    fn new(file: File, path: Option<&Path>) -> Self {
        Self {
            file,
            #[cfg(feature = "simulator")]
            path: path.map(Path::to_owned),
        }
    }

    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self::new(create(path)?, Some(path)))
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self::new(File::options().read(true).write(true).open(path)?, Some(path)))
    }

    pub fn open_read_only(path: &Path) -> io::Result<Self> {
        Ok(Self::new(File::open(path)?, Some(path)))
    }

    /// A file with no name, which is gone once it is dropped.
    pub fn unnamed(directory: &Path) -> io::Result<Self> {
        Ok(Self::new(tempfile::tempfile_in(directory)?, None))
    }

    pub fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    pub fn set_length(&self, length: u64) -> io::Result<()> {
        self.file.set_len(length)
    }

    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset)
    }

    /// Returns how many bytes it has written, which may be fewer than all.
    pub fn write_at(&self, parts: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        if_simulated!(host => host.disk().write_at(&self.file, self.path.as_deref(), parts, offset));
        match parts {
            [part] => self.file.write_at(part, offset),
            _ => platform::write_vectored_at(&self.file, parts, offset),
        }
    }

    /// Writes all of `parts`, and returns the offset after them.
    pub fn write_parts_at(&self, mut parts: &mut [IoSlice<'_>], mut offset: u64) -> io::Result<u64> {
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            let written = match self.write_at(parts, offset) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                written => written?,
            };
            IoSlice::advance_slices(&mut parts, written);
            offset += written as u64;
        }
        Ok(offset)
    }

    pub fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_parts_at(&mut [IoSlice::new(bytes)], offset).map(drop)
    }

    pub fn sync_data(&self) -> io::Result<()> {
        if_simulated!(host => self.path.as_ref().map_or(Ok(()), |path| host.disk().sync(path)));
        self.file.sync_data()
    }

    /// Makes sure that what LMDB has committed on the same drive outlives a loss of power. It writes its meta page with
    /// `O_DSYNC`, which is not enough on every system.
    pub fn flush_drive(&self) -> io::Result<()> {
        if_simulated!(_ => Ok(()));
        platform::flush_drive(&self.file)
    }

    /// Gives a stretch back to the disk, where the file system can.
    pub fn punch_hole(&self, offset: u64, length: u64) -> io::Result<()> {
        platform::punch_hole(&self.file, offset, length)
    }
}
