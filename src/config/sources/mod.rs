//! Where a program's settings come from: a file, overridden by `LEVERET_*` variables, and those by flags.
//!
//! Each source is checked as it is read, so a bad value is reported with its source even if a later one overrides it.
//! The `config` crate then merges the layers.

mod flags;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fmt};

use ::config::{FileFormat, Format, Map, Source, Value};

pub use flags::Flags;

use super::{Config, ConfigError, canonical};
use crate::sys::fs;

const PREFIX: &str = "LEVERET_";
const FILE_VARIABLE: &str = "LEVERET_CONFIG";

impl Config {
    /// The settings of this process, and warnings to log once logging is set up.
    pub(crate) fn load(flags: &Flags) -> Result<(Self, Vec<String>), ConfigError> {
        Self::load_with(flags, env::vars_os())
    }

    pub(super) fn load_with(
        flags: &Flags,
        environment: impl Iterator<Item = (OsString, OsString)>,
    ) -> Result<(Self, Vec<String>), ConfigError> {
        let mut variables: Map<String, OsString> = environment
            .filter_map(|(name, value)| Some((name.into_string().ok().filter(|name| name.starts_with(PREFIX))?, value)))
            .collect();
        let named_file = variables.remove(FILE_VARIABLE).map(PathBuf::from);
        let file = match flags.config.as_ref().or(named_file.as_ref()) {
            Some(path) => SettingsLayer::of_file(path)
                .map_err(|error| error.within(format_args!("configuration file {path:?}")))?,
            None => SettingsLayer::default(),
        };
        let mut warnings = Vec::new();
        let merged = ::config::Config::builder()
            .add_source(file)
            .add_source(SettingsLayer::of_variables(&variables, &mut warnings)?)
            .add_source(flags.layer()?)
            .build()
            .and_then(|merged| merged.collect())
            .map_err(|error| ConfigError(error.to_string()))?;

        let mut config = Self::default();
        for (name, value) in &merged {
            config.apply(name, value)?;
        }
        if config.memory && config.data_dir != Self::default().data_dir {
            warnings.push("memory is on, so nothing is kept in data_dir".into());
        }
        Ok((config, warnings))
    }
}

impl ConfigError {
    /// Names the file, variable or flag that the error is in.
    fn within(self, source: impl fmt::Display) -> Self {
        Self(format!("{source}: {self}"))
    }
}

/// The valid settings of one source, by their canonical names.
#[derive(Clone, Default)]
struct SettingsLayer(Map<String, Value>);

impl SettingsLayer {
    /// Checks a setting and adds it. Returns whether the layer already had it.
    fn set(&mut self, name: &str, value: Value) -> Result<bool, ConfigError> {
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

impl Source for SettingsLayer {
    fn clone_into_box(&self) -> Box<dyn Source + Send + Sync> {
        Box::new(self.clone())
    }

    fn collect(&self) -> Result<Map<String, Value>, ::config::ConfigError> {
        Ok(self.0.clone())
    }
}

/// It shows only the names, since a value may be a secret.
impl fmt::Debug for SettingsLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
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
