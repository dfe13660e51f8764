//! The control socket of a data directory. Whoever can open it is a full administrator, so only
//! its owner and root can.
//!
//! A broker that keeps nothing makes no directory. Its socket has a name that is made from its user and the path of
//! the directory that it would have used: an abstract name on Linux, and a file under `/tmp` on macOS.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, unlinkat};
use tokio::net::{UnixListener, UnixStream};
use xxhash_rust::xxh3::xxh3_128;

use crate::sys::platform::{SocketPath, bind_user_socket, user_socket_address};
use crate::sys::process::user_id;

const FILE_NAME: &str = "control.sock";

fn name_for(directory: &Path) -> io::Result<String> {
    let path: PathBuf = std::path::absolute(directory)?.components().collect();
    Ok(format!("{:x}", xxh3_128(path.as_os_str().as_bytes())))
}

/// Removes its file when dropped.
#[derive(Debug)]
pub struct ControlSocket {
    /// A simulated host has none.
    listener: Option<UnixListener>,
    directory: Option<File>,
    /// Its file, if that is not in the data directory.
    elsewhere: Option<PathBuf>,
}

impl ControlSocket {
    /// Replaces a socket that a crash left behind, so the caller must hold the directory's lock.
    pub fn bind(data_directory: &Path) -> io::Result<Self> {
        if_simulated!(_ => Ok(Self { listener: None, directory: None, elsewhere: None }));
        let directory = File::open(data_directory)?;
        let short = SocketPath::new(data_directory, FILE_NAME)?;
        let path = short.as_path();
        crate::sys::fs::remove_if_present(path)?;
        let socket = Self { listener: Some(UnixListener::bind(path)?), directory: Some(directory), elsewhere: None };
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        Ok(socket)
    }

    pub fn bind_without_file(data_directory: &Path) -> io::Result<Self> {
        let (listener, elsewhere) = bind_user_socket(&name_for(data_directory)?)?;
        Ok(Self { listener: Some(listener), directory: None, elsewhere })
    }

    /// Connects to the broker of a data directory, whichever way it listens.
    pub async fn connect(data_directory: &Path) -> io::Result<UnixStream> {
        let in_directory = async { UnixStream::connect(SocketPath::new(data_directory, FILE_NAME)?.as_path()).await };
        let error = match in_directory.await {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => error,
            result => return result,
        };
        // Anyone can take the other name.
        let is_own = |stream: &UnixStream| stream.peer_cred().is_ok_and(|peer| peer.uid() == user_id());
        UnixStream::connect(user_socket_address(&name_for(data_directory)?)).await.ok().filter(is_own).ok_or(error)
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
            unlinkat(directory, FILE_NAME, AtFlags::empty()).ok();
        }
        if let Some(path) = &self.elsewhere {
            fs::remove_file(path).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_socket_in_a_deep_directory_is_reached_until_it_is_dropped() {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join("d".repeat(200));
        fs::create_dir(&directory).unwrap();
        let socket = ControlSocket::bind(&directory).unwrap();
        let _client = ControlSocket::connect(&directory).await.unwrap();
        socket.accept().await.unwrap();
        drop(socket);
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    }

    #[tokio::test]
    async fn only_the_first_broker_that_keeps_nothing_gets_the_socket() {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join("unused");
        let socket = ControlSocket::bind_without_file(&directory).unwrap();
        let _client = ControlSocket::connect(&directory).await.unwrap();
        socket.accept().await.unwrap();
        assert_eq!(ControlSocket::bind_without_file(&directory).unwrap_err().kind(), ErrorKind::AddrInUse);
        assert!(!directory.exists());
    }
}
