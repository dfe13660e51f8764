//! The limits on memory and disk space, past which publishers are blocked.

use serde_json::{Value as Json, json};

use crate::manage::ctl::error::{ApiResultExt, CtlError, CtlExit, Result};
use crate::manage::ctl::output::CommandOutput;
use crate::manage::ctl::session::CtlSession;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum ResourcesSubcommand {
    /// Sets the memory use at which publishers are blocked, until the broker next starts
    SetVmMemoryHighWatermark {
        /// A fraction of the memory that the process may use, or the word "absolute"
        #[arg(allow_negative_numbers = true)]
        fraction: String,
        /// After "absolute": bytes, or a size such as 2GB
        size: Option<String>,
    },
    /// Sets the free disk space under which publishers are blocked, until the broker next starts
    SetDiskFreeLimit {
        /// Bytes, a size such as 2GB, or the word "mem_relative"
        size: String,
        /// After "mem_relative": a multiple of the memory that the process may use
        multiple: Option<String>,
    },
}

impl ResourcesSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        match self {
            Self::SetVmMemoryHighWatermark { fraction, size } => {
                let limit = match (fraction.as_str(), size) {
                    ("absolute", Some(size)) => LimitArgument::absolute(&size),
                    ("absolute", None) => return Err(CtlExit::Usage.because("\"absolute\" needs a size")),
                    (_, None) => {
                        let share = parse_share(&fraction, 1.0, "a fraction between 0.0 and 1.0")?;
                        LimitArgument::relative(share, fraction)
                    }
                    _ => return Err(CtlExit::Usage.because("too many arguments")),
                };
                limit.put(session, "memory threshold", "node/memory-high-watermark")
            }
            Self::SetDiskFreeLimit { size, multiple } => {
                let limit = match (size.as_str(), multiple) {
                    ("mem_relative", Some(times)) => {
                        let share = parse_share(&times, f64::MAX, "a positive number")?;
                        LimitArgument::relative(share, format!("{times} times the total RAM"))
                    }
                    ("mem_relative", None) => return Err(CtlExit::Usage.because("\"mem_relative\" needs a number")),
                    (_, None) => LimitArgument::absolute(&size),
                    _ => return Err(CtlExit::Usage.because("too many arguments")),
                };
                limit.put(session, "disk free limit", "node/disk-free-limit")
            }
        }
    }
}

/// A limit as it is announced to the user, and as it is sent to the API.
struct LimitArgument {
    shown: String,
    body: Json,
}

impl LimitArgument {
    fn absolute(size: &str) -> Self {
        Self { shown: format!("{size} bytes"), body: json!({ "absolute": size }) }
    }

    fn relative(share: f64, shown: String) -> Self {
        Self { shown, body: json!({ "relative": share }) }
    }

    fn put(self, session: &CtlSession, resource: &str, path: &str) -> Result<CommandOutput> {
        session.announce(format!("Setting {resource} on {} to {} ...", session.node_name()?, self.shown));
        session.api.put(path, &self.body).or_invalid(CtlExit::BadData)?;
        Ok(CommandOutput::Done)
    }
}

fn parse_share(text: &str, max: f64, expected: &str) -> Result<f64> {
    let share = text.parse().ok().filter(|share: &f64| (0.0..=max).contains(share));
    share.ok_or_else(|| CtlError::bad_argument(format!("The threshold should be {expected}")))
}
