//! The apps that were started from a review. Each is served under a host name of its own.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;

use super::AppState;
use super::context::RequestContext;
use super::input::IdInput;
use super::response::Json;
use crate::app::open_app::{App, AppOptions, AppSpec};
use crate::base::problem::refuse;
use crate::model::console::Origin;
use crate::model::names::Sha;

/// Starting one more stops the oldest.
const MAX_APPS: usize = 3;
const IDLE_TIMEOUT: Duration = Duration::from_mins(30);

/// Each with the commit that it runs, the oldest first.
#[derive(Default)]
pub struct Apps(Mutex<Vec<(Sha, Arc<App>)>>);

#[derive(Serialize, JsonSchema)]
pub struct OpenedApp {
    /// Whoever has it can use the app.
    address: String,
}

pub fn open(context: &RequestContext, input: IdInput) -> Result<Json<OpenedApp>> {
    let domain = domain_of_apps(context)?;
    let task = context.find_task(&input.id)?;
    let spec = AppSpec::new(
        &context.control,
        &context.board,
        task,
        AppOptions::default(),
    )?;
    let app = context.state.apps.start(spec)?;
    Ok(Json(OpenedApp {
        address: domain.with_subdomain(&app.label) + "/",
    }))
}

/// Answers a request for an app's host, and leaves any other to the console.
pub async fn route(
    State(state): State<Arc<AppState>>,
    request: Request,
    console: Next,
) -> Response {
    match state.apps.for_request(&request) {
        Some(app) => app.answer(request).await,
        None => console.run(request).await,
    }
}

fn domain_of_apps(context: &RequestContext) -> Result<Origin> {
    match (context.caller.origin(), &context.config().console.apps) {
        (Some(origin), _) if origin.is_loopback() => Ok(origin.at_localhost()),
        (_, Some(domain)) => Ok(domain.clone()),
        _ => refuse!(
            "an app needs a host name of its own, and there is none for this address",
            "set `console.apps` in the config, or use `agentlab open`"
        ),
    }
}

impl Apps {
    fn for_request(&self, request: &Request) -> Option<Arc<App>> {
        let apps = self.0.lock();
        let (_, app) = apps.iter().find(|(_, app)| app.is_host_of(request))?;
        Some(app.clone())
    }

    fn start(&self, spec: AppSpec) -> Result<Arc<App>> {
        let mut apps = self.0.lock();
        apps.retain(|(_, app)| !app.stop.is_cancelled());
        if let Some((_, running)) = apps.iter().find(|(head, _)| *head == spec.head) {
            return Ok(running.clone());
        }
        if apps.len() == MAX_APPS {
            apps.remove(0).1.stop.cancel();
        }
        let app = App::new()?;
        apps.push((spec.head, app.clone()));
        tokio::spawn(run_until_idle(app.clone(), spec));
        Ok(app)
    }
}

async fn run_until_idle(app: Arc<App>, spec: AppSpec) {
    let stop_when_idle = async {
        app.stop
            .run_until_cancelled(app.idle_for(IDLE_TIMEOUT))
            .await;
        app.stop.cancel();
    };
    // Its own page says why it has stopped.
    let _ = tokio::join!(app.run(spec, &|_| ()), stop_when_idle);
}
