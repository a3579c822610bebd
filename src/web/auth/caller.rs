//! Checks where a request is addressed to, where it comes from, who sends it, and whether they may.

use std::net::SocketAddr;

use anyhow::Result;
use axum::extract::ConnectInfo;
use axum::http::request::Parts;
use jiff::Timestamp;

use super::{Access, session_cookie};
use crate::app::control_repo::ControlRepo;
use crate::base::problem::{ErrorKind, refuse};
use crate::model::config::Config;
use crate::model::console::Origin;
use crate::model::names::Name;
use crate::store::Database;
use crate::store::access::{CredentialKind, Member, Role};
use crate::web::context::require_database;

pub struct Caller {
    /// `None` if the caller has no valid credential, which some endpoints allow.
    pub member: Option<Member>,
    pub credential: Option<Credential>,
    /// The address that the request was sent to. `None` if the console is not served there, which
    /// is allowed only with a token.
    origin: Option<Origin>,
}

/// A token or a session's secret, as the request gave it. It may not be valid.
#[derive(Clone)]
pub struct Credential {
    kind: CredentialKind,
    pub secret: String,
}

impl Credential {
    /// Returns the member whom it belongs to, if it is valid at that time.
    pub fn owner(&self, database: &Database, at: Timestamp) -> Result<Option<Member>> {
        database.authenticate(self.kind, &self.secret, at)
    }
}

impl Caller {
    /// Identifies the sender of a request, and refuses one who lacks that `access`.
    pub fn authorize(
        control: &ControlRepo,
        config: &Config,
        access: Access,
        head: &Parts,
        now: Timestamp,
    ) -> Result<Self> {
        let origin = served_origin(config, header_text(head, "host").unwrap_or_default());
        let token = bearer_token(head);

        // Another site can make a browser send its cookie, but not a token. The endpoints that
        // anyone may call are for browsers, so there a token excuses nothing.
        let has_valid_token = match (&token, &control.database) {
            (Some(token), Some(database)) => token.owner(database, now)?.is_some(),
            _ => false,
        };
        if !has_valid_token || access == Access::Anyone {
            let Some(origin) = &origin else {
                return Err(unknown_host_error(token.as_ref()));
            };
            refuse_cross_site_request(head, origin, access)?;
        }

        let credential = token.or_else(|| session(head, control));
        let member = match &credential {
            Some(credential) => credential.owner(require_database(control)?, now)?,
            None => None,
        };
        let caller = Self {
            member,
            credential,
            origin,
        };
        caller.require(access, head)?;
        Ok(caller)
    }

    fn require(&self, access: Access, head: &Parts) -> Result<()> {
        if self.client().is_some() && !matches!(access, Access::Anyone | Access::ClientViewer) {
            refuse!(
                Forbidden,
                "a viewer of one client has no access to this",
                "start from the board"
            );
        }
        let needs_no_member = match access {
            Access::Anyone => true,
            Access::ViewerOrLoopback => self.is_on_this_machine(head),
            Access::ClientViewer | Access::Viewer | Access::Operator => false,
        };
        if needs_no_member {
            return Ok(());
        }
        if self.member.is_none() {
            refuse!(
                Unauthenticated,
                "you are not signed in",
                "`agentlab console` prints a link, and `agentlab access token NAME` a token"
            );
        }
        if access == Access::Operator && !self.is_operator() {
            refuse!(
                Forbidden,
                "a viewer cannot change anything",
                "ask for the operator's role"
            );
        }
        Ok(())
    }

    /// A proxy on this machine connects from loopback too, but for somebody else.
    fn is_on_this_machine(&self, head: &Parts) -> bool {
        let is_to_loopback = self.origin.as_ref().is_some_and(Origin::is_loopback);
        let peer = head.extensions.get::<ConnectInfo<SocketAddr>>();
        let is_from_loopback = peer.is_some_and(|peer| peer.ip().to_canonical().is_loopback());
        let is_proxied =
            head.headers.contains_key("forwarded") || head.headers.contains_key("x-forwarded-for");
        is_to_loopback && is_from_loopback && !is_proxied
    }

    /// It is empty if the caller is not signed in.
    pub fn name(&self) -> &str {
        self.member.as_ref().map_or("", |member| &member.name)
    }

    /// The only client whose work they may see.
    pub fn client(&self) -> Option<&Name> {
        self.member.as_ref()?.client.as_ref()
    }

    pub fn is_operator(&self) -> bool {
        let member = self.member.as_ref();
        member.is_some_and(|member| member.role == Role::Operator)
    }

    pub fn origin(&self) -> Option<&Origin> {
        self.origin.as_ref()
    }

    pub fn uses_https(&self) -> bool {
        self.origin.as_ref().is_some_and(Origin::is_https)
    }

    /// Returns the address in the browser, if a passkey can be used there.
    pub fn passkey_origin(&self) -> Result<&Origin> {
        match &self.origin {
            Some(origin) if origin.takes_passkeys() => Ok(origin),
            _ => refuse!(
                "a browser offers no passkeys at this address",
                "use http://localhost, or HTTPS with a name in `console.url`"
            ),
        }
    }
}

pub fn header_text<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.headers.get(name)?.to_str().ok()
}

/// The console is served only at `console.url` and at loopback. Any other name could be one that an
/// attacker has pointed at this machine.
fn served_origin(config: &Config, host: &str) -> Option<Origin> {
    if let Some(url) = &config.console.url {
        let scheme = if url.is_https() { "https" } else { "http" };
        if parse_origin(scheme, host).as_ref() == Some(url) {
            return Some(url.clone());
        }
    }
    parse_origin("http", host).filter(Origin::is_loopback)
}

fn parse_origin(scheme: &str, host: &str) -> Option<Origin> {
    format!("{scheme}://{host}").parse().ok()
}

fn unknown_host_error(token: Option<&Credential>) -> anyhow::Error {
    let kind = match token {
        Some(_) => ErrorKind::Unauthenticated,
        None => ErrorKind::Forbidden,
    };
    kind.error(
        "there is no valid token, and the console is not served under this name",
        "use localhost, or set `console.url` in the config and approve that",
    )
}

/// A request that changes something must come from the console's own pages.
fn refuse_cross_site_request(head: &Parts, origin: &Origin, access: Access) -> Result<()> {
    let is_cross_site = match header_text(head, "origin") {
        Some(sender) => sender != origin.to_string(),
        // A request with neither a cookie nor a valid token is refused later, as not signed in.
        None => header_text(head, "cookie").is_some() || access == Access::Anyone,
    };
    if is_cross_site && !head.method.is_safe() {
        refuse!(
            Forbidden,
            "this request did not come from the console's own pages",
            "a program needs a token, and a proxy must pass `Host` on"
        );
    }
    Ok(())
}

fn bearer_token(head: &Parts) -> Option<Credential> {
    let (scheme, token) = header_text(head, "authorization")?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("bearer") {
        return None;
    }
    Some(Credential {
        kind: CredentialKind::Token,
        secret: token.trim().to_owned(),
    })
}

fn session(head: &Parts, control: &ControlRepo) -> Option<Credential> {
    let secret = session_cookie::read(&head.headers, &control.state_dir)?;
    Some(Credential {
        kind: CredentialKind::Session,
        secret: secret.to_owned(),
    })
}
