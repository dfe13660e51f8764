//! The load generator, for any AMQP 0-9-1 broker.

fn main() -> std::process::ExitCode {
    leveret::perf_main()
}
