//! `leveret-perf`: puts a load on any broker of AMQP, MQTT or STOMP, times it, and checks what comes back.
//!
//! All connections share one thread, so that the broker has the rest of the machine. A message costs it a few
//! stores into frames that were encoded beforehand, and a few reads of frames in place.

mod address;
mod client;
mod consumer;
mod envelope;
pub mod minimal;
mod options;
mod other;
mod producer;
mod report;
mod run;
mod tally;
mod template;
mod topology;

use std::process::ExitCode;

use clap::Parser;
use tokio::runtime::{Builder, LocalOptions};

use options::LoadOptions;

/// Runs `leveret-perf` with the arguments of this process.
pub fn main() -> ExitCode {
    match execute(LoadOptions::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("leveret-perf: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(options: LoadOptions) -> anyhow::Result<()> {
    let options = options.completed()?;
    // If this is refused, only a run with very many connections fails, and it says why.
    _ = crate::sys::process::raise_descriptor_limit();
    Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?.block_on(run::run(options))
}
