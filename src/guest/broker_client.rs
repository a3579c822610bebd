//! Makes an HTTP request to the host's broker, through the relay.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::protocol::RELAY_ADDRESS;

#[derive(Default)]
pub struct Request<'a> {
    pub method: &'a str,
    /// A path, or for the proxy a URL or an address.
    pub target: &'a str,
    pub token: &'a str,
    pub body: &'a str,
    pub timeout: Option<Duration>,
}

pub struct Response {
    pub status: u16,
    pub body: String,
}

impl Request<'_> {
    /// It speaks HTTP/1.0, in which a reply is never chunked, and ends with the connection.
    pub fn send(&self) -> Result<Response> {
        let Self {
            method,
            target,
            token,
            body,
            timeout,
        } = self;
        let mut relay = TcpStream::connect(RELAY_ADDRESS).context("the daemon does not answer")?;
        relay.set_read_timeout(*timeout)?;
        relay.set_write_timeout(*timeout)?;
        let message = format!(
            "{method} {target} HTTP/1.0\r\n\
             host: {RELAY_ADDRESS}\r\n\
             authorization: Bearer {token}\r\n\
             accept: application/json, text/event-stream\r\n\
             content-type: application/json\r\n\
             content-length: {}\r\n\r\n{body}",
            body.len()
        );
        relay.write_all(message.as_bytes())?;
        let mut reply = String::new();
        relay
            .read_to_string(&mut reply)
            .context("it got no answer; is a run in progress?")?;
        Response::parse(&reply).context("the daemon gave no reply")
    }
}

impl Response {
    fn parse(reply: &str) -> Option<Self> {
        let (head, body) = reply.split_once("\r\n\r\n")?;
        let status = head.split(' ').nth(1)?.parse().ok()?;
        Some(Self {
            status,
            body: body.into(),
        })
    }
}
