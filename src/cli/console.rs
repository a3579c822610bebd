use std::process::ExitCode;

use anyhow::Result;

use super::GlobalArgs;
use super::terminal::{aside, say};
use super::viewer_limit::LimitArgs;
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
    #[command(flatten)]
    limit: LimitArgs,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    if args.limit.client.is_some() && args.user.is_none() {
        refuse!(
            "that would limit your own sign-in",
            "name whom the link is for with --user"
        );
    }
    let mut control = global.open_offline()?;
    let trunk = control.trunk()?;
    let database = control.state_dir.create_database()?;
    let address = match database.address()? {
        Some(address) if control.state_dir.daemon_is_running() => address,
        _ => refuse!(
            "no daemon serves the console on this machine",
            "start `agentlab up`, or run this where it runs"
        ),
    };
    let is_local = address.ip().is_loopback() || address.ip().is_unspecified();
    let base = match &trunk.approved.config.console.url {
        Some(url) => url.to_string(),
        None if is_local => format!("http://localhost:{}", address.port()),
        None => refuse!(
            "the daemon listens on {address}, which the config does not name",
            "set `console.url`, and approve that"
        ),
    };
    let name = args.user.unwrap_or_else(own_name);
    let limit = args.limit.resolve(&trunk.approved.config)?;
    let member = database.save_member(&name, args.role, limit, false)?;
    let role = member.describe_role();
    aside(&format!(
        "This link signs {name} in as {role}. It works once, within 15 minutes."
    ));
    let link = database.issue_credential(CredentialKind::Link, &name, clock::now())?;
    say!("{base}/sign-in?link={link}");
    Ok(ExitCode::SUCCESS)
}

/// The person's login name, made into a member's name.
pub fn own_name() -> Name {
    let login = slug(&std::env::var("USER").unwrap_or_default()).replace('.', "-");
    login
        .parse()
        .or_else(|_| "operator".parse())
        .expect("that is a name")
}
