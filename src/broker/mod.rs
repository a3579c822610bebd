//! What a run may reach: the model routes of its own provider, agentlab's tools, and nothing else.

mod meter;
mod models;
mod notes;
mod refusals;
mod routes;
mod tools;
mod usage;

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
pub use meter::Meter;
pub use models::Models;
pub use notes::{Cutoff, Notes, Taken};
pub use refusals::Refusal;
use tokio::task::JoinSet;

use crate::documents::config::Api;
use crate::pipe::{TOOLS_PATH, mux};
use crate::store::log::Log;
use crate::text;

type Body = UnsyncBoxBody<Bytes, reqwest::Error>;

/// One run's access. Its token dies with it.
pub struct Broker {
    pub token: String,
    pub notes: Arc<Notes>,
    models: Option<Arc<Models>>,
    tools: Option<tools::Service>,
    connections: tokio::sync::Mutex<JoinSet<hyper::Result<()>>>,
}

impl Broker {
    pub fn new(models: Option<Models>, has_tools: bool, log: Log) -> Result<Arc<Self>> {
        let notes = Arc::new(Notes::new(log));
        Ok(Arc::new(Self {
            token: format!("agentlab-run-{}", text::random_hex(24)?),
            models: models.map(Arc::new),
            tools: has_tools.then(|| tools::service(notes.clone())),
            connections: tokio::sync::Mutex::default(),
            notes,
        }))
    }

    pub fn api(&self) -> Option<Api> {
        self.models.as_ref().map(|models| models.provider.api)
    }

    /// Answers connections, and never returns. [`Self::close`] must follow.
    pub async fn serve(self: &Arc<Self>, incoming: &mut mux::Incoming) -> Infallible {
        let accept = async {
            let mut open = self.connections.lock().await;
            while let Some(connection) = incoming.recv().await {
                while open.try_join_next().is_some() {}
                let broker = self.clone();
                let service = hyper::service::service_fn(move |request| {
                    let broker = broker.clone();
                    async move { Ok::<_, Infallible>(broker.answer(request).await) }
                });
                let server = hyper::server::conn::http1::Builder::new();
                open.spawn(server.serve_connection(TokioIo::new(connection), service));
            }
        };
        let save = async {
            if let Some(models) = &self.models {
                models.meter.keep_saved().await;
            }
        };
        tokio::join!(accept, save);
        std::future::pending().await
    }

    /// Cuts every connection. Once this returns, all that the run spent has been counted.
    pub async fn close(&self) -> Taken {
        self.connections.lock().await.shutdown().await;
        if let Some(models) = &self.models {
            models.meter.save().await;
        }
        std::mem::take(&mut self.notes.taken())
    }

    async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        let (request, body) = request.into_parts();
        // Digests, so that how long the comparison takes says nothing about the token.
        if !routes::credentials(&request)
            .any(|offered| text::digest([offered]) == text::digest([&self.token]))
        {
            return refusal(StatusCode::UNAUTHORIZED, "this is not the token of the run in progress");
        }
        match (request.uri.path() == TOOLS_PATH, &self.tools, &self.models) {
            (true, Some(tools), _) => {
                let response = tools.handle(Request::from_parts(request, body)).await;
                response.map(|body| body.map_err(|never| match never {}).boxed_unsync())
            }
            (false, _, Some(models)) => models.answer(&self.notes, request, body).await,
            (true, ..) => refusal(StatusCode::FORBIDDEN, "this run has no tools"),
            (false, ..) => refusal(StatusCode::FORBIDDEN, "this agent has no `provider`"),
        }
    }
}

/// In a shape that all three CLIs show to the person.
fn refusal(status: StatusCode, message: &str) -> Response<Body> {
    let error = serde_json::json!({"type": "agentlab", "code": status.as_u16(), "message": format!("agentlab: {message}")});
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    respond(status, headers, whole(serde_json::json!({"type": "error", "error": error}).to_string()))
}

fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

fn respond(status: StatusCode, headers: HeaderMap, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}
