//! Calls that the host makes for an agent, with a credential that the agent never sees.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::stream;
use http_body_util::StreamBody;
use hyper::body::{Frame, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_ENCODING, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};
use percent_encoding::percent_decode;
use tokio::time::timeout;

use super::http::{Body, boxed, error_response, read_body, response, too_large};
use super::monitor::RunMonitor;
use super::{Worker, routes};
use crate::model::grants::{Header, Service};
use crate::model::records::Way;
use crate::model::values::Span;
use crate::protocol::redact::Redactor;
use crate::store::log::Kind;
use crate::store::mask::Mask;
use crate::store::secrets::Secret;

/// A closed list: other headers choose a tenant, override the method or the path, or ask for a
/// compressed or partial reply, in which the credential would pass the mask.
const PASSED_HEADERS: [&str; 6] = [
    "accept",
    "accept-language",
    "content-type",
    "idempotency-key",
    "if-match",
    "if-none-match",
];

/// What an agent asks of a service.
struct ServiceRequest<'a> {
    service_name: &'a str,
    path: &'a str,
    /// With its `?`, or empty.
    query: String,
    head: Parts,
    body: Bytes,
}

/// A service's reply on its way to the agent.
struct Reply {
    service_name: String,
    upstream: reqwest::Response,
    timeout: Span,
    redactor: Redactor,
    monitor: Arc<RunMonitor>,
}

/// `route` is the service's name, then the path.
pub async fn answer(
    worker: &Worker,
    monitor: &Arc<RunMonitor>,
    route: &str,
    head: Parts,
    body: Incoming,
) -> Response<Body> {
    let Some(body) = read_body(body).await else {
        return too_large();
    };
    let (name, path) = route.split_at(route.find('/').unwrap_or(route.len()));
    let asked = format!("{name} {} {path}", head.method);
    let query = head.uri.query().map(|query| format!("?{query}"));
    let request = ServiceRequest {
        service_name: name,
        path,
        query: query.unwrap_or_default(),
        head,
        body,
    };

    let service = match authorize(worker, &request) {
        Ok(service) => service,
        Err(why) => {
            monitor.record_denied(Way::Service, &asked, &why);
            return error_response(StatusCode::FORBIDDEN, &format!("{asked} is denied: {why}"));
        }
    };
    monitor.record_allowed(Way::Service, &asked);
    match call(worker, monitor, service, request).await {
        Ok(response) => response,
        Err(error) => {
            let message = format!("the service {name} failed: {}", error.root_cause());
            let message = monitor.log.mask.apply(&message);
            monitor.log.write(Kind::Error, &message);
            error_response(StatusCode::BAD_GATEWAY, &message)
        }
    }
}

/// The header that carries a secret: as configured, or else as a bearer token.
pub fn credential(header: Option<&Header>, secret: &Secret) -> Result<(HeaderName, HeaderValue)> {
    let name = header.map_or(AUTHORIZATION, |header| header.name.clone());
    let prefix = header.map_or("Bearer", |header| &header.prefix);
    let text = format!("{prefix} {}", secret.expose().trim());
    let mut value = HeaderValue::try_from(text.trim_start())
        .map_err(|_| anyhow!("its secret has a line break in it"))?;
    value.set_sensitive(true);
    Ok((name, value))
}

/// The service to call, or why the request is denied.
fn authorize<'a>(worker: &'a Worker, request: &ServiceRequest<'_>) -> Result<&'a Service, String> {
    let mut granted = worker.agent.services.iter();
    let Some(name) = granted.find(|name| ***name == *request.service_name) else {
        return Err("the agent's `services` does not list it".into());
    };
    let service = &worker.config.services[name].value;
    if has_method_field(request) {
        return Err("a `_method` field would make it another request".into());
    }
    if !allows(
        service,
        request.head.method.as_str(),
        request.path,
        &request.query,
    ) {
        return Err(format!("it allows only {}", service.describe()));
    }
    Ok(service)
}

/// Some frameworks let a form's `_method` field override the method of the request.
fn has_method_field(request: &ServiceRequest<'_>) -> bool {
    let content_type = request.head.headers.get("content-type");
    if content_type.is_some_and(|kind| kind.as_bytes().ends_with(b"json")) {
        return false;
    }
    decode(&request.body)
        .split(['&', '"'])
        .any(|field| field == "_method" || field.starts_with("_method="))
}

fn allows(service: &Service, method: &str, path: &str, query: &str) -> bool {
    let overrides_method = decode(query.as_bytes())
        .split(['?', '&'])
        .any(|parameter| parameter.starts_with("_method="));
    let is_allowed_method = service
        .methods
        .iter()
        .any(|allowed| allowed.word().to_uppercase() == method);
    is_allowed_method && !overrides_method && allows_path(service, path)
}

/// A path is judged as a server would read it, and refused if servers differ on that.
fn allows_path(service: &Service, encoded: &str) -> bool {
    let path = decode(encoded.as_bytes());
    let has_dots = path
        .split('/')
        .any(|part| matches!(part.trim(), "." | ".."));
    if has_dots || path.contains(['\\', '%', ';', '\0']) {
        return false;
    }
    let Some(patterns) = &service.paths else {
        return true;
    };
    // To some servers an encoded slash divides the path, and to others it does not.
    let undivided = decode(encoded.replace("%2F", "_").replace("%2f", "_").as_bytes());
    [path, undivided]
        .iter()
        .all(|path| patterns.matches(path.strip_prefix('/').unwrap_or(path)))
}

fn decode(encoded: &[u8]) -> String {
    percent_decode(encoded).decode_utf8_lossy().into_owned()
}

async fn call(
    worker: &Worker,
    monitor: &Arc<RunMonitor>,
    service: &Service,
    request: ServiceRequest<'_>,
) -> Result<Response<Body>> {
    let base_url = service.url.0.trim_end_matches('/');
    let url = format!("{base_url}{}{}", request.path, request.query);
    let headers = routes::without(&request.head.headers, |name, _| {
        !PASSED_HEADERS.contains(&name)
    });
    let mut outgoing = crate::base::http::client()?
        .request(request.head.method, url)
        .headers(headers)
        .body(request.body);
    let secret = match &service.secret {
        Some(name) => Some(worker.secrets.require(name)?),
        None => None,
    };
    if let Some(secret) = &secret {
        outgoing = match &service.username {
            Some(username) => outgoing.basic_auth(username, Some(secret.expose().trim())),
            None => {
                let (name, value) = credential(service.header.as_ref(), secret)?;
                outgoing.header(name, value)
            }
        };
    }

    let upstream = within(service.timeout, outgoing.send()).await?;
    let encoding = upstream.headers().get(CONTENT_ENCODING);
    ensure!(
        encoding.is_none_or(|encoding| encoding == "identity"),
        "its reply is compressed, which was not asked for"
    );
    let mask = Mask::of_credential(
        secret.as_ref().map_or("", Secret::expose),
        service.username.as_deref(),
    );
    let status = upstream.status();
    let headers = routes::downstream_headers(upstream.headers(), &mask);
    let reply = Reply {
        service_name: request.service_name.into(),
        upstream,
        timeout: service.timeout,
        redactor: mask.redactor(),
        monitor: monitor.clone(),
    };
    Ok(response(status, headers, reply.into_body()))
}

impl Reply {
    fn into_body(self) -> Body {
        // The state is `None` once the reply has ended.
        let frames = stream::unfold(Some(self), async |reply| {
            let mut reply = reply?;
            reply.monitor.alive();
            match within(reply.timeout, reply.upstream.chunk()).await {
                Ok(Some(chunk)) => {
                    let clean = Bytes::from(reply.redactor.push(&chunk));
                    Some((Ok(Frame::data(clean)), Some(reply)))
                }
                Ok(None) => Some((Ok(Frame::data(reply.redactor.finish().into())), None)),
                Err(error) => {
                    let name = &reply.service_name;
                    let cause = error.root_cause();
                    let line = format!("the service {name} failed in mid-reply: {cause}");
                    reply.monitor.log.write(Kind::Error, line);
                    Some((Err(std::io::Error::other("cut short")), None))
                }
            }
        });
        boxed(StreamBody::new(frames))
    }
}

async fn within<T>(limit: Span, step: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
    match timeout(limit.0, step).await {
        Ok(result) => Ok(result?),
        Err(_) => Err(anyhow!("it was silent for {limit}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_path_leads_out_of_the_allowed_ones() {
        let service: Service =
            crate::model::yaml::parse("{url: 'http://s', paths: [/api/v1/query, 'logs/**']}")
                .unwrap();
        for path in ["/api/v1/query", "/logs/a%20b/c"] {
            assert!(allows(&service, "GET", path, "?q=../x"), "{path}");
            assert!(!allows(&service, "DELETE", path, ""));
            assert!(!allows(&service, "GET", path, "?a&%5Fmethod=DELETE"));
        }
        for path in [
            "",
            "/admin",
            "/api/v1/query_range",
            "/logs/../admin",
            "/logs/%2e%2E/admin",
            "/logs/..%2fadmin",
            "/logs/%252e%252e/x",
            "/logs/..;/x",
            "/logs/..\\x",
            "//logs/x",
            "/api/v1%2Fquery",
        ] {
            assert!(!allows(&service, "GET", path, ""), "{path}");
        }
    }
}
