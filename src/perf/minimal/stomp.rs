//! A minimal client of STOMP 1.2.

use anyhow::{Context, Result, bail};
use memchr::{memchr, memchr_iter};

use super::{BrokerRefusal, ClientCodec, ClientNews, ClientOutput, ClientPlan, ClientPurpose};

pub struct StompClient {
    plan: ClientPlan,
    /// The head of a SEND, and the size of the body that it is for.
    send_head: (Vec<u8>, usize),
}

/// What this client needs of a frame.
#[derive(Default)]
struct ServerFrame<'a> {
    command: &'a [u8],
    ack: &'a [u8],
    receipt: &'a [u8],
    redelivered: bool,
    body: &'a [u8],
    size: usize,
}

impl<'a> ServerFrame<'a> {
    /// `None` if it is not whole.
    fn parse(input: &'a [u8]) -> Result<Option<Self>> {
        let mut frame = Self::default();
        let mut length = None;
        let mut start = 0;
        for end in memchr_iter(b'\n', input) {
            let line = &input[std::mem::replace(&mut start, end + 1)..end];
            if frame.command.is_empty() {
                frame.command = line;
            } else if line.is_empty() {
                let rest = &input[start..];
                let Some(length) = length.or_else(|| memchr(0, rest)).filter(|length| *length < rest.len()) else {
                    break;
                };
                return Ok(Some(Self { body: &rest[..length], size: start + length + 1, ..frame }));
            } else if let Some(digits) = line.strip_prefix(b"content-length:") {
                length = Some(str::from_utf8(digits)?.parse().context("content-length is no number")?);
            } else if let Some(id) = line.strip_prefix(b"ack:") {
                frame.ack = id;
            } else if let Some(id) = line.strip_prefix(b"receipt-id:") {
                frame.receipt = id;
            } else if line == b"redelivered:true" {
                frame.redelivered = true;
            }
        }
        Ok(None)
    }
}

impl StompClient {
    pub fn new(plan: ClientPlan) -> Self {
        Self { plan, send_head: Default::default() }
    }

    fn subscribe(&self, out: &mut Vec<u8>) {
        let ClientPlan { destination, qos, prefetch, .. } = &self.plan;
        let acks = if *qos > 0 { format!("ack:client-individual\nprefetch-count:{prefetch}\n") } else { String::new() };
        out.extend(format!("SUBSCRIBE\nid:0\ndestination:/amq/queue/{destination}\n{acks}receipt:ready\n\n\0").bytes());
    }
}

impl ClientCodec for StompClient {
    fn greet(&mut self, out: &mut Vec<u8>) {
        let ClientPlan { user, password, vhost, .. } = &self.plan;
        out.extend(
            format!("CONNECT\naccept-version:1.2\nhost:{vhost}\nlogin:{user}\npasscode:{password}\n\n\0").bytes(),
        );
    }

    fn receive(
        &mut self,
        input: &mut &[u8],
        out: &mut ClientOutput,
        news: &mut dyn FnMut(ClientNews<'_>),
    ) -> Result<()> {
        while let Some(ServerFrame { command, ack, receipt, redelivered, body, size }) = ServerFrame::parse(input)? {
            match (command, receipt) {
                (b"MESSAGE", _) => {
                    if self.plan.qos > 0 {
                        [b"ACK\nid:", ack, b"\n\n\0"].iter().for_each(|part| out.acks.extend_from_slice(part));
                    }
                    news(ClientNews::Delivery { body, redelivered });
                }
                (b"RECEIPT", b"ready") => news(ClientNews::Ready),
                (b"RECEIPT", b"closed") => news(ClientNews::Closed),
                (b"RECEIPT", _) => news(ClientNews::Answered { count: 1, is_accepted: true }),
                (b"CONNECTED", _) if self.plan.role == ClientPurpose::Receiver => self.subscribe(&mut out.frames),
                (b"CONNECTED", _) => news(ClientNews::Ready),
                _ => bail!(BrokerRefusal(String::from_utf8_lossy(&input[..size - 1]).trim().into())),
            }
            *input = &input[size..];
        }
        Ok(())
    }

    fn room(&self, _: usize) -> u64 {
        u64::MAX
    }

    fn send(&mut self, body: &[u8], out: &mut Vec<u8>) {
        if self.send_head.0.is_empty() || self.send_head.1 != body.len() {
            let ClientPlan { destination, qos, is_persistent, .. } = &self.plan;
            let persistent = if *is_persistent { "persistent:true\n" } else { "" };
            let receipt = if *qos > 0 { "receipt:sent\n" } else { "" };
            let length = body.len();
            let head =
                format!("SEND\ndestination:/amq/queue/{destination}\n{persistent}{receipt}content-length:{length}\n\n");
            self.send_head = (head.into(), length);
        }
        out.extend_from_slice(&self.send_head.0);
        out.extend_from_slice(body);
        out.push(0);
    }

    fn close(&mut self, out: &mut Vec<u8>) {
        out.extend_from_slice(b"DISCONNECT\nreceipt:closed\n\n\0");
    }
}
