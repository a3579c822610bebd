//! A provider's reply on its way to the agent: metered, redacted and watched for errors.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::StreamBody;
use hyper::body::Frame;
use hyper::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::Models;
use super::errors::FailedCall;
use crate::broker::http::{Body, boxed};
use crate::broker::meter::MeteredRequest;
use crate::broker::monitor::RunMonitor;
use crate::broker::refusals::{ProviderError, Refusal};
use crate::broker::routes;
use crate::broker::usage::Scanner;
use crate::model::config::Api;
use crate::protocol::redact::Redactor;

const MAX_ERROR: usize = 1 << 20;

/// How long a reply's headers wait for its first chunk. The two mostly arrive together, and
/// passing them on together saves a trip through the engine's pipe before the first byte.
const FIRST_CHUNK_WAIT: Duration = Duration::from_millis(1);

/// How long, and for how many bytes, a reply is held back after a refusal inside a stream.
const MAX_HOLD_BACK: Duration = Duration::from_secs(10);
const MAX_HELD_BYTES: usize = 1 << 20;

pub struct Reply {
    models: Arc<Models>,
    monitor: Arc<RunMonitor>,
    /// As the request named it.
    model: String,
    upstream: reqwest::Response,
    /// What has been read and counted, and has not been passed on.
    unsent: VecDeque<Received>,
    scanner: Scanner,
    redactor: Redactor,
    /// `None` for a request that is free.
    metered: Option<MeteredRequest>,
    is_error_handled: bool,
}

enum Received {
    Chunk(Bytes),
    End,
    Broken(reqwest::Error),
}

impl Reply {
    pub fn new(
        models: Arc<Models>,
        monitor: Arc<RunMonitor>,
        model: &str,
        upstream: reqwest::Response,
        metered: Option<MeteredRequest>,
    ) -> Self {
        Self {
            scanner: Scanner::new(models.provider.api),
            redactor: monitor.log.mask.redactor(),
            models,
            monitor,
            model: model.into(),
            upstream,
            unsent: VecDeque::new(),
            metered,
            is_error_handled: false,
        }
    }

    pub fn status(&self) -> StatusCode {
        self.upstream.status()
    }

    /// The headers that the agent may see.
    pub fn headers(&self) -> HeaderMap {
        routes::downstream_headers(self.upstream.headers(), &self.monitor.log.mask)
    }

    /// Reads the first chunk, if it has come with the headers.
    pub async fn read_start(&mut self) {
        if let Ok(received) = tokio::time::timeout(FIRST_CHUNK_WAIT, self.receive()).await {
            self.unsent.push_back(received);
        }
    }

    /// Reads on until an error or the end, for a few seconds at most.
    ///
    /// The broker can ask again only while the agent has seen none of the reply. Otherwise the CLI
    /// has to, and it does so only a few times.
    pub async fn hold_back(&mut self) {
        let read = async {
            let mut held_bytes = 0;
            while held_bytes < MAX_HELD_BYTES && self.scanner.error.is_none() {
                let received = self.receive().await;
                let Received::Chunk(chunk) = &received else {
                    self.unsent.push_back(received);
                    return;
                };
                held_bytes += chunk.len();
                self.unsent.push_back(received);
            }
        };
        // A reply that is still going on by then is passed on as it comes.
        let _ = tokio::time::timeout(MAX_HOLD_BACK, read).await;
    }

    pub fn into_body(self) -> Body {
        // The state is `None` once the reply has ended, and so has been counted in full.
        let frames = stream::unfold(Some(self), async |reply| {
            let mut reply = reply?;
            let received = match reply.unsent.pop_front() {
                Some(received) => received,
                None => reply.receive().await,
            };
            match received {
                Received::Chunk(chunk) => match reply.pass_on(&chunk) {
                    Ok(safe) => Some((Ok(Frame::data(safe)), Some(reply))),
                    Err(error) => Some((Err(error), None)),
                },
                Received::End => Some((Ok(Frame::data(reply.finish())), None)),
                Received::Broken(error) => {
                    reply.note_break();
                    Some((Err(io::Error::other(error)), None))
                }
            }
        });
        boxed(StreamBody::new(frames))
    }

    /// Counts a chunk before the agent has it, so that the agent's next request meets the true
    /// total.
    async fn receive(&mut self) -> Received {
        match self.upstream.chunk().await {
            Ok(Some(chunk)) => {
                self.monitor.alive();
                self.scanner.push(&chunk);
                self.count(chunk.len());
                Received::Chunk(chunk)
            }
            Ok(None) => Received::End,
            Err(error) => Received::Broken(error),
        }
    }

    fn count(&mut self, new_bytes: usize) {
        let is_turned_away = self.failed_call().is_some_and(|call| call.may_pass_soon());
        let Some(metered) = &mut self.metered else {
            return;
        };
        let reading = self.scanner.reading();
        if self.scanner.error.is_some() {
            metered.mark_refused();
        } else if reading.is_final {
            // A CLI may hang up once it has the last event, without waiting for the stream's end.
            self.models.waits.note_answer(&self.model);
            self.monitor.note_answer();
        }
        metered.update(reading, new_bytes);
        if is_turned_away {
            metered.mark_turned_away();
        }
    }

    /// Returns as much of a chunk as is safe to pass on, or an error that breaks the stream off.
    fn pass_on(&mut self, chunk: &[u8]) -> io::Result<Bytes> {
        if self.scanner.error.is_none() || self.is_error_handled {
            return Ok(self.redactor.push(chunk).into());
        }
        self.is_error_handled = true;
        // If there is a retry, the CLI makes it, and that call waits in the broker.
        let waited_out = self.schedule_retry();
        if waited_out.is_none() {
            self.report_error();
        }
        // Codex gives up at an overload inside a stream, and retries a stream that breaks.
        if matches!(waited_out, Some(Refusal::Overload(_))) && self.is_from_responses_api() {
            return Err(io::Error::other("the provider is overloaded"));
        }
        // Gemini CLI sees an error only as a chunk of bare JSON. One that is wrapped in an event it
        // takes for the model's last word.
        if self.models.provider.api == Api::Gemini {
            let bare = json!({"error": self.scanner.error}).to_string();
            return Ok(self.monitor.log.mask.apply(&bare).into());
        }
        Ok(self.redactor.push(chunk).into())
    }

    fn is_from_responses_api(&self) -> bool {
        self.upstream.url().path().ends_with("/responses")
    }

    fn note_break(&self) {
        if self.scanner.error.is_none() {
            let name = &self.models.provider.name;
            let failure = format!("{name} cut its reply short");
            self.monitor.set_failure(failure);
        }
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
            // A server that reports no usage has answered all the same.
            if metered.is_some() {
                self.models.waits.note_answer(&self.model);
                self.monitor.note_answer();
            }
        }
        self.redactor.finish().into()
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
        if self.scanner.error.is_none() {
            self.scanner.error = Some(error_in_other_form(&body));
        }
        body
    }

    /// If the reply so far has an error that is worth waiting out, makes the model's next call
    /// wait and returns the refusal.
    pub fn schedule_retry(&self) -> Option<Refusal> {
        self.metered.as_ref()?;
        self.failed_call()?.schedule_retry()
    }

    pub fn report_error(&self) {
        let Some(call) = self.failed_call() else {
            return;
        };
        if self.metered.is_some() {
            call.report();
        } else {
            // Many gateways do not count tokens, and the CLIs manage without.
            self.monitor.set_failure(call.describe());
        }
    }

    fn failed_call(&self) -> Option<FailedCall<'_>> {
        let error = ProviderError {
            status: self.status(),
            headers: self.upstream.headers(),
            body: self.scanner.error.as_ref()?,
            model: &self.model,
        };
        Some(FailedCall {
            models: &self.models,
            monitor: &self.monitor,
            error,
        })
    }
}

/// Makes an error object of a body that has none, as gateways and local servers send.
fn error_in_other_form(body: &[u8]) -> Value {
    let Ok(json) = serde_json::from_slice::<Value>(body) else {
        let text = String::from_utf8_lossy(body);
        let is_web_page = text.trim_start().starts_with('<');
        if is_web_page {
            return Value::Null;
        }
        return json!({"message": text.trim()});
    };
    let keys = ["error", "message", "detail"];
    let message = keys.iter().find_map(|key| json[key].as_str());
    json!({"message": message})
}
