//! Finding and reading RabbitMQ's files.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::variables::Variables;
use crate::config::ConfigError;
use crate::config::terms::{self, ErlangTerm};
use crate::sys::fs::{self, File};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The files of settings, each kind in the order in which it is read.
#[derive(Default)]
pub struct SettingsFiles {
    pub conf: Vec<PathBuf>,
    /// `rabbitmq.config` and `advanced.config`, which hold Erlang terms.
    pub erlang: Vec<PathBuf>,
}

impl SettingsFiles {
    /// `named` is the file that a flag or one of Leveret's variables gives, which replaces RabbitMQ's main file.
    pub fn find(named: Option<&Path>, variables: &Variables, warnings: &mut Vec<String>) -> Result<Self, ConfigError> {
        let mut existing = |variable: &str, usual: &str| {
            let path = variables.path(variable, usual)?;
            // As in RabbitMQ, the ending may be left out, and the older format is looked for first.
            let with_endings = ["config", "conf"].map(|ending| path.with_added_extension(ending));
            let found = [path.clone()].into_iter().chain(with_endings).find(|path| path.is_file());
            if found.is_none() && variables.get(variable).is_some() {
                warnings.push(format!("ignoring {variable}: there is no file {}", path.display()));
            }
            found
        };
        let mut files = Self::default();
        match named.map(Path::to_owned).or_else(|| existing("RABBITMQ_CONFIG_FILE", "etc/rabbitmq/rabbitmq")) {
            Some(main) if has_ending(&main, "config") => files.erlang.push(main),
            main => files.conf.extend(main),
        }
        files.erlang.extend(existing("RABBITMQ_ADVANCED_CONFIG_FILE", "etc/rabbitmq/advanced.config"));
        if let Some(pattern) = variables.path("RABBITMQ_CONFIG_FILES", "etc/rabbitmq/conf.d/*.conf") {
            files.conf.extend(matching(&pattern)?);
        }
        Ok(files)
    }
}

fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending))
}

/// Whether a file's name says that it is in one of RabbitMQ's formats, and not in TOML.
pub fn is_rabbitmq_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let is_own = name.starts_with("leveret") || has_ending(path, "toml");
    !is_own && (name.starts_with("rabbitmq") || name == "advanced.config" || has_ending(path, "conf"))
}

/// The files in a folder, or those that match a pattern such as `conf.d/*.conf`, in order of name.
pub fn matching(pattern: &Path) -> Result<Vec<PathBuf>, ConfigError> {
    let fault = |error: &dyn std::fmt::Display| ConfigError(format!("{}: {error}", pattern.display()));
    if pattern.is_dir() {
        return fs::files_in(pattern).map_err(|error| fault(&error));
    }
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let paths = glob::glob_with(&pattern.to_string_lossy(), options).map_err(|error| fault(&error))?;
    let paths = paths.collect::<Result<Vec<_>, _>>().map_err(|error| fault(&error))?;
    Ok(paths.into_iter().filter(|path| path.is_file()).collect())
}

/// The text of a file, with `\n` for every line end. Bytes that are not text become the replacement character.
pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    match read {
        Err(error) => Err(ConfigError(format!("cannot read {}: {error}", path.display()))),
        Ok(size) if size as u64 > MAX_FILE_BYTES => Err(ConfigError(format!("{} is over 1 MiB", path.display()))),
        Ok(_) => Ok(encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n")),
    }
}

/// A file that holds one value, without the line end after it.
pub fn read_secret(path: &Path) -> Result<String, ConfigError> {
    Ok(read_text(path)?.trim_end_matches('\n').into())
}

/// The items of the list of Erlang terms that a file holds.
pub fn read_terms(path: &Path) -> Result<Vec<ErlangTerm>, ConfigError> {
    terms::list(&read_text(path)?).map_err(|line| {
        ConfigError(format!("{}, line {line}: expected a list of Erlang terms, such as [one, two].", path.display()))
    })
}
