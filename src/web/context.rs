//! What a handler is given about its request.

use std::cell::Cell;
use std::sync::Arc;

use anyhow::Result;
use axum::body::Body;
use jiff::Timestamp;

use super::AppState;
use super::auth::Caller;
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::base::problem::refuse;
use crate::model::config::Config;
use crate::model::task_status::TaskStatus;
use crate::store::Database;

/// A request whose caller is allowed to make it.
pub struct RequestContext {
    pub state: Arc<AppState>,
    /// The latest board that the daemon had published when the request arrived, or the part of it
    /// that the caller may see.
    pub board: Arc<Board>,
    pub control: ControlRepo,
    pub now: Timestamp,
    pub caller: Caller,
    /// The body of an upload, for its handler to take. A JSON body has been read already.
    pub unread_body: Cell<Body>,
    pub content_length: Option<u64>,
}

impl RequestContext {
    pub fn config(&self) -> &Config {
        self.board.visible_config()
    }

    /// Whether the caller may see only one client's work.
    pub fn is_limited(&self) -> bool {
        self.board.client_view.is_some()
    }

    pub fn database(&self) -> Result<&Database> {
        require_database(&self.control)
    }

    /// Finds a task by its id, or by a prefix that only its id has. A page uses
    /// [`Board::find_exactly`] instead, so that it never shows another task when it is reloaded.
    pub fn find_task(&self, id: &str) -> Result<&TaskStatus> {
        // A prefix is compared with the ids of deleted tasks, which may have been anybody's.
        if self.is_limited() {
            return self.board.find_exactly(id);
        }
        self.board.find_unless_deleted(&self.control.repo, id)
    }
}

pub fn require_database(control: &ControlRepo) -> Result<&Database> {
    match &control.database {
        Some(database) => Ok(database),
        None => refuse!(Unavailable, "the daemon's database is gone", "restart it"),
    }
}
