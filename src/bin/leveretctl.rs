//! The control tool.

fn main() -> std::process::ExitCode {
    leveret::ctl_main()
}
