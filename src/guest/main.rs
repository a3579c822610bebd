//! `agentlab-guest` acts for the host inside a container: it prepares the clone, starts and reaps
//! processes, relays their connections, and collects their work.
//!
//! It shares a uid with the agent, so the host trusts nothing that it says. Of the rest of the
//! package it knows only `protocol`.

#![expect(
    clippy::disallowed_methods,
    reason = "starting processes is what the guest is for"
)]

mod broker_client;
mod by_hand;
mod cgroup;
mod clone;
mod collect;
mod ctime;
mod disk;
mod files;
mod git;
mod git_dir;
mod guard;
mod home;
mod install;
mod job;
mod kits;
mod lfs;
mod lifecycle;
mod login;
mod notes;
mod npm;
mod paths;
mod pod;
mod ports;
mod probe;
mod process;
mod procfs;
#[path = "../protocol/mod.rs"]
mod protocol;
mod relay;
mod serve;
mod session;
mod so_far;
mod spawn;
mod tools;
mod tunnel;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

/// `docker run` exits with this too, when the failure is its own and not the command's.
const EXIT_GUEST_FAILED: u8 = 125;

#[tokio::main(flavor = "current_thread")]
#[expect(clippy::print_stderr, reason = "the host reads the guest's stderr")]
async fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match run(&arguments).await {
        Ok(exit_code) => ExitCode::from(exit_code),
        Err(error) => {
            eprintln!("agentlab-guest: {error:#}");
            ExitCode::from(EXIT_GUEST_FAILED)
        }
    }
}

/// Returns the exit code.
async fn run(arguments: &[&str]) -> Result<u8> {
    match arguments {
        #[expect(clippy::print_stdout, reason = "a person asks")]
        ["--version"] => println!("agentlab-guest {}", env!("CARGO_PKG_VERSION")),
        ["install", uid, gid, lacks, image_user] => {
            // This comes first, since the installation may replace that user's account.
            home::open_home(image_user)?;
            install::run(uid.parse()?, gid.parse()?, serde_json::from_str(lacks)?)?;
        }
        ["link-kits", clis @ ..] => kits::link(clis)?,
        ["save-variables"] => home::shell::save_variables()?,
        ["npm", _stand_in, rest @ ..] => return npm::run(rest),
        ["await-port", ports @ ..] => return ports::wait_for_any(ports).await,
        ["report-growth"] => disk::services::report_growth().await?,
        ["size-of-volumes"] => disk::services::print_size_of_volumes()?,
        ["idle", ..] => std::future::pending().await,
        ["serve"] => serve::run().await?,
        ["job"] => return job::run_from_stdin().await,
        ["pod", rest @ ..] => return pod::run(rest).await,
        ["lifecycle"] => return lifecycle::run(),
        ["hold", argv @ ..] => return by_hand::hold(argv).await,
        ["enter"] => return by_hand::enter().await,
        ["with-login", credential, program, rest @ ..] => {
            return login::cli::run(Path::new(credential), program, rest).await;
        }
        ["lend-login", credential, borrower] => {
            login::loan::lend(Path::new(credential), borrower)?;
        }
        ["take-back-login", credential, borrower] => {
            login::loan::take_back(Path::new(credential), borrower)?;
        }
        ["shim", shim, rest @ ..] => login::shims::exec(Path::new(shim), rest)?,
        ["confine", program, rest @ ..] => login::exec_confined(program, rest)?,
        ["lfs-filter"] => lfs::filter::run()?,
        ["guard"] => return Ok(guard::run()),
        ["notes"] => notes::print()?,
        ["notes-hook"] => notes::hook()?,
        ["diff-so-far", start, branch] => so_far::print(start, branch).await?,
        ["tunnel", port] => tunnel::run(port.parse()?).await?,
        ["probe", "trespass", listener, git_dir, marker] => {
            probe::trespass(listener.parse()?, git_dir, marker)?;
        }
        ["probe", "inherit", token, marker] => probe::inherit(token, marker)?,
        ["probe", "dump", skipped_names @ ..] => probe::dump(skipped_names)?,
        _ => tools::run(arguments)?,
    }
    Ok(0)
}
