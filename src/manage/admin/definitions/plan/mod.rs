//! Reads files of definitions, and checks them against each other and the running broker.

mod entries;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value as Json;

use super::report::EntryOutcome;
use super::{DefinitionsFile, ImportReport};
use crate::broker::Broker;
use crate::broker::access::AccessChange;
use crate::limits::Limits;
use crate::manage::admin::input::Object;
use crate::manage::admin::vhosts::VhostSpec;
use crate::manage::admin::{Admin, Error, Result};
use crate::vhost::{Binding, ExchangeDeclaration, Parameter, Policy, Profile, QueueDeclaration, Vhost};

/// How many of the sections are not part of any one virtual host. They come first.
const BROKER_WIDE_SECTIONS: usize = 5;

/// What an import into one virtual host does about users, permissions and the like.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ForeignSections {
    Refuse,
    Skip,
}

/// What is to be put in one virtual host.
#[derive(Default)]
pub struct VhostImport {
    name: String,
    pub existing: Option<Arc<Vhost>>,
    /// The bindings that exist or have been read, once the first one has been.
    known_bindings: Option<BTreeSet<Vec<u8>>>,
    /// The profile as it will be after the import.
    profile: Profile,
    pub spec: Option<VhostSpec>,
    pub limits: Option<Limits>,
    pub policies: Vec<Policy>,
    pub parameters: Vec<Parameter>,
    /// Only the new ones.
    pub exchanges: BTreeMap<Arc<str>, ExchangeDeclaration>,
    pub queues: BTreeMap<Arc<str>, QueueDeclaration>,
    pub bindings: Vec<Binding>,
    has_events: bool,
}

impl VhostImport {
    fn of(name: &str, broker: &Broker) -> Self {
        let existing = broker.vhost(name);
        Self {
            has_events: name == broker.config.event_vhost(),
            name: name.into(),
            profile: existing.as_ref().map(|vhost| vhost.profile()).unwrap_or_default(),
            existing,
            ..Self::default()
        }
    }

    fn exchange(&self, name: &str) -> Result<ExchangeDeclaration> {
        let existing = || match &self.existing {
            Some(vhost) => vhost.exchange(name).ok().map(|exchange| ExchangeDeclaration::clone(&exchange)),
            None => ExchangeDeclaration::built_in(self.has_events).find(|exchange| *exchange.name == *name),
        };
        self.exchanges.get(name).cloned().or_else(existing).ok_or_else(|| {
            Error::Invalid(format!(
                "there is no exchange '{name}' in the file or the broker (rabbitmqctl leaves internal exchanges out \
                 of its exports: declare it first, or export over HTTP)"
            ))
        })
    }

    /// Returns whether the binding is new.
    fn add_binding(&mut self, binding: Binding) -> bool {
        let existing =
            || self.existing.iter().flat_map(|vhost| vhost.bindings()).map(|each| each.stored_name()).collect();
        let is_new = self.known_bindings.get_or_insert_with(existing).insert(binding.stored_name());
        if is_new {
            self.bindings.push(binding);
        }
        is_new
    }

    fn has_queue(&self, name: &str) -> bool {
        self.queues.contains_key(name) || self.existing.as_ref().is_some_and(|vhost| vhost.queue(name).is_ok())
    }
}

#[derive(Default)]
pub struct ImportPlan {
    pub vhosts: BTreeMap<String, VhostImport>,
    pub users: BTreeSet<String>,
    pub access: Vec<AccessChange>,
    pub globals: Vec<(String, Json)>,
    /// The plan is whole only if this has no faults.
    pub report: ImportReport,
}

struct ImportReader<'a> {
    broker: &'a Broker,
    /// The virtual host that takes everything, whatever the entries say.
    only: Option<&'a str>,
    /// `rabbitmqctl` writes the objects in global parameters as lists of pairs.
    by_rabbitmqctl: bool,
    plan: ImportPlan,
    /// What is to be said of the entry that is being read.
    notes: Vec<String>,
    /// The section, virtual host and name of each entry with a fault. Those that refer to one are not blamed too.
    faulty: BTreeSet<(&'static str, String, String)>,
}

type ImportSection<'a> = (&'static str, fn(&mut ImportReader<'a>, &Json) -> Result<EntryOutcome>);

impl ImportPlan {
    pub fn read<'a>(
        admin: &'a Admin,
        only: Option<&'a str>,
        files: &[DefinitionsFile],
        foreign: ForeignSections,
    ) -> Self {
        // Each may refer to those before it, in any file.
        let sections: [ImportSection<'a>; 10] = [
            ("users", ImportReader::user),
            ("vhosts", ImportReader::vhost),
            ("permissions", ImportReader::permissions),
            ("topic_permissions", ImportReader::topic_permissions),
            ("global_parameters", ImportReader::global_parameter),
            ("parameters", ImportReader::parameter),
            ("policies", ImportReader::policy),
            ("exchanges", ImportReader::exchange),
            ("queues", ImportReader::queue),
            ("bindings", ImportReader::binding),
        ];
        let mut reader = ImportReader {
            broker: admin.broker(),
            only,
            by_rabbitmqctl: false,
            plan: Self::default(),
            notes: Vec::new(),
            faulty: BTreeSet::new(),
        };
        let mut documents = Vec::new();
        for file in files {
            let place = if files.len() > 1 { format!("{}: ", file.name) } else { String::new() };
            match file.parse(&sections.map(|(name, _)| name)) {
                Ok(document) if only.is_none() && is_of_one_vhost(&document) => reader.plan.report.fault(format!(
                    "{place}this is an export of one virtual host: choose the virtual host to import it into"
                )),
                Ok(document) => documents.push((place, document)),
                Err(error) => reader.plan.report.fault(format!("{place}{}", error.plain())),
            }
        }
        let (left_out, sections) = sections.split_at(if only.is_some() { BROKER_WIDE_SECTIONS } else { 0 });
        for (place, document) in &documents {
            let has_entries =
                |name: &&str| document.get(*name).and_then(Json::as_array).is_some_and(|all| !all.is_empty());
            let present: Vec<_> = left_out.iter().map(|(name, _)| *name).filter(has_entries).collect();
            let text = format!("{place}one virtual host cannot take the file's {}", present.join(", "));
            match foreign {
                _ if present.is_empty() => {}
                ForeignSections::Refuse => {
                    reader.plan.report.fault(format!("{text}: import it into the whole broker, or take those out"));
                }
                ForeignSections::Skip => reader.plan.report.note(format!("{text}, which are skipped")),
            }
        }
        for section in sections {
            for (place, document) in &documents {
                reader.by_rabbitmqctl =
                    document.contains_key("rabbit_version") && !document.contains_key("product_name");
                match document.get(section.0) {
                    None | Some(Json::Null) => {}
                    Some(Json::Array(entries)) => reader.section(section, entries, place),
                    Some(_) => reader.plan.report.fault(format!("{place}{}: expected a list", section.0)),
                }
            }
        }
        if let Err(error) = admin.require_administrator_after(&reader.plan.access) {
            reader.plan.report.fault(error.to_string());
        }
        reader.plan
    }
}

impl<'a> ImportReader<'a> {
    fn section(&mut self, (section, read): &ImportSection<'a>, entries: &[Json], place: &str) {
        for (index, entry) in entries.iter().enumerate() {
            if self.plan.report.is_full() {
                return;
            }
            let locate = |text: &str| format!("{place}{section}[{index}] ({}): {}", names_of(entry), text.trim_end());
            let outcome = if entry.is_object() { read(self, entry) } else { Err(Error::invalid("expected an object")) };
            for note in std::mem::take(&mut self.notes) {
                self.plan.report.note(locate(&note));
            }
            match outcome {
                Ok(outcome) => self.plan.report.count(outcome, section),
                Err(_) if self.refers_to_faulty(entry) => {}
                Err(error) => {
                    self.plan.report.fault(locate(&error.plain()));
                    self.faulty.insert(self.identity(section, entry, "name"));
                }
            }
        }
    }

    /// Names the entry of `section` that has the name in `field` of `entry`.
    fn identity(&self, section: &'static str, entry: &Json, field: &str) -> (&'static str, String, String) {
        let is_hosted = !["users", "vhosts"].contains(&section) && self.only.is_none();
        let vhost = entry["vhost"].as_str().filter(|_| is_hosted).unwrap_or_default();
        (section, vhost.into(), entry[field].as_str().unwrap_or_default().into())
    }

    fn refers_to_faulty(&self, entry: &Json) -> bool {
        let destinations = if entry["destination_type"] == "queue" { "queues" } else { "exchanges" };
        let references =
            [("vhosts", "vhost"), ("users", "user"), ("exchanges", "source"), (destinations, "destination")];
        let mut present = references.into_iter().filter(|(_, field)| entry[field].is_string());
        present.any(|(section, field)| self.faulty.contains(&self.identity(section, entry, field)))
    }
}

/// Older exports of one virtual host do not say that they are one, but none of their entries names a virtual host.
fn is_of_one_vhost(document: &Object) -> bool {
    let lists = ["policies", "exchanges", "queues", "bindings"].map(|name| document.get(name).and_then(Json::as_array));
    let mut entries = lists.into_iter().flatten().flatten().peekable();
    let names_none = entries.peek().is_some() && entries.all(|entry| entry.is_object() && entry.get("vhost").is_none());
    match document.get("rabbitmq_definition_format") {
        Some(format) => format == "single_virtual_host",
        None => names_none && !document.contains_key("vhosts"),
    }
}

fn names_of(entry: &Json) -> String {
    let fields = ["name", "user", "source", "destination", "vhost"].into_iter();
    let names: Vec<_> = fields.filter_map(|field| Some(format!("{field} '{}'", entry[field].as_str()?))).collect();
    names.join(", ")
}
