//! Whether a task's `project` is one that it may run in.

use crate::model::config::Config;
use crate::model::task_facts::TaskFacts;

/// Why the task must not run anywhere, if it must not.
///
/// Only a task that needs a run is asked, so a finished one outlives its project.
pub fn project_fault(facts: &TaskFacts, config: &Config) -> Option<String> {
    let task = facts.task.as_ref().ok()?;
    let path = &task.path;
    if let Some(fault) = task.project_fault(config) {
        return Some(fault.at(path));
    }
    // What earlier runs wrote is passed on to the next, which would take it to another client.
    let earlier_id = facts.runs().last()?.project_id();
    let earlier = earlier_id.map(|id| &*id.name);
    if earlier == task.project.as_deref() {
        let client = earlier_id?.client.as_ref()?;
        if config.project(earlier?)?.client.as_ref() == Some(client) {
            return None;
        }
        return Some(format!(
            "{path}:1: it has run for {client}, and its project is no longer that client's; add a \
             new task"
        ));
    }
    let place = earlier.unwrap_or("the control repo");
    Some(format!(
        "{path}:1: it has run in {place}, and a task cannot move; put its `project` back, and add \
         a new task"
    ))
}
