use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use tokio::sync::Notify;

use super::terminal::{DIM, aside, paint, say, warn};
use super::{GlobalArgs, block_on, progress};
use crate::agents::{self, AgentSpec, LaunchMode, LaunchRequest};
use crate::app::workspace_lease::WorkspaceLease;
use crate::base::problem::refuse;
use crate::broker::{Broker, Grants};
use crate::model::config::{Agent, Auth};
use crate::model::layout::CONFIG;
use crate::model::names::Name;
use crate::model::records::Reach;
use crate::planner::decide::WorkspaceId;
use crate::protocol::login::NO_LANDLOCK;
use crate::protocol::message::Launch;
use crate::protocol::{GUEST, LOGIN_HOME};
use crate::runtime::{Visitor, Workspace};
use crate::store::lease::Purpose;
use crate::store::log::Log;

/// Sign an agent in to your subscription, with the vendor's own sign-in, inside its workspace
///
/// It is kept in that agent's config volume, and serves every project that admits the agent.
#[derive(clap::Args)]
pub struct Args {
    agent: Name,
    /// Remove the login instead
    #[arg(long)]
    forget: bool,
}

/// An agent's login, and the workspace that keeps it.
struct Login<'a> {
    name: &'a Name,
    agent: &'a Agent,
    spec: &'a AgentSpec,
    workspace: Workspace,
}

/// How the vendor's sign-in ended.
struct SignInEnd {
    exit_code: i64,
    reach: Vec<Reach>,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let name = &args.agent;
    let mut control = global.open()?;
    let config = control.trunk()?.approved.config.clone();
    config.require_agent(name)?;
    let agent = &config.agents[name].value;
    let spec = match agents::spec(agent.kind) {
        // A login can be removed after the agent has gone back to a key.
        Some(spec) if agent.auth == Auth::Login || args.forget => spec,
        _ => refuse!(
            "{name} does not use a login",
            "give a claude, codex or gemini agent `auth: login` in {CONFIG}, commit, and approve"
        ),
    };
    let lease = WorkspaceLease::take(&mut control, WorkspaceId::new(name, 0), Purpose::Pipe)?;
    block_on(async {
        let login = Login {
            name,
            agent,
            spec,
            workspace: lease.open(&control, &progress::line).await?,
        };
        if args.forget {
            login.remove().await?;
            say!(
                "{name} is signed out here. To end the session itself, use the vendor's account \
                 page."
            );
        } else {
            login.sign_in().await?;
            control.state_dir.note_new_credentials()?;
            say!("{name} is signed in.");
        }
        Ok(ExitCode::SUCCESS)
    })
}

impl Login<'_> {
    async fn remove(&self) -> Result<()> {
        let command = format!("rm -rf {LOGIN_HOME}");
        let is_removed = self.workspace.passes(&command).await?;
        ensure!(
            is_removed,
            "{} could not be removed",
            self.spec.credential()
        );
        Ok(())
    }

    async fn sign_in(&self) -> Result<()> {
        let has_landlock = self.workspace.passes(&agents::landlock_test()).await?;
        ensure!(has_landlock, NO_LANDLOCK);
        let end = self.run_vendors_sign_in().await?;
        let has_credential = format!("test -s {}", self.spec.credential());
        if end.exit_code == 0 && self.workspace.passes(&has_credential).await? {
            return Ok(());
        }
        for denied in end.reach.iter().filter(|reach| !reach.is_allowed) {
            warn(format!(
                "{} was denied, as it is not one of the vendor's known hosts",
                denied.what
            ));
        }
        let name = self.name;
        refuse!(
            "the sign-in did not finish",
            "run `agentlab login {name}` again, in a terminal"
        )
    }

    /// Runs it on the person's terminal, behind a broker that lets it reach only the vendor.
    async fn run_vendors_sign_in(&self) -> Result<SignInEnd> {
        let (guest, mut connections) = self.workspace.connect(false).await?;
        let grants = Grants {
            login_hosts: agents::login_hosts(self.agent),
            ..Grants::default()
        };
        let no_log = Log::append_to("/dev/null".as_ref(), Default::default())?;
        let broker = Broker::new(grants, no_log)?;
        if let Some(hint) = self.spec.sign_in_hint {
            aside(&paint(DIM, hint));
        }

        // The launched process prints a line once the terminal can join it.
        let is_ready = Notify::new();
        let on_output = |_, _: &[u8]| is_ready.notify_one();
        let mut exit_code = None;
        let on_terminal = async {
            is_ready.notified().await;
            let entering = self.workspace.attach(&[GUEST, "enter"], Visitor::Agent);
            exit_code = Some(entering.await);
        };
        let process = guest.spawn(self.launch(&broker), on_output, on_terminal);
        let (process_end, observed) = broker.during(&mut connections, process).await;
        process_end?;
        Ok(SignInEnd {
            exit_code: exit_code.context("the sign-in did not start")??,
            reach: observed.reach,
        })
    }

    fn launch(&self, broker: &Broker) -> Launch {
        agents::launch(LaunchRequest {
            session: None,
            name: self.name,
            agent: self.agent,
            task: "",
            briefing: String::new(),
            token: &broker.token,
            cli_password: &broker.cli_password,
            api: None,
            has_tools: false,
            skills: &[],
            mode: LaunchMode::SignIn,
        })
    }
}
