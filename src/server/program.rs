//! The `leveret` program: flags, logging, signals and the exit code.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::Parser;

use super::Server;
use super::tools::Tool;
use super::web::HostProcess;
use crate::config::{Config, Flags};
use crate::manage::admin::Caller;
use crate::sys::process;

/// How long a stop may take, flushed or not.
const STOP_TIMEOUT: Duration = Duration::from_millis(4500);
const READY_POLL_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_THREAD_LIFE: Duration = Duration::from_millis(500);
/// The exit status of any Rust program whose main thread panics.
const PANIC_STATUS: i32 = 101;

/// An AMQP, MQTT and STOMP broker that works with RabbitMQ's clients.
#[derive(Parser)]
#[command(name = "leveret", version)]
struct ProgramArguments {
    #[command(flatten)]
    flags: Flags,
    #[command(subcommand)]
    tool: Option<Tool>,
}

/// Runs the broker until it is told to stop.
pub fn main() -> ExitCode {
    crate::sys::heap::shorten_purge_delay();
    if let Err(error) = run(&ProgramArguments::parse()) {
        eprintln!("leveret: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(arguments: &ProgramArguments) -> anyhow::Result<()> {
    let (config, warnings) = Config::load(&arguments.flags)?;
    super::logging::start(&config);
    for warning in warnings {
        // A test broker logs no warnings by default, and these are about the test's own set-up.
        if arguments.flags.test { eprintln!("leveret: {warning}") } else { tracing::warn!("{warning}") }
    }
    exit_on_panic();
    process::explain_bus_errors();
    if let Some(tool) = arguments.tool {
        anyhow::ensure!(!arguments.flags.test, "--test keeps no data, so it cannot be combined with a command");
        return tool.run(&config.data_dir);
    }
    if let Err(error) = process::raise_descriptor_limit() {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
    if arguments.flags.test {
        return super::test_mode::run(config);
    }
    // A thread that has handed its connections to another gives its memory back only by ending.
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.enable_all().thread_keep_alive(IDLE_THREAD_LIFE);
    // On one core, waiting awake would only keep a client on the same machine from answering.
    if std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1) {
        builder.on_thread_park(crate::sys::net::await_quick_answer);
    }
    let runtime = builder.build().context("cannot start the runtime")?;
    let handle = runtime.handle().clone();
    let drop_buffers = || {
        crate::net::drop_socket_buffers();
        crate::vhost::drop_spare_workspace();
    };
    crate::sys::thread::Thread::spawn("heap", move || crate::sys::heap::trim_when_quiet(&handle, drop_buffers))?;
    let result = runtime.block_on(serve(config));
    // A write that hangs must not keep the process alive.
    runtime.shutdown_background();
    result
}

async fn serve(config: Config) -> anyhow::Result<()> {
    let mut stop_signals = process::StopSignals::listen()?;
    let mut hang_up = process::reload_signal()?;
    process::survive_oversized_files()?;
    let mut told_to_stop = std::pin::pin!(stop_signals.received());
    let place = if config.memory { "nothing is kept".into() } else { format!("data in {}", config.data_dir.display()) };
    let server = tokio::select! {
        server = Server::launch(config, HostProcess::Own) => server?,
        () = &mut told_to_stop => return Ok(()),
    };
    tracing::info!("Leveret {} is ready: {place}", env!("CARGO_PKG_VERSION"));
    let announce = async {
        let node = server.node.management.node(Caller::OWNER);
        while !node.check_ready().is_ok() {
            crate::sys::clock::sleep(READY_POLL_INTERVAL).await;
        }
        // Testcontainers and many scripts connect once they see these words of RabbitMQ's.
        tracing::info!("Server startup complete");
        crate::sys::memory::release_program_pages();
        std::future::pending().await
    };
    let keep_reloading = async {
        while hang_up.recv().await.is_some() {
            server.node.reload_certificates().await;
        }
    };
    tokio::select! {
        () = told_to_stop => {}
        () = server.stop_requested() => {}
        () = announce => {}
        () = keep_reloading => {}
        _ = server.failed() => {}
    }
    tracing::info!("stopping");
    Ok(crate::sys::clock::timeout(STOP_TIMEOUT, server.stop()).await.context("gave up flushing")??)
}

/// Ends the process before a panic unwinds. The locks of the thread stay held, so nothing that it left half done is stored.
pub(super) fn exit_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let thread = std::thread::current();
        let place = panic.location().map(|place| format!(" at {place}")).unwrap_or_default();
        let message = panic.payload_as_str().unwrap_or("it gave no message");
        let cause = format!("the thread {:?} panicked{place}: {message}", thread.name().unwrap_or_default());
        let backtrace = Backtrace::capture();
        let backtrace = (backtrace.status() == BacktraceStatus::Captured).then(|| tracing::field::display(&backtrace));
        if tracing::enabled!(tracing::Level::ERROR) {
            tracing::error!(%cause, backtrace, "this node has failed, and stops");
        } else {
            writeln!(std::io::stderr(), "leveret: {cause}").ok();
        }
        std::process::exit(PANIC_STATUS);
    }));
}
