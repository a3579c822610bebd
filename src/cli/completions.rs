use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

use super::{Cli, terminal};

/// Print the script that completes agentlab's commands and flags in a shell
///
/// For bash, add `source <(agentlab completions bash)` to ~/.bashrc.
#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "agentlab", &mut script);
    terminal::print(format_args!("{}", String::from_utf8(script)?));
    Ok(ExitCode::SUCCESS)
}
