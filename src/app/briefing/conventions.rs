//! The part of a briefing that says how a run works: the branch, the lane, checks and plans.

use super::grants::{self, code_list};
use crate::base::text;
use crate::gate::linked::Linked;
use crate::model::config::{Agent, Config, Kind, Target};
use crate::model::delivery::Note;
use crate::model::names::{Name, TaskId};
use crate::model::records::Stack;
use crate::model::task::{Mode, Task};
use crate::model::task_status::TaskStatus;
use crate::model::{graph, layout};
use crate::protocol::{ASK_TOOL, PLAN_TOOL, PROPOSE_TOOL, REPO_DIR};

/// The items of a Markdown list, without their bullets.
pub fn items(config: &Config, linked: &Linked, task: &Task, name: &Name) -> Vec<String> {
    let agent = config.agent(name);
    let branch = TaskStatus::branch(name, &task.id);
    let mut items = vec![
        format!(
            "You are the agent `{name}`, in a clone at {REPO_DIR}, on the branch `{branch}`. Stay \
             on it."
        ),
        "You cannot reach production, and nobody is watching. Do not wait for a reply.".into(),
    ];
    if let Some(agent) = agent {
        items.extend(grants::explain(config, agent));
    }
    items.push(asking_and_proposing(agent));
    if agent.is_some_and(|agent| agent.kind == Kind::Command) {
        items.push(
            "`agentlab notes` prints what the operator has said since this run began.".into(),
        );
    }
    if task.mode == Mode::Plan {
        items.push(planning(config, name));
        return items;
    }
    if task.mode == Mode::Answer {
        items.push(
            "This task is a question. Change no files. Your last message is the answer, so make \
             it complete."
                .into(),
        );
        return items;
    }

    items.push(
        "Commit as you go. What you leave uncommitted is committed for you, apart from ignored \
         files. Do not push."
            .into(),
    );
    let handoff = match config.scope {
        Some(_) => Note::Handoff.path_for_agent(),
        None => layout::handoff(&task.id).to_string(),
    };
    items.push(lane(config, agent, &handoff));
    items.extend(protected_paths(config, linked, agent));
    items.push(format!(
        "Before you finish, write `{handoff}`: what you did, how you checked it, and what is left \
         or uncertain."
    ));
    for (check, command) in &config.checks {
        items.push(format!(
            "After you finish, the check `{check}` runs on what you committed: `{}`",
            text::line(command)
        ));
    }
    items.push(plans(config, &task.id));
    items.push("End with a few sentences for the person who will review your branch.".into());
    items
}

pub fn earlier_work(trunk: &str) -> String {
    format!("The branch holds earlier work on this task (`git log {trunk}..`). Carry on from it.")
}

pub fn stacked_work(trunk: &str, stack: &Stack) -> String {
    let tasks = code_list(stack.below.iter().map(|work| &*work.task));
    format!(
        "In this clone `{trunk}` also has the work of {tasks}, which awaits review. Build on it."
    )
}

fn planning(config: &Config, name: &Name) -> String {
    let how = match config.agent(name) {
        Some(agent) if agent.kind == Kind::Command => "run `agentlab plan LIST`".into(),
        _ => format!("use agentlab's `{PLAN_TOOL}` tool"),
    };
    let mut item = format!(
        "This task is a goal. Change no files. Read what you need, divide the goal into tasks that \
         can each be reviewed alone, and {how} to propose them. {} Whoever does a task reads only \
         its own description.",
        graph::FORMAT
    );
    let projects = code_list(config.projects_open_to(name).iter().map(|name| &**name));
    if !projects.is_empty() {
        item += &format!(" The projects: {projects}.");
    }
    let labels = code_list(
        config
            .agents
            .values()
            .flat_map(|agent| agent.value.labels.iter()),
    );
    if !labels.is_empty() {
        item += &format!(" These labels choose an agent: {labels}.");
    }
    item
}

fn asking_and_proposing(agent: Option<&Agent>) -> String {
    let ask;
    let propose;
    if agent.is_some_and(|agent| agent.kind == Kind::Command) {
        ask = "run `agentlab ask QUESTION`".into();
        propose = "run `agentlab propose TITLE DESCRIPTION`".into();
    } else {
        ask = format!("use agentlab's `{ASK_TOOL}` tool");
        propose = format!("use its `{PROPOSE_TOOL}` tool");
    }
    format!(
        "If you cannot go on without a decision from the operator, {ask} and stop; a later run \
         gets the answer. To suggest follow-up work, {propose}."
    )
}

fn lane(config: &Config, agent: Option<&Agent>, handoff: &str) -> String {
    let lane = match &config.scope {
        Some(project) => project.lane.as_ref(),
        None => agent.and_then(|agent| agent.lane.as_ref()),
    };
    let Some(lane) = lane else {
        return "Your lane: any path that is not protected.".into();
    };
    let patterns = lane.iter().chain(config.shared.iter());
    let mut paths: Vec<&str> = patterns.map(|pattern| pattern.as_str()).collect();
    if config.scope.is_none() {
        paths.extend(["plans/", handoff]);
    }
    format!("Your lane: change only {}.", code_list(paths))
}

fn protected_paths(config: &Config, linked: &Linked, agent: Option<&Agent>) -> Vec<String> {
    let task_folders = code_list(config.tasks.iter().map(|folder| &folder.0));
    let own_paths = match config.scope {
        Some(_) => "`.devcontainer/`".into(),
        None => {
            format!(
                "task files (in {task_folders}), `.agentlab/`, `.devcontainer/`, the entrypoint"
            )
        }
    };
    let mut items = vec![format!(
        "Protected, so leave them alone: {own_paths}, rules and settings files for agents, CI \
         folders, `.gitattributes` and `.gitmodules`."
    )];
    let linked = code_list(linked.paths().map(|path| text::line(path)));
    if !linked.is_empty() {
        items.push(format!(
            "Protected too, since those files link to or import them: {linked}."
        ));
    }
    if let Some(agent) = agent
        && !agent.allow.is_empty()
    {
        let allowed = code_list(agent.allow.iter().map(|pattern| pattern.as_str()));
        items.push(format!("As an exception, you may change {allowed}."));
    }
    items
}

/// How to write a plan, with a nested list of the targets.
fn plans(config: &Config, task: &TaskId) -> String {
    if config.targets.is_empty() {
        return "No target is configured, so no plan can run. If production needs something done, \
                say so in the handoff."
            .into();
    }
    let mut path = layout::plan(task).to_string();
    let mut keys = "`target: NAME`".to_owned();
    if let Some(project) = &config.scope {
        path = Note::Plan.path_for_agent();
        keys += &format!(" and `project: {}`", project.id.name);
    }
    let mut item = format!(
        "If something must be run against production, write it as a plan in `{path}`: \
         front matter with {keys}, your reasons, then the commands in fenced `sh`, `bash` \
         or `python` blocks. Once a person has signed for it, the blocks run in order from the \
         root of the merged files, and stop at the first failure. Blocks under `## Rollback` run \
         then, or if the task is undone later, and it comes last. Every such block runs, so fence \
         mere examples as `text`. A plan with any other code, or with a step that reads as \
         optional or as an undo, is refused. The targets:"
    );
    for (name, target) in &config.targets {
        item += &format!("\n  - `{name}`: {}", describe_target(target));
    }
    item
}

fn describe_target(target: &Target) -> String {
    let network = target.network.as_deref().unwrap_or("none");
    let mut parts = vec![format!("network {network}")];
    let variables = code_list(target.secrets.iter().chain(target.env.keys()));
    if !variables.is_empty() {
        parts.push(format!("variables {variables}"));
    }
    let folders = code_list(target.mounts.iter().map(|mount| &mount.container));
    if !folders.is_empty() {
        parts.push(format!("folders {folders}"));
    }
    if let Some(on_change) = &target.on_change {
        parts.push(format!(
            "a change to {} already runs `{}`, and needs no plan",
            code_list(on_change.paths.iter().map(|pattern| pattern.as_str())),
            on_change.run.trim()
        ));
    }
    parts.join("; ")
}
