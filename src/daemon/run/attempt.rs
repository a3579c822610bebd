//! The agent's own process: started with its briefing, watched, and stopped if it must be.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::process_end::{ProcessEnd, StopCause};
use super::{RunContext, login, rebuild, services};
use crate::agents::acp::{AcpRun, SessionRequest};
use crate::agents::{self, AgentSpec, LaunchMode, LaunchRequest, Report, Transcript};
use crate::base::problem::one_line;
use crate::base::text;
use crate::broker::{
    Broker, Cutoff, Grants, Meter, Models, RunMonitor, RunObservations, Subscription, Worker,
};
use crate::daemon::workspaces::Session;
use crate::gate::linked::Linked;
use crate::model::config::{Agent, CliVersion, Kind};
use crate::model::records::{Cause, End, Outcome};
use crate::model::skill::SkillFile;
use crate::protocol::message::{Exit, File, Launch, Shortage};
use crate::runtime::{Lost, Workspace};
use crate::store::secrets::Secrets;

const LEASE_POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_SETUP_ERROR_CHARS: usize = 200;

/// What the agent's process is started with.
pub struct Attempt {
    pub agent: Agent,
    pub models: Option<Models>,
    pub meter: Arc<Meter>,
    pub skills: Vec<SkillFile>,
    /// The task's attached files, by their paths in the workspace.
    pub attachments: BTreeMap<String, File>,
    pub secrets: Secrets,
    pub briefing: String,
    /// The paths that the guard protects because trunk's protected files lead to them.
    pub linked: Linked,
}

/// How the process ended, before its work has been looked at.
pub struct ProcessOutcome {
    pub end: End,
    pub cutoff: Option<Cutoff>,
    pub shortage: Option<Shortage>,
    /// The pipe to the workspace broke.
    pub is_lost: bool,
}

impl ProcessOutcome {
    pub fn new(end: End) -> Self {
        Self {
            end,
            cutoff: None,
            shortage: None,
            is_lost: false,
        }
    }
}

impl Attempt {
    pub(super) async fn make(
        self,
        context: &Arc<RunContext>,
        session: &mut Session,
    ) -> ProcessOutcome {
        note_start(context);
        match self.try_to_make(context, session).await {
            Ok(outcome) => outcome,
            Err(error) => {
                let mut outcome = ProcessOutcome::new(End::new(Outcome::Failed, one_line(&error)));
                outcome.end.is_transient = true;
                outcome.is_lost = error.is::<Lost>();
                outcome
            }
        }
    }

    async fn try_to_make(
        mut self,
        context: &Arc<RunContext>,
        session: &mut Session,
    ) -> Result<ProcessOutcome> {
        login::borrow(context, &session.workspace).await?;
        if let Some(spec) = self.login_spec(context)
            && let Some(cutoff) = login::obstacle(spec, context, &session.workspace).await?
        {
            let mut outcome = ProcessOutcome::new(End::new(Outcome::Limited, cutoff.to_string()));
            outcome.cutoff = Some(cutoff);
            return Ok(outcome);
        }

        let mut end = End::default();
        check_out(context, session, &mut end).await?;
        // For a second opinion, the setup would run the author's code with the reviewer's login.
        if context.run.cause != Cause::Opinion
            && let Some(failure) = rebuild::set_up(context, session, &mut end).await?
            // A person may have come to mend the setup itself.
            && (context.session_by_hand().is_none() || context.is_stopping())
        {
            // There is no work yet, only half of an installation.
            session.guest.finish(false).await?;
            record_setup_failure(context, &failure.output, &mut end);
            return Ok(ProcessOutcome::new(end));
        }

        let broker = Broker::new(self.take_grants(context), context.log.clone())?;
        let briefing = std::mem::take(&mut self.briefing);
        let request = self.launch_request(context, &broker, briefing);
        let mut process = if request.uses_acp() {
            self.run_over_acp(context, session, &broker, request).await
        } else {
            let launch = self.launch(request);
            self.run_process(context, session, &broker, launch).await
        };
        context.record_reach(&mut end, &mut process.observations);
        Ok(process.into_outcome(context, &self.agent, end))
    }

    /// The CLI, if it signs in by itself and no person is there to see that it has.
    fn login_spec(&self, context: &RunContext) -> Option<&'static AgentSpec> {
        if context.session_by_hand().is_some() {
            return None;
        }
        agents::login_spec(&self.agent)
    }

    fn take_grants(&mut self, context: &RunContext) -> Grants {
        Grants {
            models: self.models.take(),
            egress: self.agent.egress.to_vec(),
            login_hosts: agents::login_hosts(&self.agent),
            has_tools: has_tools(context),
            worker: Some(Worker {
                config: context.config.clone(),
                linked: std::mem::take(&mut self.linked),
                agent: self.agent.clone(),
                task: context.task.clone(),
                secrets: self.secrets.clone(),
            }),
        }
    }

    fn launch_request<'a>(
        &'a self,
        context: &'a RunContext,
        broker: &'a Broker,
        briefing: String,
    ) -> LaunchRequest<'a> {
        let mode = match context.session_by_hand() {
            Some(session) => LaunchMode::Interactive(session.command.clone()),
            None => LaunchMode::Unattended,
        };
        LaunchRequest {
            name: &context.run.agent,
            agent: &self.agent,
            task: &context.task,
            briefing,
            token: &broker.token,
            cli_password: &broker.cli_password,
            api: broker.api(),
            has_tools: has_tools(context),
            skills: &self.skills,
            mode,
        }
    }

    fn launch(&self, request: LaunchRequest<'_>) -> Launch {
        let mut launch = agents::launch(request);
        launch.files.extend(self.attachments.clone());
        launch
    }

    async fn run_process(
        &self,
        context: &RunContext,
        session: &mut Session,
        broker: &Arc<Broker>,
        launch: Launch,
    ) -> ProcessEnd {
        let monitor = &broker.notes;
        // In a run by hand, the CLI prints to the person's terminal and not to the pipe.
        let output_format = match context.session_by_hand() {
            Some(_) => Kind::Command,
            None => self.agent.kind,
        };
        let mut transcript = Transcript::new(output_format, context.log.clone());
        let mut subscription = self
            .login_spec(context)
            .map(|_| Subscription::new(self.meter.clone(), context.config.clone()));
        let on_output = |channel, chunk: &[u8]| {
            monitor.alive();
            transcript.push(channel, chunk);
            if let Some(subscription) = &mut subscription {
                subscription.count(transcript.claims());
                if let Some(cutoff) = subscription.cutoff(transcript.claims()) {
                    monitor.cut_off(cutoff);
                }
            }
        };
        let mut stop_cause = None;
        let stop = async { stop_cause = Some(self.cause_to_stop(context, monitor).await) };

        let process = session.guest.spawn(launch, on_output, stop);
        let (result, mut observations) = broker.during(&mut session.connections, process).await;

        let exit = result.as_ref().ok().map(|(exit, _)| *exit);
        let report = transcript.finish(exit);
        if let Some(subscription) = &mut subscription {
            subscription.count(&report.claims);
            self.meter.save().await;
            let failure = report.failure.as_deref();
            login::apply_claims(context, &report.claims, failure, &mut observations);
        }
        if result.is_err()
            && let Some(program) = self.missing_cli(context, &session.workspace).await
        {
            let reason = format!(
                "the image has no `{program}`; add it to the image, or take `image` out of `clis`"
            );
            observations.cutoff = Some(Cutoff::Agent(reason));
        }
        process_end(stop_cause, result, report, observations)
    }

    /// The agent's CLI, if that is to be the image's own copy and the image has none.
    async fn missing_cli(
        &self,
        context: &RunContext,
        workspace: &Workspace,
    ) -> Option<&'static str> {
        let kind = self.agent.kind;
        let is_images_own = context.config.clis.of(kind) == Some(&CliVersion::Image);
        if !is_images_own || context.session_by_hand().is_some() {
            return None;
        }
        let program = agents::spec(kind)?.program;
        let is_there = workspace.passes(&format!("command -v {program}")).await;
        matches!(is_there, Ok(false)).then_some(program)
    }

    async fn run_over_acp(
        &self,
        context: &RunContext,
        session: &mut Session,
        broker: &Arc<Broker>,
        request: LaunchRequest<'_>,
    ) -> ProcessEnd {
        let monitor = &broker.notes;
        let judge = broker.clone();
        let run = AcpRun {
            session: SessionRequest::new(&request),
            launch: self.launch(request),
            guard: Box::new(move |tool_use| judge.permit(tool_use)),
            log: context.log.clone(),
        };
        let mut stop_cause = None;
        let stop = async { stop_cause = Some(self.cause_to_stop(context, monitor).await) };

        let process = run.run(&session.guest, || monitor.alive(), stop);
        let (end, mut observations) = broker.during(&mut session.connections, process).await;

        // An agent may take its provider's error for a reason to sign in.
        if end.is_agent_unusable
            && observations.trouble.is_none()
            && let Some(failure) = &end.report.failure
        {
            let agent = &context.run.agent;
            let reason = format!("{failure}; then run `agentlab resume {agent}`");
            observations.cutoff.get_or_insert(Cutoff::Agent(reason));
        }
        process_end(stop_cause, end.process, end.report, observations)
    }

    /// Waits until the process must be stopped. A person's has no time limit.
    async fn cause_to_stop(&self, context: &RunContext, monitor: &RunMonitor) -> StopCause {
        if context.session_by_hand().is_some() {
            return tokio::select! {
                request = context.stop_requested() => StopCause::Requested(request),
                () = lease_released(context) => StopCause::PersonLeft,
            };
        }
        tokio::select! {
            request = context.stop_requested() => StopCause::Requested(request),
            () = monitor.worked_for(context.timeout.0) => StopCause::TimedOut,
            () = monitor.silent_for(self.agent.stall.0) => StopCause::Stalled,
            () = monitor.over() => StopCause::ByBroker,
            _ = services::until_over_disk(context) => StopCause::ServicesOverDisk,
        }
    }
}

fn process_end(
    stop_cause: Option<StopCause>,
    process: Result<(Exit, Option<Shortage>)>,
    report: Report,
    observations: RunObservations,
) -> ProcessEnd {
    let (shortage, error) = match process {
        Ok((_, shortage)) => (shortage, None),
        Err(error) => (None, Some(error)),
    };
    ProcessEnd {
        stop_cause,
        error,
        shortage,
        failure: report.failure,
        summary: report.summary,
        observations,
    }
}

/// Whether the agent may ask questions and propose tasks.
fn has_tools(context: &RunContext) -> bool {
    context.run.cause != Cause::Opinion && context.session_by_hand().is_none()
}

fn note_start(context: &RunContext) {
    let run = &context.run;
    let what = match run.cause {
        Cause::Opinion => "a second opinion".into(),
        Cause::Request => format!("run {}", run.number),
        cause => format!("run {} ({cause})", run.number),
    };
    let note = format!("{what} by {}, from {}", run.agent, run.code_start().short());
    context.log.note(note);
}

/// If the clone held other work, `end` is told where the guest has kept that.
async fn check_out(context: &Arc<RunContext>, session: &Session, end: &mut End) -> Result<()> {
    let run = &context.run;
    let kept = match run.cause {
        Cause::Opinion => {
            context
                .check_out_scratch(&session.guest, run.code_start())
                .await?
        }
        _ => context.check_out(&session.guest).await?,
    };
    if let Some(folder) = kept {
        let note = format!(
            "the clone held changes that are not this run's; they are now in {}:{folder}",
            session.workspace.name
        );
        tracing::warn!("{}: {note}", run.agent);
        context.log.note(note);
        end.kept.push(folder);
    }
    Ok(())
}

fn record_setup_failure(context: &RunContext, output: &str, end: &mut End) {
    if context.is_stopping() {
        end.outcome = Outcome::Interrupted;
        end.reason = Some("it was stopped during `workspace.setup`".into());
    } else {
        let last_line = output.lines().last().unwrap_or_default();
        let cause = text::short(last_line, MAX_SETUP_ERROR_CHARS);
        end.outcome = Outcome::Failed;
        end.reason = Some(format!("`workspace.setup` failed: {cause}"));
    }
    // A host that was denied would be denied again.
    end.is_transient = end.egress_fix.is_none();
}

/// A lease is a lock on a file, and nothing announces that a dying process has released one.
async fn lease_released(context: &RunContext) {
    let Some((state_dir, lease)) = &context.lease else {
        return;
    };
    while state_dir.leases().contains(lease) {
        tokio::time::sleep(LEASE_POLL_INTERVAL).await;
    }
}
