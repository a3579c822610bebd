//! The agent's own process: started with its briefing, watched, and stopped if it must be.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::process_end::{ProcessEnd, StopCause};
use super::{Resumption, RunContext, login, rebuild, resume, services};
use crate::agents::acp::{AcpRun, SessionRequest};
use crate::agents::{self, AgentSpec, LaunchMode, LaunchRequest, Report, Transcript};
use crate::base::problem::one_line;
use crate::base::text;
use crate::broker::{
    Broker, Cutoff, Goal, Grants, Meter, Models, RunMonitor, RunObservations, Subscription, Worker,
};
use crate::daemon::workspaces::Session;
use crate::gate::linked::Linked;
use crate::model::config::{Agent, CliVersion, Kind};
use crate::model::records::{Cause, End, Outcome};
use crate::model::skill::SkillFile;
use crate::protocol::message::{Exit, File, Launch, Shortage};
use crate::runtime::{Guest, Lost, Workspace};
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
    pub resumption: Option<Resumption>,
    pub goal: Option<Goal>,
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

/// One start of the agent's process, without what the broker saw of it.
struct Finished {
    stop_cause: Option<StopCause>,
    process: Result<(Exit, Option<Shortage>)>,
    report: Report,
    is_agent_unusable: bool,
}

impl Finished {
    /// Whether it gave up by itself before it had done anything, and blames no limit for that.
    fn failed_at_once(&self) -> bool {
        let claims = &self.report.claims;
        self.stop_cause.is_none()
            && self.process.is_ok()
            && self.report.failure.is_some()
            && !claims.has_called_a_tool
            && claims.refusal.is_none()
    }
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
        let mut process = self.run_agent(context, session, &broker, &mut end).await;
        if !process.is_lost() {
            resume::keep(context, &session.guest, &self.agent, &process.session).await;
        }
        context.record_reach(&mut end, &mut process.observations);
        Ok(process.into_outcome(context, &self.agent, end))
    }

    /// Runs the agent's process with the broker at its service.
    async fn run_agent(
        &self,
        context: &RunContext,
        session: &mut Session,
        broker: &Arc<Broker>,
        end: &mut End,
    ) -> ProcessEnd {
        let guest = &session.guest;
        let running = self.resume_or_start(context, guest, broker, end);
        let (finished, mut observations) = broker.during(&mut session.connections, running).await;
        let Finished {
            stop_cause,
            process,
            report,
            is_agent_unusable,
        } = finished;
        if self.login_spec(context).is_some() {
            self.meter.save().await;
            let failure = report.failure.as_deref();
            login::apply_claims(context, &report.claims, failure, &mut observations);
        }
        if process.is_err()
            && let Some(program) = self.missing_cli(context, &session.workspace).await
        {
            let reason = format!(
                "the image has no `{program}`; add it to the image, or take `image` out of `clis`"
            );
            observations.cutoff = Some(Cutoff::Agent(reason));
        }
        // An agent may take its provider's error for a reason to sign in.
        if is_agent_unusable
            && observations.trouble.is_none()
            && let Some(failure) = &report.failure
        {
            let agent = &context.run.agent;
            let reason = format!("{failure}; then run `agentlab resume {agent}`");
            observations.cutoff.get_or_insert(Cutoff::Agent(reason));
        }
        process_end(stop_cause, process, report, observations)
    }

    /// If the session cannot be resumed, the agent is started again with the whole briefing.
    async fn resume_or_start(
        &self,
        context: &RunContext,
        guest: &Guest,
        broker: &Arc<Broker>,
        end: &mut End,
    ) -> Finished {
        if let Some(resumption) = &self.resumption {
            context
                .log
                .note(format!("it resumes the session of run {}", resumption.run));
            let finished = self.start(context, guest, broker, Some(resumption)).await;
            if !finished.failed_at_once() || broker.notes.is_refused() {
                end.resumed_run = Some(resumption.run);
                return finished;
            }
            context
                .log
                .note("that session cannot be resumed, so it is dropped");
            context.operator_notes.take_back(&context.run.key);
        }
        self.start(context, guest, broker, None).await
    }

    async fn start(
        &self,
        context: &RunContext,
        guest: &Guest,
        broker: &Arc<Broker>,
        resumption: Option<&Resumption>,
    ) -> Finished {
        let request = self.launch_request(context, broker, resumption);
        if self.resumption.is_some() {
            // The copy only tells a person what was sent.
            let _ = tokio::fs::write(&context.briefing_file, &request.briefing).await;
        }
        if request.uses_acp() {
            self.run_over_acp(context, guest, broker, request).await
        } else {
            self.run_process(context, guest, &broker.notes, request)
                .await
        }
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
            goal: self.goal.take(),
            operator_notes: context.operator_notes.clone(),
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
        resumption: Option<&'a Resumption>,
    ) -> LaunchRequest<'a> {
        let mode = match context.session_by_hand() {
            Some(session) => LaunchMode::Interactive(session.command.clone()),
            None => LaunchMode::Unattended,
        };
        LaunchRequest {
            name: &context.run.agent,
            agent: &self.agent,
            task: &context.task,
            briefing: resumption
                .map_or(&self.briefing, |resumed| &resumed.briefing)
                .clone(),
            session: resumption.map(|resumed| &resumed.session),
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
        guest: &Guest,
        monitor: &RunMonitor,
        request: LaunchRequest<'_>,
    ) -> Finished {
        // In a run by hand, the CLI prints to the person's terminal and not to the pipe.
        let output_format = match context.session_by_hand() {
            Some(_) => Kind::Command,
            None => self.agent.kind,
        };
        let mut transcript = Transcript::new(output_format, context.log.clone());
        if let Some(session) = request.session {
            transcript.continue_from(session.usage.clone());
        }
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

        let process = guest.spawn(self.launch(request), on_output, stop).await;
        let exit = process.as_ref().ok().map(|(exit, _)| *exit);
        let report = transcript.finish(exit);
        if let Some(subscription) = &mut subscription {
            subscription.count(&report.claims);
        }
        Finished {
            stop_cause,
            process,
            report,
            is_agent_unusable: false,
        }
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
        guest: &Guest,
        broker: &Arc<Broker>,
        request: LaunchRequest<'_>,
    ) -> Finished {
        let monitor = &broker.notes;
        let judge = broker.clone();
        let for_notes = broker.clone();
        let run = AcpRun {
            session: SessionRequest::new(&request),
            launch: self.launch(request),
            guard: Box::new(move |tool_use| judge.permit(tool_use)),
            take_notes: Box::new(move || for_notes.take_operator_notes()),
            log: context.log.clone(),
        };
        let mut stop_cause = None;
        let stop = async { stop_cause = Some(self.cause_to_stop(context, monitor).await) };

        let end = run.run(guest, || monitor.alive(), stop).await;
        Finished {
            stop_cause,
            process: end.process,
            report: end.report,
            is_agent_unusable: end.is_agent_unusable,
        }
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
        session: report.session,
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
