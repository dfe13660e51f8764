//! The kinds of traffic in the fault test. A flow is one publisher, one consumer, and the queue between them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Classic,
    Quorum,
    Stream,
    NonDurable,
    Deduplicating,
    /// A new exclusive queue for each connection of the consumer.
    Exclusive,
    /// The consumer's address for direct reply-to.
    ReplyTo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Publishing {
    Unconfirmed,
    Confirmed,
    /// With confirms. A new connection first sends again what the last one left unconfirmed.
    Resending,
    Transactions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consuming {
    Acks,
    AcksInTransactions,
    NoAck,
    Get,
    GetNoAck,
    /// With acks, once the faults are over. A delivery can hide a loss from the disk.
    Afterwards,
}

#[derive(Clone, Copy, Debug)]
pub struct FlowKind {
    pub destination: Destination,
    pub is_persistent: bool,
    pub publishing: Publishing,
    pub consuming: Consuming,
}

const PERSISTENT: bool = true;
const TRANSIENT: bool = false;

/// Each node has a publisher and a consumer of each of these.
pub const FLOW_KINDS: [FlowKind; 10] = [
    FlowKind::new(Destination::Classic, PERSISTENT, Publishing::Confirmed, Consuming::Acks),
    FlowKind::new(Destination::Classic, TRANSIENT, Publishing::Unconfirmed, Consuming::Acks),
    FlowKind::new(Destination::Quorum, PERSISTENT, Publishing::Unconfirmed, Consuming::Get),
    FlowKind::new(Destination::Quorum, PERSISTENT, Publishing::Transactions, Consuming::AcksInTransactions),
    FlowKind::new(Destination::NonDurable, TRANSIENT, Publishing::Confirmed, Consuming::Acks),
    FlowKind::new(Destination::Stream, PERSISTENT, Publishing::Unconfirmed, Consuming::Acks),
    FlowKind::new(Destination::Deduplicating, PERSISTENT, Publishing::Resending, Consuming::Afterwards),
    FlowKind::new(Destination::Exclusive, TRANSIENT, Publishing::Unconfirmed, Consuming::NoAck),
    FlowKind::new(Destination::ReplyTo, TRANSIENT, Publishing::Unconfirmed, Consuming::NoAck),
    FlowKind::new(Destination::Exclusive, TRANSIENT, Publishing::Transactions, Consuming::GetNoAck),
];

/// How many messages a publisher sends at a time, and so how many are in a transaction.
pub const BATCH: usize = 3;
pub const PREFETCH: u16 = 4;

impl FlowKind {
    pub const fn new(
        destination: Destination,
        is_persistent: bool,
        publishing: Publishing,
        consuming: Consuming,
    ) -> Self {
        Self { destination, is_persistent, publishing, consuming }
    }

    /// Whether what waits for the consumer is dropped with its connection.
    pub fn ends_with_consumer(self) -> bool {
        matches!(self.destination, Destination::Exclusive | Destination::ReplyTo)
    }

    /// Whether a closed consumer's unacked messages go to the next one. That of a stream names its own offset.
    pub fn requeues(self) -> bool {
        !self.ends_with_consumer() && self.destination != Destination::Stream
    }

    /// Whether the messages stay in the broker until the end, and so are in every snapshot.
    pub fn accumulates(self) -> bool {
        self.destination == Destination::Stream || self.consuming == Consuming::Afterwards
    }
}
