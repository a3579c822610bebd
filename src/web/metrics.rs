//! The board in Prometheus's text format. Every label is a name from the config or a word of agentlab's own.

use std::collections::BTreeMap;
use std::fmt::Write;

use jiff::Timestamp;

use crate::app::board::Board;
use crate::model::progress::Stage;
use crate::model::spend::{Spend, Usage};
use crate::model::task_status::State;

type Samples = Vec<(String, f64)>;

/// `synced_at` is `None` without a remote.
pub fn render(
    board: &Board,
    spend: &Spend,
    synced_at: Option<Timestamp>,
    backlog: &BTreeMap<String, u32>,
    now: Timestamp,
) -> String {
    use State::*;
    let (config, mut page) = (&board.trunk.approved.config, String::new());
    let mut metric = |name: &str, help: &str, samples: Samples| {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = writeln!(
            page,
            "# HELP agentlab_{name} {help}\n# TYPE agentlab_{name} {kind}"
        );
        samples
            .iter()
            .for_each(|(labels, value)| _ = writeln!(page, "agentlab_{name}{labels} {value}"));
    };
    let one = |value: f64| vec![(String::new(), value)];
    let stuck = board.listed().filter(|task| task.is_stuck()).count() as f64;
    let tasks = |state| board.count_in(state) as f64;
    let states = [
        Asking, Failed, Invalid, Review, Merged, Running, Queued, Waiting, Cancelled, Done,
    ];
    metric(
        "tasks",
        "Tasks in each state.",
        states
            .map(|state| (format!("{{state=\"{state}\"}}"), tasks(state)))
            .into(),
    );
    metric(
        "tasks_stuck",
        "Waiting tasks that only a person can free.",
        one(stuck),
    );
    let open = |stage| {
        board
            .executions
            .iter()
            .filter(|execution| execution.progress.state == stage && !execution.is_settled())
            .count() as f64
    };
    let stages = [
        Stage::Pending,
        Stage::Running,
        Stage::Failed,
        Stage::Unknown,
    ];
    metric(
        "executions",
        "Executions that are not settled.",
        stages
            .map(|stage| (format!("{{state=\"{stage}\"}}"), open(stage)))
            .into(),
    );
    metric(
        "trunk_halted",
        "1 while the chain of approvals is forked or rewound.",
        one(board.trunk.halt.is_some().into()),
    );
    metric(
        "trunk_unapproved_paths",
        "Paths in which trunk differs from the last approval.",
        one(board.trunk.unapproved.len() as f64),
    );
    let synced = synced_at
        .map(|at| one(at.as_second() as f64))
        .unwrap_or_default();
    metric(
        "remote_synced_timestamp_seconds",
        "When the remote last took every fetch and push, or else when the daemon started.",
        synced,
    );

    let unsent = config.channels.keys().map(|name| {
        (
            format!("{{channel=\"{name}\"}}"),
            backlog.get(&**name).copied().unwrap_or(0).into(),
        )
    });
    metric(
        "unsent_messages",
        "Messages in the outbox.",
        unsent.collect(),
    );

    let agents = board.agents.iter().map(|(name, standing)| {
        (
            format!("{{agent=\"{name}\"}}"),
            standing.hold.is_none().into(),
        )
    });
    metric(
        "agent_available",
        "1 unless a limit, a budget, a pause or a missing key holds it.",
        agents.collect(),
    );
    let mut runs = BTreeMap::<_, f64>::new();
    for (agent, outcomes) in &board.archive.totals.ended_runs {
        for (outcome, count) in outcomes {
            runs.insert((agent, *outcome), *count as f64);
        }
    }
    for run in board
        .tasks
        .iter()
        .flat_map(|card| &card.facts.record)
        .flat_map(|record| record.runs_of_every_generation())
    {
        if let Some(end) = &run.end {
            *runs.entry((&run.agent, end.outcome)).or_default() += 1.0;
        }
    }
    let runs = runs.into_iter().map(|((agent, outcome), count)| {
        (
            format!("{{agent=\"{agent}\",outcome=\"{outcome}\"}}"),
            count,
        )
    });
    metric("runs_total", "Runs that have ended.", runs.collect());
    let mut used: BTreeMap<_, Usage> = config
        .agents
        .keys()
        .map(|name| (name, Usage::default()))
        .collect();
    spend
        .all()
        .for_each(|(_, agent, _, usage)| *used.entry(agent).or_default() += *usage);
    let dollars = used
        .iter()
        .map(|(agent, usage)| (format!("{{agent=\"{agent}\"}}"), usage.counted().dollars()));
    metric(
        "spend_dollars_total",
        "What budgets have counted.",
        dollars.collect(),
    );
    let tokens = used.iter().flat_map(|(agent, Usage { tokens, .. })| {
        let kinds = [
            (
                "input",
                tokens
                    .input
                    .saturating_add(tokens.cache_write)
                    .saturating_add(tokens.cache_write_1h),
            ),
            ("cached", tokens.cached_input),
            ("output", tokens.output),
        ];
        kinds.map(|(kind, count)| {
            (
                format!("{{agent=\"{agent}\",kind=\"{kind}\"}}"),
                count as f64,
            )
        })
    });
    metric("tokens_total", "Tokens used.", tokens.collect());
    metric(
        "spend_today_dollars",
        "What all agents have spent today.",
        one(spend.during(None, config.timezone.day(now)).dollars()),
    );
    metric(
        "budget_day_dollars",
        "The daily budget of all agents.",
        config
            .budget
            .day
            .map(|day| one(day.dollars()))
            .unwrap_or_default(),
    );
    page
}
