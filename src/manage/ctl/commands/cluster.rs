//! The cluster as a whole. A node on its own is a cluster of one.

use super::cluster_status;
use crate::manage::admin::ClusterNameSpec;
use crate::manage::ctl::api::EmptySpec;
use crate::manage::ctl::error::Result;
use crate::manage::ctl::output::CommandOutput;
use crate::manage::ctl::session::CtlSession;
use crate::manage::ctl::table::{ColumnSet, TextTable, columns};

const FEATURE_FLAGS: ColumnSet =
    ColumnSet { default: "name,state", all: columns!["name", "state", "stability", "provided_by", "desc", "doc_url"] };

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum ClusterSubcommand {
    /// Shows the cluster's nodes, its leader and each node's lag, with alarms and listeners
    ClusterStatus,
    /// Sets the name that clients and operators know the cluster by
    SetClusterName { name: String },
    /// Lists the feature flags, which are all enabled
    ListFeatureFlags {
        #[arg(help = FEATURE_FLAGS.help())]
        columns: Vec<String>,
    },
    /// Succeeds for "all" and for each flag that there is
    EnableFeatureFlag { name: String },
}

impl ClusterSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let api = &session.api;
        match self {
            Self::ClusterStatus => {
                session.announce(format!("Cluster status of node {} ...", session.node_name()?));
                cluster_status::run(session)
            }
            Self::SetClusterName { name } => {
                session.announce(format!("Setting cluster name to {name} ..."));
                api.put("cluster-name", &ClusterNameSpec { name })?;
                Ok(CommandOutput::Done)
            }
            Self::ListFeatureFlags { columns } => {
                let columns = FEATURE_FLAGS.choose(&columns)?;
                session.announce("Listing feature flags ...");
                TextTable::fetch(api, "feature-flags", &columns).map(CommandOutput::Table)
            }
            Self::EnableFeatureFlag { name } if name == "all" => {
                session.announce("Enabling all feature flags ...");
                api.get_json("feature-flags")?;
                Ok(CommandOutput::Done)
            }
            Self::EnableFeatureFlag { name } => {
                session.announce(format!("Enabling feature flag \"{name}\" ..."));
                api.put(route!("feature-flags/{}/enable", name), &EmptySpec {})?;
                Ok(CommandOutput::Done)
            }
        }
    }
}
