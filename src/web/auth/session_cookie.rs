//! The cookie that keeps a browser signed in.

use anyhow::Result;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use schemars::{Schema, SchemaGenerator};

use crate::store::StateDir;
use crate::store::access::CredentialKind;
use crate::web::context::RequestContext;
use crate::web::response::{DocumentedResponse, Done, Json};

/// A response that sets or clears the cookie, and has nothing else to report.
pub struct SessionCookie(HeaderValue);

impl SessionCookie {
    /// Starts a session for a member who has proved who they are.
    pub fn start_session(context: &RequestContext, member: &str) -> Result<Self> {
        let kind = CredentialKind::Session;
        let database = context.database()?;
        let secret = database.issue_credential(kind, member, context.now)?;
        tracing::info!("{member} signed in to the console");
        Self::new(context, &secret, kind.lifetime().as_secs())
    }

    pub fn clear(context: &RequestContext) -> Result<Self> {
        Self::new(context, "", 0)
    }

    fn new(context: &RequestContext, secret: &str, max_age_seconds: i64) -> Result<Self> {
        let name = cookie_name(&context.state.state_dir);
        let mut cookie =
            format!("{name}={secret}; Path=/; Max-Age={max_age_seconds}; HttpOnly; SameSite=Lax");
        if context.caller.uses_https() {
            cookie.push_str("; Secure");
        }
        Ok(Self(HeaderValue::try_from(cookie)?))
    }
}

impl IntoResponse for SessionCookie {
    fn into_response(self) -> Response {
        ([(header::SET_COOKIE, self.0)], Json(Done {})).into_response()
    }
}

impl DocumentedResponse for SessionCookie {
    const MEDIA_TYPE: &str = "application/json";

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<Done>()
    }
}

/// Returns the session's secret, if the request has the cookie.
pub fn read<'a>(headers: &'a HeaderMap, state_dir: &StateDir) -> Option<&'a str> {
    let prefix = format!("{}=", cookie_name(state_dir));
    headers
        .get_all(header::COOKIE)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|line| line.split(';'))
        .find_map(|pair| pair.trim().strip_prefix(&prefix))
}

/// It names the repo, because a browser sends two daemons on one machine the same cookies, whatever
/// their ports.
fn cookie_name(state_dir: &StateDir) -> String {
    format!("agentlab-{}", state_dir.repo_id)
}
