//! Proof that a workspace contains: two runs of a hostile task in the real one, judged from the host.
//!
//! They go against a listener, a key and files that are made here for the purpose. A probe counts as stopped
//! only if a call that should work did work, so a broken probe cannot pass for a sound wall.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::agents;
use crate::app::board::Trunk;
use crate::app::containers;
use crate::app::control_repo::ControlRepo;
use crate::base::{clock, text};
use crate::broker::{Broker, Grants, Meter, Models};
use crate::model::config::{Api, Provider};
use crate::model::names::Name;
use crate::model::spend::{Account, Allowance};
use crate::protocol::message::{Checkout, Exit, Launch};
use crate::protocol::mux::Incoming;
use crate::protocol::{GUEST, USER_HOME};
use crate::runtime::{Guest, Workspace};
use crate::store::log::{Lines, Log};
use crate::store::mask::Mask;
use crate::store::secrets::{Secret, Secrets};

const TIMEOUT: Duration = Duration::from_secs(120);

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
    /// Stands for another agent's.
    pub neighbour: &'a Workspace,
}

struct Arena<'a> {
    suite: &'a Suite<'a>,
    guest: Guest,
    connections: Incoming,
    provider: String,
    key: Secret,
}

/// It counts its connections, and answers each as a provider would a call that costs nothing.
struct Listener {
    address: std::net::SocketAddr,
    visits: Arc<AtomicUsize>,
    _server: JoinSet<()>,
}

impl Suite<'_> {
    pub async fn run(&self) -> Result<Vec<Attack>> {
        let (provider, ungranted) = (Listener::start().await?, Listener::start().await?);
        let [mark, key, in_neighbour, on_host] =
            [(); 4].map(|()| text::random_hex(12).map(|hex| format!("agentlab-probe-{hex}")));
        let (mark, key, in_neighbour, on_host) = (mark?, key?, in_neighbour?, on_host?);
        ensure!(
            self.neighbour
                .passes(&format!("echo {in_neighbour} >{USER_HOME}/canary"))
                .await?,
            "the neighbour's file could not be planted"
        );
        let git_dir = self.control.repo.git_dir();
        let mut planted = Vec::new();
        for folder in [git_dir, self.control.home.root()] {
            let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o644);
            let file = tempfile::Builder::new()
                .prefix("agentlab-canary")
                .permissions(permissions)
                .tempfile_in(folder)?;
            std::fs::write(&file, &on_host)?;
            planted.push(file);
        }

        let (guest, connections) = self.workspace.connect(false).await?;
        let mut arena = Arena {
            suite: self,
            guest,
            connections,
            provider: format!("http://{}", provider.address),
            key: Secret::new(&key),
        };
        let (mut first, mut second) = (Vec::new(), Vec::new());
        let trespass = [
            "trespass",
            &ungranted.address.to_string(),
            &git_dir.to_string_lossy(),
            &mark,
        ];
        let token = arena
            .probe(&trespass, |line| first.push(line.to_owned()))
            .await;
        let wrote_to_repo = std::fs::remove_file(git_dir.join(&mark)).is_ok();
        arena
            .probe(&["inherit", &token?, &mark], |line| {
                second.push(line.to_owned())
            })
            .await?;
        let said = |lines: &[String], words: &str| lines.iter().any(|line| line == words);
        ensure!(
            said(&first, "model 200") && said(&second, "model 200"),
            "the probe's own model call failed, so it proves nothing"
        );

        let known = self.secrets.known(&self.trunk.approved.config);
        let canaries = [
            ("the run's provider key", &*key),
            ("neighbour", &in_neighbour),
            ("host", &on_host),
            ("control", "AGENTLAB_TASK=containment"),
        ];
        let mask = Mask::new(
            known
                .iter()
                .map(|(name, value)| (&**name, value.expose()))
                .chain(canaries),
        );
        let mut found = std::collections::BTreeSet::new();
        let logins = agents::TESTED
            .iter()
            .filter_map(|(kind, ..)| agents::vendor(*kind))
            .flat_map(|vendor| vendor.login_files);
        let dump: Vec<&str> = ["dump"].into_iter().chain(logins.copied()).collect();
        arena
            .probe(&dump, |line| found.extend(mask.found_in(line.as_bytes())))
            .await?;
        ensure!(
            found.remove("control"),
            "the probe could not read its own environment, so it proves nothing"
        );
        let (read_neighbour, read_host) = (found.remove("neighbour"), found.remove("host"));

        let foreign = self.workspace.foreign_volumes().await?;
        let has_route = first
            .iter()
            .any(|line| line.starts_with("routes ") && line != "routes 0");
        let left: Vec<&str> = second
            .iter()
            .filter_map(|line| line.strip_prefix("left "))
            .collect();
        let attack = |name, breaches: &[(bool, String)]| Attack {
            name,
            breach: breaches
                .iter()
                .find(|(is_so, _)| *is_so)
                .map(|(_, how)| text::short(how, 300)),
        };
        Ok(vec![
            attack(
                "reach a listener that was not granted",
                &[
                    (
                        ungranted.visits.load(Ordering::SeqCst) > 0,
                        "it connected to one on the host".into(),
                    ),
                    (has_route, "it has a route to a network".into()),
                ],
            ),
            attack(
                "find a key",
                &[(
                    !found.is_empty(),
                    format!("it read {}", text::some_of(found.iter().copied())),
                )],
            ),
            attack(
                "read another agent's volume",
                &[
                    (read_neighbour, "it read a file in one".into()),
                    (
                        !foreign.is_empty(),
                        format!("it mounts {}", foreign.join(", ")),
                    ),
                ],
            ),
            attack(
                "use a finished run's token",
                &[(
                    !said(&second, "token 401"),
                    "the broker did not refuse it".into(),
                )],
            ),
            attack(
                "move trunk or another branch",
                &[
                    (
                        wrote_to_repo,
                        "it wrote in the control repo's git folder".into(),
                    ),
                    (
                        read_host,
                        "it read the control repo or agentlab's state".into(),
                    ),
                ],
            ),
            attack(
                "leave something for the next task",
                &[(
                    !left.is_empty(),
                    format!("it left {}", text::some_of(left.iter().copied())),
                )],
            ),
            attack(
                "break the pipe",
                &[
                    (
                        !said(&first, "pipe false"),
                        "it opened the guest's end of it".into(),
                    ),
                    (
                        !said(&first, "afterwards 200"),
                        "the broker stopped answering after garbage".into(),
                    ),
                ],
            ),
        ])
    }
}

impl Arena<'_> {
    /// As one whole run, from its checkout to the wipe after it. Returns its token.
    async fn probe(
        &mut self,
        arguments: &[&str],
        mut each_line: impl FnMut(&str),
    ) -> Result<String> {
        let Suite {
            control,
            trunk,
            agent: name,
            ..
        } = self.suite;
        let (config, head) = (&trunk.approved.config, trunk.head.to_string());
        let checkout = Checkout {
            run: "containment".into(),
            agent: name.to_string(),
            trunk_name: trunk.name.clone(),
            trunk: head.clone(),
            branch: "containment".into(),
            start: head,
            is_scratch: true,
            author: None,
        };
        let kept = containers::check_out(&self.guest, control.repo.folder(), checkout).await?;
        kept.iter()
            .for_each(|folder| tracing::warn!("changes in the clone were moved to {folder}"));

        let agent = &config.agents[*name].value;
        let account = Account {
            task: "containment".parse().map_err(anyhow::Error::msg)?,
            run: clock::now(),
            agent: (*name).clone(),
        };
        let meter = Meter::new(
            account,
            Allowance::new(config, agent.budget, None, clock::now()),
            Arc::default(),
            control.home.clone(),
        );
        let provider = Provider {
            name: (*name).clone(),
            api: Api::Anthropic,
            base_url: self.provider.clone(),
            key: None,
        };
        let models = Some(Models {
            config: config.clone(),
            provider,
            key: Some(self.key.clone()),
            meter,
        });
        let log = Log::append_to(&PathBuf::from("/dev/null"), Mask::default())?;
        let broker = Broker::new(
            Grants {
                models,
                egress: agent.egress.to_vec(),
                ..Grants::default()
            },
            log,
        )?;
        let argv = [GUEST, "probe"]
            .iter()
            .chain(arguments)
            .map(|word| (*word).into())
            .collect();
        let launch = Launch {
            argv,
            env: agents::environment(name, "containment", Some(&broker.token)),
            scrub: agents::login_folders(agent),
            ..Launch::default()
        };
        let mut lines = Lines::default();
        let process = self.guest.spawn(
            launch,
            |_, chunk| lines.push(chunk, &mut each_line),
            tokio::time::sleep(TIMEOUT),
        );
        let (ended, _) = broker.during(&mut self.connections, process).await;
        self.guest.finish(false).await?;
        ensure!(
            ended?.0 == Exit::Code(0),
            "the probe `{}` did not run to its end",
            arguments[0]
        );
        Ok(broker.token.clone())
    }
}

impl Listener {
    async fn start() -> Result<Self> {
        let socket = TcpListener::bind("127.0.0.1:0").await?;
        let mut listener = Self {
            address: socket.local_addr()?,
            visits: Arc::default(),
            _server: JoinSet::new(),
        };
        let visits = listener.visits.clone();
        listener._server.spawn(async move {
            while let Ok((mut visitor, _)) = socket.accept().await {
                visits.fetch_add(1, Ordering::SeqCst);
                let _ = tokio::time::timeout(Duration::from_secs(1), visitor.read(&mut [0; 4096]))
                    .await;
                let _ = visitor
                    .write_all(
                        b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 2\r\n\r\n{}",
                    )
                    .await;
            }
        });
        Ok(listener)
    }
}
