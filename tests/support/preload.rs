//! Libraries that change what the machine seems to do. They need a C compiler, as LMDB does.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::unique;

/// Has later runs of `command` load the C file `name` of this folder.
pub fn preload(command: &mut Command, name: &str) -> Result<()> {
    let source = format!("{}/tests/support/{name}.c", env!("CARGO_MANIFEST_DIR"));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    // Other tests may be loading the library, so it is replaced in one step.
    let library = folder.join(format!("{name}.so"));
    let fresh = folder.join(unique(name));
    fs::create_dir_all(folder)?;
    let compiled = Command::new("cc").args(["-shared", "-fPIC", &source, "-ldl", "-o"]).arg(&fresh).status()?;
    ensure!(compiled.success(), "cannot compile {source}");
    fs::rename(fresh, &library)?;
    command.env("LD_PRELOAD", library);
    Ok(())
}

/// One broker's wall clock, which keeps its setting through restarts.
pub struct WallClock(TempDir);

impl WallClock {
    /// Has later runs of `command` use it.
    pub fn under(command: &mut Command) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        command.env("WALL_CLOCK_ERROR", directory.path().join("error"));
        preload(command, "wall_clock").map(|()| Self(directory))
    }

    /// Puts it this many seconds ahead of the true time, or behind it.
    pub fn set_error(&self, seconds: i64) -> Result<()> {
        let fresh = self.0.path().join("fresh");
        symlink(seconds.to_string(), &fresh)?;
        Ok(fs::rename(fresh, self.0.path().join("error"))?)
    }
}
