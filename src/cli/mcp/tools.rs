//! The tools of `agentlab mcp`. Each does what a command does, and prints its result.

use anyhow::Result;
use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::app::board::filter::TaskFilter;
use crate::app::report::{Detail, Status};
use crate::app::review::TaskReview;
use crate::app::review::so_far::WorkSoFar;
use crate::app::submit::comments::{self, LineComment};
use crate::app::submit::new_task::NewTask;
use crate::app::submit::questions::Answering;
use crate::app::submit::requests::Request;
use crate::base::{clock, text};
use crate::cli::terminal::say;
use crate::cli::{GlobalArgs, block_on, json, logs, submit, work};
use crate::model::task_status::State;

type Call = Box<dyn FnOnce(&GlobalArgs, Value) -> Result<()> + Send>;

pub struct Tool {
    pub description: rmcp::model::Tool,
    pub call: Call,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OneTask {
    /// The task's id, or any unique start of it.
    id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Words {
    /// The task's id, or any unique start of it.
    id: String,
    text: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Answer {
    id: String,
    /// The number of the question, which `show` gives.
    question: usize,
    text: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Revision {
    id: String,
    /// What to change.
    #[serde(default)]
    text: String,
    #[serde(default)]
    comments: Vec<LineComment>,
}

pub fn all() -> Vec<Tool> {
    vec![
        Tool::new(
            "status",
            "Every open task with its state, and the agents and targets",
            status,
        )
        .read_only(),
        Tool::new(
            "show",
            "One task: its text, its runs, and any open question",
            show,
        )
        .read_only(),
        Tool::new(
            "logs",
            "The log of a task's latest run, or of a plan's execution",
            log,
        )
        .read_only(),
        Tool::new(
            "diff",
            "A task's work with its checks, or what a running agent has changed so far",
            diff,
        )
        .read_only(),
        Tool::new("add_task", "Commit a new task, which starts it", add_task),
        Tool::new("answer", "Reply to an agent's question", answer),
        Tool::new("revise", "Ask for changes to a task's work", revise),
        Tool::new(
            "say",
            "Tell a running agent something without stopping it",
            note,
        ),
        Tool::new("retry", "Run a task again", retry),
        Tool::new(
            "cancel",
            "Stop a task. Its work so far stays on its branch",
            cancel,
        ),
    ]
}

impl Tool {
    fn new<Input: DeserializeOwned + JsonSchema + 'static>(
        name: &'static str,
        summary: &'static str,
        function: fn(&GlobalArgs, Input) -> Result<()>,
    ) -> Self {
        let schema = rmcp::model::object(schemars::schema_for!(Input).to_value());
        Self {
            description: rmcp::model::Tool::new(name, summary, schema),
            call: Box::new(move |global, arguments| {
                function(global, serde_json::from_value(arguments)?)
            }),
        }
    }

    fn read_only(mut self) -> Self {
        self.description.annotations = Some(ToolAnnotations::new().read_only(true));
        self
    }
}

fn status(global: &GlobalArgs, filter: TaskFilter) -> Result<()> {
    let (control, board) = global.board_to_show()?;
    json::print_line(&Status::of(
        &control,
        &board,
        &filter.normalized(),
        clock::now(),
    )?);
    Ok(())
}

fn show(global: &GlobalArgs, input: OneTask) -> Result<()> {
    let (control, board) = global.board()?;
    json::print_line(&Detail::of(&control, &board, board.find(&input.id)?));
    Ok(())
}

fn log(global: &GlobalArgs, input: OneTask) -> Result<()> {
    logs::print_latest(global, input.id)?;
    Ok(())
}

fn diff(global: &GlobalArgs, input: OneTask) -> Result<()> {
    let (control, board) = global.board_for_task(&input.id)?;
    let task = board.find(&input.id)?;
    if task.state == State::Running {
        let patch = block_on(WorkSoFar::of(&control, &board, task)?.read())?;
        say!("It is still running. So far:\n{}", text::code(&patch));
        return Ok(());
    }
    work::print(
        &control,
        &board.trunk,
        &TaskReview::new(&control, &board, task)?,
        None,
    )
}

fn add_task(global: &GlobalArgs, input: NewTask) -> Result<()> {
    submit::commit_from_board(global, |board| input.clone().request(board))?;
    Ok(())
}

fn answer(global: &GlobalArgs, input: Answer) -> Result<()> {
    let question = Answering::Number(input.question);
    commit(
        global,
        &Request::Answer {
            id: input.id,
            text: input.text,
            question,
        },
    )
}

fn revise(global: &GlobalArgs, input: Revision) -> Result<()> {
    let (control, board) = global.board_for_task(&input.id)?;
    let task = board.find(&input.id)?;
    let text = comments::revision(&control, &board, task, &input.text, &input.comments)?;
    commit(
        global,
        &Request::Revise {
            id: input.id,
            text,
            update: false,
        },
    )
}

fn note(global: &GlobalArgs, input: Words) -> Result<()> {
    commit(
        global,
        &Request::Note {
            id: input.id,
            text: input.text,
        },
    )
}

fn retry(global: &GlobalArgs, input: OneTask) -> Result<()> {
    commit(global, &Request::Retry { id: input.id })
}

fn cancel(global: &GlobalArgs, input: OneTask) -> Result<()> {
    commit(global, &Request::Cancel { id: input.id })
}

fn commit(global: &GlobalArgs, request: &Request) -> Result<()> {
    submit::commit(global, request)?;
    Ok(())
}
