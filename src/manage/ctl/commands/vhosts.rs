//! Virtual hosts, their limits and their firehose.

use serde_json::{Value as Json, json};

use super::limits;
use crate::manage::admin::{ParameterSpec, VhostLimitsView, VhostView};
use crate::manage::ctl::api::EmptySpec;
use crate::manage::ctl::cell;
use crate::manage::ctl::error::{ApiResultExt, CtlError, CtlExit, Result};
use crate::manage::ctl::output::CommandOutput;
use crate::manage::ctl::session::CtlSession;
use crate::manage::ctl::table::{ColumnSet, TextTable, columns};

const VHOSTS: ColumnSet = ColumnSet {
    default: "name",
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
    /// The API clears a description, tags or a queue type that a request leaves out, so those come from `current`.
    fn put(self, session: &CtlSession, current: Option<&VhostView>) -> Result<CommandOutput> {
        let description = self.description.as_ref().or(current.map(|vhost| &vhost.description));
        let tags = self.tags.map(Json::from).or_else(|| current.map(|vhost| json!(vhost.tags)));
        let queue_type = self.default_queue_type.as_deref().or(current.map(|vhost| vhost.default_queue_type.name()));
        // A `VhostSpec` cannot hold a misspelt queue type, and it is the broker that words the refusal of one.
        let body = json!({
            "description": description,
            "tags": tags,
            "default_queue_type": queue_type,
            "protected_from_deletion": self.protected_from_deletion,
        });
        session.api.put(route!("vhosts/{}", self.name), &body).or_invalid(CtlExit::BadData)?;
        Ok(CommandOutput::Done)
    }

    fn update(self, session: &CtlSession) -> Result<CommandOutput> {
        let current: VhostView =
            session.api.get(route!("vhosts/{}", self.name)).or_missing(|| CtlError::no_vhost(&self.name))?;
        self.put(session, Some(&current))
    }
}

impl VhostsSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let api = &session.api;
        let vhost = session.vhost();
        match self {
            Self::AddVhost(metadata) => {
                session.announce(format!("Adding vhost \"{}\" ...", metadata.name));
                if session.has_vhost(&metadata.name)? { Ok(CommandOutput::Done) } else { metadata.put(session, None) }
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
                session.done(api.delete(route!("vhosts/{}", name)).or_missing(|| CtlError::no_vhost(&name))?)
            }
            Self::EnableVhostDeletionProtection { name } => set_protection(session, name, true),
            Self::DisableVhostDeletionProtection { name } => set_protection(session, name, false),
            Self::ListVhosts { columns } => {
                let columns = VHOSTS.choose(&columns)?;
                session.announce("Listing vhosts ...");
                TextTable::fetch(api, "vhosts", &columns).map(CommandOutput::Table)
            }
            Self::SetVhostLimits { definition } => {
                session.announce(format!("Setting vhost limits to \"{definition}\" for vhost \"{vhost}\" ..."));
                session.require_vhost()?;
                let spec = ParameterSpec { value: limits::parse(&definition)?.into() };
                api.put(route!("parameters/vhost-limits/{}/limits", vhost), &spec)?;
                Ok(CommandOutput::Done)
            }
            Self::ClearVhostLimits => {
                session.announce(format!("Clearing vhost \"{vhost}\" limits ..."));
                session.require_vhost()?;
                api.delete(route!("parameters/vhost-limits/{}/limits", vhost)).optional()?;
                Ok(CommandOutput::Done)
            }
            Self::ListVhostLimits { global: true } => {
                session.announce("Listing limits for all vhosts ...");
                let columns = columns!["vhost", "limits" = "value" => cell::encoded];
                TextTable::fetch(api, "vhost-limits", columns).map(CommandOutput::Table)
            }
            Self::ListVhostLimits { global: false } => {
                session.announce(format!("Listing limits for vhost \"{vhost}\" ..."));
                let views: Vec<VhostLimitsView> =
                    api.get(route!("vhost-limits/{}", vhost)).or_missing(|| CtlError::no_vhost(vhost))?;
                Ok(limits::show(views.first().map(|view| &view.value), ""))
            }
            Self::TraceOn => {
                session.announce(format!("Starting tracing for vhost \"{vhost}\" ..."));
                api.put(route!("node/trace/{}", vhost), &EmptySpec {}).or_missing(|| CtlError::no_vhost(vhost))?;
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

fn set_protection(session: &CtlSession, name: String, protected: bool) -> Result<CommandOutput> {
    let verb = if protected { "Enabling" } else { "Disabling" };
    session.announce(format!("{verb} deletion protection for virtual host \"{name}\" ..."));
    VhostArgs { name, protected_from_deletion: Some(protected), ..VhostArgs::default() }.update(session)
}
