//! The load generator.

fn main() -> std::process::ExitCode {
    leveret::perf_main()
}
