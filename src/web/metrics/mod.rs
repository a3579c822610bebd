//! The board as Prometheus metrics. Every label is a name from the config or a word of agentlab's
//! own, so no title or path gets out.

mod budgets;
mod spend_totals;
mod targets;

use anyhow::Result;
use prometheus::{CounterVec, Gauge, GaugeVec, Opts, Registry, TextEncoder};
use strum::VariantArray;

pub use self::spend_totals::SpendTotals;
use super::context::RequestContext;
use super::input::NoInput;
use super::response::RawResponse;
use crate::app::board::Board;
use crate::model::progress::Stage;
use crate::model::task_status::State;

const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

const UNSETTLED_STAGES: [Stage; 4] = [
    Stage::Pending,
    Stage::Running,
    Stage::Failed,
    Stage::Unknown,
];

pub fn scrape(context: &RequestContext, _: NoInput) -> Result<RawResponse> {
    let metrics = Metrics::default();
    add_tasks(&metrics, &context.board)?;
    add_executions(&metrics, &context.board)?;
    targets::add_targets(&metrics, context)?;
    add_trunk(&metrics, context)?;
    add_outbox(&metrics, context)?;
    add_agents(&metrics, &context.board)?;
    add_runs(&metrics, &context.board)?;
    add_usage(&metrics, context)?;
    add_daily_budget(&metrics, context)?;
    budgets::add_budgets(&metrics, &context.board)?;
    let text = TextEncoder::new().encode_to_string(&metrics.registry.gather())?;
    Ok(RawResponse::new(MEDIA_TYPE, text))
}

/// The metrics of one scrape. Each name is given the prefix `agentlab_`.
#[derive(Default)]
struct Metrics {
    registry: Registry,
}

impl Metrics {
    fn gauge(&self, name: &str, help: &str) -> Result<Gauge> {
        let gauge = Gauge::with_opts(options(name, help))?;
        self.registry.register(Box::new(gauge.clone()))?;
        Ok(gauge)
    }

    fn gauges(&self, name: &str, label: &str, help: &str) -> Result<GaugeVec> {
        let gauges = GaugeVec::new(options(name, help), &[label])?;
        self.registry.register(Box::new(gauges.clone()))?;
        Ok(gauges)
    }

    fn counters(&self, name: &str, labels: &[&str], help: &str) -> Result<CounterVec> {
        let counters = CounterVec::new(options(name, help), labels)?;
        self.registry.register(Box::new(counters.clone()))?;
        Ok(counters)
    }
}

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("agentlab")
}

fn add_tasks(metrics: &Metrics, board: &Board) -> Result<()> {
    let tasks = metrics.gauges("tasks", "state", "Tasks in each state.")?;
    for state in State::VARIANTS {
        let count = board.count_in(*state);
        tasks.with_label_values(&[state.word()]).set(count as f64);
    }

    let help = "Waiting tasks that only a person can free.";
    let stuck = board.listed().filter(|task| task.is_stuck()).count();
    metrics.gauge("tasks_stuck", help)?.set(stuck as f64);
    Ok(())
}

fn add_executions(metrics: &Metrics, board: &Board) -> Result<()> {
    let executions = metrics.gauges("executions", "state", "Executions that are not settled.")?;
    for stage in UNSETTLED_STAGES {
        let count = board
            .executions
            .iter()
            .filter(|execution| execution.progress.state == stage && !execution.is_settled())
            .count();
        let gauge = executions.with_label_values(&[stage.word()]);
        gauge.set(count as f64);
    }
    Ok(())
}

fn add_trunk(metrics: &Metrics, context: &RequestContext) -> Result<()> {
    let trunk = &context.board.trunk;

    let help = "1 while the chain of approvals is forked or rewound.";
    let halted = metrics.gauge("trunk_halted", help)?;
    halted.set(f64::from(trunk.halt.is_some()));

    let help = "Paths in which trunk differs from the last approval.";
    let unapproved = metrics.gauge("trunk_unapproved_paths", help)?;
    unapproved.set(trunk.unapproved.len() as f64);

    let latest = context.state.feed.latest();
    if let Some(synced_at) = latest.and_then(|latest| latest.synced_at) {
        let help =
            "When the remote last took every fetch and push, or else when the daemon started.";
        let synced = metrics.gauge("remote_synced_timestamp_seconds", help)?;
        synced.set(synced_at.as_second() as f64);
    }
    Ok(())
}

fn add_outbox(metrics: &Metrics, context: &RequestContext) -> Result<()> {
    let unsent = metrics.gauges("unsent_messages", "channel", "Messages in the outbox.")?;
    let backlog = context.database()?.backlog()?;
    for channel in context.config().channels.keys() {
        let channel: &str = channel;
        let count = backlog.get(channel).copied().unwrap_or(0);
        unsent.with_label_values(&[channel]).set(f64::from(count));
    }
    Ok(())
}

fn add_agents(metrics: &Metrics, board: &Board) -> Result<()> {
    let help = "1 unless a limit, a budget, a pause or a missing key holds it.";
    let available = metrics.gauges("agent_available", "agent", help)?;
    for (agent, availability) in board.agents.iter() {
        let agent: &str = agent;
        let gauge = available.with_label_values(&[agent]);
        gauge.set(f64::from(availability.hold.is_none()));
    }
    Ok(())
}

fn add_runs(metrics: &Metrics, board: &Board) -> Result<()> {
    let runs = metrics.counters("runs_total", &["agent", "outcome"], "Runs that have ended.")?;
    let counter = |agent: &str, outcome: &str| runs.with_label_values(&[agent, outcome]);
    for (agent, outcomes) in &board.archive.totals.ended_runs {
        for (outcome, count) in outcomes {
            counter(agent, outcome.word()).inc_by(*count as f64);
        }
    }
    let records = board.tasks.iter().flat_map(|task| &task.facts.record);
    for run in records.flat_map(|record| record.runs_of_every_generation()) {
        if let Some(end) = &run.end {
            counter(&run.agent, end.outcome.word()).inc();
        }
    }
    Ok(())
}

fn add_usage(metrics: &Metrics, context: &RequestContext) -> Result<()> {
    let help = "What budgets have counted.";
    let dollars = metrics.counters("spend_dollars_total", &["agent"], help)?;
    let tokens = metrics.counters("tokens_total", &["agent", "kind"], "Tokens used.")?;

    let totals = &context.state.spend_totals;
    let mut by_agent = totals.by_agent(&context.control, &context.board, context.now)?;
    for agent in context.config().agents.keys() {
        by_agent.entry(agent.clone()).or_default();
    }
    for (agent, usage) in &by_agent {
        let agent: &str = agent;
        let counted = usage.counted().dollars();
        dollars.with_label_values(&[agent]).inc_by(counted);

        let used = usage.tokens;
        let cache_writes = used.cache_write.saturating_add(used.cache_write_1h);
        let kinds = [
            ("input", used.input.saturating_add(cache_writes)),
            ("cached", used.cached_input),
            ("output", used.output),
        ];
        for (kind, count) in kinds {
            let counter = tokens.with_label_values(&[agent, kind]);
            counter.inc_by(count as f64);
        }
    }
    Ok(())
}

fn add_daily_budget(metrics: &Metrics, context: &RequestContext) -> Result<()> {
    let config = context.config();
    let today = config.timezone.day(context.now);
    let spent = context.control.spend.lock().during(None, today);
    let gauge = metrics.gauge("spend_today_dollars", "What all agents have spent today.")?;
    gauge.set(spent.dollars());

    if let Some(budget) = config.budget.day {
        let gauge = metrics.gauge("budget_day_dollars", "The daily budget of all agents.")?;
        gauge.set(budget.dollars());
    }
    Ok(())
}
