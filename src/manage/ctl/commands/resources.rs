//! The limits on memory and disk space, past which publishers are blocked.

use serde_json::{Value as Json, json};

use crate::manage::ctl::failure::{ApiResultExt, CtlError, CtlExit, Result};
use crate::manage::ctl::report::CommandOutput;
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
        let (resource, path, shown, limit) = match self {
            Self::SetVmMemoryHighWatermark { fraction, size } => {
                let (shown, limit) = match (fraction.as_str(), size) {
                    ("absolute", Some(size)) => absolute(&size),
                    ("absolute", None) => return Err(CtlExit::Usage.because("\"absolute\" needs a size")),
                    (_, None) => (fraction.clone(), relative(&fraction, 1.0, "a fraction between 0.0 and 1.0")?),
                    _ => return Err(CtlExit::Usage.because("too many arguments")),
                };
                ("memory threshold", "node/memory-high-watermark", shown, limit)
            }
            Self::SetDiskFreeLimit { size, multiple } => {
                let (shown, limit) = match (size.as_str(), multiple) {
                    ("mem_relative", Some(times)) => {
                        (format!("{times} times the total RAM"), relative(&times, f64::MAX, "a positive number")?)
                    }
                    ("mem_relative", None) => return Err(CtlExit::Usage.because("\"mem_relative\" needs a number")),
                    (_, None) => absolute(&size),
                    _ => return Err(CtlExit::Usage.because("too many arguments")),
                };
                ("disk free limit", "node/disk-free-limit", shown, limit)
            }
        };
        session.announce(format!("Setting {resource} on {} to {shown} ...", session.node_name()?));
        session.api.put(path, &limit).or_invalid(CtlExit::BadData).map(|_| CommandOutput::Done)
    }
}

fn absolute(size: &str) -> (String, Json) {
    (format!("{size} bytes"), json!({ "absolute": size }))
}

fn relative(text: &str, most: f64, expected: &str) -> Result<Json> {
    let share = text.parse().ok().filter(|share: &f64| (0.0..=most).contains(share));
    let share = share.ok_or_else(|| CtlError::bad_argument(format!("The threshold should be {expected}")))?;
    Ok(json!({ "relative": share }))
}
