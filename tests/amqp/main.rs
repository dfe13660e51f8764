//! What a client sees of the broker, through lapin and a raw socket.

#[path = "../support/mod.rs"]
mod support;

mod cancel_order;
mod channels;
mod consumer_limits;
mod consuming;
mod dead_letter_size;
mod dead_letters;
mod declaring;
mod dispatch;
mod durability;
mod expiry;
mod framing;
mod future_offsets;
mod handshake;
mod limits;
mod paging;
mod priorities;
mod program;
mod publishing;
mod quorum;
mod routing;
mod rpc;
mod runs;
mod streams;
mod transactions;
