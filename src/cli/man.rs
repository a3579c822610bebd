use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;

use super::Cli;
use super::terminal::say;

/// Write the man pages, one for agentlab and one for each command
#[derive(clap::Args)]
pub struct Args {
    /// Where, such as ~/.local/share/man/man1
    #[arg(value_name = "FOLDER")]
    to: PathBuf,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let folder = args.to;
    std::fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    say!(
        "Wrote agentlab.1 and a page for each command to {}",
        folder.display()
    );
    Ok(ExitCode::SUCCESS)
}
