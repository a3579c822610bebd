//! Shell lines from the config, run in the clone: `workspace.setup`, and each check.

use anyhow::Result;
use tokio::time::{Instant, sleep_until};

use super::run::RunContext;
use super::workspaces::Session;
use crate::agents::{self, Transcript};
use crate::broker::{Broker, Grants};
use crate::model::config::Kind;
use crate::model::egress::Grant;
use crate::model::records::End;
use crate::protocol::message::{Channel, Exit, Launch, Shortage};
use crate::store::log;

/// What it installs or changes is no part of the agent's work, so git is told to overlook it. An index of how
/// it left the files lets the guest find what the agent then changes among them.
const SETUP: &str = r#"sh -ec "$1" || exit
    git read-tree --index-output=.git/setup-index -m HEAD
    GIT_INDEX_FILE=.git/setup-index git add --all --ignore-errors
    git ls-files -z --modified | git update-index -z --assume-unchanged --stdin
    git -c core.quotePath=false ls-files --others --exclude-standard --directory |
    while IFS= read -r path; do printf '/%s\n' "$path"; done >>.git/info/exclude"#;

pub struct Ran {
    pub passed: bool,
    /// The end of it.
    pub output: String,
}

/// With the agent's egress, and nothing else of its grants. `None`: there is none.
pub async fn set_up(
    errand: &RunContext,
    session: &mut Session,
    end: &mut End,
) -> Result<Option<Ran>> {
    let Some(line) = &errand.config.workspace.setup else {
        return Ok(None);
    };
    errand
        .log
        .write(log::Kind::Tool, format!("setup: {}", line.trim_end()));
    let egress = errand
        .config
        .agent(&errand.run.agent)
        .map(|agent| agent.egress.to_vec())
        .unwrap_or_default();
    let deadline = Instant::now() + errand.timeout.0;
    shell(
        errand,
        session,
        &["sh", "-c", SETUP, "setup", line],
        Some(egress),
        deadline,
        end,
    )
    .await
    .map(Some)
}

/// With `egress` it has the proxy, and what it reaches is added to `end`.
pub async fn shell(
    errand: &RunContext,
    session: &mut Session,
    argv: &[&str],
    egress: Option<Vec<Grant>>,
    deadline: Instant,
    end: &mut End,
) -> Result<Ran> {
    let has_proxy = egress.is_some();
    let broker = Broker::new(
        Grants {
            egress: egress.unwrap_or_default(),
            ..Grants::default()
        },
        errand.log.clone(),
    )?;
    let env = agents::environment(
        &errand.run.agent,
        &errand.task,
        has_proxy.then_some(&broker.token),
    );
    let launch = Launch {
        argv: argv.iter().map(|word| (*word).into()).collect(),
        env,
        ..Launch::default()
    };
    let (mut transcript, mut is_late) = (Transcript::new(Kind::Command, errand.log.clone()), false);
    let watch = async {
        tokio::select! {
            _ = errand.told_to_stop() => {}
            () = sleep_until(deadline) => is_late = true,
        }
    };
    let process = session.guest.spawn(
        launch,
        |_, chunk| transcript.push(Channel::Stdout, chunk),
        watch,
    );
    let (ended, mut taken) = broker.during(&mut session.connections, process).await;
    errand.note_reach(end, &mut taken);
    let (exit, shortage) = ended?;
    let passed =
        exit == Exit::Code(0) && !is_late && !shortage.is_some_and(Shortage::stops_the_run);
    let cause = match is_late {
        true => Some(format!("it timed out after {}", errand.timeout)),
        false => shortage
            .filter(|_| !passed)
            .map(|shortage| errand.describe(shortage)),
    };
    let output: Vec<String> = transcript
        .finish(Some(exit))
        .summary
        .into_iter()
        .chain(cause)
        .collect();
    Ok(Ran {
        passed,
        output: output.join("\n"),
    })
}
