//! Reads a folder by IMAP, over TLS unless the server is on this machine. It changes nothing there.

use std::fmt::Debug;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_imap::error::Error;
use async_imap::types::Fetch;
use async_imap::{Client, Session};
use futures_util::TryStreamExt;
use rustls_platform_verifier::BuilderVerifierExt;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;

use super::mail;
use crate::app::tickets::Incoming;
use crate::base::problem::problem;
use crate::model::config::{ImapUrl, Mailbox};
use crate::model::names::Name;
use crate::model::ticket::Origin;
use crate::store::secrets::Secret;

const STEP_TIMEOUT: Duration = Duration::from_secs(30);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_MAIL_BYTES: u32 = 25 << 20;
/// How much is read of a mail that is larger.
const START_BYTES: u32 = 256 << 10;

/// After this many, a mail counts as too large, so that it does not hold those behind it.
const MAX_FAILED_DOWNLOADS: u32 = 3;

trait Connection: AsyncRead + AsyncWrite + Unpin + Debug + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Debug + Send> Connection for T {}

pub struct OpenMailbox<'a> {
    name: &'a Name,
    settings: &'a Mailbox,
    session: Session<Box<dyn Connection>>,
    pub cursor: Cursor,
}

/// How far a folder has been read. The database stores it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// The account, the folder and its UIDVALIDITY. The numbers below hold only for these.
    folder: String,
    /// A mail from this number on came after the first look.
    first_new: u32,
    /// The mails that were unread at the first look, and have not been dealt with yet.
    unread: Vec<u32>,
    /// Every mail up to this number has been dealt with.
    done: u32,
    /// How many downloads of the next mail have begun, and not ended with its being taken.
    failures: u32,
}

impl Cursor {
    pub fn move_past(&mut self, uid: u32) {
        self.unread.retain(|unread| *unread > uid);
        self.done = uid;
        self.failures = 0;
    }
}

/// A mail of which only the header has been read.
pub struct Listed {
    pub origin: Origin,
    uid: u32,
    is_too_large: bool,
}

impl<'a> OpenMailbox<'a> {
    pub async fn open(
        name: &'a Name,
        settings: &'a Mailbox,
        password: &Secret,
        earlier: Option<Cursor>,
    ) -> Result<Self> {
        let url = &settings.url;
        let mut session = within(STEP_TIMEOUT, log_in(settings, password)).await?;
        let examining = async { session.examine(&url.folder).await.map_err(explain) };
        let state = within(STEP_TIMEOUT, examining)
            .await
            .with_context(|| format!("the folder {} cannot be opened", url.folder))?;
        let validity = state.uid_validity.unwrap_or_default();
        let account = &settings.username;
        let folder = format!("{account} {} {} {validity}", url.host, url.folder);
        let cursor = match earlier {
            Some(earlier) if earlier.folder == folder => earlier,
            _ => Cursor {
                folder,
                first_new: state
                    .uid_next
                    .context("it does not say what number is next")?,
                unread: search(&mut session, "UNSEEN".into()).await?,
                done: 0,
                failures: 0,
            },
        };
        Ok(Self {
            name,
            settings,
            session,
            cursor,
        })
    }

    /// The numbers of the mails that are yet to be dealt with, oldest first.
    pub async fn waiting(&mut self) -> Result<Vec<u32>> {
        let cursor = &self.cursor;
        let next_new = cursor.first_new.max(cursor.done.saturating_add(1));
        let first = cursor
            .unread
            .first()
            .map_or(next_new, |uid| next_new.min(*uid));
        // A range that ends in `*` would always include the latest mail.
        let query = format!("UID {first}:{} UNDELETED", u32::MAX);
        let mut uids = search(&mut self.session, query).await?;
        uids.retain(|uid| *uid >= next_new || cursor.unread.binary_search(uid).is_ok());
        Ok(uids)
    }

    pub async fn list(&mut self, uid: u32) -> Result<Listed> {
        let items = "(RFC822.SIZE BODY.PEEK[HEADER])";
        let fetched = within(STEP_TIMEOUT, self.fetch_items(uid, items)).await?;
        let header = fetched.header().context("it gave a mail no header")?;
        Ok(Listed {
            origin: mail::origin_of(self.name, header),
            uid,
            is_too_large: fetched.size.is_none_or(|size| size > MAX_MAIL_BYTES)
                || self.cursor.failures >= MAX_FAILED_DOWNLOADS,
        })
    }

    pub async fn fetch(&mut self, listed: Listed) -> Result<Incoming> {
        let length = if listed.is_too_large {
            START_BYTES
        } else {
            MAX_MAIL_BYTES
        };
        let items = format!("(BODY.PEEK[]<0.{length}>)");
        self.cursor.failures += 1;
        let fetched = within(DOWNLOAD_TIMEOUT, self.fetch_items(listed.uid, &items)).await?;
        let bytes = fetched.body().context("it gave a mail no text")?;
        let is_whole = !listed.is_too_large;
        Ok(mail::read(listed.origin, self.settings, bytes, is_whole))
    }

    pub async fn close(mut self) {
        // Nothing was changed, so nothing is lost if this fails.
        let _ = tokio::time::timeout(STEP_TIMEOUT, self.session.logout()).await;
    }

    async fn fetch_items(&mut self, uid: u32, items: &str) -> Result<Fetch> {
        let replies = self.session.uid_fetch(uid.to_string(), items).await;
        let replies: Vec<Fetch> = replies.map_err(explain)?.try_collect().await?;
        // The server may add a reply that only tells of changed flags.
        let has_content = |reply: &Fetch| reply.header().is_some() || reply.body().is_some();
        let mut replies = replies.into_iter().filter(has_content);
        let found = replies.find(|reply| reply.uid == Some(uid));
        found.with_context(|| format!("it lists mail number {uid}, and does not give it"))
    }
}

/// The numbers of the mails that match, in order.
async fn search(session: &mut Session<Box<dyn Connection>>, query: String) -> Result<Vec<u32>> {
    let searching = async { session.uid_search(query).await.map_err(explain) };
    let mut uids = Vec::from_iter(within(STEP_TIMEOUT, searching).await?);
    uids.sort_unstable();
    Ok(uids)
}

async fn log_in(settings: &Mailbox, password: &Secret) -> Result<Session<Box<dyn Connection>>> {
    let url = &settings.url;
    let client = connect(url)
        .await
        .with_context(|| format!("{} cannot be reached", url.host))?;
    match client.login(&settings.username, password.expose()).await {
        Ok(session) => Ok(session),
        Err((Error::No(_), _)) => Err(problem(
            format!("it refuses the login of {}", settings.username),
            format!(
                "check `username`, or `agentlab secret set {}`",
                settings.secret
            ),
        )),
        Err((error, _)) => Err(explain(error)),
    }
}

async fn connect(url: &ImapUrl) -> Result<Client<Box<dyn Connection>>> {
    let mut connection: Box<dyn Connection> =
        Box::new(TcpStream::connect((url.host.as_str(), url.port)).await?);
    if url.starts_with_tls {
        connection = start_tls(url, connection).await?;
    }
    let mut client = Client::new(connection);
    let greeting = client.read_response().await?;
    greeting.context("it sends no greeting")?;
    if url.starts_with_tls || is_loopback(&url.host) {
        return Ok(client);
    }
    let started = client.run_command_and_check_ok("STARTTLS", None).await;
    started.map_err(explain).context("it offers no TLS")?;
    Ok(Client::new(start_tls(url, client.into_inner()).await?))
}

async fn start_tls(url: &ImapUrl, plain: Box<dyn Connection>) -> Result<Box<dyn Connection>> {
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_platform_verifier()?
        .with_no_client_auth();
    let connector = TlsConnector::from(Arc::new(config));
    let encrypted = connector.connect(url.host.clone().try_into()?, plain);
    Ok(Box::new(encrypted.await?))
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let result = tokio::time::timeout(limit, work).await;
    result.map_err(|_| anyhow!("it does not answer"))?
}

/// The crate words a NO from the server as "no response".
fn explain(error: Error) -> anyhow::Error {
    match error {
        Error::No(words) | Error::Bad(words) => anyhow!("it refuses ({words})"),
        other => anyhow!("{other}"),
    }
}
