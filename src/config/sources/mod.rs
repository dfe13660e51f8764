//! Where a program's settings come from. From the weakest to the strongest: RabbitMQ's files and variables, a TOML
//! file, `LEVERET_*` variables, and flags.
//!
//! Each source is checked as it is read, so a bad value is reported with its source even if a later one overrides it.

mod flags;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fmt};

use ::config::{FileFormat, Format, Map, Value};

pub use flags::Flags;

use super::rabbitmq::{self, ROOT_VARIABLE, Variables};
use super::{Config, ConfigError, canonical};
use crate::sys::fs;

const PREFIX: &str = "LEVERET_";
const FILE_VARIABLE: &str = "LEVERET_CONFIG";

impl Config {
    /// The settings of this process, and warnings to log once logging is set up.
    pub(crate) fn load(flags: &Flags) -> Result<(Self, Vec<String>), ConfigError> {
        Self::load_with(flags, env::vars_os())
    }

    /// The data directory that this process's settings name, if they do. RabbitMQ's files cannot, and are not read.
    #[cfg(feature = "ctl")]
    pub(crate) fn named_data_dir(flags: &Flags) -> Result<Option<PathBuf>, ConfigError> {
        let environment = Vec::from_iter(env::vars_os());
        let own = OwnSettings::read(flags, &environment, &mut Vec::new())?.layer;
        if own.has("data_dir") {
            return Ok(Some(own.apply_to(Self::default())?.data_dir));
        }
        Ok(rabbitmq::data_dir(&Variables::new(&environment)))
    }

    pub(super) fn load_with(
        flags: &Flags,
        environment: impl Iterator<Item = (OsString, OsString)>,
    ) -> Result<(Self, Vec<String>), ConfigError> {
        let environment = Vec::from_iter(environment);
        let mut warnings = Vec::new();
        let mut own = OwnSettings::read(flags, &environment, &mut warnings)?;
        if flags.test {
            // This is never used. It keeps RabbitMQ's list of peers from asking for a cookie.
            own.layer.set("cluster_secret", "a test broker joins no cluster".into())?;
        }
        let variables = Variables::new(&environment);
        let mut settings = rabbitmq::read(own.rabbitmq_file.as_deref(), &variables, &own.layer, &mut warnings)?;
        if flags.test {
            settings.forget_listeners_and_log_level();
            settings.override_with(own.layer);
            return Ok((settings.apply_to(Self::test_defaults())?.for_test()?, warnings));
        }
        settings.override_with(own.layer);
        let config = settings.apply_to(Self::default())?;
        if config.memory && config.data_dir != Self::default().data_dir {
            warnings.push("memory is on, so nothing is kept in data_dir".into());
        }
        Ok((config, warnings))
    }
}

/// What Leveret's own sources give.
struct OwnSettings {
    layer: SettingsLayer,
    /// The file that they name, if it is one of RabbitMQ's.
    rabbitmq_file: Option<PathBuf>,
}

impl OwnSettings {
    fn read(
        flags: &Flags,
        environment: &[(OsString, OsString)],
        warnings: &mut Vec<String>,
    ) -> Result<Self, ConfigError> {
        let named = environment.iter().filter_map(|(name, value)| Some((name.to_str()?.to_owned(), value.clone())));
        let mut variables: Map<_, _> =
            named.filter(|(name, _)| name.starts_with(PREFIX) && name != ROOT_VARIABLE).collect();
        let file = flags.config.clone().or(variables.remove(FILE_VARIABLE).map(PathBuf::from));
        let mut own = Self { layer: SettingsLayer::default(), rabbitmq_file: None };
        match file {
            Some(path) if !rabbitmq::is_rabbitmq_file(&path) => {
                let source = format_args!("configuration file {path:?}");
                own.layer = SettingsLayer::of_file(&path).map_err(|error| error.within(source))?;
            }
            file => own.rabbitmq_file = file,
        }
        own.layer.override_with(SettingsLayer::of_variables(&variables, warnings)?);
        own.layer.override_with(flags.layer()?);
        Ok(own)
    }
}

impl ConfigError {
    /// Names the file, variable or flag that the error is in.
    pub(super) fn within(self, source: impl fmt::Display) -> Self {
        Self(format!("{source}: {self}"))
    }
}

/// The valid settings of one source, by their canonical names.
#[derive(Default)]
pub struct SettingsLayer(Map<String, Value>);

impl SettingsLayer {
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.0.get(name).map(Value::to_string)
    }

    fn override_with(&mut self, stronger: Self) {
        self.0.extend(stronger.0);
    }

    /// For RabbitMQ's settings in a test broker. They describe another broker, which may be running on those ports.
    fn forget_listeners_and_log_level(&mut self) {
        self.0.retain(|name, _| !(name.ends_with("_port") || name.ends_with("bind") || name == "log_level"));
    }

    fn apply_to(self, mut config: Config) -> Result<Config, ConfigError> {
        for (name, value) in &self.0 {
            config.apply(name, value)?;
        }
        Ok(config)
    }

    /// Checks a setting and adds it. Returns whether the layer already had it.
    pub fn set(&mut self, name: &str, value: Value) -> Result<bool, ConfigError> {
        Config::default().apply(name, &value)?;
        Ok(self.0.insert(canonical(name), value).is_some())
    }

    fn of_file(path: &Path) -> Result<Self, ConfigError> {
        let text = fs::read_to_string(path).map_err(|error| ConfigError(error.to_string()))?;
        let settings = FileFormat::Toml.parse(None, &text).map_err(|error| syntax_error(&error.to_string()))?;
        let mut layer = Self::default();
        for name in sorted_names(&settings) {
            if layer.set(&name, settings[&name].clone())? {
                return Err(ConfigError(format!("{} is set twice", canonical(&name))));
            }
        }
        Ok(layer)
    }

    fn of_variables(variables: &Map<String, OsString>, warnings: &mut Vec<String>) -> Result<Self, ConfigError> {
        let mut layer = Self::default();
        for variable in sorted_names(variables) {
            let ignored = layer.set_variable(&variable, &variables[&variable]);
            if let Some(warning) = ignored.map_err(|error| error.within(&variable))? {
                warnings.push(warning);
            }
        }
        Ok(layer)
    }

    /// Gives a warning for a variable that it ignores. That never shows the value, which may be a secret.
    fn set_variable(&mut self, variable: &str, value: &OsStr) -> Result<Option<String>, ConfigError> {
        let name = canonical(&variable[PREFIX.len()..]);
        if !Config::NAMES.contains(&name.as_str()) {
            return Ok(Some(format!("ignoring the variable {variable:?}, which is not a setting")));
        }
        let value = value.to_str().ok_or_else(|| ConfigError("the value is not UTF-8".into()))?;
        // For a service named leveret-amqp, Kubernetes sets LEVERET_AMQP_PORT=tcp://10.0.0.1:5672.
        if name.ends_with("_port") && value.starts_with("tcp://") {
            return Ok(Some(format!("ignoring the variable {variable:?}, which holds the address of a service")));
        }
        self.set(&name, value.into())?;
        Ok(None)
    }
}

/// Going by name makes the first error, and the order of the warnings, the same at every start.
fn sorted_names<T>(settings: &Map<String, T>) -> Vec<String> {
    let mut names: Vec<String> = settings.keys().cloned().collect();
    names.sort();
    names
}

/// Keeps the place and the cause of a TOML error. The lines between them quote the file, passwords and all.
fn syntax_error(report: &str) -> ConfigError {
    let mut lines = report.lines();
    let ends: Vec<_> = lines.next().into_iter().chain(lines.next_back()).collect();
    ConfigError(ends.join(": "))
}
