//! A client of STOMP 1.2 that escapes nothing.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};

use crate::rig::{Listening, RawSocket, Rig};
use crate::support::TestResult;

#[derive(Debug)]
pub struct Frame {
    pub command: String,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Frame {
    /// Empty if it is missing.
    pub fn header(&self, name: &str) -> &str {
        self.headers.iter().find(|(own, _)| own == name).map_or("", |(_, value)| value)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }
}

pub struct Stomp {
    pub socket: RawSocket,
    /// Those that came while it waited for a receipt.
    messages: VecDeque<Frame>,
}

impl Stomp {
    pub async fn unconnected(rig: &Rig) -> Result<Self> {
        Ok(Self { socket: rig.socket("stomp_port").await?, messages: VecDeque::new() })
    }

    pub async fn connect(rig: &Rig) -> Result<Self> {
        let mut client = Self::unconnected(rig).await?;
        client.cast("CONNECT\naccept-version:1.2", "").await?;
        let reply = client.read().await?;
        ensure!(reply.command == "CONNECTED", "{reply:?}");
        Ok(client)
    }

    /// `head` is the command and the headers.
    pub async fn cast(&mut self, head: &str, body: &str) -> TestResult {
        self.socket.write(format!("{head}\n\n{body}\0").as_bytes()).await
    }

    /// Sends a frame, and waits for its receipt.
    pub async fn call(&mut self, head: &str, body: &str) -> TestResult {
        self.cast(&format!("{head}\nreceipt:r"), body).await?;
        let reply = self.reply().await?;
        ensure!(reply.command == "RECEIPT", "{reply:?}: {}", reply.text());
        Ok(())
    }

    /// Sends a message for each letter.
    pub async fn put(&mut self, destination: &str, letters: &str) -> TestResult {
        for letter in letters.chars() {
            self.call(&format!("SEND\ndestination:{destination}"), &letter.to_string()).await?;
        }
        Ok(())
    }

    /// `head` is `ACK` or `NACK`, and any further headers.
    pub async fn settle(&mut self, head: &str, message: &Frame) -> TestResult {
        self.call(&format!("{head}\nid:{}", message.header("ack")), "").await
    }

    async fn line(&mut self) -> Result<String> {
        Ok(String::from_utf8(self.socket.read_to(b'\n').await?)?)
    }

    pub async fn read(&mut self) -> Result<Frame> {
        let mut frame = Frame { command: String::new(), headers: Vec::new(), body: Vec::new() };
        while frame.command.is_empty() {
            frame.command = self.line().await?;
        }
        while let Some((name, value)) = self.line().await?.split_once(':') {
            frame.headers.push((name.into(), value.into()));
        }
        frame.body = self.socket.read(frame.header("content-length").parse().unwrap_or(0)).await?;
        ensure!(self.socket.read(2).await? == b"\0\n", "{frame:?} does not end");
        Ok(frame)
    }

    async fn reply(&mut self) -> Result<Frame> {
        loop {
            match self.read().await? {
                frame if frame.command == "MESSAGE" => self.messages.push_back(frame),
                frame => return Ok(frame),
            }
        }
    }

    pub async fn message(&mut self) -> Result<Frame> {
        if self.messages.is_empty() {
            let frame = self.read().await?;
            ensure!(frame.command == "MESSAGE", "{frame:?}: {}", frame.text());
            return Ok(frame);
        }
        self.messages.pop_front().context("it is not empty")
    }

    pub async fn letters(&mut self, count: usize) -> Result<String> {
        let mut letters = String::new();
        for _ in 0..count {
            letters += &self.message().await?.text();
        }
        Ok(letters)
    }

    /// The header `message` and the body of the error that comes next, after which the broker hangs up.
    pub async fn error(mut self) -> Result<String> {
        let frame = self.reply().await?;
        ensure!(frame.command == "ERROR" && self.socket.rest().await?.is_empty(), "{frame:?}");
        Ok(format!("{}: {}", frame.header("message"), frame.text()))
    }
}
