//! An HTTP and CONNECT proxy that reaches only what the config lists.
//!
//! It resolves a name once, and dials the very address that it judged.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{
    CONTENT_LENGTH, HOST, HeaderMap, HeaderValue, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION,
};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::notes::RunMonitor;
use super::{Body, boxed, respond, routes, whole};
use crate::model::egress::{Destination, Grant};
use crate::model::records::Way;
use crate::store::log::Kind;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The rest of the relay's connections are left for the model and the guard.
pub const MAX_TUNNELS: usize = 96;
const BUFFER: usize = 64 << 10;

/// The proxy, if any, that this machine itself must go through.
static ONWARD: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

pub struct Proxy {
    pub granted: Vec<Grant>,
    pub login_hosts: Vec<Grant>,
    pub notes: Arc<RunMonitor>,
    pub closed: CancellationToken,
    pub tunnels: Arc<Semaphore>,
}

enum Route {
    Direct(Vec<SocketAddr>),
    Onward(Intercept),
    /// With why, and what would allow it.
    Denied(String, Option<Grant>),
}

impl Proxy {
    /// Only a CLI reaches its vendor's hosts. With a key of somebody else's, a command could send anything there.
    pub async fn answer(&self, request: Request<Incoming>, is_cli: bool) -> Response<Body> {
        let (uri, is_tunnel) = (request.uri(), request.method() == Method::CONNECT);
        let port = uri
            .port_u16()
            .or((!is_tunnel).then_some(80))
            .filter(|_| is_tunnel || uri.scheme_str() == Some("http"));
        let Some(to) = uri
            .host()
            .zip(port)
            .and_then(|(host, port)| Destination::new(host, port))
        else {
            return plain(
                StatusCode::BAD_REQUEST,
                "ask for an http:// address, or CONNECT to a host and a port",
            );
        };
        let relay = async {
            let route = self.route(&to, is_tunnel, is_cli).await?;
            if let Route::Denied(why, grant) = route {
                self.notes.reached(Way::Egress, &to.to_string(), Some(&why));
                grant.into_iter().for_each(|grant| self.notes.want(grant));
                return Ok(plain(
                    StatusCode::FORBIDDEN,
                    &format!("{to} is denied: {why}. Only the operator can grant it."),
                ));
            }
            self.notes.reached(Way::Egress, &to.to_string(), None);
            self.notes.alive();
            self.forward(&to, route, request).await
        };
        relay.await.unwrap_or_else(|error: anyhow::Error| {
            let trouble = format!("{to} cannot be reached ({})", error.root_cause());
            self.notes
                .log
                .write(Kind::Error, format!("egress: {trouble}"));
            plain(StatusCode::BAD_GATEWAY, &trouble)
        })
    }

    async fn route(&self, to: &Destination, is_tunnel: bool, is_cli: bool) -> Result<Route> {
        let login_hosts = if is_cli { &self.login_hosts[..] } else { &[] };
        let grants: Vec<&Grant> = self
            .granted
            .iter()
            .chain(login_hosts)
            .filter(|grant| grant.covers(to))
            .collect();
        // Before any lookup, which would itself carry a name out.
        if grants.is_empty() {
            return Ok(Route::Denied(
                "the agent's `egress` does not list it".into(),
                to.grant(None),
            ));
        }
        let onward = ONWARD
            .intercept(&format!("{}://{to}", if is_tunnel { "https" } else { "http" }).parse()?);
        if let Some(onward) = onward
            .clone()
            .filter(|_| login_hosts.iter().any(|grant| grant.covers(to)))
        {
            return Ok(Route::Onward(onward));
        }
        let found = async {
            anyhow::Ok(
                timeout(TIMEOUT, lookup_host(to.to_string()))
                    .await??
                    .collect::<Vec<_>>(),
            )
        };
        let found = match (found.await, onward.clone()) {
            // Behind a proxy, outside names often do not resolve.
            (Err(_), Some(onward)) => return Ok(Route::Onward(onward)),
            (found, _) => found?,
        };
        let (allowed, refused): (Vec<_>, Vec<_>) = found
            .into_iter()
            .partition(|address| grants.iter().any(|grant| grant.allows(to, address.ip())));
        Ok(match (refused.first(), onward) {
            (Some(address), onward) if allowed.is_empty() || onward.is_some() => Route::Denied(
                "its address is not a public one, and no grant allows that".into(),
                to.grant(Some(address.ip())),
            ),
            (_, Some(onward)) => Route::Onward(onward),
            (_, None) => Route::Direct(allowed),
        })
    }

    async fn forward(
        &self,
        to: &Destination,
        route: Route,
        mut request: Request<Incoming>,
    ) -> Result<Response<Body>> {
        let (socket, onward) = match route {
            Route::Direct(addresses) => (dial(&addresses).await?, None),
            Route::Onward(onward) => {
                let uri = onward.uri();
                ensure!(
                    uri.scheme_str() == Some("http"),
                    "this machine's own proxy is not an http:// one"
                );
                let address = format!(
                    "{}:{}",
                    uri.host().unwrap_or_default(),
                    uri.port_u16().unwrap_or(80)
                );
                (
                    dial(&lookup_host(address).await?.collect::<Vec<_>>()).await?,
                    Some(onward),
                )
            }
            Route::Denied(..) => anyhow::bail!("it is denied"),
        };
        let (upgrade, is_tunnel) = (
            hyper::upgrade::on(&mut request),
            request.method() == Method::CONNECT,
        );
        if is_tunnel && onward.is_none() {
            return self.splice(upgrade, socket);
        }

        let (mut head, body) = request.into_parts();
        let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
        head.uri = match (is_tunnel, &onward) {
            (true, _) => to.to_string().parse()?,
            (_, Some(_)) => format!("http://{to}{path}").parse()?,
            (_, None) => path.parse()?,
        };
        head.headers = one_hop_on(&head.headers);
        // Not the agent's own, or it could ask an allowed address for another site.
        head.headers
            .insert(HOST, to.to_string().trim_end_matches(":80").parse()?);
        head.headers.extend(
            onward
                .as_ref()
                .and_then(Intercept::basic_auth)
                .map(|auth| (PROXY_AUTHORIZATION, auth.clone())),
        );
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(
            self.closed
                .clone()
                .run_until_cancelled_owned(connection.with_upgrades()),
        );
        let response = sender.send_request(Request::from_parts(head, body)).await?;
        if is_tunnel {
            ensure!(
                response.status().is_success(),
                "this machine's own proxy answered {}",
                response.status()
            );
            return self.splice(upgrade, TokioIo::new(hyper::upgrade::on(response).await?));
        }
        let (notes, (head, body)) = (self.notes.clone(), response.into_parts());
        Ok(respond(
            head.status,
            one_hop_on(&head.headers),
            boxed(body.map_frame(move |frame| (notes.alive(), frame).1)),
        ))
    }

    fn splice(
        &self,
        upgrade: hyper::upgrade::OnUpgrade,
        server: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Result<Response<Body>> {
        let place = self
            .tunnels
            .clone()
            .try_acquire_owned()
            .ok()
            .with_context(|| format!("{MAX_TUNNELS} tunnels are open already"))?;
        let notes = self.notes.clone();
        let mut server = tokio_util::io::InspectReader::new(server, move |_: &[u8]| notes.alive());
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(async move {
            let (mut agent, _place) = (TokioIo::new(upgrade.await.ok()?), place);
            tokio::io::copy_bidirectional_with_sizes(&mut agent, &mut server, BUFFER, BUFFER)
                .await
                .ok()
        }));
        Ok(Response::new(whole("")))
    }
}

/// Of the credentials in a proxy's address.
pub fn password(headers: &HeaderMap) -> Option<String> {
    let (_, encoded) = headers
        .get(PROXY_AUTHORIZATION)?
        .to_str()
        .ok()?
        .split_once(' ')?;
    Some(
        String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?)
            .ok()?
            .split_once(':')?
            .1
            .into(),
    )
}

/// Some clients, git for one, offer the credentials only when they are asked.
pub fn challenge() -> Response<Body> {
    let mut response = plain(
        StatusCode::PROXY_AUTHENTICATION_REQUIRED,
        "use the proxy as $HTTPS_PROXY has it, with its password",
    );
    response.headers_mut().insert(
        PROXY_AUTHENTICATE,
        HeaderValue::from_static("Basic realm=\"agentlab\""),
    );
    response
}

async fn dial(addresses: &[SocketAddr]) -> Result<TcpStream> {
    let mut last = None;
    for address in addresses {
        match async { anyhow::Ok(timeout(TIMEOUT, TcpStream::connect(address)).await??) }.await {
            Ok(socket) => return Ok(socket.set_nodelay(true).map(|()| socket)?),
            Err(error) => last = Some(error),
        }
    }
    Err(last.context("it has no address")?)
}

/// The body is passed on as it is, so its length holds.
fn one_hop_on(headers: &HeaderMap) -> HeaderMap {
    let mut kept = routes::without(headers, |_, _| false);
    let length = headers
        .get(CONTENT_LENGTH)
        .filter(|_| !headers.contains_key("transfer-encoding"));
    kept.extend(length.map(|length| (CONTENT_LENGTH, length.clone())));
    kept
}

fn plain(status: StatusCode, message: &str) -> Response<Body> {
    respond(
        status,
        HeaderMap::new(),
        whole(format!("agentlab: {message}\n")),
    )
}
