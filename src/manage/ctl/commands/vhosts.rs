//! Virtual hosts, their limits and their firehose.

use serde_json::{Value as Json, json};

use crate::manage::ctl::cell;
use crate::manage::ctl::failure::{ApiResultExt, CtlError, CtlExit, Result};
use crate::manage::ctl::report::CommandOutput;
use crate::manage::ctl::session::{self, CtlSession};
use crate::manage::ctl::table::{Catalogue, TextTable, columns};

const VHOSTS: Catalogue = Catalogue {
    usual: "name",
    all: columns![
        "name", "description", "tags" => cell::words, "default_queue_type", "tracing", "protected_from_deletion",
        "cluster_state" => cell::states,
    ],
};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum VhostsSubcommand {
    /// Creates a virtual host, unless it exists
    AddVhost(VhostArgs),
    /// Changes what is given of a virtual host, and keeps the rest
    UpdateVhostMetadata(VhostArgs),
    /// Replaces a virtual host's tags
    SetVhostTags { name: String, tags: Vec<String> },
    /// Deletes a virtual host with everything in it, and closes its connections
    DeleteVhost { name: String },
    /// Has delete_vhost refuse a virtual host
    EnableVhostDeletionProtection { name: String },
    /// Lets a virtual host be deleted again
    DisableVhostDeletionProtection { name: String },
    /// Lists virtual hosts
    ListVhosts {
        #[arg(help = VHOSTS.help())]
        columns: Vec<String>,
    },
    /// Replaces the limits of a virtual host
    SetVhostLimits {
        /// Such as {"max-connections": 100, "max-queues": 1000}
        definition: String,
    },
    /// Removes the limits of a virtual host
    ClearVhostLimits,
    /// Shows the limits of a virtual host, or of all
    ListVhostLimits {
        /// Of every virtual host
        #[arg(long)]
        global: bool,
    },
    /// Copies every publish and delivery in a virtual host to amq.rabbitmq.trace
    TraceOn,
    /// Stops what trace_on began
    TraceOff,
}

#[derive(clap::Args, Default)]
pub struct VhostArgs {
    name: String,
    #[arg(short, long)]
    description: Option<String>,
    /// With commas between them
    #[arg(long)]
    tags: Option<String>,
    /// The type of queues that name none: classic, quorum or stream
    #[arg(long, value_name = "TYPE")]
    default_queue_type: Option<String>,
    #[arg(long, value_name = "true|false")]
    protected_from_deletion: Option<bool>,
}

impl VhostArgs {
    /// Writes what is given over `current`.
    fn put(self, session: &CtlSession, current: &Json) -> Result<CommandOutput> {
        let or_current = |given: Option<String>, field: &str| given.map_or_else(|| current[field].clone(), Json::from);
        let body = json!({
            "description": or_current(self.description, "description"),
            "tags": or_current(self.tags, "tags"),
            "default_queue_type": or_current(self.default_queue_type, "default_queue_type"),
            "protected_from_deletion": self.protected_from_deletion,
        });
        session.api.put(route!("vhosts/{}", self.name), &body).or_invalid(CtlExit::BadData).map(|_| CommandOutput::Done)
    }

    fn update(self, session: &CtlSession) -> Result<CommandOutput> {
        let current = session.api.get(route!("vhosts/{}", self.name)).or_missing(|| CtlError::no_vhost(&self.name))?;
        self.put(session, &current)
    }
}

impl VhostsSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let (api, vhost) = (&session.api, session.vhost());
        let protect = |verb, name: String, protected| {
            session.announce(format!("{verb} deletion protection for virtual host \"{name}\" ..."));
            VhostArgs { name, protected_from_deletion: Some(protected), ..VhostArgs::default() }.update(session)
        };
        match self {
            Self::AddVhost(metadata) => {
                session.announce(format!("Adding vhost \"{}\" ...", metadata.name));
                if session.has_vhost(&metadata.name)? {
                    Ok(CommandOutput::Done)
                } else {
                    metadata.put(session, &Json::Null)
                }
            }
            Self::UpdateVhostMetadata(metadata) => {
                session.announce(format!("Updating metadata of vhost \"{}\" ...", metadata.name));
                metadata.update(session)
            }
            Self::SetVhostTags { name, tags } => {
                session.announce(format!("Setting tags for virtual host \"{name}\" to [{}] ...", tags.join(", ")));
                VhostArgs { name, tags: Some(tags.join(",")), ..VhostArgs::default() }.update(session)
            }
            Self::DeleteVhost { name } => {
                session.announce(format!("Deleting vhost \"{name}\" ..."));
                api.delete(route!("vhosts/{}", name))
                    .or_missing(|| CtlError::no_vhost(&name))
                    .map(|_| CommandOutput::Done)
            }
            Self::EnableVhostDeletionProtection { name } => protect("Enabling", name, true),
            Self::DisableVhostDeletionProtection { name } => protect("Disabling", name, false),
            Self::ListVhosts { columns } => {
                let columns = VHOSTS.choose(&columns)?;
                session.announce("Listing vhosts ...");
                TextTable::fetch(api, "vhosts", &columns).map(CommandOutput::Table)
            }
            Self::SetVhostLimits { definition } => {
                session.announce(format!("Setting vhost limits to \"{definition}\" for vhost \"{vhost}\" ..."));
                session.require_vhost()?;
                let body = json!({ "value": limits(&definition)? });
                api.put(route!("parameters/vhost-limits/{}/limits", vhost), &body).map(|_| CommandOutput::Done)
            }
            Self::ClearVhostLimits => {
                session.announce(format!("Clearing vhost \"{vhost}\" limits ..."));
                session.require_vhost()?;
                api.delete(route!("parameters/vhost-limits/{}/limits", vhost)).optional().map(|_| CommandOutput::Done)
            }
            Self::ListVhostLimits { global: true } => {
                session.announce("Listing limits for all vhosts ...");
                TextTable::fetch(api, "vhost-limits", columns!["vhost", "limits" = "value" => cell::encoded])
                    .map(CommandOutput::Table)
            }
            Self::ListVhostLimits { global: false } => {
                session.announce(format!("Listing limits for vhost \"{vhost}\" ..."));
                api.get(route!("vhost-limits/{}", vhost))
                    .or_missing(|| CtlError::no_vhost(vhost))
                    .map(|held| list_limits(&held, ""))
            }
            Self::TraceOn => {
                session.announce(format!("Starting tracing for vhost \"{vhost}\" ..."));
                api.put(route!("node/trace/{}", vhost), &json!({})).or_missing(|| CtlError::no_vhost(vhost))?;
                Ok(CommandOutput::Line(format!("Trace enabled for vhost {vhost}")))
            }
            Self::TraceOff => {
                session.announce(format!("Stopping tracing for vhost \"{vhost}\" ..."));
                api.delete(route!("node/trace/{}", vhost)).or_missing(|| CtlError::no_vhost(vhost))?;
                Ok(CommandOutput::Line(format!("Trace disabled for vhost {vhost}")))
            }
        }
    }
}

/// An argument that gives limits.
pub fn limits(definition: &str) -> Result<Json> {
    let limits = Some(session::document(definition)?).filter(Json::is_object);
    limits.ok_or_else(|| CtlExit::Unavailable.because("the limits must be a JSON object"))
}

/// The limits of one user or virtual host, as a line of JSON. Scripts expect a different `none` for each.
pub fn list_limits(answer: &Json, none: &str) -> CommandOutput {
    CommandOutput::Line(answer.get(0).map_or(none.into(), |held| cell::encoded(&held["value"], held).text))
}
