//! Whether a task's `project` is one that it may run in.

use crate::base::text;
use crate::model::config::Config;
use crate::model::task_facts::TaskFacts;

/// Why the task must not run anywhere, if it must not.
///
/// Only a task that needs a run is asked, so a finished one outlives its project.
pub fn project_fault(facts: &TaskFacts, config: &Config) -> Option<String> {
    let task = facts.task.as_ref().ok()?;
    let path = &task.path;
    if let Some(line) = task.misspelt_project
        && !config.projects.is_empty()
    {
        return Some(format!(
            "{path}:{line}: this key looks like `project`, and would be ignored; mend it or remove \
             it"
        ));
    }
    if let Some(name) = &task.project
        && config.project(name).is_none()
    {
        let hint = config.hint_for_unknown_project(name);
        let name = text::line(name);
        return Some(format!(
            "{path}:1: the approved config has no project `{name}`; {hint}"
        ));
    }
    // What earlier runs wrote is passed on to the next, which would take it to another client.
    let earlier = facts.runs().last()?.project_id().map(|id| &*id.name);
    if earlier == task.project.as_deref() {
        return None;
    }
    let place = earlier.unwrap_or("the control repo");
    Some(format!(
        "{path}:1: it has run in {place}, and a task cannot move; put its `project` back, and add \
         a new task"
    ))
}
