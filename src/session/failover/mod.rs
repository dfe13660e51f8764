//! Sessions that outlive their leader.
//!
//! In a cluster, the *entry node* has the client's socket, and the leader has its session. Three things together let
//! the next leader go on exactly where the client is:
//!
//! - The entry node's [`SessionRecord`] says what the client has been told. The session's [`recorder`] sends it the
//!   updates, each together with the output that it describes, and only once the changes before them are committed.
//! - The entry node keeps the client's requests until such an update says that they are done, and repeats the rest.
//! - The journal says which of those have taken effect ([`applied`]). They are answered again, and not carried out.
//!
//! [`resume`] builds the session again from the record. [`receipts`] keeps a repeated read from seeing later changes.

mod applied;
mod receipts;
mod record;
mod recorder;
mod resume;

pub(super) use applied::InputPosition;
pub(super) use record::{ConsumerRecord, DeliveryKind};
pub use record::{Receipt, RecordUpdate, RepeatedInput, SessionRecord};
pub(super) use recorder::Recorder;
pub use recorder::{Checkpoint, SessionOrigin};
pub use resume::{ResumeRefusal, resubscribe};
