//! The part of the REST API that GitHub, Forgejo and Gitea share, with its paging and its rate limits.

use std::collections::HashMap;
use std::time::Duration;

use reqwest::header::{ACCEPT, ETAG, HeaderMap, HeaderValue, IF_NONE_MATCH, LINK, USER_AGENT};
use reqwest::{Method, StatusCode};
use serde_json::Value;
use tokio::time::Instant;

use crate::base::clock;
use crate::base::http::{self, DeliveryError};
use crate::model::edges::{Forge, ForgeKind};
use crate::store::mask::Mask;
use crate::store::secrets::Secret;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PAGES: usize = 200;

pub struct Api {
    pub config: Forge,
    token: Secret,
    /// Replies of the last pass and of this one. GitHub does not count a request that it answers with 304.
    earlier: Cache,
    pub cache: Cache,
    wrote_at: Option<Instant>,
}

/// By URL.
pub type Cache = HashMap<String, Page>;

#[derive(Clone)]
pub struct Page {
    tag: Option<HeaderValue>,
    body: Value,
    has_next: bool,
    total: Option<u64>,
}

impl Api {
    pub fn new(config: Forge, token: Secret, earlier: Cache) -> Self {
        Self {
            config,
            token,
            earlier,
            cache: Cache::new(),
            wrote_at: None,
        }
    }

    pub fn is_github(&self) -> bool {
        self.config.kind == ForgeKind::GitHub
    }

    /// `path` is below the repo's own.
    pub async fn get(&mut self, path: &str) -> Result<Value, DeliveryError> {
        Ok(self.call(Method::GET, path, None).await?.body)
    }

    /// Pages are asked for by number, so the token never follows a link to another host.
    pub async fn list(&mut self, path: &str) -> Result<Vec<Value>, DeliveryError> {
        let (mut all, size) = (
            Vec::new(),
            if self.is_github() {
                "per_page=100"
            } else {
                "limit=50"
            },
        );
        let joint = if path.contains('?') { '&' } else { '?' };
        for number in 1..=MAX_PAGES {
            let page = self
                .call(
                    Method::GET,
                    &format!("{path}{joint}{size}&page={number}"),
                    None,
                )
                .await?;
            let items = page.body.as_array().cloned().unwrap_or_default();
            let is_empty = items.is_empty();
            all.extend(items);
            // Gitea gives some lists a count and no links.
            if is_empty
                || !page.has_next && page.total.is_none_or(|total| total <= all.len() as u64)
            {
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
        // GitHub asks for a second between writes.
        if let Some(last) = self.wrote_at.filter(|_| self.is_github()) {
            tokio::time::sleep_until(last + Duration::from_secs(1)).await;
        }
        let written = self.call(method, path, Some(body)).await;
        self.wrote_at = Some(Instant::now());
        Ok(written?.body)
    }

    async fn call(
        &mut self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Page, DeliveryError> {
        let (url, token) = (self.config.api() + path, self.token.expose().trim());
        let mut request = http::client()?
            .request(method.clone(), &url)
            .timeout(TIMEOUT)
            .bearer_auth(token)
            .header(USER_AGENT, "agentlab");
        if self.is_github() {
            request = request
                .header(ACCEPT, "application/vnd.github+json")
                .header("x-github-api-version", "2022-11-28");
        }
        let known = self.earlier.get(&url).filter(|_| body.is_none());
        request = match (&body, known.and_then(|page| page.tag.as_ref())) {
            (Some(body), _) => request.json(body),
            (None, Some(tag)) => request.header(IF_NONE_MATCH, tag),
            (None, None) => request,
        };
        let response = request.send().await?;
        let (status, headers) = (response.status(), response.headers().clone());
        let reply = serde_json::from_slice::<Value>(&response.bytes().await?);
        let page = match (known, reply) {
            (Some(known), _) if status == StatusCode::NOT_MODIFIED => known.clone(),
            (_, Ok(body)) if status.is_success() => Page {
                tag: headers.get(ETAG).cloned(),
                has_next: headers
                    .get(LINK)
                    .and_then(|links| links.to_str().ok())
                    .is_some_and(|links| links.contains("rel=\"next\"")),
                total: http::number(&headers, "x-total-count"),
                body,
            },
            (_, reply) => {
                let setback = refusal(status, &headers, &reply.unwrap_or_default());
                let call = format!(
                    "{method} {}{}",
                    self.config.repo.0,
                    path.split('?').next().unwrap_or_default()
                );
                return Err(DeliveryError {
                    cause: Mask::of_credential(token, None)
                        .apply(&format!("{call}: {}", setback.cause)),
                    ..setback
                });
            }
        };
        self.cache
            .extend((body.is_none() && page.tag.is_some()).then(|| (url, page.clone())));
        Ok(page)
    }
}

fn refusal(status: StatusCode, headers: &HeaderMap, reply: &Value) -> DeliveryError {
    let words = [&reply["message"], &reply["errors"][0]["message"]]
        .map(|words| words.as_str().unwrap_or_default())
        .join(" ");
    let mut setback = DeliveryError::of(status, headers, &words);
    let reset = http::number(headers, "x-ratelimit-reset")
        .filter(|_| http::number(headers, "x-ratelimit-remaining") == Some(0));
    let reset = reset.map(|at| {
        Duration::from_secs(
            at.saturating_sub(clock::now().as_second().unsigned_abs())
                .min(86_400)
                + 1,
        )
    });
    let is_limit =
        status == StatusCode::TOO_MANY_REQUESTS || words.to_lowercase().contains("rate limit");
    setback.wait = setback
        .wait
        .or(reset)
        .or(is_limit.then_some(Duration::from_secs(60)));
    setback.is_particular &= setback.wait.is_none();
    setback.cause += match status.as_u16() {
        _ if setback.wait.is_some() => "",
        200..=399 | 404 => {
            "; check `forge.url` and `forge.repo`, and that the token's account can see the repo"
        }
        401 | 403 => {
            "; the token must be able to write pull requests, their comments and commit statuses"
        }
        _ => "",
    };
    setback
}
