//! Email, over TLS unless the server is on this machine.

use anyhow::Context;
use lettre::message::header::ContentType;
use lettre::transport::smtp::authentication::Credentials;
use lettre::{AsyncSmtpTransport, AsyncTransport, Tokio1Executor};

use super::Message;
use crate::base::http::DeliveryError;
use crate::model::edges::Channel;

type Transport = AsyncSmtpTransport<Tokio1Executor>;

pub async fn send(
    channel: &Channel,
    password: &str,
    message: &Message,
) -> Result<(), DeliveryError> {
    let (transport, email) = (transport(channel, password)?, compose(channel, message)?);
    transport.send(email).await.map(drop).map_err(|error| {
        // The codes from 530 are about the login, which would fail for each further message too.
        let is_particular =
            error.is_permanent() && error.status().is_some_and(|code| u16::from(code) >= 550);
        DeliveryError {
            is_particular,
            ..DeliveryError::new(error.to_string())
        }
    })
}

fn transport(channel: &Channel, password: &str) -> anyhow::Result<Transport> {
    let url = reqwest::Url::parse(channel.url.as_deref().unwrap_or_default())?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_here = host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: std::net::IpAddr| address.is_loopback());
    let mut builder = match url.scheme() {
        "smtps" => Transport::relay(host)?,
        _ if is_here => Transport::builder_dangerous(host),
        _ => Transport::starttls_relay(host)?,
    };
    if let Some(port) = url.port() {
        builder = builder.port(port);
    }
    if let Some(username) = &channel.username {
        builder = builder.credentials(Credentials::new(username.clone(), password.into()));
    }
    Ok(builder.build())
}

fn compose(channel: &Channel, message: &Message) -> anyhow::Result<lettre::Message> {
    let from = &channel.from.as_ref().context("it has no `from`")?.0;
    let builder = lettre::Message::builder()
        .from(from.clone())
        .subject(message.heading())
        .message_id(Some(format!("<{}@{}>", message.id, from.email.domain())))
        .header(ContentType::TEXT_PLAIN);
    Ok(channel
        .to
        .iter()
        .fold(builder, |builder, to| builder.to(to.0.clone()))
        .body(message.text.clone())?)
}
