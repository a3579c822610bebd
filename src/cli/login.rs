use std::process::ExitCode;

use anyhow::{Result, anyhow};

use super::terminal::{DIM, YELLOW, aside, paint, say};
use super::visit::WorkspaceLease;
use super::{GlobalArgs, block_on};
use crate::agents::{self, LaunchMode, LaunchRequest};
use crate::base::problem::refuse;
use crate::broker::{Broker, Grants};
use crate::model::config::Auth;
use crate::model::layout::CONFIG;
use crate::model::names::Name;
use crate::protocol::login::NO_LANDLOCK;
use crate::protocol::{GUEST, LOGIN_HOME};
use crate::runtime::Visitor;
use crate::store::lease::Purpose;
use crate::store::log::Log;

/// Sign an agent in to your subscription, with the vendor's own sign-in, inside its workspace
///
/// The login stays in that agent's config volume. agentlab never reads it.
#[derive(clap::Args)]
pub struct Args {
    agent: Name,
    /// Remove the login instead
    #[arg(long)]
    forget: bool,
}

pub fn run(
    place: &GlobalArgs,
    Args {
        agent: name,
        forget,
    }: Args,
) -> Result<ExitCode> {
    let mut control = place.open()?;
    let config = control.trunk()?.approved.config.clone();
    config.require_agent(&name)?;
    let agent = &config.agents[&name].value;
    let Some(vendor) = agents::spec(agent.kind).filter(|_| agent.auth == Auth::Login || forget)
    else {
        refuse!(
            "{name} does not use a login",
            "give a claude, codex or gemini agent `auth: login` in {CONFIG}, commit, and approve"
        );
    };
    let visit = WorkspaceLease::begin(&mut control, &name, 0, Purpose::Pipe)?;
    block_on(async {
        let (workspace, credential) = (visit.workspace(&control).await?, vendor.credential());
        if forget {
            anyhow::ensure!(
                workspace.passes(&format!("rm -rf {LOGIN_HOME}")).await?,
                "{credential} could not be removed"
            );
            say!(
                "{name} is signed out here. To end the session itself, use the vendor's account page."
            );
            return Ok(ExitCode::SUCCESS);
        }
        anyhow::ensure!(
            workspace.passes(&agents::landlock_test()).await?,
            NO_LANDLOCK
        );
        let (guest, mut connections) = workspace.connect(false).await?;
        let log = Log::append_to("/dev/null".as_ref(), Default::default())?;
        let broker = Broker::new(
            Grants {
                login_hosts: agents::login_hosts(agent),
                ..Grants::default()
            },
            log,
        )?;
        let (token, briefing, mode) = (&broker.token, String::new(), LaunchMode::SignIn);
        let launch = agents::launch(LaunchRequest {
            name: &name,
            agent,
            task: "",
            briefing,
            token,
            cli_password: &broker.cli_password,
            api: None,
            has_tools: false,
            skills: &[],
            mode,
        });
        if let Some(hint) = vendor.sign_in_hint {
            aside(&paint(DIM, hint));
        }

        let (is_ready, mut code) = (tokio::sync::Notify::new(), None);
        let sign_in = async {
            is_ready.notified().await;
            code = Some(workspace.attach(&[GUEST, "enter"], Visitor::Agent).await);
        };
        let (held, taken) = broker
            .during(
                &mut connections,
                guest.spawn(launch, |_, _| is_ready.notify_one(), sign_in),
            )
            .await;
        let code = held.and(code.ok_or_else(|| anyhow!("the sign-in did not start")))??;
        if code != 0 || !workspace.passes(&format!("test -s {credential}")).await? {
            let denied = taken.reach.iter().filter(|reach| !reach.is_allowed);
            denied.for_each(|reach| {
                aside(&paint(
                    YELLOW,
                    format!(
                        "{} was denied, as it is not one of the vendor's known hosts",
                        reach.what
                    ),
                ))
            });
            refuse!(
                "the sign-in did not finish",
                "run `agentlab login {name}` again, in a terminal"
            );
        }
        control.home.note_new_credentials()?;
        say!("{name} is signed in.");
        Ok(ExitCode::SUCCESS)
    })
}
