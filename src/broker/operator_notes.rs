//! The notes that a person adds to a task while its agent is at work.
//!
//! The loop offers each new version of the task, and the agent fetches what is new between its turns.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::records::{Received, Run};
use crate::model::task::Task;
use crate::store::log::Log;

const INTRODUCTION: &str = "The operator has just added this to your task. Follow it from now on.";

#[derive(Default)]
pub struct OperatorNotes(Mutex<Versions>);

#[derive(Default)]
struct Versions {
    /// The key of the latest version of the task that the agent knows.
    known_key: String,
    offered: Option<(Arc<Task>, Received)>,
    /// The version of the task's file whose notes were last given.
    given: Option<Received>,
}

impl OperatorNotes {
    /// `key` is the task's when the run began.
    pub fn new(key: &str) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Versions {
            known_key: key.into(),
            ..Versions::default()
        })))
    }

    pub fn offer(&self, task: Arc<Task>, file: Received) {
        self.0.lock().offered = Some((task, file));
    }

    pub(super) fn take(&self, log: &Log) -> Option<String> {
        let mut versions = self.0.lock();
        let (task, file) = versions.offered.take()?;
        let notes = task.notes_since(&versions.known_key)?;
        versions.known_key.clone_from(&task.key);
        versions.given = Some(file);
        log.note(format!("it is given:\n{notes}"));
        Some(format!("{INTRODUCTION}\n\n{notes}\n"))
    }

    /// For an agent that starts again from its briefing: the notes that it had are yet to be given.
    pub fn take_back(&self, key: &str) {
        let mut versions = self.0.lock();
        versions.known_key = key.into();
        versions.given = None;
    }

    /// A run that has been given the notes counts as one for the task as it then read.
    pub fn add_to(&self, run: &mut Run) {
        let versions = self.0.lock();
        if let Some(file) = &versions.given {
            run.key.clone_from(&versions.known_key);
            run.receipt.push(file.clone());
        }
    }
}
