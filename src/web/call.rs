//! The one door: where a request is addressed to, where it comes from, who sends it, and whether they may.

use std::cell::Cell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{ConnectInfo, FromRequestParts, RawPathParams, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::route::{Handler, Input, Json, Needs, Outcome, Refused};
use super::{AppState, pages};
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::base::clock;
use crate::model::config::Config;
use crate::model::console::Origin;
use crate::model::task_status::TaskStatus;
use crate::store::Database;
use crate::store::access::{CredentialKind, Member, Role};

const MAX_BYTES: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);

/// A request that has been let in.
pub struct RequestContext {
    pub site: Arc<AppState>,
    pub board: Arc<Board>,
    pub control: ControlRepo,
    pub now: Timestamp,
    pub member: Option<Member>,
    /// The secret that they came with.
    pub pass: Option<(CredentialKind, String)>,
    /// `None`: a program with a token has named some other host.
    origin: Option<Origin>,
    /// Of a PUT.
    pub body: Cell<Body>,
    pub length: Option<u64>,
    cookie: Cell<Option<String>>,
}

pub async fn answer(
    site: Arc<AppState>,
    needs: Needs,
    handler: Arc<Handler>,
    request: Request,
) -> Response {
    let (mut request, body) = request.into_parts();
    let wants_page = request.method == Method::GET
        && !request.uri.path().starts_with("/api/")
        && needs != Needs::Nearness;
    let answering = async {
        let mut views = site.feed.subscribe();
        let view = timeout(TIMEOUT, views.wait_for(Option::is_some))
            .await
            .ok()
            .and_then(|view| view.ok()?.clone());
        let view = view.ok_or_else(|| {
            Refused::new(503, "the daemon has not read its board yet", "see its log")
        })?;
        let from_path = RawPathParams::from_request_parts(&mut request, &()).await;
        let from_path = from_path
            .iter()
            .flatten()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        let (method, query) = (
            request.method.clone(),
            request.uri.query().unwrap_or_default().into(),
        );
        let admitting = move || {
            RequestContext::admit(site, view.board.clone(), view.repo.open()?, needs, &request)
        };
        let mut call = spawn_blocking(admitting).await??;
        let mut input = Input {
            from_path,
            query,
            json: None,
        };
        match method {
            Method::POST => input.json = Some(whole(body).await?),
            _ => call.body = body.into(),
        }
        let handling = move || {
            let mut response = match handler(&call, &input) {
                Err(refused) if wants_page => {
                    (refused.0, pages::trouble(Some(&call), &refused)).into_response()
                }
                answer => answer?,
            };
            let cookie = call
                .cookie
                .take()
                .and_then(|cookie| HeaderValue::try_from(cookie).ok());
            response
                .headers_mut()
                .extend(cookie.map(|cookie| (header::SET_COOKIE, cookie)));
            Ok(response)
        };
        spawn_blocking(handling).await?
    };
    answering
        .await
        .unwrap_or_else(|refused: Refused| match refused.0 {
            StatusCode::UNAUTHORIZED if wants_page => {
                (refused.0, pages::account::sign_in_form(None)).into_response()
            }
            StatusCode::UNAUTHORIZED => (
                refused.0,
                [(header::WWW_AUTHENTICATE, "Bearer")],
                Json(refused.words()),
            )
                .into_response(),
            status if wants_page => (status, pages::trouble(None, &refused)).into_response(),
            status => (status, Json(refused.words())).into_response(),
        })
}

async fn whole(body: Body) -> Outcome<axum::body::Bytes> {
    let read = timeout(TIMEOUT, axum::body::to_bytes(body, MAX_BYTES)).await;
    read.map_err(|_| Refused::new(408, "the request came too slowly", "send it again"))?
        .map_err(|_| {
            Refused::new(
                413,
                "the request is over 1 MiB",
                "shorten it, or upload it to an agent's intake",
            )
        })
}

impl RequestContext {
    fn admit(
        site: Arc<AppState>,
        board: Arc<Board>,
        control: ControlRepo,
        needs: Needs,
        request: &Parts,
    ) -> Outcome<Self> {
        let header = |name: &str| {
            request
                .headers
                .get(name)
                .and_then(|value| value.to_str().ok())
        };
        let origin = addressed(
            &board.trunk.approved.config,
            header("host").unwrap_or_default(),
        );
        let token = header("authorization").and_then(|value| value.split_once(' '));
        let token = token
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| (CredentialKind::Token, token.trim().into()));
        let database = control
            .database
            .as_ref()
            .filter(|_| needs != Needs::Nothing);
        let holder = database.zip(token.as_ref()).map(
            |(database, (kind, secret)): (_, &(CredentialKind, String))| {
                database.authenticate(*kind, secret, clock::now())
            },
        );
        // A page elsewhere can make a browser send its cookie, but not a token.
        if holder.transpose()?.flatten().is_none() {
            let Some(origin) = &origin else {
                return Err(Refused::new(
                    if token.is_some() { 401 } else { 403 },
                    "there is no valid token, and the console is not served under this name",
                    "use localhost, or set `console.url` in the config and approve that",
                ));
            };
            let is_foreign = match header("origin") {
                Some(sender) => sender != origin.to_string(),
                None => header("cookie").is_some() || needs == Needs::Nothing,
            };
            if is_foreign && !request.method.is_safe() {
                return Err(Refused::new(
                    403,
                    "this request did not come from the console's own pages",
                    "a program needs a token, and a proxy must pass `Host` on",
                ));
            }
        }
        let cookies = request
            .headers
            .get_all(header::COOKIE)
            .iter()
            .filter_map(|value| value.to_str().ok());
        let name = cookie_name(&site);
        let session = cookies
            .flat_map(|line| line.split(';'))
            .find_map(|pair| pair.trim().strip_prefix(&name));
        let (pass, now) = (
            token.or(session.map(|secret| (CredentialKind::Session, secret.to_owned()))),
            clock::now(),
        );
        let length = header("content-length").and_then(|length| length.parse().ok());
        let mut call = Self {
            site,
            board,
            control,
            now,
            member: None,
            pass,
            origin,
            length,
            body: Cell::default(),
            cookie: Cell::default(),
        };
        if let Some((kind, secret)) = &call.pass {
            call.member = call.database()?.authenticate(*kind, secret, now)?;
        }

        let is_near = call.origin.as_ref().is_some_and(Origin::is_loopback)
            && request
                .extensions
                .get::<ConnectInfo<SocketAddr>>()
                .is_some_and(|peer| peer.ip().to_canonical().is_loopback())
            && header("forwarded").or(header("x-forwarded-for")).is_none();
        match (needs, call.member.as_ref().map(|member| member.role)) {
            (Needs::Nothing, _) => Ok(call),
            (Needs::Nearness, _) if is_near => Ok(call),
            (_, None) => Err(Refused::new(
                401,
                "you are not signed in",
                "`agentlab console` prints a link, and `agentlab access token NAME` a token",
            )),
            (Needs::Operator, Some(Role::Viewer)) => Err(Refused::new(
                403,
                "a viewer cannot change anything",
                "ask for the operator's role",
            )),
            _ => Ok(call),
        }
    }

    pub fn config(&self) -> &Config {
        &self.board.trunk.approved.config
    }

    pub fn database(&self) -> Outcome<&Database> {
        self.control
            .database
            .as_ref()
            .ok_or_else(|| Refused::new(503, "the daemon's database is gone", "restart it"))
    }

    pub fn card(&self, id: &str) -> Outcome<&TaskStatus> {
        let card = self.board.find_unless_deleted(&self.control.repo, id);
        card.map_err(|error| Refused(StatusCode::NOT_FOUND, error))
    }

    /// For a page, which must not come to show another task when it is loaded again.
    pub fn exact_card(&self, id: &str) -> Outcome<&TaskStatus> {
        self.board
            .find_exactly(id)
            .map_err(|error| Refused(StatusCode::NOT_FOUND, error))
    }

    pub fn name(&self) -> &str {
        self.member.as_ref().map_or("", |member| &member.name)
    }

    pub fn may_act(&self) -> bool {
        self.member
            .as_ref()
            .is_some_and(|member| member.role == Role::Operator)
    }

    /// The address in the browser, if a passkey can be used there.
    pub fn passkey_origin(&self) -> Outcome<&Origin> {
        self.origin
            .as_ref()
            .filter(|origin| origin.takes_passkeys())
            .ok_or_else(|| {
                Refused::new(
                    422,
                    "a browser offers no passkeys at this address",
                    "use http://localhost, or HTTPS with a name in `console.url`",
                )
            })
    }

    /// `None` signs the browser out.
    pub fn set_session(&self, secret: Option<&str>) {
        let age = secret.map_or(0, |_| CredentialKind::Session.lifetime().as_secs());
        let secure = if self.origin.as_ref().is_some_and(Origin::is_https) {
            "; Secure"
        } else {
            ""
        };
        let pair = cookie_name(&self.site) + secret.unwrap_or_default();
        self.cookie.set(Some(format!(
            "{pair}; Path=/; Max-Age={age}; HttpOnly; SameSite=Lax{secure}"
        )));
    }
}

/// Any other name could be one that an attacker has pointed at this machine.
fn addressed(config: &Config, host: &str) -> Option<Origin> {
    let at = |scheme: &str| format!("{scheme}://{host}").parse::<Origin>().ok();
    let named = config
        .console
        .url
        .clone()
        .filter(|url| at(if url.is_https() { "https" } else { "http" }).as_ref() == Some(url));
    named.or(at("http").filter(Origin::is_loopback))
}

/// With its `=`. Two daemons on one machine share a browser's cookies, whatever their ports.
fn cookie_name(site: &AppState) -> String {
    format!("agentlab-{}=", site.home.repo_id)
}
