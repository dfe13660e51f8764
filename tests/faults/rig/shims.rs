//! Brokers with a library preloaded, which changes what the machine seems to do. They need a C compiler, as LMDB does.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use super::{FREE_PORTS, Process, TestResult, is_long, run, unique};

/// Starts a broker with `settings`, with the C file `name` of this folder preloaded, and with what `prepare` gives it.
async fn start_preloaded(name: &str, settings: &[(&str, &str)], prepare: impl FnOnce(&mut Command)) -> Result<Process> {
    let source = format!("{}/tests/faults/rig/{name}.c", env!("CARGO_MANIFEST_DIR"));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    // Other tests may be loading the library, so it is replaced in one step.
    let (library, fresh) = (folder.join(format!("{name}.so")), folder.join(unique(name)));
    fs::create_dir_all(folder)?;
    run(Command::new("cc").args(["-shared", "-fPIC", &source, "-o"]).arg(&fresh))?;
    fs::rename(fresh, &library)?;
    Process::start_with(|command| {
        command.args(FREE_PORTS).args(["--data-dir", "data"]).env("LD_PRELOAD", library);
        command.envs(settings.iter().map(|(name, value)| (format!("LEVERET_{}", name.to_uppercase()), value)));
        prepare(command);
    })
    .await
}

/// A broker for a bystander to watch. In the short form it skips its syncs: other tests can make one take seconds,
/// and all that the broker did meanwhile would count as a stall.
pub async fn start_unsynced(settings: &[(&str, &str)]) -> Result<Process> {
    if is_long() { Process::start(settings).await } else { start_preloaded("no_sync", settings, |_| {}).await }
}

/// One broker's wall clock, which keeps its setting through restarts.
pub struct WallClock(TempDir);

impl WallClock {
    pub async fn with_broker(settings: &[(&str, &str)]) -> Result<(Self, Process)> {
        let clock = Self(tempfile::tempdir()?);
        let link = clock.0.path().join("error");
        let broker = start_preloaded("wall_clock", settings, |command| _ = command.env("WALL_CLOCK_ERROR", link));
        Ok((clock, broker.await?))
    }

    /// Puts it this many seconds ahead of the true time, or behind it.
    pub fn set_error(&self, seconds: i64) -> TestResult {
        let fresh = self.0.path().join("fresh");
        symlink(seconds.to_string(), &fresh)?;
        Ok(fs::rename(fresh, self.0.path().join("error"))?)
    }
}
