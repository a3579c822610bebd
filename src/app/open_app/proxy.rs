//! Passes one HTTP request to an app, and its reply back.

use std::time::Instant;

use anyhow::{Context, Result};
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper_util::rt::TokioIo;

use super::App;
use crate::base::text;

/// The app has no network in its workspace, and its pages load nothing from elsewhere either.
const CONTENT_SECURITY_POLICY: &str =
    "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; form-action 'self'";

const NO_PASSKEYS: &str = "publickey-credentials-get=(), publickey-credentials-create=()";

impl App {
    /// Whether the request names this app's host.
    pub fn is_host_of(&self, request: &Request) -> bool {
        let host = request
            .headers()
            .get(header::HOST)
            .and_then(|host| host.to_str().ok());
        let label = host.and_then(|host| host.split_once('.'));
        label.is_some_and(|(label, _)| text::digest([label]) == text::digest([&self.label]))
    }

    pub async fn answer(&self, request: Request) -> Response {
        *self.last_request.lock() = Instant::now();
        // A page that a service worker makes up would have none of the headers below.
        if request.headers().contains_key("service-worker") {
            return StatusCode::FORBIDDEN.into_response();
        }
        let mut response = match self.forward(request).await {
            Ok(response) => response,
            Err(_) => self.status_page(),
        };
        let headers = response.headers_mut();
        // A browser obeys every policy that it is given, so this is added to the app's own.
        headers.append(
            header::CONTENT_SECURITY_POLICY,
            HeaderValue::from_static(CONTENT_SECURITY_POLICY),
        );
        // Its address is all that keeps others out.
        headers.insert(
            header::REFERRER_POLICY,
            HeaderValue::from_static("same-origin"),
        );
        headers.insert("permissions-policy", HeaderValue::from_static(NO_PASSKEYS));
        response
    }

    async fn forward(&self, mut request: Request) -> Result<Response> {
        let tunnel = self.tunnel.lock().clone().context("it is not running")?;
        let stream = TokioIo::new(tunnel.open().await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection.with_upgrades());
        let browser_side = hyper::upgrade::on(&mut request);
        let mut response = sender.send_request(request).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let app_side = hyper::upgrade::on(&mut response);
            tokio::spawn(async move {
                let mut browser = TokioIo::new(browser_side.await?);
                let mut app = TokioIo::new(app_side.await?);
                tokio::io::copy_bidirectional(&mut browser, &mut app).await?;
                anyhow::Ok(())
            });
        }
        Ok(response.map(Body::new))
    }

    /// Plain text, with the last of what the app printed.
    fn status_page(&self) -> Response {
        let lines = Vec::from(self.last_lines.lock().clone()).join("\n");
        if self.stop.is_cancelled() {
            return (
                StatusCode::BAD_GATEWAY,
                format!("The app has stopped.\n\n{lines}\n"),
            )
                .into_response();
        }
        let text = format!(
            "The app does not answer on its port yet. This page keeps trying.\n\n{lines}\n"
        );
        (
            StatusCode::SERVICE_UNAVAILABLE,
            [(header::REFRESH, "1")],
            text,
        )
            .into_response()
    }
}
