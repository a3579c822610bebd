//! `agentlab-guest`: the host's hands inside a container. It relays, spawns and reaps.
//!
//! It shares a uid with the agent, so the host trusts nothing that it says. It knows only `pipe`.

#![expect(clippy::disallowed_methods, reason = "starting processes is what the guest is for")]

mod cgroup;
mod clone;
mod collect;
mod files;
mod git;
mod install;
mod job;
mod packs;
#[path = "../pipe/mod.rs"]
mod pipe;
mod process;
mod serve;
mod spawn;
mod tools;

use std::process::ExitCode;

use anyhow::{Result, bail};
use serde_json::json;

/// As `docker run` does when the failure is its own and not the command's.
const EXIT_GUEST_FAILED: u8 = 125;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run().await.unwrap_or_else(|error| {
        #[expect(clippy::print_stderr, reason = "the host reads the guest's stderr")]
        {
            eprintln!("agentlab-guest: {error:#}");
        }
        ExitCode::from(EXIT_GUEST_FAILED)
    })
}

async fn run() -> Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["install", uid, gid] => install::run(uid.parse()?, gid.parse()?).map(|()| ExitCode::SUCCESS),
        ["idle"] => std::future::pending().await,
        ["serve"] => serve::serve().await.map(|()| ExitCode::SUCCESS),
        ["job"] => job::run().await.map(ExitCode::from),
        ["ask", ref words @ ..] if !words.is_empty() => {
            tools::call(pipe::ASK_TOOL, json!({"question": words.join(" ")})).map(|()| ExitCode::SUCCESS)
        }
        ["propose", title, ref words @ ..] => {
            let arguments = json!({"title": title, "description": words.join(" ")});
            tools::call(pipe::PROPOSE_TOOL, arguments).map(|()| ExitCode::SUCCESS)
        }
        _ => bail!(tools::USAGE),
    }
}
