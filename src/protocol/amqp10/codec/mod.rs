//! Frames and performatives. The types that they are made of are in [`crate::message::amqp10`].
//!
//! The codec is Leveret's own because it reads in place. `fe2o3-amqp-types` 0.18 decodes a message into owned strings,
//! maps and buffers, so each section would be copied, and would have to be encoded again for its receiver.

mod fields;
mod frame;
mod performatives;
mod state;
mod terminus;

pub use fields::has_symbol;
pub use frame::{
    AMQP_HEADER, AmqpFrame, EMPTY_FRAME, FrameStart, MIN_MAX_FRAME_SIZE, SASL_HEADER, TRANSFER_OVERHEAD, write_close,
    write_detach, write_disposition, write_frame, write_sasl_frame, write_transfer,
};
pub use performatives::{
    AttachFields, BeginFields, DispositionFields, FlowFields, LinkRole, OpenFields, Performative, SenderSettleMode,
    TransferFields,
};
pub use state::{DeliveryOutcome, StateField};
pub use terminus::Terminus;
