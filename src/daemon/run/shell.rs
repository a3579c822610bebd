//! Shell lines from the config, run in the clone: `workspace.setup`, and each check.

use anyhow::Result;
use tokio::time::{Instant, sleep_until};

use super::{RunContext, services};
use crate::agents::{self, Transcript};
use crate::broker::{Broker, Grants};
use crate::daemon::workspaces::Session;
use crate::model::config::Kind;
use crate::model::records::End;
use crate::protocol::GUEST;
use crate::protocol::message::{Channel, Exit, Launch, Shortage, Step};
use crate::store::log;

/// What the setup installs or changes is no part of the agent's work, so git is told to overlook
/// it. An index of how it left the files lets the guest find what the agent changes among them.
/// That index must not have the flags with which the setup itself told git to overlook files.
const SETUP_SCRIPT: &str = r#"sh -ec "$1" || exit
    git read-tree --index-output=.git/setup-index -m HEAD
    (
        export GIT_INDEX_FILE=.git/setup-index
        git ls-files -z | git update-index -z --no-assume-unchanged --stdin
        git ls-files -z | git update-index -z --no-skip-worktree --stdin
        git add --all --ignore-errors
    )
    git ls-files -z --modified | git update-index -z --assume-unchanged --stdin
    git -c core.quotePath=false ls-files --others --exclude-standard --directory |
    while IFS= read -r path; do printf '/%s\n' "$path"; done >>.git/info/exclude"#;

pub struct ShellCommand<'a> {
    pub argv: &'a [&'a str],
    /// The setup may reach the agent's `egress`. Neither it nor a check has any other grant.
    pub step: Step,
    pub deadline: Instant,
}

pub struct ShellResult {
    pub passed: bool,
    pub exit: Exit,
    /// The last of what it printed, and then the limit that stopped it, if one did.
    pub output: String,
}

/// Starts the services, and then runs the dev container's lifecycle commands and `workspace.setup`,
/// if there are any. Returns their result if they failed.
pub async fn set_up(
    context: &RunContext,
    session: &mut Session,
    end: &mut End,
) -> Result<Option<ShellResult>> {
    services::start(context, session).await?;
    let mut script = String::new();
    if session.has_lifecycle_commands {
        script += &format!("{GUEST} lifecycle\n");
    }
    if let Some(line) = &context.config.workspace.setup {
        let announcement = format!("setup: {}", line.trim_end());
        context.log.write(log::Kind::Tool, announcement);
        script += line;
    } else if script.is_empty() {
        return Ok(None);
    }
    let mut argv = vec!["sh", "-c", SETUP_SCRIPT, "setup", &script];
    // The guest would confine it only if a login existed now. A person may sign in later in the run.
    let agent = context.config.agent(&context.run.agent);
    if agent.and_then(agents::login_spec).is_some() {
        argv = [vec![GUEST, "confine"], argv].concat();
    }
    let command = ShellCommand {
        argv: &argv,
        step: Step::Setup,
        deadline: Instant::now() + context.timeout.0,
    };
    let result = run(context, session, command, end).await?;
    if result.passed {
        return Ok(None);
    }
    Ok(Some(result))
}

/// What the command reaches for is added to `end`.
pub async fn run(
    context: &RunContext,
    session: &mut Session,
    command: ShellCommand<'_>,
    end: &mut End,
) -> Result<ShellResult> {
    let has_egress = command.step == Step::Setup;
    let mut grants = Grants::default();
    if has_egress {
        grants.egress = context.granted_egress();
    }
    let broker = Broker::new(grants, context.log.clone())?;
    let token = has_egress.then_some(broker.token.as_str());
    let launch = Launch {
        argv: command.argv.iter().map(ToString::to_string).collect(),
        env: agents::environment(&context.run.agent, &context.task, token),
        step: command.step,
        ..Launch::default()
    };

    let mut transcript = Transcript::new(Kind::Command, context.log.clone());
    let on_output = |_, chunk: &[u8]| transcript.push(Channel::Stdout, chunk);
    let mut has_timed_out = false;
    let mut services_over_disk = None;
    let stop = async {
        tokio::select! {
            _ = context.stop_requested() => {}
            () = sleep_until(command.deadline) => has_timed_out = true,
            cause = services::until_over_disk(context) => services_over_disk = Some(cause),
        }
    };
    let process = session.guest.spawn(launch, on_output, stop);
    let (result, mut observations) = broker.during(&mut session.connections, process).await;
    context.record_reach(end, &mut observations);
    let (exit, shortage) = result?;

    let is_over_disk =
        shortage.is_some_and(Shortage::stops_the_run) || services_over_disk.is_some();
    let passed = exit == Exit::Code(0) && !has_timed_out && !is_over_disk;
    let mut output = Vec::from_iter(transcript.finish(Some(exit)).summary);
    if has_timed_out {
        output.push(format!("it timed out after {}", context.timeout));
    } else if let Some(cause) = services_over_disk {
        output.push(cause);
    } else if !passed && let Some(shortage) = shortage {
        output.push(context.describe_shortage(shortage));
    }
    Ok(ShellResult {
        passed,
        exit,
        output: output.join("\n"),
    })
}
