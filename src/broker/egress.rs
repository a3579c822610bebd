//! An HTTP and CONNECT proxy that reaches only what the config lists.
//!
//! It resolves a name once, and dials the very address that it judged.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{
    CONTENT_LENGTH, HOST, HeaderMap, HeaderValue, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION,
};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;

use super::http::{Body, boxed, full, response};
use super::monitor::RunMonitor;
use super::routes;
use crate::model::egress::{Destination, Grant};
use crate::model::records::Way;
use crate::store::log::Kind;

/// For looking up a name, and again for connecting to each of its addresses.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The rest of the relay's connections are left for the model and the guard.
const MAX_TUNNELS: usize = 96;
const BUFFER_SIZE: usize = 64 << 10;

/// The proxy, if any, that this machine itself must go through.
static HOST_PROXY: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

pub struct Proxy {
    granted: Vec<Grant>,
    /// Only a CLI reaches its vendor's hosts. With somebody else's key, a command could send
    /// anything there.
    login_hosts: Vec<Grant>,
    monitor: Arc<RunMonitor>,
    closed: CancellationToken,
    tunnels: Arc<Semaphore>,
}

enum Verdict {
    Allowed(Route),
    Denied {
        why: &'static str,
        /// What would allow it.
        wanted: Option<Grant>,
    },
}

enum Route {
    Direct(Vec<SocketAddr>),
    ThroughHostProxy(Intercept),
}

impl Proxy {
    pub fn new(
        granted: Vec<Grant>,
        login_hosts: Vec<Grant>,
        monitor: Arc<RunMonitor>,
        closed: CancellationToken,
    ) -> Self {
        Self {
            granted,
            login_hosts,
            monitor,
            closed,
            tunnels: Arc::new(Semaphore::new(MAX_TUNNELS)),
        }
    }

    /// `is_cli` says that the request came with the password that only a signed-in CLI has.
    pub async fn answer(&self, request: Request<Incoming>, is_cli: bool) -> Response<Body> {
        let Some(to) = destination(&request) else {
            return text_response(
                StatusCode::BAD_REQUEST,
                "ask for an http:// address, or CONNECT to a host and a port",
            );
        };
        match self.judge_and_forward(&to, request, is_cli).await {
            Ok(response) => response,
            Err(error) => {
                let message = format!("{to} cannot be reached ({})", error.root_cause());
                self.monitor
                    .log
                    .write(Kind::Error, format!("egress: {message}"));
                text_response(StatusCode::BAD_GATEWAY, &message)
            }
        }
    }

    async fn judge_and_forward(
        &self,
        to: &Destination,
        request: Request<Incoming>,
        is_cli: bool,
    ) -> Result<Response<Body>> {
        let is_tunnel = request.method() == Method::CONNECT;
        match self.judge(to, is_tunnel, is_cli).await? {
            Verdict::Allowed(route) => {
                self.monitor.record_allowed(Way::Egress, &to.to_string());
                self.monitor.alive();
                self.forward(to, route, request).await
            }
            Verdict::Denied { why, wanted } => {
                self.monitor
                    .record_denied(Way::Egress, &to.to_string(), why);
                if let Some(grant) = wanted {
                    self.monitor.record_wanted(grant);
                }
                let message = format!("{to} is denied: {why}. Only the operator can grant it.");
                Ok(text_response(StatusCode::FORBIDDEN, &message))
            }
        }
    }

    async fn judge(&self, to: &Destination, is_tunnel: bool, is_cli: bool) -> Result<Verdict> {
        let login_hosts = if is_cli { &self.login_hosts[..] } else { &[] };
        let grants: Vec<&Grant> = self
            .granted
            .iter()
            .chain(login_hosts)
            .filter(|grant| grant.covers(to))
            .collect();
        // This comes before any lookup, which would itself carry a name out.
        if grants.is_empty() {
            return Ok(Verdict::Denied {
                why: "the agent's `egress` does not list it",
                wanted: to.grant(None),
            });
        }

        let scheme = if is_tunnel { "https" } else { "http" };
        let host_proxy = HOST_PROXY.intercept(&format!("{scheme}://{to}").parse()?);
        let is_login_host = login_hosts.iter().any(|grant| grant.covers(to));
        if is_login_host && let Some(proxy) = host_proxy {
            return Ok(Verdict::Allowed(Route::ThroughHostProxy(proxy)));
        }
        let addresses = match look_up(to).await {
            Ok(addresses) => addresses,
            // Behind a proxy, outside names often do not resolve.
            Err(_) if host_proxy.is_some() => Vec::new(),
            Err(error) => return Err(error),
        };

        let (allowed, refused): (Vec<_>, Vec<_>) = addresses
            .into_iter()
            .partition(|address| grants.iter().any(|grant| grant.allows(to, address.ip())));
        // The host's proxy chooses the address itself, so then every one must be allowed.
        if let Some(address) = refused.first()
            && (allowed.is_empty() || host_proxy.is_some())
        {
            return Ok(Verdict::Denied {
                why: "its address is not a public one, and no grant allows that",
                wanted: to.grant(Some(address.ip())),
            });
        }
        Ok(Verdict::Allowed(match host_proxy {
            Some(proxy) => Route::ThroughHostProxy(proxy),
            None => Route::Direct(allowed),
        }))
    }

    async fn forward(
        &self,
        to: &Destination,
        route: Route,
        mut request: Request<Incoming>,
    ) -> Result<Response<Body>> {
        let socket = route.connect().await?;
        let upgrade = hyper::upgrade::on(&mut request);
        let is_tunnel = request.method() == Method::CONNECT;
        if is_tunnel && matches!(route, Route::Direct(_)) {
            return self.start_tunnel(upgrade, socket);
        }

        let request = route.outgoing_request(to, request)?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        let closed = self.closed.clone();
        tokio::spawn(closed.run_until_cancelled_owned(connection.with_upgrades()));
        let reply = sender.send_request(request).await?;
        if is_tunnel {
            ensure!(
                reply.status().is_success(),
                "this machine's own proxy answered {}",
                reply.status()
            );
            let server = TokioIo::new(hyper::upgrade::on(reply).await?);
            return self.start_tunnel(upgrade, server);
        }

        let (head, body) = reply.into_parts();
        let monitor = self.monitor.clone();
        let body = body.map_frame(move |frame| {
            monitor.alive();
            frame
        });
        Ok(response(
            head.status,
            forwarded_headers(&head.headers),
            boxed(body),
        ))
    }

    /// Copies bytes both ways between the agent and the server, once the agent has the response.
    fn start_tunnel(
        &self,
        upgrade: OnUpgrade,
        server: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Result<Response<Body>> {
        let permit = self
            .tunnels
            .clone()
            .try_acquire_owned()
            .map_err(|_| anyhow!("{MAX_TUNNELS} tunnels are open already"))?;
        let monitor = self.monitor.clone();
        let mut server = InspectReader::new(server, move |_: &[u8]| monitor.alive());
        let tunnel = async move {
            let _permit = permit;
            let Ok(agent) = upgrade.await else { return };
            let mut agent = TokioIo::new(agent);
            // Either end may break the tunnel off, and the other then sees it close.
            let _ =
                copy_bidirectional_with_sizes(&mut agent, &mut server, BUFFER_SIZE, BUFFER_SIZE)
                    .await;
        };
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(tunnel));
        Ok(Response::new(full("")))
    }
}

impl Route {
    async fn connect(&self) -> Result<TcpStream> {
        let uri = match self {
            Self::Direct(addresses) => return dial(addresses).await,
            Self::ThroughHostProxy(proxy) => proxy.uri(),
        };
        ensure!(
            uri.scheme_str() == Some("http"),
            "this machine's own proxy is not an http:// one"
        );
        let host = uri.host().unwrap_or_default();
        let port = uri.port_u16().unwrap_or(80);
        let addresses: Vec<SocketAddr> = lookup_host(format!("{host}:{port}")).await?.collect();
        dial(&addresses).await
    }

    /// The agent's request, as the next hop expects it.
    fn outgoing_request(
        &self,
        to: &Destination,
        request: Request<Incoming>,
    ) -> Result<Request<Incoming>> {
        let (mut head, body) = request.into_parts();
        let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
        head.uri = match self {
            _ if head.method == Method::CONNECT => to.to_string().parse()?,
            Self::ThroughHostProxy(_) => format!("http://{to}{path}").parse()?,
            Self::Direct(_) => path.parse()?,
        };
        head.headers = forwarded_headers(&head.headers);
        // With its own `Host`, the agent could ask an allowed address for another site.
        let host = to.to_string().trim_end_matches(":80").parse()?;
        head.headers.insert(HOST, host);
        if let Self::ThroughHostProxy(proxy) = self
            && let Some(credentials) = proxy.basic_auth()
        {
            head.headers
                .insert(PROXY_AUTHORIZATION, credentials.clone());
        }
        Ok(Request::from_parts(head, body))
    }
}

/// The password that a request offers to the proxy.
pub fn password(headers: &HeaderMap) -> Option<String> {
    let header = headers.get(PROXY_AUTHORIZATION)?.to_str().ok()?;
    let (_scheme, encoded) = header.split_once(' ')?;
    let credentials = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    let (_user, password) = credentials.split_once(':')?;
    Some(password.into())
}

/// Some clients, git for one, offer the credentials only when they are asked.
pub fn challenge() -> Response<Body> {
    let mut response = text_response(
        StatusCode::PROXY_AUTHENTICATION_REQUIRED,
        "use the proxy as $HTTPS_PROXY has it, with its password",
    );
    response.headers_mut().insert(
        PROXY_AUTHENTICATE,
        HeaderValue::from_static("Basic realm=\"agentlab\""),
    );
    response
}

fn destination(request: &Request<Incoming>) -> Option<Destination> {
    let uri = request.uri();
    let port = if request.method() == Method::CONNECT {
        uri.port_u16()?
    } else if uri.scheme_str() == Some("http") {
        uri.port_u16().unwrap_or(80)
    } else {
        return None;
    };
    Destination::new(uri.host()?, port)
}

async fn look_up(to: &Destination) -> Result<Vec<SocketAddr>> {
    let addresses = timeout(CONNECT_TIMEOUT, lookup_host(to.to_string())).await??;
    Ok(addresses.collect())
}

/// Connects to the first address that answers.
async fn dial(addresses: &[SocketAddr]) -> Result<TcpStream> {
    let mut last_error = anyhow!("it has no address");
    for address in addresses {
        match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(socket)) => {
                socket.set_nodelay(true)?;
                return Ok(socket);
            }
            Ok(Err(error)) => last_error = error.into(),
            Err(elapsed) => last_error = elapsed.into(),
        }
    }
    Err(last_error)
}

/// A message's headers without those of one hop. The body goes on as it is, so its length holds.
fn forwarded_headers(headers: &HeaderMap) -> HeaderMap {
    let mut kept = routes::without(headers, |_, _| false);
    if let Some(length) = headers.get(CONTENT_LENGTH)
        && !headers.contains_key("transfer-encoding")
    {
        kept.insert(CONTENT_LENGTH, length.clone());
    }
    kept
}

fn text_response(status: StatusCode, message: &str) -> Response<Body> {
    let body = full(format!("agentlab: {message}\n"));
    response(status, HeaderMap::new(), body)
}
