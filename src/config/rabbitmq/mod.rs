//! RabbitMQ's files and variables, read as Leveret's settings.
//!
//! | Files | Job |
//! |---|---|
//! | `files`, `variables`, `plugins` | Finding the sources |
//! | `conf`, `erlang` | Reading each into `entries`, which are keys of `rabbitmq.conf` |
//! | `keys`, `patterns` | The table of those keys |
//! | `translate` | Turning the entries into settings |

mod conf;
mod entries;
mod erlang;
mod files;
mod keys;
mod patterns;
pub mod plugins;
#[cfg(test)]
mod tests;
mod translate;
mod variables;

use std::path::{Path, PathBuf};

pub use files::is_rabbitmq_file;
pub use variables::{ROOT_VARIABLE, Variables};

use super::ConfigError;
use super::sources::SettingsLayer;
use conf::ConfReader;
use entries::ConfEntries;
use erlang::{ARGUMENTS_VARIABLES, ErlangReader};
use files::SettingsFiles;
use translate::Translator;

/// The settings that RabbitMQ's sources give. `own` are Leveret's, which will override them.
pub fn read(
    named_file: Option<&Path>,
    variables: &Variables,
    own: &SettingsLayer,
    warnings: &mut Vec<String>,
) -> Result<SettingsLayer, ConfigError> {
    let files = SettingsFiles::find(named_file, variables, warnings)?;
    let mut entries = ConfEntries::default();
    let mut cookie = None;
    for name in ARGUMENTS_VARIABLES {
        let mut reader = ErlangReader::new(&mut entries, warnings, name.into());
        cookie = reader.read_arguments(variables.get(name).unwrap_or_default())?.or(cookie);
    }
    let mut reader = ConfReader::default();
    for path in &files.conf {
        reader.read(path)?;
    }
    reader.add_keys(variables, &mut entries)?;
    for path in &files.erlang {
        ErlangReader::new(&mut entries, warnings, path.display().to_string()).read_file(path)?;
    }
    variables.add_keys(&mut entries)?;
    Translator { entries, variables, cookie, own, warnings, settings: SettingsLayer::default() }.run()
}

/// The data directory in the image. It lies within RabbitMQ's, since some people put only that on a volume.
pub fn data_dir(variables: &Variables) -> Option<PathBuf> {
    Some(variables.data_folder()?.join("leveret"))
}
