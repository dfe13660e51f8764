//! `leveret --test`: a test broker that lives for as long as its standard input is open.

use std::io::{self, Write};

use anyhow::Context;
use serde_json::json;
use tokio::sync::oneshot;

use super::Server;
use crate::config::Config;
use crate::sys::process;

pub fn run(config: Config) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the runtime")?;
    let result = runtime.block_on(serve(config));
    // Its files have no names, so the end of the process frees all that it has.
    runtime.shutdown_background();
    result
}

async fn serve(config: Config) -> anyhow::Result<()> {
    let mut stop_signals = process::StopSignals::listen()?;
    process::survive_oversized_files()?;
    let server = Server::start_for_test(config).await?;
    let mut addresses = json!({
        "amqp_url": server.amqp_url(),
        "http_url": server.http_url(),
        "amqp_port": server.amqp_addr().port(),
        "http_port": server.http_addr().port(),
    });
    for (setting, port) in server.protocol_ports() {
        addresses[setting] = port.into();
    }
    match writeln!(io::stdout(), "{addresses}") {
        // The test run has ended already.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
        written => written.context("cannot write to stdout")?,
    }
    let (open, closed) = oneshot::channel::<()>();
    server.failure().spawn_thread("stdin", move || {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        drop(open);
    })?;
    tokio::select! {
        _ = closed => Ok(()),
        () = stop_signals.received() => Ok(()),
        () = server.stop_requested() => Ok(()),
        error = server.failed() => Err(error.into()),
    }
}
