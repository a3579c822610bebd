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
use tokio::time::timeout;

use super::notes::RunMonitor;
use super::{Body, Worker, boxed, read_whole, refusal, respond, routes, too_large};
use crate::model::grants::{Header, Service};
use crate::model::records::Way;
use crate::model::values::Span;
use crate::store::log::Kind;
use crate::store::mask::Mask;
use crate::store::secrets::Secret;

/// A closed list: other headers choose a tenant, override the method or the path, or ask for a compressed
/// or partial reply, in which the credential would pass the mask.
const PASSED: [&str; 6] = [
    "accept",
    "accept-language",
    "content-type",
    "idempotency-key",
    "if-match",
    "if-none-match",
];

/// `route` is the service's name, then the path.
pub async fn answer(
    worker: &Worker,
    notes: &Arc<RunMonitor>,
    route: &str,
    request: Parts,
    body: Incoming,
) -> Response<Body> {
    let (name, path) = route.split_at(route.find('/').unwrap_or(route.len()));
    let asked = format!("{name} {} {path}", request.method);
    let service = worker
        .agent
        .services
        .iter()
        .find(|granted| ***granted == *name)
        .map(|name| &worker.config.services[name].value);
    let query = request
        .uri
        .query()
        .map(|query| format!("?{query}"))
        .unwrap_or_default();
    let Some(body) = read_whole(body).await else {
        return too_large();
    };
    let is_form = request
        .headers
        .get("content-type")
        .is_none_or(|kind| !kind.as_bytes().ends_with(b"json"));
    let verdict = match service {
        Some(_)
            if is_form
                && percent_encoding::percent_decode(&body)
                    .decode_utf8_lossy()
                    .split(['&', '"'])
                    .any(|field| field == "_method" || field.starts_with("_method=")) =>
        {
            Err("a `_method` field would make it another request".into())
        }
        None => Err("the agent's `services` does not list it".into()),
        Some(service) if allows(service, request.method.as_str(), path, &query) => Ok(service),
        Some(service) => Err(format!("it allows only {}", service.describe())),
    };
    notes.reached(
        Way::Service,
        &asked,
        verdict.as_ref().err().map(String::as_str),
    );
    let service = match verdict {
        Ok(service) => service,
        Err(why) => return refusal(StatusCode::FORBIDDEN, &format!("{asked} is denied: {why}")),
    };
    let url = format!("{}{path}{query}", service.url.0.trim_end_matches('/'));
    call(worker, notes, (name, service), &url, request, body)
        .await
        .unwrap_or_else(|error| {
            let trouble = notes.log.mask.apply(&format!(
                "the service {name} failed: {}",
                error.root_cause()
            ));
            notes.log.write(Kind::Error, &trouble);
            refusal(StatusCode::BAD_GATEWAY, &trouble)
        })
}

/// The header that carries a secret: as configured, or else as a bearer token.
pub fn credential(header: Option<&Header>, secret: &Secret) -> Result<(HeaderName, HeaderValue)> {
    let (name, prefix) = header.map_or((AUTHORIZATION, "Bearer"), |header| {
        (header.name.clone(), &header.prefix)
    });
    let value = HeaderValue::try_from(format!("{prefix} {}", secret.expose().trim()).trim_start());
    let mut value = value.map_err(|_| anyhow!("its secret has a line break in it"))?;
    value.set_sensitive(true);
    Ok((name, value))
}

/// A path is judged as a server would read it, and refused if servers differ on that.
fn allows(service: &Service, method: &str, path: &str, query: &str) -> bool {
    // To some servers an encoded slash divides the path, and to others it does not.
    let readings = [
        path.to_owned(),
        path.replace("%2F", "_").replace("%2f", "_"),
    ];
    let [path, undivided] = readings.map(|path| {
        percent_encoding::percent_decode_str(&path)
            .decode_utf8_lossy()
            .into_owned()
    });
    let is_plain = !path.contains(['\\', '%', ';', '\0'])
        && !path
            .split('/')
            .any(|part| matches!(part.trim(), "." | ".."));
    is_plain
        && !percent_encoding::percent_decode_str(query)
            .decode_utf8_lossy()
            .split(['?', '&'])
            .any(|part| part.starts_with("_method="))
        && service
            .methods
            .iter()
            .any(|allowed| allowed.word().to_uppercase() == method)
        && service.paths.as_ref().is_none_or(|paths| {
            [path, undivided]
                .iter()
                .all(|path| paths.matches(path.strip_prefix('/').unwrap_or(path)))
        })
}

async fn call(
    worker: &Worker,
    notes: &Arc<RunMonitor>,
    (name, service): (&str, &Service),
    url: &str,
    request: Parts,
    body: Bytes,
) -> Result<Response<Body>> {
    let headers = routes::without(&request.headers, |name, _| !PASSED.contains(&name));
    let mut call = crate::base::http::client()?
        .request(request.method, url)
        .headers(headers)
        .body(body);
    let secret = service
        .secret
        .as_ref()
        .map(|name| worker.secrets.require(name))
        .transpose()?;
    call = match (&secret, &service.username) {
        (Some(secret), Some(username)) => call.basic_auth(username, Some(secret.expose().trim())),
        (Some(secret), None) => credential(service.header.as_ref(), secret)
            .map(|(name, value)| call.header(name, value))?,
        (None, _) => call,
    };
    let patience = service.timeout;
    let upstream = within(patience, call.send()).await?;
    ensure!(
        upstream
            .headers()
            .get(CONTENT_ENCODING)
            .is_none_or(|coding| coding == "identity"),
        "its reply is compressed, which was not asked for"
    );

    let mask = Mask::of_credential(
        secret.as_ref().map_or("", Secret::expose),
        service.username.as_deref(),
    );
    let (status, headers) = (
        upstream.status(),
        routes::downstream_headers(upstream.headers(), &mask),
    );
    let state = (upstream, mask.redactor(), notes.clone(), name.to_owned());
    let frames = stream::unfold(Some(state), move |state| async move {
        let (mut upstream, mut redactor, notes, name) = state?;
        notes.alive();
        Some(match within(patience, upstream.chunk()).await {
            Ok(Some(chunk)) => (
                Ok(Frame::data(redactor.push(&chunk).into())),
                Some((upstream, redactor, notes, name)),
            ),
            Ok(None) => (Ok(Frame::data(Bytes::from(redactor.finish()))), None),
            Err(error) => {
                notes.log.write(
                    Kind::Error,
                    format!(
                        "the service {name} failed in mid-reply: {}",
                        error.root_cause()
                    ),
                );
                (Err(std::io::Error::other("cut short")), None)
            }
        })
    });
    Ok(respond(status, headers, boxed(StreamBody::new(frames))))
}

async fn within<T>(patience: Span, step: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
    Ok(timeout(patience.0, step)
        .await
        .map_err(|_| anyhow!("it was silent for {patience}"))??)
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
            assert!(
                !allows(&service, "DELETE", path, "")
                    && !allows(&service, "GET", path, "?a&%5Fmethod=DELETE")
            );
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
