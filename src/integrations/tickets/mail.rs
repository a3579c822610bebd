//! Reads a mail as a ticket, and writes the answer to one. Anybody can forge a sender, so no mail's
//! author counts as listed.

use anyhow::{Context, Result, bail};
use lettre::message::header::ContentType;
use mail_parser::{Message, MessageParser, MimeHeaders};

use crate::app::tickets::Incoming;
use crate::app::tickets::answers::Answer;
use crate::base::http::DeliveryError;
use crate::integrations::channels::email;
use crate::model::config::Mailbox;
use crate::model::integrations::Channel;
use crate::model::names::Name;
use crate::model::ticket::{Origin, Word};
use crate::store::secrets::Secrets;

/// It stays the same if the server numbers its messages afresh.
pub fn origin_of(mailbox: &Name, header: &[u8]) -> Origin {
    let message = MessageParser::default().parse_headers(header);
    let sender = message.as_ref().and_then(sender_of).and_then(Word::new);
    let message_id = message.as_ref().and_then(Message::message_id);
    let message_id = message_id.and_then(Word::new);
    Origin::Mail {
        mailbox: mailbox.clone(),
        sender: sender.unwrap_or_else(Word::unknown),
        message_id: message_id.unwrap_or_else(|| Word::digest_of(header)),
    }
}

fn sender_of<'a>(message: &'a Message<'_>) -> Option<&'a str> {
    message.from()?.first()?.address()
}

/// `bytes` is the whole mail, or else only its start, of which no attachment is taken.
pub fn read(origin: Origin, mailbox: &Mailbox, bytes: &[u8], is_whole: bool) -> Incoming {
    let mut incoming = Incoming::new(origin);
    let message = MessageParser::default().parse(bytes);
    let sender = message.as_ref().and_then(sender_of).unwrap_or_default();
    incoming.project = mailbox.project_for(sender).cloned();
    incoming.author = sender.into();
    let Some(message) = &message else {
        incoming.text = String::from_utf8_lossy(bytes).into_owned();
        return incoming;
    };
    incoming.title = message.subject().unwrap_or_default().into();
    let parts = (0..message.text_body_count()).filter_map(|number| message.body_text(number));
    incoming.text = parts.collect::<Vec<_>>().join("\n\n");
    if !is_whole {
        let note = "its attachments, and the end of a long text (the mail is too large)";
        incoming.left_out.push(note.into());
        return incoming;
    }
    for part in message.attachments() {
        let default_name = if part.is_message() { "mail.eml" } else { "" };
        let name = part.attachment_name().unwrap_or(default_name);
        incoming.attach(name, part.contents().to_vec());
    }
    incoming
}

pub async fn answer(
    channel: &Channel,
    secrets: &Secrets,
    answer: &Answer,
) -> Result<(), DeliveryError> {
    let mail = compose(channel, answer)?;
    let secret = channel
        .secret
        .as_ref()
        .map(|name| secrets.require(name))
        .transpose()?;
    let password = secret.as_ref().map_or("", |secret| secret.expose().trim());
    email::check_server(channel, password).await?;
    email::send_mail(channel, password, mail).await
}

fn compose(channel: &Channel, answer: &Answer) -> Result<lettre::Message> {
    let Origin::Mail {
        sender, message_id, ..
    } = &answer.ticket
    else {
        bail!("it is no mail");
    };
    let from = &channel.from.as_ref().context("it has no `from`")?.0;
    let own_id = format!("<{}@{}>", answer.ticket.key(), from.email.domain());
    let mail = lettre::Message::builder()
        .from(from.clone())
        .to(sender.as_str().parse::<lettre::Address>()?.into())
        .subject(format!("Re: {}", answer.title.trim_start_matches("Re: ")))
        .message_id(Some(own_id))
        .in_reply_to(format!("<{message_id}>"))
        .references(format!("<{message_id}>"))
        .header(ContentType::TEXT_PLAIN)
        .body(answer.text.clone())?;
    Ok(mail)
}
