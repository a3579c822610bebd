//! The webhooks. Each checks a secret of its own, and answers with a line of text.

pub mod alerts;
pub mod git;
pub mod tickets;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::dispatch::wait_for_board;
use super::error::{ErrorBody, status_of};
use crate::base::problem::refuse;
use crate::base::text;

/// A push of thousands of commits lists only the first few, and a thousand alerts take a quarter of
/// this.
const MAX_BODY_BYTES: usize = 4 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REMEMBERED_DELIVERIES: usize = 4096;

/// The answer to a delivery that is not refused.
enum Acknowledgement {
    /// The daemon will act on it.
    Accepted(&'static str),
    NothingToDo(&'static str),
}

/// The latest deliveries, newest first.
#[derive(Default)]
pub struct Deliveries(Mutex<VecDeque<Delivery>>);

struct Delivery {
    body_digest: String,
    at: Instant,
}

impl Deliveries {
    /// Records a delivery, unless the same body was delivered within that time.
    fn refuse_replay(&self, body: &[u8], within: Duration) -> Result<()> {
        let body_digest = text::digest([body]);
        let mut deliveries = self.0.lock();
        let is_replay = deliveries
            .iter()
            .any(|earlier| earlier.body_digest == body_digest && earlier.at.elapsed() < within);
        if is_replay {
            refuse!(Conflict, "it has been delivered before");
        }
        deliveries.truncate(MAX_REMEMBERED_DELIVERIES - 1);
        deliveries.push_front(Delivery {
            body_digest,
            at: Instant::now(),
        });
        Ok(())
    }
}

async fn read_body(request: Request) -> Result<Bytes> {
    let reading = axum::body::to_bytes(request.into_body(), MAX_BODY_BYTES);
    match timeout(BODY_TIMEOUT, reading).await {
        Ok(Ok(body)) => Ok(body),
        Ok(Err(_)) => refuse!(TooLarge, "it is over 4 MiB"),
        Err(_) => refuse!(TooSlow, "it came too slowly"),
    }
}

fn respond(outcome: Result<Acknowledgement>) -> Response {
    let (status, line) = match outcome {
        Ok(Acknowledgement::Accepted(line)) => (StatusCode::ACCEPTED, line.to_owned()),
        Ok(Acknowledgement::NothingToDo(line)) => (StatusCode::OK, line.to_owned()),
        Err(error) => (status_of(&error), ErrorBody::of(&error).error),
    };
    (status, format!("{line}\n")).into_response()
}
