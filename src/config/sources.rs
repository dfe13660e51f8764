//! Where settings come from: a file, overridden by `LEVERET_*` variables, and those by flags.

use std::collections::{BTreeMap, HashSet};
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ::config::{FileFormat, Format};

use super::{Config, ConfigError, canonical};
use crate::sys::fs;

const PREFIX: &str = "LEVERET_";
const FILE_VARIABLE: &str = "LEVERET_CONFIG";

/// The settings that have a flag. Values stay text here, so that they are checked like those of any other source.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Flags {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE", global = true)]
    pub config: Option<PathBuf>,
    /// Where durable data is kept [default: ~/.local/share/leveret]
    #[arg(long, value_name = "DIRECTORY", global = true)]
    pub data_dir: Option<String>,
    /// The address to listen on [default: ::, which is every IPv4 and IPv6 address]
    #[arg(long, value_name = "ADDRESS")]
    pub bind: Option<String>,
    /// The AMQP port; 0 picks a free one [default: 5672]
    #[arg(long, value_name = "PORT", allow_negative_numbers = true)]
    pub amqp_port: Option<String>,
    /// The HTTP port; 0 picks a free one [default: 15672]
    #[arg(long, value_name = "PORT", allow_negative_numbers = true)]
    pub http_port: Option<String>,
    /// This node's name in a cluster [default: leveret@HOSTNAME]
    #[arg(long, value_name = "NAME")]
    pub node_name: Option<String>,
    /// The port for other nodes, opened when LEVERET_CLUSTER_SECRET is set [default: the AMQP port plus 20000]
    #[arg(long, value_name = "PORT", allow_negative_numbers = true)]
    pub cluster_port: Option<String>,
    /// Where other nodes reach this one [default: --bind, or the host's name if that is a wildcard]
    #[arg(long, value_name = "HOST[:PORT]", visible_alias = "advertise")]
    pub cluster_advertise: Option<String>,
    /// Keep nothing when the broker stops
    #[arg(long)]
    pub memory: bool,
}

impl Config {
    /// The settings of this process, and warnings to log once logging is set up.
    pub(crate) fn load(flags: &Flags) -> Result<(Self, Vec<String>), ConfigError> {
        Self::load_with(flags, env::vars_os())
    }

    pub(super) fn load_with(
        flags: &Flags,
        environment: impl Iterator<Item = (OsString, OsString)>,
    ) -> Result<(Self, Vec<String>), ConfigError> {
        let mut variables: BTreeMap<String, OsString> = environment
            .filter_map(|(name, value)| Some((name.into_string().ok().filter(|name| name.starts_with(PREFIX))?, value)))
            .collect();
        let (mut config, mut warnings) = (Self::default(), Vec::new());

        let named_file = variables.remove(FILE_VARIABLE).map(PathBuf::from);
        if let Some(file) = flags.config.as_ref().or(named_file.as_ref()) {
            config.apply_file(file).map_err(|error| error.within(format_args!("configuration file {file:?}")))?;
        }
        for (variable, value) in &variables {
            warnings.extend(config.apply_variable(variable, value).map_err(|error| error.within(variable))?);
        }
        config.apply_flags(flags)?;

        if config.memory && config.data_dir != Self::default().data_dir {
            warnings.push("memory is on, so nothing is kept in data_dir".into());
        }
        Ok((config, warnings))
    }

    fn apply_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        let text = fs::read_to_string(path).map_err(|error| ConfigError(error.to_string()))?;
        let settings = FileFormat::Toml.parse(None, &text).map_err(|error| syntax_error(&error.to_string()))?;
        let mut seen = HashSet::new();
        for (name, value) in BTreeMap::from_iter(settings) {
            self.apply(&name, &value)?;
            if !seen.insert(canonical(&name)) {
                return Err(ConfigError(format!("{} is set twice", canonical(&name))));
            }
        }
        Ok(())
    }

    /// Gives a warning for a variable that it ignores. That never shows the value, which may be a secret.
    fn apply_variable(&mut self, variable: &str, value: &OsString) -> Result<Option<String>, ConfigError> {
        let name = canonical(&variable[PREFIX.len()..]);
        if !Self::NAMES.contains(&name.as_str()) {
            return Ok(Some(format!("ignoring the variable {variable:?}, which is not a setting")));
        }
        let value = value.to_str().ok_or_else(|| ConfigError("the value is not UTF-8".into()))?;
        // For a service named leveret-amqp, Kubernetes sets LEVERET_AMQP_PORT=tcp://10.0.0.1:5672.
        if name.ends_with("_port") && value.starts_with("tcp://") {
            return Ok(Some(format!("ignoring the variable {variable:?}, which holds the address of a service")));
        }
        self.apply(&name, &value.into()).map(|()| None)
    }

    fn apply_flags(&mut self, flags: &Flags) -> Result<(), ConfigError> {
        self.memory |= flags.memory;
        let values = [
            ("data-dir", &flags.data_dir),
            ("bind", &flags.bind),
            ("amqp-port", &flags.amqp_port),
            ("http-port", &flags.http_port),
            ("node-name", &flags.node_name),
            ("cluster-port", &flags.cluster_port),
            ("cluster-advertise", &flags.cluster_advertise),
        ];
        for (flag, value) in values.into_iter().filter_map(|(flag, value)| Some((flag, value.as_deref()?))) {
            self.apply(flag, &value.into()).map_err(|error| error.within(format_args!("--{flag}")))?;
        }
        Ok(())
    }
}

/// Keeps the place and the cause of a TOML error. The lines between them quote the file, passwords and all.
fn syntax_error(report: &str) -> ConfigError {
    let mut lines = report.lines();
    let ends: Vec<_> = lines.next().into_iter().chain(lines.next_back()).collect();
    ConfigError(ends.join(": "))
}
