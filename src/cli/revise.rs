use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::{Place, edit};
use crate::problem::refuse;
use crate::text;

/// Ask for changes. The agent carries on from its branch
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
    /// What to change; `-` reads it from standard input
    #[arg(required_unless_present = "update")]
    text: Option<String>,
    /// Have the agent merge trunk into its branch and resolve the conflicts
    #[arg(long)]
    update: bool,
}

pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    let request = args.text.map(edit::text_or_stdin).transpose()?.unwrap_or_default();
    ensure!(args.update || !request.trim().is_empty(), "the revision is empty; say what to change");
    edit::task(place, &args.id, "Revise", |board, card, task, text| {
        let mut request = request.clone();
        if args.update {
            let (id, trunk, conflicts) = (&task.id, &board.trunk.name, &card.source.conflicts);
            if card.source.work.is_none() {
                refuse!("{id} has no work on a branch to update", "its next run starts from {trunk} anyway");
            }
            let paths = text::line(&text::some_of(conflicts.iter().map(String::as_str)));
            let paths = if paths.is_empty() { paths } else { format!(" (in {paths})") };
            request = format!(
                "`{trunk}` has moved on. Run `git merge {trunk}`, resolve any conflicts{paths} so that both sides keep \
                 their intent, check the result, and commit the merge.\n\n{request}"
            );
        }
        edit::reopened(task, edit::with_section(&text, "Revision", &request))
    })
}
