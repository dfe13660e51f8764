//! The options that every command takes, before or after its name.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Format {
    #[value(alias = "string")]
    Table,
    Json,
    Csv,
    PrettyTable,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub struct CtlOptions {
    /// The virtual host [default: /]
    #[arg(short = 'p', long, global = true)]
    pub vhost: Option<String>,
    /// Refuse to act unless the broker reached is this node; "rabbit" stands for its name
    #[arg(short, long, global = true)]
    pub node: Option<String>,
    /// Leave out the lines that say what is being done
    #[arg(short, long, global = true)]
    pub quiet: bool,
    /// As --quiet and --no-table-headers together
    #[arg(short, long, global = true)]
    pub silent: bool,
    /// Leave out the names of columns
    #[arg(long, global = true)]
    pub no_table_headers: bool,
    /// How to print the result
    #[arg(long, global = true, value_name = "FORMAT", default_value = "table", ignore_case = true)]
    pub formatter: Format,
    /// How long to wait for the broker, or "infinity" [default: 60 to read, no limit to change]
    #[arg(short, long, global = true, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    pub timeout: Option<Duration>,
    /// Say what the command would drop or change, and change nothing
    #[arg(long, global = true)]
    pub dry_run: bool,
    #[command(flatten)]
    pub target: TargetOptions,
    #[command(flatten)]
    _ignored: IgnoredOptions,
    /// Whether the program was run through a link such as `rabbitmqctl`.
    #[arg(skip)]
    pub has_rabbitmq_name: bool,
}

/// Which broker to reach.
#[derive(clap::Args)]
pub struct TargetOptions {
    /// The data directory of a broker on this machine [default: as leveret finds it]
    #[arg(long, global = true, value_name = "DIRECTORY")]
    pub data_dir: Option<String>,
    /// The configuration file of a broker on this machine
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The management API of a broker anywhere, such as https://mq.example.com:15671
    #[arg(long, global = true, env = "LEVERETCTL_URL", hide_env_values = true)]
    pub url: Option<String>,
    /// Whom to log in as at --url [default: guest]
    #[arg(long = "username", global = true, value_name = "NAME", env = "LEVERETCTL_USERNAME")]
    pub login_name: Option<String>,
    /// The password for --url [default: ask]
    #[arg(
        long = "password",
        global = true,
        value_name = "PASSWORD",
        env = "LEVERETCTL_PASSWORD",
        hide_env_values = true
    )]
    pub login_password: Option<String>,
    /// A PEM file of the authorities to trust for https [default: the system's]
    #[arg(long, global = true, value_name = "FILE", env = "LEVERETCTL_CA_FILE")]
    pub ca_file: Option<PathBuf>,
}

/// Options that scripts give rabbitmqctl, and that change nothing here.
#[derive(clap::Args)]
struct IgnoredOptions {
    #[arg(short, long, global = true, hide = true)]
    longnames: bool,
    #[arg(long, global = true, hide = true)]
    erlang_cookie: Option<String>,
    #[arg(long, global = true, hide = true)]
    table_headers: bool,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    if matches!(text, "infinity" | "-1") {
        return Ok(Duration::MAX);
    }
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("expected a number of seconds")
}

impl CtlOptions {
    /// Whether to print the lines that say what is being done. Formats that programs read never have them.
    pub fn shows_remarks(&self) -> bool {
        !self.quiet && !self.silent && matches!(self.formatter, Format::Table | Format::PrettyTable)
    }

    pub fn shows_headers(&self) -> bool {
        !self.silent && !self.no_table_headers
    }
}
