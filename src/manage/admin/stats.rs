//! The statistics that views show: their names, their groups, and their values with rates.

use serde::de::Error as _;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize};

use super::input::Object;
use crate::time::WallTime;

/// The size of the largest group.
const MAX_GROUP_SIZE: usize = 12;

macro_rules! statistics {
    ($($variant:ident => $name:literal,)*) => {
        /// A counter or a level that the broker keeps.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Statistic {
            $($variant,)*
        }

        impl Statistic {
            const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The JSON names of its value and of its details.
            fn json_names(self) -> (&'static str, &'static str) {
                match self {
                    $(Self::$variant => ($name, concat!($name, "_details")),)*
                }
            }
        }
    };
}

statistics! {
    Messages => "messages",
    MessagesReady => "messages_ready",
    MessagesUnacknowledged => "messages_unacknowledged",
    Publish => "publish",
    Deliver => "deliver",
    DeliverNoAck => "deliver_no_ack",
    Get => "get",
    GetNoAck => "get_no_ack",
    DeliverGet => "deliver_get",
    GetEmpty => "get_empty",
    Redeliver => "redeliver",
    Ack => "ack",
    Confirm => "confirm",
    ReturnUnroutable => "return_unroutable",
    DropUnroutable => "drop_unroutable",
    PublishIn => "publish_in",
    PublishOut => "publish_out",
    BytesReceived => "recv_oct",
    BytesSent => "send_oct",
    ConnectionCreated => "connection_created",
    ConnectionClosed => "connection_closed",
    ChannelCreated => "channel_created",
    ChannelClosed => "channel_closed",
    QueueDeclared => "queue_declared",
    QueueCreated => "queue_created",
    QueueDeleted => "queue_deleted",
}

/// Statistics that are read, sampled and shown together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StatGroup {
    Depths,
    /// What channels have done.
    Traffic,
    QueueFlow,
    ExchangeFlow,
    Data,
    Churn,
}

impl StatGroup {
    /// In the order that JSON shows them.
    pub fn members(self) -> &'static [Statistic] {
        use Statistic::*;
        match self {
            Self::Depths => &[Messages, MessagesReady, MessagesUnacknowledged],
            Self::Traffic => &[
                Publish,
                Deliver,
                DeliverNoAck,
                Get,
                GetNoAck,
                DeliverGet,
                GetEmpty,
                Redeliver,
                Ack,
                Confirm,
                ReturnUnroutable,
                DropUnroutable,
            ],
            Self::QueueFlow => &[Publish, Deliver, DeliverNoAck, Get, GetNoAck, DeliverGet, GetEmpty, Redeliver, Ack],
            Self::ExchangeFlow => &[PublishIn, PublishOut],
            Self::Data => &[BytesReceived, BytesSent],
            Self::Churn => &[
                ConnectionCreated,
                ConnectionClosed,
                ChannelCreated,
                ChannelClosed,
                QueueDeclared,
                QueueCreated,
                QueueDeleted,
            ],
        }
    }

    pub fn position(self, statistic: Statistic) -> Option<usize> {
        self.members().iter().position(|member| *member == statistic)
    }
}

/// The values of one group at one moment.
#[derive(Clone, Copy, Debug)]
pub struct StatReading {
    pub group: StatGroup,
    values: [u64; MAX_GROUP_SIZE],
}

impl StatReading {
    pub const fn zero(group: StatGroup) -> Self {
        Self { group, values: [0; MAX_GROUP_SIZE] }
    }

    /// `values` may come in any order, and have to name each member of the group.
    pub fn new(group: StatGroup, values: &[(Statistic, u64)]) -> Self {
        debug_assert!(group.members().iter().all(|member| values.iter().any(|(given, _)| given == member)));
        let mut reading = Self::zero(group);
        for (statistic, value) in values {
            if let Some(position) = group.position(*statistic) {
                reading.values[position] = *value;
            }
        }
        reading
    }

    /// In the order of the group's members.
    pub fn values(&self) -> &[u64] {
        &self.values[..self.group.members().len()]
    }

    /// Zero for a statistic of another group.
    pub fn get(&self, statistic: Statistic) -> u64 {
        self.group.position(statistic).map_or(0, |position| self.values[position])
    }

    pub fn is_zero(&self) -> bool {
        self.values == [0; MAX_GROUP_SIZE]
    }

    /// Adds another reading of the same group.
    pub fn add(&mut self, other: &Self) {
        debug_assert_eq!(self.group, other.group);
        for (total, value) in self.values.iter_mut().zip(other.values) {
            *total += value;
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StatSample {
    pub sample: u64,
    pub timestamp: WallTime,
}

/// The past of one statistic, for a chart.
#[derive(Debug, Serialize, Deserialize)]
pub struct StatSamples {
    /// Newest first.
    pub samples: Vec<StatSample>,
    pub avg: f64,
    pub avg_rate: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StatDetails {
    /// For each second.
    pub rate: f64,
    #[serde(flatten)]
    pub past: Option<Box<StatSamples>>,
}

#[derive(Debug)]
pub struct Stat {
    pub value: u64,
    pub details: StatDetails,
}

impl Stat {
    fn add(&mut self, other: &Self) {
        self.value += other.value;
        self.details.rate += other.details.rate;
        if let (Some(past), Some(other)) = (&mut self.details.past, &other.details.past) {
            for (total, more) in past.samples.iter_mut().zip(&other.samples) {
                total.sample += more.sample;
            }
            past.avg += other.avg;
            past.avg_rate += other.avg_rate;
        }
    }
}

/// A group of statistics with their rates. In JSON each is `name`, with its rate in `name_details`.
#[derive(Debug)]
pub struct Stats(pub(super) Vec<(Statistic, Stat)>);

impl Stats {
    /// Zero for a statistic of another group.
    pub fn get(&self, statistic: Statistic) -> &Stat {
        static ZERO: Stat = Stat { value: 0, details: StatDetails { rate: 0.0, past: None } };
        self.0.iter().find(|(member, _)| *member == statistic).map_or(&ZERO, |(_, stat)| stat)
    }

    pub fn value(&self, statistic: Statistic) -> u64 {
        self.get(statistic).value
    }

    /// For each second.
    pub fn rate(&self, statistic: Statistic) -> f64 {
        self.get(statistic).details.rate
    }

    /// The sums of the same group's statistics for two subjects.
    #[must_use]
    pub fn plus(mut self, other: Self) -> Self {
        for (statistic, total) in &mut self.0 {
            total.add(other.get(*statistic));
        }
        self
    }
}

impl Serialize for Stats {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut map = out.serialize_map(Some(2 * self.0.len()))?;
        for (statistic, stat) in &self.0 {
            let (name, details_name) = statistic.json_names();
            map.serialize_entry(name, &stat.value)?;
            map.serialize_entry(details_name, &stat.details)?;
        }
        map.end()
    }
}

/// Other fields are ignored, since a view can have its statistics among its own fields.
impl<'de> Deserialize<'de> for Stats {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Self::from_fields(&Object::deserialize(input)?).map_err(D::Error::custom)
    }
}

impl Stats {
    fn from_fields(fields: &Object) -> serde_json::Result<Self> {
        let mut stats = Vec::new();
        for statistic in Statistic::ALL {
            let (name, details_name) = statistic.json_names();
            if let (Some(value), Some(details)) = (fields.get(name), fields.get(details_name)) {
                let stat = Stat { value: u64::deserialize(value)?, details: StatDetails::deserialize(details)? };
                stats.push((*statistic, stat));
            }
        }
        Ok(Self(stats))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn statistics_read_back_from_among_other_fields() {
        let written = json!({ "ack": 7, "ack_details": { "rate": 0.5 } });
        let mut view = written.clone();
        view["name"] = "orders".into();
        let stats = Stats::deserialize(view).unwrap();
        assert_eq!(stats.value(Statistic::Ack), 7);
        assert_eq!(json!(stats), written);
    }
}
