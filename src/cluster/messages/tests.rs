//! The bytes of protocol 2. If one of these tests fails, the protocol has changed.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::raft::{WireEntry, WireLogId};
use super::*;
use crate::cluster::commands::{CommandOutcome, CommandRefusal};
use crate::cluster::opening::{ConnectionOpening, ProtocolRange};
use crate::cluster::peer::Contact;
use crate::cluster::status::{ClusterStatus, DiskCondition, NodeStatus, NodeVersions, Role};

const NODE: NodeId = NodeId::new(0x11);
const CLUSTER: ClusterId = ClusterId::new(0x22);
const ENTRY: WireLogId = WireLogId { term: 3, index: 4 };
const LATER_ENTRY: WireLogId = WireLogId { term: 5, index: 6 };
const VOTE: WireVote = WireVote { term: 5, candidate: NODE, is_elected: true };
const LATER_VOTE: WireVote = WireVote { term: 7, candidate: NODE, is_elected: false };

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Spaces in `expected` are ignored.
#[track_caller]
fn pin(message: impl Serialize, expected: &str) {
    assert_eq!(hex(&postcard::to_stdvec(&message).unwrap()), expected.replace(' ', ""));
}

/// Pins every variant of an enum, and fails if it has more.
#[track_caller]
fn pin_variants<T: Serialize + DeserializeOwned, const N: usize>(variants: [(T, &str); N]) {
    for (variant, expected) in variants {
        pin(variant, expected);
    }
    let next_variant = [&[N as u8][..], &[0; 64]].concat();
    assert!(postcard::from_bytes::<T>(&next_variant).is_err(), "variant {N} is not pinned");
}

fn contact() -> Contact {
    Contact { name: "n".into(), address: "a".into() }
}

fn stats() -> NodeStats {
    NodeStats {
        pid: 1,
        uptime: 2,
        processors: 3,
        memory_used: 4,
        disk_free: 5,
        disk_free_limit: 6,
        disk_alarm: false,
        is_draining: true,
        disk: DiskCondition::Failing,
        accepts_entries: true,
        versions: NodeVersions { release: [7, 8, 9], protocol: 10, format: 11 },
    }
}

const STATS: &str = "01 02 03 04 05 06 00 01 02 01 070809 0a 0b";

fn append(entries: Vec<WireEntry>) -> WireAppend {
    WireAppend { leader: VOTE, previous: Some(ENTRY), committed: None, entries }
}

#[test]
fn the_messages_that_open_a_connection_keep_their_bytes() {
    let (caller, listener) = (ProtocolRange { oldest: 2, newest: 4 }, ProtocolRange { oldest: 3, newest: 5 });
    pin(ConnectionOpening { caller, listener, version: 4, kind: ConnectionKind::Clients }, "0204 0305 04 01");
    pin_variants([(ConnectionKind::Raft, "00"), (ConnectionKind::Clients, "01")]);
    let to = Some(NodeId::new(0x33));
    let purpose = ConnectionPurpose::Raft;
    pin(
        Hello { from: NODE, cluster: Some(CLUSTER), to, format: Some(2), newest_format: 3, purpose },
        "11 0122 0133 0102 03 01",
    );
    pin_variants([
        (ConnectionPurpose::Probe, "00"),
        (ConnectionPurpose::Raft, "01"),
        (ConnectionPurpose::Snapshot(300), "02 ac02"),
        (ConnectionPurpose::Command(ClusterCommand::Status), "03 00"),
        (ConnectionPurpose::Client(Blob("c".into())), "04 0163"),
    ]);
    pin_variants([(Welcome::Ok(()), "00"), (Welcome::Err("r".into()), "01 0172")]);
    pin(ProbeReply { cluster: Some(CLUSTER), address: "a".into() }, "0122 0161");
}

#[test]
fn rafts_requests_keep_their_bytes() {
    let vote = WireVoteRequest { vote: LATER_VOTE, last_entry: Some(ENTRY), handed_over_by: Some(VOTE) };
    let transfer = WireTransfer { leader: VOTE, successor: NodeId::new(0x33), last_entry: Some(ENTRY) };
    let blank = WireEntry { id: LATER_ENTRY, content: WireContent::Blank };
    pin_variants([
        (RaftRequest::Append(append(vec![blank])), "00 051101 010304 00 01 0506 00"),
        (RaftRequest::Heartbeat(append(Vec::new())), "01 051101 010304 00 00"),
        (RaftRequest::Vote(vote.clone()), "02 071100 010304 01051101"),
        (RaftRequest::PreVote(vote), "03 071100 010304 01051101"),
        (RaftRequest::Transfer(transfer), "04 051101 33 010304"),
        (RaftRequest::Pipeline, "05"),
    ]);
    let members = WireContent::Members { voters: vec![BTreeSet::from([NODE])], nodes: [(NODE, contact())].into() };
    pin_variants([
        (WireContent::Blank, "00"),
        (WireContent::Operations("attached".into()), "01"),
        (members, "02 01 0111 01 11 016e 0161"),
        (WireContent::Format(3), "03 03"),
    ]);
    pin_variants([(SnapshotPart::Chunk, "00"), (SnapshotPart::End(VOTE), "01 051101")]);
}

#[tokio::test]
async fn operations_follow_their_request_with_a_length_of_their_own() {
    let entry = WireEntry { id: LATER_ENTRY, content: WireContent::Operations("ops".into()) };
    let mut sent = Vec::new();
    RaftRequest::Append(append(vec![entry])).send(&mut sent).await.unwrap();
    assert_eq!(hex(&sent), "000000000000000c 00 051101 010304 00 01 0506 01 0000000000000003 6f7073".replace(' ', ""));
}

#[test]
fn rafts_responses_keep_their_bytes() {
    let vote = WireVoteResponse { vote: LATER_VOTE, last_entry: Some(ENTRY), is_granted: true };
    pin_variants([
        (RaftResponse::Append(Appended::Through(None)), "00 0000"),
        (RaftResponse::Heartbeat(Some(Appended::Through(None)), stats()), &format!("01 010000 {STATS}")),
        (RaftResponse::Vote(vote), "02 071100 010304 01"),
        (RaftResponse::Transfer(Transferred::Accepted), "03 00"),
        (RaftResponse::Working, "04"),
        (RaftResponse::Refused, "05"),
    ]);
    pin_variants([
        (Appended::Through(Some(ENTRY)), "00 010304"),
        (Appended::Conflict { previous: LATER_ENTRY, hint: Some(vec![ENTRY]) }, "01 0506 01010304"),
        (Appended::HigherVote(VOTE), "02 051101"),
    ]);
    pin_variants([
        (Transferred::Accepted, "00"),
        (Transferred::VoteChanged { expected: VOTE, actual: LATER_VOTE }, "01 051101 071100"),
        (Transferred::Behind { expected: Some(LATER_ENTRY), actual: Some(ENTRY) }, "02 010506 010304"),
    ]);
}

#[test]
fn commands_and_their_outcomes_keep_their_bytes() {
    pin_variants([
        (ClusterCommand::Status, "00"),
        (ClusterCommand::Admit(NODE, contact()), "01 11 016e 0161"),
        (ClusterCommand::Announce(NODE, contact()), "02 11 016e 0161"),
        (ClusterCommand::Leave(NODE), "03 11"),
        (ClusterCommand::Forget("n".into()), "04 016e"),
        (ClusterCommand::Rename(vec![("n".into(), "m".into())]), "05 01 016e 016d"),
        (ClusterCommand::Lead("n".into()), "06 016e"),
        (ClusterCommand::StepDown("n".into()), "07 016e"),
    ]);
    let node = NodeStatus {
        id: NODE,
        contact: contact(),
        role: Role::Joining,
        running: true,
        lag: Some(9),
        stats: Some(stats()),
        silence: Some(Duration::new(1, 2)),
    };
    let status = ClusterStatus { cluster: CLUSTER, term: 5, committed: 6, serving: true, format: 2, nodes: vec![node] };
    pin_variants([
        (CommandOutcome::Ok(status), &format!("00 22 05 06 01 02 01 11 016e 0161 02 01 0109 01 {STATS} 010102")),
        (CommandOutcome::Err(CommandRefusal::NotNow), "01 00"),
    ]);
    pin_variants([(CommandRefusal::NotNow, "00"), (CommandRefusal::Never("r".into()), "01 0172")]);
    pin_variants([(Role::Leader, "00"), (Role::Follower, "01"), (Role::Joining, "02")]);
    pin_variants([(DiskCondition::Good, "00"), (DiskCondition::ShortOfSpace, "01"), (DiskCondition::Failing, "02")]);
}
