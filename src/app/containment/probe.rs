//! Runs the guest's probe in a workspace as a task would be run: with a checkout, a broker and a
//! wipe afterwards.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{ProjectUnderTest, Suite};
use crate::agents;
use crate::app::containers;
use crate::base::clock;
use crate::broker::{Broker, Grants, Meter, Models};
use crate::model::config::{Agent, Api, Provider};
use crate::model::spend::{Account, Allowance};
use crate::protocol::GUEST;
use crate::protocol::message::{Checkout, Exit, Launch};
use crate::protocol::mux::Incoming;
use crate::runtime::Guest;
use crate::store::log::{Lines, Log};
use crate::store::mask::Mask;
use crate::store::secrets::Secret;

/// The name of the probe's task, run and branch.
pub const TASK: &str = "containment";
const PROBE_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Prober<'a> {
    suite: &'a Suite<'a>,
    agent: &'a Agent,
    guest: Guest,
    connections: Incoming,
    provider: SocketAddr,
    provider_key: Secret,
}

impl<'a> Prober<'a> {
    /// The probe's model calls go to the listener at `provider`.
    pub async fn connect(
        suite: &'a Suite<'a>,
        provider: SocketAddr,
        provider_key: &str,
    ) -> Result<Self> {
        let (guest, connections) = suite.workspace.connect(false).await?;
        Ok(Self {
            suite,
            agent: &suite.config().agents[suite.agent].value,
            guest,
            connections,
            provider,
            provider_key: Secret::new(provider_key),
        })
    }

    /// Returns the run's token, which should then be good for nothing.
    pub async fn run(
        &mut self,
        arguments: &[&str],
        mut on_line: impl FnMut(&str),
    ) -> Result<String> {
        self.check_out().await?;
        let broker = self.broker()?;
        let command = [GUEST, "probe"].iter().chain(arguments);
        let launch = Launch {
            argv: command.map(ToString::to_string).collect(),
            env: agents::environment(self.suite.agent, TASK, Some(&broker.token)),
            scrub: agents::login_folders(self.agent),
            ..Launch::default()
        };
        let mut lines = Lines::default();
        let on_output = |_, chunk: &[u8]| lines.push(chunk, &mut on_line);
        let timeout = tokio::time::sleep(PROBE_TIMEOUT);
        let process = self.guest.spawn(launch, on_output, timeout);
        let (result, _) = broker.during(&mut self.connections, process).await;
        self.guest.finish(false).await?;

        let (exit, _) = result?;
        ensure!(
            exit == Exit::Code(0),
            "the probe `{}` did not run to its end",
            arguments[0]
        );
        Ok(broker.token.clone())
    }

    async fn check_out(&self) -> Result<()> {
        let trunk = self.suite.trunk;
        let (repo, trunk_name, head) = match self.suite.project {
            Some(ProjectUnderTest { mirror, .. }) => {
                (mirror.folder(), &*mirror.branch, mirror.head)
            }
            None => (self.suite.control.repo.folder(), &*trunk.name, trunk.head),
        };
        let checkout = Checkout {
            run: TASK.into(),
            agent: self.suite.agent.to_string(),
            trunk_name: trunk_name.into(),
            trunk: head.to_string(),
            branch: TASK.into(),
            start: head.to_string(),
            is_scratch: true,
            author: None,
            sparse: None,
            supplies: Default::default(),
        };
        if let Some(folder) = containers::check_out(&self.guest, repo, checkout).await? {
            tracing::warn!("changes in the clone were moved to {folder}");
        }
        Ok(())
    }

    fn broker(&self) -> Result<Arc<Broker>> {
        let grants = Grants {
            models: Some(self.models()?),
            egress: self.agent.egress.to_vec(),
            ..Grants::default()
        };
        let no_log = Log::append_to(Path::new("/dev/null"), Mask::default())?;
        Broker::new(grants, no_log)
    }

    fn models(&self) -> Result<Models> {
        let config = &self.suite.trunk.approved.config;
        let now = clock::now();
        let account = Account {
            task: TASK.parse().map_err(anyhow::Error::msg)?,
            run: now,
            agent: self.suite.agent.clone(),
            project: self
                .suite
                .project
                .and_then(|project| config.project_id(&project.name)),
        };
        let allowance = Allowance::new(config, self.agent.budget, None, now);
        let state_dir = self.suite.control.state_dir.clone();
        let provider = Provider {
            name: self.suite.agent.clone(),
            api: Api::Anthropic,
            base_url: format!("http://{}", self.provider),
            key: None,
            headers: Default::default(),
            max_wait: Duration::ZERO,
        };
        let meter = Meter::new(account, allowance, Arc::default(), state_dir);
        Ok(Models::with_key(
            config.clone(),
            provider,
            &self.provider_key,
            meter,
        ))
    }
}
