//! Calls to a forge's REST API, with its paging, its rate limits and its errors.

use std::collections::HashMap;
use std::time::Duration;

use reqwest::header::{ACCEPT, ETAG, HeaderMap, HeaderValue, IF_NONE_MATCH, LINK, USER_AGENT};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::Value;
use tokio::time::Instant;

use crate::base::clock;
use crate::base::http::{self, DeliveryError};
use crate::model::integrations::{Forge, ForgeKind};
use crate::store::mask::Mask;
use crate::store::secrets::Secret;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PAGES: usize = 200;
/// GitHub asks for this much time between writes.
const GITHUB_WRITE_INTERVAL: Duration = Duration::from_secs(1);
/// For a rate limit that does not say when it ends.
const DEFAULT_RATE_LIMIT_WAIT: Duration = Duration::from_secs(60);

pub struct Api {
    pub config: Forge,
    token: Secret,
    /// The replies of the last pass. GitHub does not count a request that it answers with 304.
    previous_cache: Cache,
    /// The replies of this pass, for the next.
    pub cache: Cache,
    last_write_at: Option<Instant>,
}

/// Replies that have an ETag, by URL.
pub type Cache = HashMap<String, Reply>;

#[derive(Clone)]
pub struct Reply {
    etag: Option<HeaderValue>,
    body: Value,
    has_next_page: bool,
    /// The number of items on all pages, if the forge says.
    total_items: Option<u64>,
}

impl Api {
    pub fn new(config: Forge, token: Secret, previous_cache: Cache) -> Self {
        Self {
            config,
            token,
            previous_cache,
            cache: Cache::new(),
            last_write_at: None,
        }
    }

    pub fn is_github(&self) -> bool {
        self.config.kind == ForgeKind::GitHub
    }

    pub fn is_gitlab(&self) -> bool {
        self.config.kind == ForgeKind::GitLab
    }

    /// Every `path` is relative to the repo's own URL in the API.
    pub async fn get(&mut self, path: &str) -> Result<Value, DeliveryError> {
        Ok(self.read(path).await?.body)
    }

    /// Returns the items of every page. Pages are asked for by number, so that the token never
    /// follows a link to another host.
    pub async fn list(&mut self, path: &str) -> Result<Vec<Value>, DeliveryError> {
        self.list_while(path, |_| true).await
    }

    /// As [`Self::list`], but it stops after a page whose last item is not wanted.
    pub async fn list_while(
        &mut self,
        path: &str,
        is_wanted: impl Fn(&Value) -> bool,
    ) -> Result<Vec<Value>, DeliveryError> {
        let page_size = if self.is_github() || self.is_gitlab() {
            "per_page=100"
        } else {
            "limit=50"
        };
        let separator = if path.contains('?') { '&' } else { '?' };
        let mut all = Vec::new();
        for number in 1..=MAX_PAGES {
            let page = self
                .read(&format!("{path}{separator}{page_size}&page={number}"))
                .await?;
            match page.body {
                Value::Array(items) if !items.is_empty() => all.extend(items),
                _ => return Ok(all),
            }
            // Gitea gives some lists a count and no links.
            let is_short_of_total = page
                .total_items
                .is_some_and(|total| (all.len() as u64) < total);
            let has_more = page.has_next_page || is_short_of_total;
            if !has_more || !all.last().is_some_and(&is_wanted) {
                return Ok(all);
            }
        }
        Err(DeliveryError::new(format!(
            "{path} has more than {MAX_PAGES} pages"
        )))
    }

    pub async fn write(
        &mut self,
        method: Method,
        path: &str,
        body: Value,
    ) -> Result<Value, DeliveryError> {
        if self.is_github()
            && let Some(last_write_at) = self.last_write_at
        {
            tokio::time::sleep_until(last_write_at + GITHUB_WRITE_INTERVAL).await;
        }
        let request = self.request(&method, path)?.json(&body);
        let reply = self.send(request, &method, path, None).await;
        self.last_write_at = Some(Instant::now());
        Ok(reply?.body)
    }

    async fn read(&mut self, path: &str) -> Result<Reply, DeliveryError> {
        let url = self.url(path);
        let cached = self.previous_cache.get(&url);
        let mut request = self.request(&Method::GET, path)?;
        if let Some(etag) = cached.and_then(|reply| reply.etag.as_ref()) {
            request = request.header(IF_NONE_MATCH, etag);
        }
        let reply = self.send(request, &Method::GET, path, cached).await?;
        if reply.etag.is_some() {
            self.cache.insert(url, reply.clone());
        }
        Ok(reply)
    }

    fn url(&self, path: &str) -> String {
        self.config.api() + path
    }

    fn request(&self, method: &Method, path: &str) -> anyhow::Result<RequestBuilder> {
        let mut request = http::client()?
            .request(method.clone(), self.url(path))
            .timeout(REQUEST_TIMEOUT)
            .bearer_auth(self.token.expose().trim())
            .header(USER_AGENT, "agentlab");
        if self.is_github() {
            request = request
                .header(ACCEPT, "application/vnd.github+json")
                .header("x-github-api-version", "2022-11-28");
        }
        Ok(request)
    }

    /// `method` and `path` name the request in an error.
    async fn send(
        &self,
        request: RequestBuilder,
        method: &Method,
        path: &str,
        cached: Option<&Reply>,
    ) -> Result<Reply, DeliveryError> {
        let no_answer = |error: reqwest::Error| {
            let cause = DeliveryError::from(error).cause;
            let front_page = self.config.front_page();
            DeliveryError::new(format!("{front_page} does not answer: {cause}"))
        };
        let response = request.send().await.map_err(no_answer)?;
        let status = response.status();
        let headers = response.headers().clone();
        let json = serde_json::from_slice::<Value>(&response.bytes().await.map_err(no_answer)?);
        if status == StatusCode::NOT_MODIFIED
            && let Some(cached) = cached
        {
            return Ok(cached.clone());
        }
        let mut error = match json {
            Ok(body) if status.is_success() => return Ok(Reply::new(&headers, body)),
            json => error_for(&self.config, status, &headers, &json.unwrap_or_default()),
        };
        let path = path.split('?').next().unwrap_or_default();
        let cause = format!("{method} {}{path}: {}", self.config.repo.0, error.cause);
        error.cause = Mask::of_credential(self.token.expose().trim(), None).apply(&cause);
        Err(error)
    }
}

impl Reply {
    fn new(headers: &HeaderMap, body: Value) -> Self {
        let links = headers.get(LINK).and_then(|links| links.to_str().ok());
        let has_next_link = links.is_some_and(|links| links.contains("rel=\"next\""));
        Self {
            etag: headers.get(ETAG).cloned(),
            has_next_page: has_next_link || http::number(headers, "x-next-page").is_some(),
            total_items: http::number(headers, "x-total-count"),
            body,
        }
    }
}

/// The text of a field of a reply, or none if the field is missing.
pub(super) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn error_for(
    forge: &Forge,
    status: StatusCode,
    headers: &HeaderMap,
    body: &Value,
) -> DeliveryError {
    let message = explanation(body);
    let mut error = DeliveryError::of(status, headers, &message);
    error.wait = error.wait.or(rate_limit_wait(status, headers, &message));
    if error.wait.is_some() {
        error.is_particular = false;
        return error;
    }
    let secret = &forge.secret;
    error.cause += &match status.as_u16() {
        200..=399 | 404 => {
            "; check `forge.url` and `forge.repo`, and that the token's account can see the repo"
                .into()
        }
        401 => format!("; make a new token, then `agentlab secret set {secret}`"),
        403 => format!("; the token in {secret} {}", needed_access(forge.kind)),
        _ => String::new(),
    };
    error
}

fn needed_access(kind: ForgeKind) -> &'static str {
    match kind {
        ForgeKind::GitLab => "needs the scope `api` and the role Developer",
        _ => {
            "must be able to write pull requests, their comments and commit statuses, and issues if it takes tickets"
        }
    }
}

/// The forge's own words for an error. GitLab's `message` may be a list, or one for each field.
fn explanation(body: &Value) -> String {
    let mut parts = Vec::new();
    for value in [
        &body["message"],
        &body["errors"][0]["message"],
        &body["error"],
        &body["error_description"],
    ] {
        match value {
            Value::Null => {}
            Value::String(words) => parts.push(words.clone()),
            other => parts.push(other.to_string()),
        }
    }
    parts.join(" ")
}

/// Returns how long to wait, if the reply is about a rate limit.
fn rate_limit_wait(status: StatusCode, headers: &HeaderMap, message: &str) -> Option<Duration> {
    // GitHub's headers, and then GitLab's.
    for prefix in ["x-ratelimit", "ratelimit"] {
        if http::number(headers, &format!("{prefix}-remaining")) == Some(0)
            && let Some(reset_at) = http::number(headers, &format!("{prefix}-reset"))
        {
            let now = clock::now().as_second().unsigned_abs();
            let until_reset = Duration::from_secs(reset_at.saturating_sub(now));
            return Some(until_reset.min(http::MAX_RETRY_AFTER) + Duration::from_secs(1));
        }
    }
    if status == StatusCode::TOO_MANY_REQUESTS || message.to_lowercase().contains("rate limit") {
        return Some(DEFAULT_RATE_LIMIT_WAIT);
    }
    None
}
