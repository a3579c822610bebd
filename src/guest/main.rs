//! `agentlab-guest`: the host's hands inside a container. It relays, spawns and reaps.
//!
//! It shares a uid with the agent, so the host trusts nothing that it says. It knows only `protocol`.

#![expect(
    clippy::disallowed_methods,
    reason = "starting processes is what the guest is for"
)]

mod by_hand;
mod caches;
mod cgroup;
mod cli_proxy;
mod clone;
mod collect;
mod confine;
mod disk;
mod files;
mod git;
mod install;
mod job;
mod leftovers;
mod listing;
mod login;
mod packs;
mod probe;
mod process;
#[path = "../protocol/mod.rs"]
mod protocol;
mod serve;
mod spawn;
mod stage;
mod stamps;
mod tidy;
mod tools;
mod trim;
mod worktrees;

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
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
        ["install", uid, gid] => install::run(uid.parse()?, gid.parse()?)?,
        ["idle", ..] => std::future::pending().await,
        #[expect(clippy::print_stdout, reason = "a person asks")]
        ["--version"] => println!("agentlab-guest {}", env!("CARGO_PKG_VERSION")),
        ["serve"] => serve::serve().await?,
        ["job"] => return job::run().await.map(ExitCode::from),
        ["hold", ref argv @ ..] => return by_hand::hold(argv).await.map(ExitCode::from),
        ["enter"] => return by_hand::enter().await.map(ExitCode::from),
        ["with-login", credential, program, ref arguments @ ..] => {
            return login::run_cli(credential.as_ref(), program, arguments)
                .await
                .map(ExitCode::from);
        }
        ["shim", shim, ref arguments @ ..] => login::exec_shimmed(shim, arguments)?,
        ["confine", program, ref arguments @ ..] => login::exec_confined(program, arguments)?,
        ["guard"] => return Ok(tools::guard()),
        ["probe", "trespass", listener, git_dir, mark] => {
            probe::trespass(listener.parse()?, git_dir, mark)?
        }
        ["probe", "inherit", token, mark] => probe::inherit(token, mark)?,
        ["probe", "dump", ref spared @ ..] => probe::dump(spared)?,
        ["ask", ref words @ ..] if !words.is_empty() => tools::call(
            None,
            protocol::ASK_TOOL,
            json!({"question": words.join(" ")}),
        )?,
        ["propose", title, ref words @ ..] => {
            tools::call(
                None,
                protocol::PROPOSE_TOOL,
                json!({"title": title, "description": words.join(" ")}),
            )?;
        }
        ["tools", server] => tools::list(server)?,
        ["call", server, tool] => tools::call(Some(server), tool, json!({}))?,
        ["call", server, tool, arguments] => {
            tools::call(
                Some(server),
                tool,
                serde_json::from_str(arguments).context("the arguments are not JSON")?,
            )?;
        }
        _ => bail!(tools::USAGE),
    }
    Ok(ExitCode::SUCCESS)
}
