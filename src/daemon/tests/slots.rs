//! A standing plan through a simulated year, with the real board, journal and ledger.

use jiff::{SignedDuration, Timestamp};

use crate::daemon::executions::record_progress;
use crate::daemon::harness::{Harness, ONE_AGENT};
use crate::model::progress::{Progress, Stage};

/// Wakes whenever the board asks to be woken, through 2090. Returns when the plan started, as the
/// clocks of Paris show it.
async fn starts(schedule: &str, target: &str) -> Vec<String> {
    let config = format!("{ONE_AGENT}\ntimezone: Europe/Paris\ntargets: {{production: {target}}}");
    let lab = Harness::new(&config);
    lab.run_once().await.unwrap();
    let keys =
        format!("schedule: '{schedule}'\nnot_before: 2090-01-01T00:00Z\nuntil: 2091-01-01T00:00Z");
    lab.write(
        "plans/a.md",
        &format!("---\ntarget: production\n{keys}\n---\n```sh\ntrue\n```\n"),
    );
    lab.commit_all("Add a plan");
    lab.approve(None);

    let mut control = lab.control();
    let mut now: Timestamp = "2089-12-01T00:00:00Z".parse().unwrap();
    let mut starts = Vec::new();
    loop {
        let board = control.board(now).unwrap();
        let execution = &board.executions[0];
        let key = execution.key();
        if execution.is_next {
            let database = control.database.as_ref().unwrap();
            let slot = execution.progress.slot;
            let begin = || database.begin_execution(key.approval, &key.line, slot, now);
            begin().unwrap();
            let end = Progress {
                ended_at: Some(now),
                ..Progress::new(Stage::Succeeded, None)
            };
            database
                .end_execution(key.approval, &key.line, &end)
                .unwrap();
            begin().unwrap_err();
            let zone = &board.trunk.approved.config.timezone;
            starts.push(zone.at(now).strftime("%m-%d %a %H:%M").to_string());
            now += SignedDuration::from_secs(5);
        } else if execution.awaits_record() {
            record_progress(&mut control, execution).unwrap();
        } else if let Some(time) = execution.wakes_at() {
            assert!(time > now, "it would wake for ever at {now}");
            now = time;
        } else {
            return starts;
        }
    }
}

#[tokio::test]
async fn a_daily_slot_runs_once_on_the_days_that_skip_or_repeat_its_hour() {
    let mut starts = starts("30 2 * * *", "{}").await;
    assert_eq!(starts.len(), 365);
    starts.retain(|start| !start.ends_with("02:30"));
    assert_eq!(starts, ["03-26 Sun 03:00"]);
}

#[tokio::test]
async fn slots_that_wait_for_a_window_run_once_when_it_opens_and_never_outside_it() {
    let starts = starts("0 12 * * *", "{window: 'Sun 02:00-04:00'}").await;
    let unusual: Vec<&String> = starts
        .iter()
        .filter(|start| !start.ends_with("Sun 02:00"))
        .collect();
    assert_eq!(unusual, ["03-26 Sun 03:00"]);
    assert_eq!(starts.len(), 52);
}
