//! One daemon with very many runs at once. `./bootstrap.sh scale` runs it with a thousand.

use std::time::Instant;

use crate::daemon::harness::{Harness, setting, wait_until};
use crate::model::task_status::State;
use crate::runtime::fake::{Call, Gate, Script};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[expect(clippy::print_stdout, reason = "the manual quotes these figures")]
async fn one_daemon_drives_many_runs_at_once() {
    let runs = setting("FAKE_RUNS", 30) as usize;
    let mut lab = Harness::new(&format!(
        "agents: {{worker: {{kind: command, command: [work], parallel: {runs}}}}}"
    ));
    lab.stuck_timeout *= 5;
    let gate = Gate::default();
    let script = Script::default().write("file", "work").wait_for(&gate);
    lab.runtime.on_process(move |_| script.clone());
    let ids: Vec<String> = (0..runs).map(|number| format!("job{number}")).collect();
    lab.commit_tasks(&ids);

    let began = Instant::now();
    lab.with_daemon(async {
        wait_until(|| lab.runtime.count(Call::Spawn) == runs).await;
        println!("{runs} runs are going on after {:.1?}", began.elapsed());
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let open_files = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
        let memory = status.lines().find(|line| line.starts_with("VmRSS"));
        println!("{}; {open_files} open files", memory.unwrap_or_default());
        gate.open();
        for id in &ids {
            lab.wait_for(id, State::Review).await;
        }
    })
    .await;
    println!("all are in review after {:.1?}", began.elapsed());

    let board = lab.board();
    let run_counts = board.tasks.iter().map(|task| task.facts.runs().len());
    assert_eq!(run_counts.collect::<Vec<_>>(), vec![1; runs]);
}
