//! The control socket of a data directory. Whoever can open it is a full administrator, so only
//! its owner and root can.
//!
//! A broker that keeps nothing makes no file. Its socket has an abstract name instead, made from its
//! user and the path of the directory that it would have used.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixStream};
use xxhash_rust::xxh3::xxh3_128;

use crate::sys::process::user_id;

const FILE_NAME: &str = "control.sock";

/// A path to the socket that fits a socket address, however deep the directory lies.
fn short_path(directory: &File) -> PathBuf {
    format!("/proc/self/fd/{}/{FILE_NAME}", directory.as_raw_fd()).into()
}

fn abstract_name(directory: &Path) -> io::Result<String> {
    let path: PathBuf = std::path::absolute(directory)?.components().collect();
    Ok(format!("\0leveret/{}/{:x}", user_id(), xxh3_128(path.as_os_str().as_bytes())))
}

/// Removes its file when dropped.
#[derive(Debug)]
pub struct ControlSocket {
    /// A simulated host has none.
    listener: Option<UnixListener>,
    directory: Option<File>,
}

impl ControlSocket {
    /// Replaces a socket that a crash left behind, so the caller must hold the directory's lock.
    pub fn bind(data_directory: &Path) -> io::Result<Self> {
        if_simulated!(_ => Ok(Self { listener: None, directory: None }));
        let directory = File::open(data_directory)?;
        let path = short_path(&directory);
        crate::sys::fs::remove_if_present(&path)?;
        let socket = Self { listener: Some(UnixListener::bind(&path)?), directory: Some(directory) };
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        Ok(socket)
    }

    pub fn bind_without_file(data_directory: &Path) -> io::Result<Self> {
        Ok(Self { listener: Some(UnixListener::bind(abstract_name(data_directory)?)?), directory: None })
    }

    /// Connects to the broker of a data directory, whichever way it listens.
    pub async fn connect(data_directory: &Path) -> io::Result<UnixStream> {
        let in_directory = async { UnixStream::connect(short_path(&File::open(data_directory)?)).await };
        let error = match in_directory.await {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => error,
            result => return result,
        };
        // Anyone can take an abstract name.
        let is_own = |stream: &UnixStream| stream.peer_cred().is_ok_and(|peer| peer.uid() == user_id());
        UnixStream::connect(abstract_name(data_directory)?).await.ok().filter(is_own).ok_or(error)
    }

    /// The next connection from this process's user or from root. A file's mode says the same,
    /// but is set only after the socket has begun to listen.
    pub async fn accept(&self) -> io::Result<UnixStream> {
        let Some(listener) = &self.listener else { return std::future::pending().await };
        loop {
            let (stream, _) = listener.accept().await?;
            if [0, user_id()].contains(&stream.peer_cred()?.uid()) {
                return Ok(stream);
            }
        }
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        // A file that stays behind is replaced at the next start.
        if let Some(directory) = &self.directory {
            fs::remove_file(short_path(directory)).ok();
        }
    }
}
