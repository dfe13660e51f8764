//! A client that sends exactly the frames that a test asks for.

use anyhow::{Result, bail, ensure};

pub use super::codec::{Item, Null, composite, described, encode_all, symbol};
pub use crate::rig::Rig;
use crate::rig::{Listening, RawSocket};
pub use crate::support::{TestResult, json};

pub const OPEN: u64 = 0x10;
pub const BEGIN: u64 = 0x11;
pub const ATTACH: u64 = 0x12;
pub const FLOW: u64 = 0x13;
pub const TRANSFER: u64 = 0x14;
pub const DISPOSITION: u64 = 0x15;
pub const DETACH: u64 = 0x16;
pub const END: u64 = 0x17;
pub const CLOSE: u64 = 0x18;
pub const ACCEPTED: u64 = 0x24;
pub const REJECTED: u64 = 0x25;
pub const RELEASED: u64 = 0x26;
pub const MODIFIED: u64 = 0x27;
pub const SOURCE: u64 = 0x28;
pub const TARGET: u64 = 0x29;
pub const HEADER: u64 = 0x70;
pub const ANNOTATIONS: u64 = 0x72;
pub const PROPERTIES: u64 = 0x73;
pub const APPLICATION_PROPERTIES: u64 = 0x74;
pub const DATA: u64 = 0x75;
pub const VALUE: u64 = 0x77;

pub fn data(body: &str) -> Item {
    described(DATA, Item::Binary(body.into()))
}

pub fn outcome(code: u64) -> Item {
    composite(code, Vec::new())
}

/// A list that is null but for some fields.
pub fn sparse<const N: usize>(code: u64, fields: [(usize, Item); N]) -> Item {
    let mut list = vec![Null; 14];
    fields.into_iter().for_each(|(index, field)| list[index] = field);
    composite(code, list)
}

pub struct Received {
    pub id: u32,
    pub payload: Vec<u8>,
}

impl Received {
    pub fn section(&self, code: u64) -> Item {
        super::codec::decode_all(&self.payload).into_iter().find(|section| section.code() == code).unwrap_or(Null)
    }

    pub fn body(&self) -> String {
        let Item::Described(_, body) = self.section(DATA) else { return String::new() };
        if let Item::Binary(bytes) = *body { String::from_utf8(bytes).unwrap() } else { String::new() }
    }

    /// `first-acquirer` and `delivery-count`.
    pub fn history(&self) -> Vec<Item> {
        [3, 4].map(|index| self.section(HEADER).at(index).clone()).into()
    }
}

pub struct Amqp10 {
    pub socket: RawSocket,
    /// The session that it sends on, and that it looks for frames on.
    pub channel: u16,
    /// Frames that have come, and that the test has not asked for.
    unread: Vec<(u16, Item, Vec<u8>)>,
    last_handle: u32,
    next_delivery: u32,
}

impl Amqp10 {
    /// Returns the code of SASL's outcome too.
    pub async fn log_in(rig: &impl Listening, password: &str) -> Result<(Self, Item)> {
        let socket = rig.socket("amqp_port").await?;
        let mut client = Self { socket, channel: 0, unread: Vec::new(), last_handle: 0, next_delivery: 0 };
        client.exchange_header(b"AMQP\x03\x01\x00\x00").await?;
        let response = Item::Binary(format!("\0guest\0{password}").into());
        client.write_frame(1, &composite(0x41, items![symbol("PLAIN"), response]).encode()).await?;
        let code = client.expect(0x44).await?.at(0).clone();
        Ok((client, code))
    }

    async fn exchange_header(&mut self, header: &[u8]) -> TestResult {
        self.socket.write(header).await?;
        ensure!(self.socket.read(8).await? == header);
        Ok(())
    }

    /// Sends an `open` with these fields, and waits for the broker's.
    pub async fn open(rig: &impl Listening, fields: Vec<Item>) -> Result<Self> {
        let (mut client, _) = Self::log_in(rig, "guest").await?;
        client.exchange_header(b"AMQP\x00\x01\x00\x00").await?;
        client.send(OPEN, fields).await?;
        client.expect(OPEN).await?;
        Ok(client)
    }

    pub async fn connect(rig: &impl Listening) -> Result<Self> {
        let mut client = Self::open(rig, items!["tests", Null, 512]).await?;
        client.begin(0, u32::MAX).await?;
        Ok(client)
    }

    pub async fn begin(&mut self, channel: u16, window: u32) -> TestResult {
        self.channel = channel;
        self.send(BEGIN, items![Null, 0, window, u32::MAX]).await?;
        self.expect(BEGIN).await.map(drop)
    }

    pub async fn write_frame(&mut self, kind: u8, body: &[u8]) -> TestResult {
        let size = (body.len() as u32 + 8).to_be_bytes();
        self.socket.write(&[&size[..], &[2, kind], &self.channel.to_be_bytes(), body].concat()).await
    }

    pub async fn send(&mut self, code: u64, fields: Vec<Item>) -> TestResult {
        self.write_frame(0, &composite(code, fields).encode()).await
    }

    async fn find(&mut self, is_wanted: impl Fn(&Item) -> bool) -> Result<(Item, Vec<u8>)> {
        loop {
            if let Some(index) =
                self.unread.iter().position(|(channel, frame, _)| *channel == self.channel && is_wanted(frame))
            {
                let (_, frame, payload) = self.unread.remove(index);
                return Ok((frame, payload));
            }
            let header = self.socket.read(8).await?;
            let body = self.socket.read(u32::from_be_bytes(header[..4].try_into()?) as usize - 8).await?;
            let mut rest = &body[..];
            self.unread.push((u16::from_be_bytes([header[6], header[7]]), Item::decode(&mut rest), rest.into()));
        }
    }

    pub async fn expect(&mut self, code: u64) -> Result<Item> {
        Ok(self.find(|frame| frame.code() == code).await?.0)
    }

    /// The condition with which the broker has sent a detach, an end or a close.
    pub async fn error(&mut self, code: u64) -> Result<String> {
        Ok(self.expect(code).await?.at(if code == DETACH { 2 } else { 0 }).at(0).text().into())
    }

    /// Returns the handle and the broker's terminus. An error is the condition with which the link is refused.
    pub async fn attach(&mut self, name: &str, terminus: Item) -> Result<(u32, Item)> {
        self.last_handle += 1;
        let is_receiver = terminus.code() == SOURCE || terminus == Null;
        let place = if is_receiver { 5 } else { 6 };
        let paired = Item::Map(items![symbol("paired"), true]);
        let fields =
            [(0, name.into()), (1, self.last_handle.into()), (2, is_receiver.into()), (place, terminus), (13, paired)];
        self.write_frame(0, &sparse(ATTACH, fields).encode()).await?;
        match self.expect(ATTACH).await?.at(place) {
            Null => bail!(self.error(DETACH).await?),
            terminus => Ok((self.last_handle, terminus.clone())),
        }
    }

    pub async fn sender(&mut self, address: impl Into<Item>) -> Result<u32> {
        Ok(self.attach("sender", composite(TARGET, items![address.into()])).await?.0)
    }

    pub async fn receiver(&mut self, address: &str, credit: u32) -> Result<u32> {
        let (handle, _) = self.attach("receiver", composite(SOURCE, items![address])).await?;
        self.grant(handle, credit).await.map(|()| handle)
    }

    /// Lets the link have `credit` deliveries in all, and the session any number.
    pub async fn grant(&mut self, handle: u32, credit: u32) -> TestResult {
        self.send(FLOW, items![0, u32::MAX, 0, u32::MAX, handle, 0, credit]).await
    }

    /// As [`Self::grant`], with drain. Returns the broker's flow.
    pub async fn drain(&mut self, handle: u32, credit: u32) -> Result<Item> {
        self.send(FLOW, items![0, u32::MAX, 0, u32::MAX, handle, 0, credit, Null, true]).await?;
        self.flow_of(handle).await
    }

    pub async fn flow_of(&mut self, handle: u32) -> Result<Item> {
        Ok(self.find(|frame| frame.code() == FLOW && *frame.at(4) == handle.into()).await?.0)
    }

    /// Drains the link, accepts all that comes, and returns the bodies as one word.
    pub async fn rest_of(&mut self, handle: u32) -> Result<String> {
        self.drain(handle, 1_000_000).await?;
        let mut bodies = String::new();
        while self.unread.iter().any(|(_, frame, _)| frame.code() == TRANSFER && *frame.at(0) == handle.into()) {
            let received = self.receive(handle).await?;
            self.settle(&received, outcome(ACCEPTED)).await?;
            bodies += &received.body();
        }
        Ok(bodies)
    }

    pub async fn detach(&mut self, handle: u32, is_closed: bool) -> Result<String> {
        self.send(DETACH, items![handle, is_closed]).await?;
        self.error(DETACH).await
    }

    /// Sends a message with a state, and returns the state that the broker settles it with.
    pub async fn transfer(&mut self, handle: u32, state: Item, sections: &[Item]) -> Result<Item> {
        let id = self.start(handle, state, sections).await?;
        let (frame, _) = self
            .find(|frame| frame.code() == DISPOSITION && (frame.at(0), frame.at(1)) == (&true.into(), &id.into()))
            .await?;
        Ok(frame.at(4).clone())
    }

    pub async fn start(&mut self, handle: u32, state: Item, sections: &[Item]) -> Result<u32> {
        let id = self.next_delivery;
        self.next_delivery += 1;
        let transfer = sparse(TRANSFER, [(0, handle.into()), (1, id.into()), (7, state)]);
        self.write_frame(0, &[transfer.encode(), encode_all(sections)].concat()).await.map(|()| id)
    }

    pub async fn publish(&mut self, handle: u32, sections: &[Item]) -> Result<u64> {
        Ok(self.transfer(handle, Null, sections).await?.code())
    }

    /// Sends a message for each letter, through a new link, which it returns.
    pub async fn put(&mut self, address: &str, letters: &str) -> Result<u32> {
        let handle = self.sender(address).await?;
        for letter in letters.chars() {
            ensure!(self.publish(handle, &[data(&letter.to_string())]).await? == ACCEPTED);
        }
        Ok(handle)
    }

    pub async fn receive(&mut self, handle: u32) -> Result<Received> {
        let mut payload = Vec::new();
        loop {
            let (frame, part) = self.find(|frame| frame.code() == TRANSFER && *frame.at(0) == handle.into()).await?;
            ensure!(part.len() < 512, "the frame is larger than the client takes");
            payload.extend(part);
            if let (&Item::Uint(id), Item::Bool(false)) = (frame.at(1), frame.at(5)) {
                return Ok(Received { id, payload });
            }
        }
    }

    pub async fn settle(&mut self, received: &Received, state: Item) -> TestResult {
        self.send(DISPOSITION, items![true, received.id, Null, true, state]).await
    }

    /// Returns once the broker has carried out all that was sent before.
    pub async fn sync(&mut self) -> TestResult {
        let handle = self.sender(Null).await?;
        self.detach(handle, true).await.map(drop)
    }
}

#[track_caller]
pub fn assert_condition<T>(result: Result<T>, condition: &str) {
    assert_eq!(result.err().map(|error| error.to_string()).as_deref(), Some(condition));
}
