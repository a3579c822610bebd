//! A provider's reply on its way to the agent: metered, redacted and watched for errors.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use hyper::{HeaderMap, StatusCode};
use serde_json::Value;

use super::Models;
use crate::base::{clock, text};
use crate::broker::http::{Body, boxed};
use crate::broker::meter::MeteredRequest;
use crate::broker::monitor::{Cutoff, RunMonitor};
use crate::broker::refusals::{Refusal, classify};
use crate::broker::routes;
use crate::broker::usage::Scanner;
use crate::protocol::redact::Redactor;

const MAX_ERROR: usize = 1 << 20;

/// How long a reply's headers wait for its first chunk. The two mostly arrive together, and
/// passing them on together saves a trip through the engine's pipe before the first byte.
const FIRST_CHUNK_WAIT: Duration = Duration::from_millis(1);

pub struct Reply {
    models: Arc<Models>,
    monitor: Arc<RunMonitor>,
    upstream: reqwest::Response,
    scanner: Scanner,
    redactor: Redactor,
    /// `None` for a request that is free.
    metered: Option<MeteredRequest>,
}

impl Reply {
    pub fn new(
        models: Arc<Models>,
        monitor: Arc<RunMonitor>,
        upstream: reqwest::Response,
        metered: Option<MeteredRequest>,
    ) -> Self {
        Self {
            scanner: Scanner::new(models.provider.api),
            redactor: monitor.log.mask.redactor(),
            models,
            monitor,
            upstream,
            metered,
        }
    }

    pub fn status(&self) -> StatusCode {
        self.upstream.status()
    }

    /// The headers that the agent may see.
    pub fn headers(&self) -> HeaderMap {
        routes::downstream_headers(self.upstream.headers(), &self.monitor.log.mask)
    }

    pub async fn into_body(self) -> Body {
        // The state is `None` once the reply has ended, and so has been counted in full.
        let frames = stream::unfold(Some(self), async |reply| {
            let mut reply = reply?;
            match reply.upstream.chunk().await {
                Ok(Some(chunk)) => Some((Ok(Frame::data(reply.pass_on(&chunk))), Some(reply))),
                Ok(None) => Some((Ok(Frame::data(reply.finish())), None)),
                Err(error) => {
                    let name = &reply.models.provider.name;
                    reply
                        .monitor
                        .set_failure(format!("{name} cut its reply short"));
                    Some((Err(error), None))
                }
            }
        });
        let mut frames = Box::pin(frames);
        match tokio::time::timeout(FIRST_CHUNK_WAIT, frames.next()).await {
            Ok(first) => boxed(StreamBody::new(stream::iter(first).chain(frames))),
            Err(_) => boxed(StreamBody::new(frames)),
        }
    }

    /// Counts a chunk before the agent has it, so that the agent's next request meets the true
    /// total. Returns as much as is safe to pass on.
    fn pass_on(&mut self, chunk: &[u8]) -> Bytes {
        self.monitor.alive();
        let had_error = self.scanner.error.is_some();
        self.scanner.push(chunk);
        self.count(chunk.len());
        if self.scanner.error.is_some() && !had_error {
            if let Some(metered) = &mut self.metered {
                metered.mark_refused();
            }
            self.report_error(self.refusal());
        }
        self.redactor.push(chunk).into()
    }

    /// Returns what the redactor has held back.
    fn finish(mut self) -> Bytes {
        self.scanner.finish();
        self.count(0);
        if self.scanner.error.is_none() {
            let metered = self.metered.as_ref();
            if metered.is_some_and(MeteredRequest::has_reported_nothing) {
                let name = &self.models.provider.name;
                let failure = format!("{name} sent a reply that is not in its API's form");
                self.monitor.set_failure(failure);
            } else {
                self.monitor.clear_failure();
            }
        }
        self.redactor.finish().into()
    }

    fn count(&mut self, new_bytes: usize) {
        if let Some(metered) = &mut self.metered {
            metered.update(self.scanner.reading(), new_bytes);
        }
    }

    /// The redacted body of a reply whose status is an error.
    pub async fn read_error(&mut self) -> Vec<u8> {
        let mut body = Vec::new();
        while body.len() < MAX_ERROR
            && let Ok(Some(chunk)) = self.upstream.chunk().await
        {
            self.scanner.push(&chunk);
            body.extend(self.redactor.push(&chunk));
        }
        body.extend(self.redactor.finish());
        body
    }

    pub fn refusal(&self) -> Option<Refusal> {
        let error = self.scanner.error.as_ref().unwrap_or(&Value::Null);
        classify(self.status(), self.upstream.headers(), error, clock::now())
    }

    /// A refusal stops the run. Any other error is kept, to explain the run if it fails.
    pub fn report_error(&self, refusal: Option<Refusal>) {
        let status = self.status();
        if let Some(refusal) = refusal {
            let cause = self.describe_refusal(refusal);
            self.monitor.cut_off(Cutoff::Provider(refusal, cause));
        } else if status.is_client_error() && status != StatusCode::REQUEST_TIMEOUT {
            self.monitor.set_lasting_failure(self.describe_error());
        } else {
            self.monitor.set_failure(self.describe_error());
        }
    }

    fn describe_refusal(&self, refusal: Refusal) -> String {
        let name = &self.models.provider.name;
        match (refusal, &self.models.provider.key) {
            (Refusal::Limit(_), _) => format!("{name}'s usage limit is reached"),
            (Refusal::NoCredit, _) => {
                format!("the {name} account is out of credit or over its quota")
            }
            (Refusal::Key, Some(key)) => {
                format!("{name} refused the key in {key}; `agentlab secret set {key}` replaces it")
            }
            (Refusal::Key, None) => format!("{name} wants a key, and its config names none"),
        }
    }

    fn describe_error(&self) -> String {
        let name = &self.models.provider.name;
        let error = self.scanner.error.as_ref().unwrap_or(&Value::Null);
        let message = error["message"].as_str().unwrap_or("no reason given");
        let message = text::short(&self.monitor.log.mask.apply(message), 200);
        if self.status().is_success() {
            format!("{name} answered with an error ({message})")
        } else {
            format!("{name} answered {} ({message})", self.status().as_u16())
        }
    }
}
