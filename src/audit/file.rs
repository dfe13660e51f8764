//! The file of audit records, a line of JSON each. It is opened for each batch, so it can be rotated at any time.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::sys::sync::Mutex;
use crate::sys::{failure, fs};

/// Records are lost, and counted, once the disk is this far behind.
const MAX_WAITING_BYTES: usize = 8 << 20;

#[derive(Default)]
struct UnwrittenLines {
    lines: String,
    has_writer: bool,
}

pub struct AuditFile {
    path: PathBuf,
    waiting: Mutex<UnwrittenLines>,
    /// Held during a write. It says whether the last one has failed.
    is_failing: Mutex<bool>,
    lost: AtomicU64,
}

impl AuditFile {
    pub fn open(path: &Path) -> io::Result<Arc<Self>> {
        fs::append_to(path, &[])?;
        Ok(Arc::new(Self { path: path.into(), waiting: Mutex::default(), is_failing: false.into(), lost: 0.into() }))
    }

    pub fn add(self: &Arc<Self>, line: &str) {
        let mut waiting = self.waiting.lock();
        if waiting.lines.len() >= MAX_WAITING_BYTES {
            self.lost.fetch_add(1, Relaxed);
            return;
        }
        waiting.lines.extend([line, "\n"]);
        if !std::mem::replace(&mut waiting.has_writer, true) {
            let file = self.clone();
            drop(failure::spawn_blocking(move || file.write_waiting()));
        }
    }

    pub fn write_waiting(&self) {
        let mut is_failing = self.is_failing.lock();
        while let Some(lines) = self.take_lines() {
            let written = fs::append_to(&self.path, lines.as_bytes());
            if let Err(error) = &written {
                self.lost.fetch_add(lines.lines().count() as u64, Relaxed);
                if !*is_failing {
                    tracing::error!(path = %self.path.display(), %error, "cannot write the audit log");
                }
            }
            *is_failing = written.is_err();
        }
    }

    fn take_lines(&self) -> Option<String> {
        let mut waiting = self.waiting.lock();
        waiting.has_writer = !waiting.lines.is_empty();
        Some(std::mem::take(&mut waiting.lines)).filter(|lines| !lines.is_empty())
    }

    pub fn lost_count(&self) -> u64 {
        self.lost.load(Relaxed)
    }
}
