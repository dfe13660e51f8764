//! The exchanges, queues and bindings of one virtual host, on either side, in a form that can be compared.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::listings::OldQueue;
use super::old_broker::OldBroker;
use crate::arguments::{QUEUE_TYPE, QueueType};
use crate::bridge::error::Result;
use crate::message::json::{as_object, from_table, to_table};
use crate::message::{FieldTable, Value};
use crate::vhost::{Binding, Endpoint, ExchangeDeclaration, QueueDeclaration, Vhost};

/// Something that either side can have. The names of the variants are part of the data format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CatalogItem {
    Exchange(Arc<str>),
    Queue(Arc<str>),
    /// A digest of all its parts.
    Binding(u64),
}

pub struct CatalogQueue {
    pub declaration: QueueDeclaration,
    pub is_exclusive: bool,
    pub is_stream: bool,
    pub consumers: u64,
    pub empty_gets: u64,
}

#[derive(Default)]
pub struct SideCatalog {
    pub exchanges: BTreeMap<Arc<str>, ExchangeDeclaration>,
    pub queues: BTreeMap<Arc<str>, CatalogQueue>,
    /// By their digests.
    pub bindings: BTreeMap<u64, Binding>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OldExchange {
    vhost: Arc<str>,
    name: Arc<str>,
    #[serde(rename = "type")]
    kind: Box<str>,
    durable: bool,
    auto_delete: bool,
    internal: bool,
    arguments: Json,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OldBinding {
    vhost: Arc<str>,
    source: Arc<str>,
    destination: Arc<str>,
    destination_type: String,
    routing_key: String,
    arguments: Json,
}

fn table(json: Json) -> FieldTable {
    as_object(json).and_then(|object| to_table(&object).ok()).unwrap_or_default()
}

/// JSON does not keep the width of a number, so the arguments are compared as they come back from it.
pub fn digest(binding: &Binding) -> u64 {
    let arguments = table(from_table(binding.arguments.view()).into());
    xxhash_rust::xxh3::xxh3_64(&Binding { arguments, ..binding.clone() }.stored_name())
}

impl SideCatalog {
    pub fn of(vhost: &Vhost) -> Self {
        let exchanges =
            vhost.exchanges().into_iter().map(|each| (each.name.clone(), ExchangeDeclaration::clone(&each)));
        let queues = vhost.queues().into_iter().map(|queue| {
            let entry = CatalogQueue {
                declaration: queue.declaration(),
                is_exclusive: queue.owner.is_some(),
                is_stream: queue.kind() == QueueType::Stream,
                consumers: queue.inspect(|queue| queue.consumer_count() as u64),
                empty_gets: 0,
            };
            (queue.name.clone(), entry)
        });
        let bindings = vhost.bindings().into_iter().map(|binding| (digest(&binding), binding));
        Self { exchanges: exchanges.collect(), queues: queues.collect(), bindings: bindings.collect() }
    }

    /// By virtual host. The bindings are read first, so that their ends are in the other lists unless they have gone.
    pub async fn of_old(old: &OldBroker) -> Result<BTreeMap<Arc<str>, Self>> {
        let bindings: Vec<OldBinding> = old.get("bindings").await?;
        let exchanges: Vec<OldExchange> = old.get("exchanges?disable_stats=true").await?;
        let mut all = BTreeMap::<_, Self>::new();
        for OldExchange { vhost, name, kind, durable, auto_delete, internal, arguments } in exchanges {
            let declaration = ExchangeDeclaration {
                name: name.clone(),
                type_name: kind,
                durable,
                auto_delete,
                internal,
                arguments: table(arguments),
            };
            all.entry(vhost).or_default().exchanges.insert(name, declaration);
        }
        for queue in old.queues().await? {
            all.entry(queue.vhost.clone()).or_default().queues.insert(queue.name.clone(), CatalogQueue::of_old(queue));
        }
        for OldBinding { vhost, source, destination, destination_type, routing_key, arguments } in bindings {
            let destination = if destination_type == "queue" {
                Endpoint::Queue(destination)
            } else {
                Endpoint::Exchange(destination)
            };
            let binding =
                Binding { source, destination, key: routing_key.into_bytes().into(), arguments: table(arguments) };
            if let Some(catalog) =
                all.get_mut(&vhost).filter(|catalog| catalog.has_ends(&binding) && !binding.source.is_empty())
            {
                catalog.bindings.insert(digest(&binding), binding);
            }
        }
        Ok(all)
    }

    pub fn has(&self, item: &CatalogItem) -> bool {
        match item {
            CatalogItem::Exchange(name) => self.exchanges.contains_key(name),
            CatalogItem::Queue(name) => self.queues.contains_key(name),
            CatalogItem::Binding(digest) => self.bindings.contains_key(digest),
        }
    }

    pub fn has_ends(&self, binding: &Binding) -> bool {
        self.exchanges.contains_key(&binding.source)
            && match &binding.destination {
                Endpoint::Queue(name) => self.queues.contains_key(name),
                Endpoint::Exchange(name) => self.exchanges.contains_key(name),
            }
    }

    pub fn items(&self) -> impl Iterator<Item = CatalogItem> {
        let exchanges = self.exchanges.keys().cloned().map(CatalogItem::Exchange);
        let queues = self.queues.keys().cloned().map(CatalogItem::Queue);
        exchanges.chain(queues).chain(self.bindings.keys().copied().map(CatalogItem::Binding))
    }
}

impl CatalogQueue {
    fn of_old(queue: OldQueue) -> Self {
        let (is_stream, consumers, empty_gets) = (queue.is_stream(), queue.consumers(), queue.empty_gets());
        let OldQueue { name, kind, durable, auto_delete, exclusive, arguments, .. } = queue;
        let mut arguments = table(arguments);
        if let Some(kind) = kind.filter(|_| arguments.get(QUEUE_TYPE.name()).is_none()) {
            arguments.push(QUEUE_TYPE.name(), Value::text(&kind));
        }
        let declaration = QueueDeclaration { name, durable, auto_delete, arguments, owner: None };
        Self { declaration, is_exclusive: exclusive, is_stream, consumers, empty_gets }
    }
}
