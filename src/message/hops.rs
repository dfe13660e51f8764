//! The way that a message or a binding has come through federation, as RabbitMQ records it: an array of tables, with
//! the latest hop first.

use super::{FieldArray, FieldTable, Table, Value};

/// The header with the hops of a message.
pub const RECEIVED_FROM: &str = "x-received-from";

/// A virtual host of some broker.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FederationSite {
    pub cluster_name: String,
    /// Only Leveret has one. It tells brokers apart whose names are the same, as the default names on one machine are.
    pub cluster_id: Option<String>,
    pub vhost: String,
}

impl FederationSite {
    /// Adds the fields that name it to a hop.
    pub fn describe(&self, hop: &mut FieldTable) {
        hop.push("cluster-name", Value::text(&self.cluster_name));
        if let Some(id) = &self.cluster_id {
            hop.push("cluster-id", Value::text(id));
        }
        hop.push("vhost", Value::text(&self.vhost));
    }

    pub fn is_named_by(&self, hop: Table<'_>) -> bool {
        let ids = hop.get("cluster-id").zip(self.cluster_id.as_deref());
        hop.get("cluster-name") == Some(Value::text(&self.cluster_name))
            && hop.get("vhost") == Some(Value::text(&self.vhost))
            && ids.is_none_or(|(named, own)| named == Value::text(own))
    }

    /// Whether a message with these headers may make one more hop, to this site.
    pub fn admits(&self, headers: Table<'_>, max_hops: u64) -> bool {
        let mut count = 0;
        hops(headers, RECEIVED_FROM).all(|hop| {
            count += 1;
            count < max_hops && !self.is_named_by(hop)
        })
    }
}

/// The tables in the array `name`.
pub fn hops<'a>(fields: Table<'a>, name: &str) -> impl Iterator<Item = Table<'a>> + use<'a> {
    let all = if let Some(Value::Array(all)) = fields.get(name) { all } else { Default::default() };
    all.iter().filter_map(|hop| if let Value::Table(hop) = hop { Some(hop) } else { None })
}

/// `fields` with the array `name` made of `hop` and then `earlier`.
pub fn with_hops<'a>(
    fields: Table<'_>,
    name: &str,
    hop: Table<'a>,
    earlier: impl Iterator<Item = Table<'a>>,
) -> FieldTable {
    let all: FieldArray = std::iter::once(hop).chain(earlier).map(Value::Table).collect();
    fields.without(name).with(name, Value::Array(all.view()))
}

/// `fields` with `hop` at the start of the array `name`.
pub fn with_hop(fields: Table<'_>, name: &str, hop: Table<'_>) -> FieldTable {
    with_hops(fields, name, hop, hops(fields, name))
}
