//! Makes task files of the graph that was proposed for a goal.

use std::collections::HashMap;

use anyhow::Result;

use super::Edit;
use super::edit::new_task_text;
use super::new_task::project_field;
use crate::app::board::{Board, OpenProposal, Proposer};
use crate::base::problem::refuse;
use crate::git::Repo;
use crate::model::graph;
use crate::model::names::{Name, TaskId};

/// `text` is the graph as the person has left it. Beside its tasks, the commit has a finished one
/// under the proposal's id, so that the proposal is not offered again.
pub fn accept(repo: &Repo, board: &Board, open: &OpenProposal<'_>, text: &str) -> Result<Edit> {
    let proposed = &open.proposed;
    let (Proposer::Agent(goal), false) = (open.proposer, proposed.graph.is_empty()) else {
        let id = &proposed.id;
        refuse!(
            "{id} is a single task",
            "accept it as it is, and then edit its file"
        );
    };
    let config = &board.trunk.approved.config;
    let projects: Vec<Name> = config.projects.keys().cloned().collect();
    let tasks = graph::parse(text, &projects).map_err(anyhow::Error::msg)?;
    let origin = ("proposed_by".to_owned(), goal.facts.id.to_string());

    let mut edits: Vec<Edit> = Vec::new();
    // A task whose id is taken gets a number, so `after` must name it by that.
    let mut ids: HashMap<TaskId, TaskId> = HashMap::new();
    for mut task in tasks {
        task.after = task.after.iter().map(|id| ids[id].clone()).collect();
        let mut fields = task.fields();
        fields.push(origin.clone());
        let content = new_task_text(&fields, &task.title, &task.description)?;
        let edit = Edit::new_task_beside(repo, board, &task.id, content, &edits)?;
        if edit.id == proposed.id {
            refuse!("a task has the proposal's own id", "rename it");
        }
        ids.insert(task.id, edit.id.clone());
        edits.push(edit);
    }

    let mut fields = vec![origin, ("status".into(), "Done".into())];
    fields.extend(open.project().map(|project| project_field(&project.name)));
    let list: String = edits
        .iter()
        .map(|edit| format!("- {}\n", edit.id))
        .collect();
    let content = new_task_text(&fields, &proposed.title, &list)?;
    let mut record = Edit::new_task(repo, board, &proposed.id, content)?;
    record.others = edits;
    Ok(record)
}
