//! The log of the `leveret` program.

use std::io::{self, IsTerminal, Write};

use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::reload;
use tracing_subscriber::util::SubscriberInitExt;

use crate::config::{Config, LogFormat};

fn filter(level: &str) -> Targets {
    let level: LevelFilter = level.parse().expect("the setting takes only the names of levels");
    // openraft reports every missed heartbeat, and the cluster logs what matters in its own words.
    let raft_level = if level == LevelFilter::TRACE { LevelFilter::INFO } else { LevelFilter::OFF };
    Targets::new().with_default(level).with_target("openraft", raft_level)
}

/// Writes to standard error, and to whoever listens. The formatter gives it one whole line at a time.
struct Output(Level);

impl Write for Output {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Some(listener) = &*crate::log::LISTENER.load() {
            let level = match self.0 {
                Level::ERROR => "error",
                Level::WARN => "warning",
                Level::INFO => "info",
                _ => "debug",
            };
            listener(level, line);
        }
        io::stderr().write_all(line).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl MakeWriter<'_> for Output {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self(self.0)
    }

    fn make_writer_for(&self, line: &Metadata<'_>) -> Self {
        Self(*line.level())
    }
}

pub fn start(config: &Config) {
    let (levels, handle) = reload::Layer::new(filter(&config.log_level));
    crate::log::LEVEL_SETTER.get_or_init(|| Box::new(move |level| drop(handle.reload(filter(level)))));
    let filtered = tracing_subscriber::registry().with(levels);
    let logger = tracing_subscriber::fmt::layer()
        .with_writer(Output(Level::INFO))
        .with_target(false)
        // Reporting that the log cannot be written, as on a full disk, would panic.
        .log_internal_errors(false);
    match config.log_format {
        LogFormat::Text => filtered.with(logger.with_ansi(io::stderr().is_terminal())).init(),
        LogFormat::Json => filtered.with(logger.json().flatten_event(true)).init(),
    }
}
