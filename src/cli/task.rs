use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};

use super::terminal::{BOLD, paint, say};
use super::{Place, edit};
use crate::documents::layout;
use crate::documents::names::{Name, TaskId};
use crate::documents::task::Task;
use crate::problem::refuse;
use crate::{clock, text};

/// Write a task file and commit it, which starts it
#[derive(clap::Args)]
pub struct Args {
    /// What to do, in a line. The id is made from it
    title: String,
    /// More detail; `-` reads it from standard input
    #[arg(short, long, value_name = "TEXT")]
    message: Option<String>,
    /// Who should do it [default: the first agent that can]
    #[arg(long)]
    agent: Option<Name>,
    /// A task that must be done first; may be repeated
    #[arg(long, value_name = "ID")]
    after: Vec<String>,
    /// urgent, high, medium or low
    #[arg(long)]
    priority: Option<String>,
    /// Ask a question: the result is an answer, not a branch
    #[arg(long)]
    question: bool,
}

pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    let details = args.message.map(edit::text_or_stdin).transpose()?;
    let mut control = place.open()?;
    let _turn = control.repo.take_turn()?;
    let board = control.board(clock::now())?;
    let config = &board.trunk.approved.config;

    let mut fields = Vec::new();
    if let Some(agent) = &args.agent {
        if config.agent(agent).is_none() {
            let known = config.agents.keys().map(|name| &**name).collect::<Vec<_>>().join(", ");
            refuse!("the approved config has no agent `{agent}`", "choose from {known}");
        }
        fields.push(format!("agent: {agent}\n"));
    }
    let after = args.after.iter().map(|id| Ok(&*board.find(id)?.source.id)).collect::<Result<Vec<&str>>>()?;
    fields.extend((!after.is_empty()).then(|| format!("after: [{}]\n", after.join(", "))));
    fields.extend(args.priority.map(|priority| format!("priority: {}\n", text::line(&priority))));
    fields.extend(args.question.then(|| "mode: answer\n".into()));
    let front_matter =
        if fields.is_empty() { String::new() } else { format!("---\n{}---\n\n", fields.concat()) };
    let title = text::line(args.title.trim());
    let details = details.map(|details| format!("\n{}\n", details.trim_end())).unwrap_or_default();
    let content = format!("{front_matter}# {title}\n{details}");

    let folder = &config.tasks.first().context("the config's `tasks` names no folder")?.0;
    let stem: TaskId = title.parse().map_err(|cause| anyhow!("{cause}"))?;
    let mut candidates =
        (1..).map(|number| if number == 1 { Ok(stem.clone()) } else { format!("{stem}-{number}").parse() });
    let (id, path) = loop {
        let id: TaskId =
            candidates.next().context("no id is free")?.map_err(|cause: String| anyhow!(cause))?;
        let path = folder.child(&format!("{id}.md"));
        let is_taken = board.cards.iter().any(|card| card.source.id == id)
            || control.repo.entry(board.trunk.tree, &path)?.is_some();
        if !is_taken && config.is_task_path(&path) && !layout::is_readme(&path) {
            break (id, path);
        }
    };
    Task::parse(&path, content.as_bytes()).map_err(|fault| anyhow!(fault.message))?;

    edit::commit(&control, &board, &path, &content, &format!("Task: {title}"))?;
    say!("Committed {} as {}", paint(BOLD, &id), text::line(&path));
    edit::say_what_follows(&mut control, &id)
}
