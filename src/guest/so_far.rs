//! Prints what a run has changed so far, while its agent goes on working.

use std::io::{self, Write};

use anyhow::{Result, ensure};

use crate::paths::in_git_dir;
use crate::{files, git};

const MAX_BYTES: usize = 1 << 20;

pub async fn print(start: &str, branch: &str) -> Result<()> {
    // Until the run's checkout is made, the files are another run's.
    let head = std::fs::read_to_string(in_git_dir("HEAD"))?;
    ensure!(
        head.trim_end() == format!("ref: refs/heads/{branch}"),
        "its branch is not checked out"
    );
    // New files are noted in a copy of the index, so that the agent's own stays as it is.
    let index = in_git_dir(format!("so-far-index-{}", std::process::id()));
    std::fs::copy(in_git_dir("index"), &index)?;
    let run = async |arguments: &[&str]| {
        let mut command = git::command(&["core.quotePath=false"], arguments);
        command.env("GIT_INDEX_FILE", &index);
        git::wait_for_text(git::spawn(command)?, arguments[0]).await
    };
    // A file that git will not take is only missing from the patch.
    let _ = run(&["add", "--all", "--intent-to-add", "--ignore-errors"]).await;
    let patch = run(&[
        "diff",
        "--no-color",
        "--no-ext-diff",
        "--no-textconv",
        start,
        "--",
    ])
    .await;
    files::remove(&index)?;

    let mut patch = patch?;
    if patch.len() > MAX_BYTES {
        let whole_lines = patch[..patch.floor_char_boundary(MAX_BYTES)].rfind('\n');
        patch.truncate(whole_lines.unwrap_or(0));
        patch += "\n(the rest is left out, since it is over 1 MiB)";
    }
    Ok(write!(io::stdout(), "{patch}")?)
}
