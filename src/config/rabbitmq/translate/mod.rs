//! Turns RabbitMQ's keys into Leveret's settings. Each subject's file takes the keys that the table calls combined.

mod access;
mod backends;
mod cluster;
mod limits;
mod listeners;
mod node;
mod oauth;
mod protocols;
mod tls;
pub mod values;

use ::config::{Value, ValueKind};

use super::entries::{ConfEntries, ConfEntry};
use super::keys::{self, Treatment};
use super::variables::Variables;
use crate::config::sources::SettingsLayer;
use crate::config::{Config, ConfigError, did_you_mean, parse};

const MAX_FAULTS: usize = 50;

type Translated<T = ()> = Result<T, ConfigError>;

pub struct Translator<'a> {
    /// Those that have not been translated yet.
    pub entries: ConfEntries,
    pub variables: &'a Variables,
    /// The Erlang cookie, if the arguments of `erl` gave one.
    pub cookie: Option<String>,
    /// Leveret's own settings, which override the result.
    pub own: &'a SettingsLayer,
    pub warnings: &'a mut Vec<String>,
    pub settings: SettingsLayer,
}

impl Translator<'_> {
    /// The error has a line for each fault, so that a file can be mended at once.
    pub fn run(mut self) -> Translated<SettingsLayer> {
        let mut faults = Vec::new();
        for entry in self.entries.iter().cloned().collect::<Vec<_>>() {
            faults.extend(self.single_key(&entry).err());
            if faults.len() == MAX_FAULTS {
                break;
            }
        }
        let subjects = [
            Self::listeners,
            Self::limits,
            Self::default_user,
            Self::websocket_origins,
            Self::anonymous_mqtt_login,
            Self::logins,
            Self::backends,
            Self::oauth,
            Self::cluster,
            Self::definitions,
            Self::log,
            Self::data_directory,
        ];
        faults.extend(subjects.iter().filter_map(|subject| subject(&mut self).err()));
        if !faults.is_empty() {
            return Err(ConfigError(Vec::from_iter(faults.into_iter().map(|fault| fault.0)).join("\n")));
        }
        for entry in std::mem::take(&mut self.entries).iter() {
            self.ignore(entry, "it has no effect beside the other settings");
        }
        Ok(self.settings)
    }

    fn single_key(&mut self, entry: &ConfEntry) -> Translated {
        let treatment = keys::find(&entry.key).map(|(_, treatment)| treatment);
        if !matches!(treatment, Some(Treatment::Combined)) {
            self.entries.take(&entry.key);
        }
        match treatment.ok_or_else(|| unknown_key(entry))? {
            Treatment::Combined => {}
            Treatment::Sets(name, convert) => {
                self.set(name, convert(&entry.value).map_err(|problem| entry.error(problem))?, entry)?;
            }
            Treatment::Ignored(reason) => self.ignore(entry, reason),
            Treatment::Only(values, _) if entry.is(values) => {}
            Treatment::Only(_, reason) | Treatment::Refused(reason) => return Err(refusal(entry, reason)),
        }
        Ok(())
    }

    fn ignore(&mut self, entry: &ConfEntry, reason: &str) {
        self.warnings.push(format!("ignoring {} ({}): {reason}", entry.key, entry.origin));
    }

    /// Gives a setting a value that comes from `entry`.
    fn set(&mut self, name: &str, value: impl Into<ValueKind>, entry: &ConfEntry) -> Translated {
        let source = if name == entry.key { entry.origin.clone() } else { format!("{}: {}", entry.origin, entry.key) };
        self.settings.set(name, Value::from(value)).map(drop).map_err(|error| error.within(source))
    }

    /// Gives a setting the value of `entry`, if there is one.
    fn copy(&mut self, name: &str, entry: Option<&ConfEntry>) -> Translated {
        entry.map_or(Ok(()), |entry| self.set(name, entry.value.as_str(), entry))
    }

    /// Gives a setting a value that no single key is to blame for.
    fn derive(&mut self, name: &str, value: impl Into<ValueKind>) -> Translated {
        self.settings.set(name, Value::from(value)).map(drop)
    }
}

fn refusal(entry: &ConfEntry, reason: &str) -> ConfigError {
    entry.error(format_args!("is refused, since it would not be safe to ignore: {reason}"))
}

fn is_on(entry: &ConfEntry) -> Translated<bool> {
    parse::switch(&entry.value.as_str().into()).map_err(|expected| entry.error(format_args!("must be {expected}")))
}

fn unknown_key(entry: &ConfEntry) -> ConfigError {
    let hint = if Config::NAMES.contains(&entry.key.as_str()) {
        format!("; set LEVERET_{}, or put Leveret's own settings in a .toml file", entry.key.to_ascii_uppercase())
    } else {
        did_you_mean(&entry.key.to_ascii_lowercase(), keys::all().map(|(key, _)| key))
    };
    ConfigError(format!("{}: unknown key {:?}{hint}", entry.origin, crate::log::clip(&entry.key)))
}
