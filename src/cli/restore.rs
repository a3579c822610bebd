use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use tempfile::NamedTempFile;

use super::progress::Spinner;
use super::terminal::{local_time, say, warn};
use crate::app::backup;
use crate::base::{clock, text};

/// Bring back a repo and its state from a backup, at any path. It overwrites nothing
#[derive(clap::Args)]
pub struct Args {
    /// A file that `agentlab backup` wrote, or - for the standard input
    file: PathBuf,
    /// A new or empty folder for the repo
    #[arg(id = "into", value_name = "FOLDER")]
    folder: PathBuf,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let spinner = Spinner::start("Restoring");
    let copy = copy_if_piped(&args.file)?;
    let file = copy.as_ref().map_or(&*args.file, NamedTempFile::path);
    let shown = match copy {
        Some(_) => "the input".into(),
        None => file.display().to_string(),
    };
    let restored = backup::restore(file, &shown, &args.folder, clock::now())?;
    drop(spinner);
    say!(
        "Restored the backup of {} in {}. `agentlab up` there goes on from it.",
        local_time(restored.made_at, "%Y-%m-%d %H:%M %Z"),
        args.folder.display()
    );
    for line in &restored.stopped_lines {
        let line = text::line(line);
        warn(format!(
            "{line} may have run since the backup, so it now runs only after `agentlab approve \
             --trunk --rerun {line}`"
        ));
    }
    if let Some(error) = &restored.checkout_error {
        warn(format!(
            "Its files are not checked out: {error}. Mend that, then run `git reset --hard` there."
        ));
    }
    if let Some(error) = &restored.secrets_error {
        warn(format!(
            "{error}. Put the old machine's host.key in that place before you start the daemon."
        ));
    }
    Ok(ExitCode::SUCCESS)
}

/// A backup is read more than once, which a pipe does not allow.
fn copy_if_piped(file: &Path) -> Result<Option<NamedTempFile>> {
    let mut input: Box<dyn Read> = if file == Path::new("-") {
        Box::new(io::stdin())
    } else if file
        .metadata()
        .is_ok_and(|found| found.file_type().is_fifo())
    {
        Box::new(File::open(file)?)
    } else {
        return Ok(None);
    };
    let mut copy = NamedTempFile::new()?;
    io::copy(&mut input, &mut copy)?;
    Ok(Some(copy))
}
