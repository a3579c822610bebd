//! Email, over TLS unless the server is on this machine.

use std::net::IpAddr;

use anyhow::Context;
use lettre::message::header::ContentType;
use lettre::transport::smtp::authentication::Credentials;
use lettre::{AsyncSmtpTransport, AsyncTransport, Tokio1Executor};

use super::Message;
use crate::base::http::DeliveryError;
use crate::model::integrations::Channel;

type Transport = AsyncSmtpTransport<Tokio1Executor>;

pub async fn send(
    channel: &Channel,
    password: &str,
    message: &Message,
) -> Result<(), DeliveryError> {
    send_mail(channel, password, compose(channel, message)?).await
}

pub async fn send_mail(
    channel: &Channel,
    password: &str,
    email: lettre::Message,
) -> Result<(), DeliveryError> {
    let transport = transport(channel, password)?;
    let Err(error) = transport.send(email).await else {
        return Ok(());
    };
    // The codes from 530 to 549 are about the login, which would fail for every other message too.
    let is_about_message = error.status().is_some_and(|code| u16::from(code) >= 550);
    Err(DeliveryError {
        is_particular: error.is_permanent() && is_about_message,
        may_have_arrived: error.status().is_none(),
        ..DeliveryError::new(error.to_string())
    })
}

/// Connects and signs in. If this fails, no mail has been sent.
pub async fn check_server(channel: &Channel, password: &str) -> Result<(), DeliveryError> {
    match transport(channel, password)?.test_connection().await {
        Ok(_) => Ok(()),
        Err(error) => Err(DeliveryError::new(error.to_string())),
    }
}

fn transport(channel: &Channel, password: &str) -> anyhow::Result<Transport> {
    let url = reqwest::Url::parse(channel.url.as_deref().unwrap_or_default())?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback());
    let mut builder = match url.scheme() {
        "smtps" => Transport::relay(host)?,
        _ if is_loopback => Transport::builder_dangerous(host),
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
    let mut builder = lettre::Message::builder()
        .from(from.clone())
        .subject(message.heading())
        .message_id(Some(format!("<{}@{}>", message.id, from.email.domain())))
        .header(ContentType::TEXT_PLAIN);
    for recipient in channel.to.iter() {
        builder = builder.to(recipient.0.clone());
    }
    Ok(builder.body(message.text.clone())?)
}
