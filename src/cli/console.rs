use std::process::ExitCode;

use anyhow::Result;

use super::GlobalArgs;
use super::terminal::{aside, say};
use crate::base::clock;
use crate::base::problem::refuse;
use crate::model::names::{Name, slug};
use crate::store::access::{CredentialKind, Role};

/// Print a link that signs one browser in to the console, once, within 15 minutes
///
/// Run it on the daemon's machine. Being signed in approves nothing.
#[derive(clap::Args)]
pub struct Args {
    /// Whom it signs in [default: your login name]
    #[arg(long, value_name = "NAME")]
    user: Option<Name>,
    /// viewer or operator [default: as it was, or operator for somebody new]
    #[arg(long)]
    role: Option<Role>,
}

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let mut control = place.open_offline()?;
    let (config, database) = (
        control.trunk()?.approved.config.clone(),
        control.home.create_database()?,
    );
    let Some(address) = database
        .address()?
        .filter(|_| control.home.daemon_is_running())
    else {
        refuse!(
            "no daemon serves the console on this machine",
            "start `agentlab up`, or run this where it runs"
        );
    };
    let base = match (&config.console.url, address.ip()) {
        (Some(url), _) => url.to_string(),
        (None, ip) if ip.is_loopback() || ip.is_unspecified() => {
            format!("http://localhost:{}", address.port())
        }
        _ => refuse!(
            "the daemon listens on {address}, which the config does not name",
            "set `console.url`, and approve that"
        ),
    };
    let name = args.user.unwrap_or_else(own_name);
    let role = database.save_member(&name, args.role, false)?;
    aside(&format!(
        "This link signs {name} in as {role}. It works once, within 15 minutes."
    ));
    say!(
        "{base}/sign-in?link={}",
        database.issue_credential(CredentialKind::Link, &name, clock::now())?
    );
    Ok(ExitCode::SUCCESS)
}

pub fn own_name() -> Name {
    let login = slug(&std::env::var("USER").unwrap_or_default()).replace('.', "-");
    login
        .parse()
        .or_else(|_| "operator".parse())
        .expect("that is a name")
}
