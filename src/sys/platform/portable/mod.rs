//! The parts of the macOS side that work on any Unix.

#[cfg(test)]
mod tests;

use std::ffi::CString;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use tokio::net::UnixListener;

use crate::sys::fs;
use crate::sys::process::user_id;

/// `$TMPDIR` takes half of a socket address on macOS, and two programs of one user may not agree on it.
pub const SHORT_TEMPORARY_DIRECTORY: &str = "/tmp";
/// A socket address has 104 bytes for a path and its final zero.
const LONGEST_SOCKET_PATH: usize = 103;
/// A larger write is refused, where Linux would do a part of it.
const LARGEST_WRITE: usize = i32::MAX as usize;

pub fn is_mount_point(path: &Path) -> bool {
    let (Ok(own), Ok(parent)) = (path.metadata(), path.join("..").metadata()) else { return false };
    own.dev() != parent.dev() || own.ino() == parent.ino()
}

/// rustix keeps the number of parts within `IOV_MAX`, and reports that `pwritev` is missing before macOS 11.
pub fn write_vectored_at(file: &File, parts: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
    if parts.iter().map(|part| part.len()).sum::<usize>() <= LARGEST_WRITE {
        match rustix::io::pwritev(file, parts, offset) {
            Err(Errno::NOSYS) => {}
            written => return Ok(written?),
        }
    }
    write_first_part_at(file, parts, offset)
}

fn write_first_part_at(file: &File, parts: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
    parts.iter().find(|part| !part.is_empty()).map_or(Ok(0), |part| file.write_at(part, offset))
}

/// The part of `bytes` that covers whole blocks. It may be empty.
pub fn whole_blocks(bytes: Range<u64>, block_size: u64) -> Range<u64> {
    let size = block_size.max(1);
    bytes.start.next_multiple_of(size)..bytes.end / size * size
}

/// What LMDB calls the semaphores of a lock file: the FNV-1a hash of its device and inode, in base 85 from the lowest
/// digit. See `mdb_env_setup_locks` in its source.
pub fn lmdb_semaphore_names(device: u64, inode: u64) -> [CString; 2] {
    let bytes = [device, inode].into_iter().flat_map(u64::to_le_bytes);
    let hash =
        bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    const DIGITS: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    let rests = std::iter::successors(Some(hash), |rest| Some(rest / 85)).take_while(|rest| *rest > 0);
    let digits: String = rests.map(|rest| char::from(DIGITS[(rest % 85) as usize])).collect();
    ['r', 'w'].map(|role| CString::new(format!("/MDB{role}{digits}")).expect("no digit is a zero byte"))
}

/// A path to a file that fits a socket address. If the directory lies too deep, the path goes through a link that lasts
/// as long as this value.
pub struct LinkedPath {
    path: PathBuf,
    _links: Option<fs::TempDir>,
}

impl LinkedPath {
    pub fn new(directory: &Path, name: &str) -> io::Result<Self> {
        let path = directory.join(name);
        if path.as_os_str().len() <= LONGEST_SOCKET_PATH {
            return Ok(Self { path, _links: None });
        }
        let mut builder = tempfile::Builder::new();
        builder.prefix("leveret-link-").permissions(Permissions::from_mode(0o700));
        let links = builder.tempdir_in(SHORT_TEMPORARY_DIRECTORY)?;
        let link = links.path().join("directory");
        symlink(std::path::absolute(directory)?, &link)?;
        Ok(Self { path: link.join(name), _links: Some(links) })
    }

    pub fn as_path(&self) -> &Path {
        &self.path
    }
}

/// Listens at `path`, in a directory that is created if need be and that only this user can enter. It replaces a socket
/// that a crash left behind, but not one that answers.
pub fn bind_in_private_directory(path: &Path) -> io::Result<UnixListener> {
    let directory = path.parent().ok_or(ErrorKind::InvalidInput)?;
    fs::create_directory(directory)?;
    // Anyone could have made it, or a link of its name.
    let found = directory.symlink_metadata()?;
    if !found.is_dir() || found.uid() != user_id() || found.mode() & 0o077 != 0 {
        let text = format!("{} is not a private directory of this user", directory.display());
        return Err(io::Error::new(ErrorKind::PermissionDenied, text));
    }
    // A socket that another broker is just setting up does not answer either.
    let lock = File::open(directory)?;
    lock.lock()?;
    if UnixStream::connect(path).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
        fs::remove_if_present(path)?;
    }
    UnixListener::bind(path)
}
