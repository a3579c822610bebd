//! The config's sources of tickets: a project's `tickets`, `desks` and `mailboxes`.

use std::str::FromStr;

use indexmap::IndexMap;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::validate::fault_at;
use super::{Config, minutes, or_default};
use crate::model::Fault;
use crate::model::grants::Url;
use crate::model::integrations::{Channel, ChannelKind};
use crate::model::names::{Name, Variable};
use crate::model::ticket::{Origin, Source};
use crate::model::values::{List, Span, from_text};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IssueTickets {
    /// An open issue with this label is a ticket. Required.
    pub label: String,
    /// The logins whose tickets become tasks. Any other's are proposals. Default: nobody.
    #[serde(default)]
    authors: List<String>,
    /// How many tasks they may open. The rest wait. Default: `10`.
    #[serde(default = "default_per_hour")]
    pub per_hour: u32,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Desk {
    /// The name of the secret that it signs with. No two desks may share one. Required.
    pub secret: Variable,
    /// The header that has the signature. Default: `X-Hub-Signature-256`.
    #[serde(default = "default_signature_header")]
    pub header: String,
    /// Those whose tickets become tasks, or `"*"` for all. Any other's are proposals. Default:
    /// nobody.
    #[serde(default)]
    authors: List<String>,
    /// How many tasks they may open. The rest wait. Default: `10`.
    #[serde(default = "default_per_hour")]
    pub per_hour: u32,
    /// [Where in its JSON](#a-desks-fields) the parts of a ticket are.
    #[serde(default, deserialize_with = "or_default")]
    pub fields: DeskFields,
    /// Where the answer to a ticket is posted. Default: it gets none.
    pub reply_url: Option<Url>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct DeskFields {
    /// A number, or a word that no other ticket has. Default: `/id`.
    pub id: String,
    /// The title. Default: `/title`.
    pub title: String,
    /// The text. Default: `/text`.
    pub text: String,
    /// What `authors` is compared with. Default: `/author`.
    pub author: String,
    /// A list of objects, each with a `name` and its `content` in Base64. Default: `/attachments`.
    pub attachments: String,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mailbox {
    /// `imaps://HOST/FOLDER`, or `imap://HOST/FOLDER` for STARTTLS. With no folder, it is the
    /// inbox. Required.
    pub url: ImapUrl,
    /// The account. Required.
    pub username: String,
    /// The name of the secret that holds its password. Required.
    pub secret: Variable,
    /// The project for each address, or for each domain.
    #[serde(default, deserialize_with = "or_default")]
    senders: IndexMap<String, Name>,
    /// The project for any other sender. Default: the control repo.
    project: Option<Name>,
    /// The email channel whose server and `from` send the answer. Default: mail gets none.
    pub reply_via: Option<Name>,
    /// How often it is read. Default: `1m`.
    #[serde(default = "minutes::<1>")]
    pub poll: Span,
}

#[derive(Debug, Clone)]
pub struct ImapUrl {
    pub host: String,
    pub port: u16,
    /// Whether TLS begins before the server's greeting.
    pub starts_with_tls: bool,
    pub folder: String,
}

from_text!(ImapUrl);

impl Config {
    pub fn ticket_sources(&self) -> Vec<Source> {
        let mut sources = Vec::new();
        for (name, project) in &self.projects {
            if project.value.tickets.is_some() {
                sources.push(Source::Issues(name.clone()));
            }
        }
        sources.extend(self.desks.keys().cloned().map(Source::Desk));
        sources.extend(self.mailboxes.keys().cloned().map(Source::Mailbox));
        sources
    }

    pub fn issue_tickets(&self, project: &str) -> Option<&IssueTickets> {
        self.project(project)?.tickets.as_ref()
    }

    pub fn desk(&self, name: &str) -> Option<&Desk> {
        self.desks.get(name).map(|desk| &desk.value)
    }

    pub fn mailbox(&self, name: &str) -> Option<&Mailbox> {
        self.mailboxes.get(name).map(|mailbox| &mailbox.value)
    }

    /// The channel that answers a mailbox's mail.
    pub fn reply_channel(&self, mailbox: &str) -> Option<&Channel> {
        let name = self.mailbox(mailbox)?.reply_via.as_ref()?;
        self.channels.get(name).map(|channel| &channel.value)
    }

    /// Whether there is a way to tell this ticket of work in this project.
    pub fn can_answer(&self, ticket: &Origin, work_in: &Name) -> bool {
        match ticket {
            Origin::Issue { project, .. } => {
                project == work_in && self.issue_tickets(project).is_some()
            }
            Origin::Desk { desk, .. } => {
                self.desk(desk).is_some_and(|desk| desk.reply_url.is_some())
            }
            Origin::Mail {
                mailbox, sender, ..
            } => {
                let is_address = sender.as_str().parse::<lettre::Address>().is_ok();
                is_address && self.reply_channel(mailbox).is_some()
            }
        }
    }

    pub(super) fn validate_tickets(&self) -> Result<(), Fault> {
        for (name, project) in &self.projects {
            let Some(tickets) = &project.value.tickets else {
                continue;
            };
            if let Err(cause) = tickets.check(project.value.forge.is_some()) {
                return Err(fault_at(project, format!("project `{name}`: {cause}")));
            }
        }
        for (name, desk) in &self.desks {
            if let Err(cause) = self.check_desk(name, &desk.value) {
                return Err(fault_at(desk, format!("desk `{name}`: {cause}")));
            }
        }
        for (name, mailbox) in &self.mailboxes {
            if let Err(cause) = self.check_mailbox(&mailbox.value) {
                return Err(fault_at(mailbox, format!("mailbox `{name}`: {cause}")));
            }
        }
        Ok(())
    }

    fn check_desk(&self, name: &Name, desk: &Desk) -> Result<(), String> {
        // The signature does not cover the address, so one desk's ticket could go to the other.
        for (other_name, other) in &self.desks {
            if other_name != name && other.value.secret == desk.secret {
                return Err(format!(
                    "{other_name} has the same `secret`; give each its own"
                ));
            }
        }
        if desk.header.parse::<reqwest::header::HeaderName>().is_err() {
            return Err(format!("`{}` cannot be a header's name", desk.header));
        }
        let fields = &desk.fields;
        for pointer in [
            &fields.id,
            &fields.title,
            &fields.text,
            &fields.author,
            &fields.attachments,
        ] {
            if !pointer.starts_with('/') {
                return Err(format!(
                    "`{pointer}` is not a JSON pointer; write it as /ticket/id"
                ));
            }
        }
        check_per_hour(desk.per_hour)
    }

    fn check_mailbox(&self, mailbox: &Mailbox) -> Result<(), String> {
        for project in mailbox.senders.values().chain(&mailbox.project) {
            if self.project(project).is_none() {
                return Err(format!("`{project}` is not under `projects`"));
            }
        }
        if let Some(name) = &mailbox.reply_via {
            let kind = self.channels.get(name).map(|channel| channel.value.kind);
            if kind != Some(ChannelKind::Email) {
                return Err(format!("`{name}` is not an email channel under `channels`"));
            }
        }
        Ok(())
    }
}

impl IssueTickets {
    pub fn lists(&self, login: &str) -> bool {
        is_listed(&self.authors, login)
    }

    fn check(&self, has_forge: bool) -> Result<(), String> {
        if !has_forge {
            return Err("`tickets` are the issues on its forge; add `forge`".into());
        }
        if self.label.trim().is_empty() || self.label.contains(',') {
            return Err("`tickets` takes one `label`, with no comma in it".into());
        }
        if self.lists("*") {
            return Err("anybody may open an issue, so list each of the `authors`".into());
        }
        check_per_hour(self.per_hour)
    }
}

impl Desk {
    pub fn lists(&self, author: &str) -> bool {
        is_listed(&self.authors, "*") || is_listed(&self.authors, author)
    }
}

impl Mailbox {
    pub fn project_for(&self, address: &str) -> Option<&Name> {
        let domain = address.rsplit('@').next().unwrap_or_default();
        for wanted in [address, domain] {
            for (sender, project) in &self.senders {
                if sender.trim_start_matches('@').eq_ignore_ascii_case(wanted) {
                    return Some(project);
                }
            }
        }
        self.project.as_ref()
    }
}

fn is_listed(authors: &[String], author: &str) -> bool {
    let mut names = authors.iter().flat_map(|names| names.split(','));
    let is_author = |name: &str| {
        let name = name.trim().trim_start_matches('@');
        name.eq_ignore_ascii_case(author)
    };
    !author.is_empty() && names.any(is_author)
}

fn check_per_hour(per_hour: u32) -> Result<(), String> {
    if per_hour == 0 {
        return Err("`per_hour` is 0; to have only proposals, remove `authors`".into());
    }
    Ok(())
}

impl FromStr for ImapUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The text is not repeated, since it may hold a password.
        let invalid = || {
            "write `url` as imaps://HOST or imaps://HOST/FOLDER, with no name or password in it"
                .to_owned()
        };
        let url = reqwest::Url::parse(text.trim()).map_err(|_| invalid())?;
        let host = url.host_str().ok_or_else(invalid)?;
        if !matches!(url.scheme(), "imap" | "imaps") || url.authority().contains('@') {
            return Err(invalid());
        }
        let starts_with_tls = url.scheme() == "imaps";
        let default_port = if starts_with_tls { 993 } else { 143 };
        let folder = match url.path().trim_matches('/') {
            "" => "INBOX".into(),
            path => percent_decode_str(path).decode_utf8_lossy().into_owned(),
        };
        Ok(Self {
            host: host.trim_matches(['[', ']']).into(),
            port: url.port().unwrap_or(default_port),
            starts_with_tls,
            folder,
        })
    }
}

impl Default for DeskFields {
    fn default() -> Self {
        Self {
            id: "/id".into(),
            title: "/title".into(),
            text: "/text".into(),
            author: "/author".into(),
            attachments: "/attachments".into(),
        }
    }
}

fn default_per_hour() -> u32 {
    10
}

fn default_signature_header() -> String {
    "X-Hub-Signature-256".into()
}
