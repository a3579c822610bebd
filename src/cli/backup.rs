use std::io::{IsTerminal, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use super::GlobalArgs;
use super::progress::Spinner;
use super::terminal::say;
use crate::app::backup;
use crate::base::clock;
use crate::base::problem::refuse;

/// Write the repo and this machine's state for it to one file. The daemon may be running
///
/// It has every ref, the logs and the encrypted secrets. It has neither the key to those secrets nor
/// files that are not committed.
#[derive(clap::Args)]
pub struct Args {
    /// The file to write, or - for the standard output. Only an earlier backup is replaced
    file: PathBuf,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let control = global.open_offline()?;
    if args.file == Path::new("-") {
        if stdout().is_terminal() {
            refuse!(
                "a backup is not text, and the output is a terminal",
                "name a file, or redirect the output"
            );
        }
        backup::write(&control, stdout().lock(), clock::now())?;
        return Ok(ExitCode::SUCCESS);
    }
    let spinner = Spinner::start("Backing up");
    backup::write_file(&control, &args.file, clock::now())?;
    drop(spinner);
    say!("Wrote {}.", args.file.display());
    let host_key = control.state_dir.host_key();
    if host_key.exists() {
        say!(
            "Its secrets open only with {}. Keep a copy of that in another place.",
            host_key.display()
        );
    }
    Ok(ExitCode::SUCCESS)
}
