use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::GlobalArgs;
use super::terminal::say;
use crate::base::problem::refuse;
use crate::base::text;

/// Copy the files that a task's run left in its output folder. It overwrites nothing
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
    /// Where to put them [default: ./ID-output]
    #[arg(long, value_name = "FOLDER")]
    to: Option<PathBuf>,
    /// Which run, from 1 [default: the latest that left any]
    #[arg(long, value_name = "N")]
    run: Option<usize>,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let (control, board) = global.board()?;
    let facts = &board.find(&args.id)?.facts;
    let id = &facts.id;
    let Some(run) = facts.last_output(args.run) else {
        let which = if args.run.is_some() {
            "no such run"
        } else {
            "no run"
        };
        refuse!(
            "{which} of {id} left any output",
            "`agentlab show {id}` lists what each left"
        );
    };
    let from = control.output_of(id, run);
    if !from.is_dir() {
        refuse!(
            "the output of {id} is not on this machine",
            "fetch it on the daemon's"
        );
    }
    let to = args.to.unwrap_or_else(|| format!("{id}-output").into());
    copy_folder(&from, &to)?;
    Ok(ExitCode::SUCCESS)
}

fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to).with_context(|| format!("cannot make {}", to.display()))?;
    let mut entries = fs::read_dir(from)?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let destination = to.join(entry.file_name());
        let shown = destination.display().to_string();
        if entry.file_type()?.is_dir() {
            copy_folder(&entry.path(), &destination)?;
        } else if destination.symlink_metadata().is_ok() {
            refuse!(
                "{shown} exists, and was left as it is",
                "name an empty folder with --to"
            );
        } else {
            let mut original = File::open(entry.path())?;
            std::io::copy(&mut original, &mut File::create_new(destination)?)?;
            say!("{}", text::line(&shown));
        }
    }
    Ok(())
}
