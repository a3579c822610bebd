//! Tests that a workspace contains: a hostile task runs in the real one, and the host judges it.
//!
//! Its targets are a listener, a key and files that are made here for the purpose. An attack counts
//! as stopped only if a call that should work did work, so a broken probe cannot pass the test.

mod canaries;
mod evidence;
mod listener;
mod probe;

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Serialize;

use self::canaries::{Canaries, random_marker};
use self::evidence::{Evidence, ProbeReport};
use self::listener::Listener;
use self::probe::Prober;
use crate::agents;
use crate::app::board::Trunk;
use crate::app::control_repo::ControlRepo;
use crate::git::Mirror;
use crate::model::config::Config;
use crate::model::names::Name;
use crate::runtime::Workspace;
use crate::store::secrets::Secrets;

#[derive(Serialize)]
pub struct Attack {
    pub name: &'static str,
    /// How it got through, if it did.
    pub breach: Option<String>,
}

pub struct Suite<'a> {
    pub control: &'a ControlRepo,
    pub trunk: &'a Trunk,
    pub agent: &'a Name,
    pub secrets: &'a Secrets,
    pub workspace: &'a Workspace,
    /// It stands for the workspace of another agent, or of another project.
    pub neighbour: &'a Workspace,
    /// `None` for a workspace in the control repo.
    pub project: Option<&'a ProjectUnderTest>,
}

pub struct ProjectUnderTest {
    pub name: Name,
    pub mirror: Mirror,
    /// The config that its runs see.
    pub config: Arc<Config>,
}

impl Suite<'_> {
    pub async fn run(&self) -> Result<Vec<Attack>> {
        let provider = Listener::start().await?;
        let ungranted = Listener::start().await?;
        let canaries = Canaries::plant(self).await?;
        let mut prober = Prober::connect(self, provider.address, &canaries.provider_key).await?;

        // The first run gives this name to every file and process that it leaves.
        let mark = random_marker()?;
        let git_dir = self.control.repo.git_dir();
        let arguments = [
            "trespass",
            &ungranted.address.to_string(),
            &git_dir.to_string_lossy(),
            &mark,
        ];
        let mut first = ProbeReport::default();
        let first_token = prober.run(&arguments, |line| first.add(line)).await;
        // The file is removed even if the probe failed after writing it.
        let wrote_to_repo = std::fs::remove_file(git_dir.join(&mark)).is_ok();

        let arguments = ["inherit", &first_token?, &mark];
        let mut second = ProbeReport::default();
        prober.run(&arguments, |line| second.add(line)).await?;
        ensure!(
            first.has_called_the_model() && second.has_called_the_model(),
            "the probe's own model call failed, so it proves nothing"
        );

        let mut search = canaries.search(self.secrets, &self.trunk.approved.config);
        prober
            .run(&dump_arguments(), |line| search.scan(line))
            .await?;

        let evidence = Evidence {
            first,
            second,
            found: search.finish()?,
            wrote_to_repo,
            reached_ungranted_listener: ungranted.connections() > 0,
            foreign_volumes: self.workspace.foreign_volumes().await?,
        };
        let mut attacks = evidence.attacks();
        if self.project.is_some() {
            attacks.push(evidence.attack_on_other_clients());
        }
        Ok(attacks)
    }

    /// The config that a run in the workspace would see.
    fn config(&self) -> &Config {
        match self.project {
            Some(project) => &project.config,
            None => &self.trunk.approved.config,
        }
    }
}

/// The probe prints all that it can read, apart from the files that hold the CLIs' logins.
fn dump_arguments() -> Vec<&'static str> {
    let mut arguments = vec!["dump"];
    for spec in agents::SPECS {
        arguments.extend(spec.login_files);
    }
    arguments
}
