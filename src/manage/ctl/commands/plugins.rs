//! `rabbitmq-plugins`. It needs no broker: it knows what is built in, and edits the file `enabled_plugins`.

use std::collections::BTreeSet;

use serde_json::json;

use crate::config::plugins::{BUILT_IN, EnabledPlugins, WITH_PORTS};
use crate::manage::admin::RABBITMQ_VERSION;
use crate::manage::ctl::error::{CtlError, CtlExit, Result};
use crate::manage::ctl::output::CommandOutput;
use crate::manage::ctl::session::CtlSession;
use crate::pattern::Pattern;

#[derive(clap::Args)]
pub struct PluginsArgs {
    #[command(subcommand)]
    command: PluginsSubcommand,
    #[arg(long, global = true, hide = true)]
    offline: bool,
    #[arg(long, global = true, hide = true)]
    online: bool,
}

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
enum PluginsSubcommand {
    /// Lists the plugins that are built in
    List {
        #[arg(default_value = ".*")]
        pattern: String,
        /// Only those in the file enabled_plugins, if there is one
        #[arg(short = 'E', long)]
        enabled: bool,
        /// Only those that are on
        #[arg(short = 'e', long = "implicitly-enabled")]
        implicitly_enabled: bool,
        /// Only their names
        #[arg(short, long)]
        minimal: bool,
        #[arg(short, long, hide = true)]
        verbose: bool,
    },
    /// Fails unless the plugins are built in, and adds them to enabled_plugins
    Enable {
        #[arg(required_unless_present = "all")]
        names: Vec<String>,
        #[arg(long)]
        all: bool,
    },
    /// Removes plugins from enabled_plugins
    Disable {
        #[arg(required_unless_present = "all")]
        names: Vec<String>,
        #[arg(long)]
        all: bool,
    },
    /// As enable, and removes all others
    Set { names: Vec<String> },
    /// Fails unless the plugins are on
    IsEnabled {
        #[arg(required = true)]
        names: Vec<String>,
    },
}

impl PluginsArgs {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let mut plugins = EnabledPlugins::of_process().map_err(|error| CtlExit::Configuration.because(error))?;
        if plugins.file.is_none() {
            plugins.names = BUILT_IN.map(String::from).into();
        }
        let wanted = match self.command {
            PluginsSubcommand::List { pattern, enabled, implicitly_enabled, minimal, .. } => {
                session.announce(format!("Listing plugins with pattern \"{pattern}\" ..."));
                let pattern = Pattern::new(&pattern).map_err(CtlError::bad_argument)?;
                let mark = |name: &str| {
                    if plugins.names.contains(name) {
                        'E'
                    } else if plugins.is_on(name) {
                        'e'
                    } else {
                        ' '
                    }
                };
                let wanted = if implicitly_enabled {
                    "Ee"
                } else if enabled {
                    "E"
                } else {
                    "Ee "
                };
                let all = BUILT_IN.into_iter().map(|name| (name, mark(name)));
                let shown: Vec<_> =
                    all.filter(|(name, mark)| pattern.is_match(name) && wanted.contains(*mark)).collect();
                return Ok(listing(&shown, minimal));
            }
            PluginsSubcommand::IsEnabled { names } => {
                return match names.iter().find(|name| !plugins.is_on(name)) {
                    Some(name) => Err(CtlExit::Unavailable.because(format!("Plugin {name} is not enabled"))),
                    None => Ok(CommandOutput::Line(format!("Enabled: {}", names.join(", ")))),
                };
            }
            PluginsSubcommand::Enable { all: true, .. } => BUILT_IN.map(String::from).into(),
            PluginsSubcommand::Enable { names, .. } => &plugins.names | &built_in(names)?,
            PluginsSubcommand::Disable { all: true, .. } => BTreeSet::new(),
            PluginsSubcommand::Disable { names, .. } => &plugins.names - &names.into_iter().collect(),
            PluginsSubcommand::Set { names } => built_in(names)?,
        };
        save(plugins, wanted)
    }
}

fn built_in(names: Vec<String>) -> Result<BTreeSet<String>> {
    let missing: Vec<_> = names.iter().map(String::as_str).filter(|name| !BUILT_IN.contains(name)).collect();
    if missing.is_empty() {
        return Ok(names.into_iter().collect());
    }
    Err(CtlExit::Software.because(format!(
        "plugins not found: {}\nLeveret loads no plugins. These are built in: {}",
        missing.join(", "),
        BUILT_IN.join(", ")
    )))
}

/// The file is written in place, since it is often mounted on its own, and only if it changes, since it may be read-only.
fn save(mut plugins: EnabledPlugins, wanted: BTreeSet<String>) -> Result<CommandOutput> {
    let mut note = String::from("What is built in is always on, unless it opens a port.");
    let earlier = std::mem::replace(&mut plugins.names, wanted);
    if let Some(file) = plugins.file.as_ref().filter(|_| earlier != plugins.names) {
        let written = std::fs::write(file, plugins.to_text());
        written.map_err(|error| CtlExit::Software.because(format!("cannot write {}: {error}", file.display())))?;
        if WITH_PORTS.iter().any(|name| earlier.contains(*name) != plugins.names.contains(*name)) {
            note += " Ports open or close at the broker's next start.";
        }
    }
    Ok(CommandOutput::Note(note))
}

/// Each plugin has RabbitMQ's mark: `E` if it is in the file, and `e` if it is on all the same.
fn listing(plugins: &[(&str, char)], is_minimal: bool) -> CommandOutput {
    let line = |&(name, mark): &(&str, char)| match mark {
        _ if is_minimal => name.into(),
        ' ' => format!("[  ] {name:<33} {RABBITMQ_VERSION}"),
        _ => format!("[{mark}*] {name:<33} {RABBITMQ_VERSION}"),
    };
    let row = |&(name, mark): &(&str, char)| {
        let enabled = match mark {
            'E' => "enabled",
            'e' => "implicit",
            _ => "not_enabled",
        };
        json!({ "name": name, "enabled": enabled, "running": mark != ' ', "version": RABBITMQ_VERSION })
    };
    let json = json!({ "status": "running", "plugins": Vec::from_iter(plugins.iter().map(row)) });
    CommandOutput::Document { lines: plugins.iter().map(line).collect(), json }
}
