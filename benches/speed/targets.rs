//! What stands between a signature and its effect, and what a standing plan leaves behind.

use std::time::{Duration, SystemTime};
use std::{fs, thread};

use crate::commands::HARDENED_RUN;
use crate::goals::Goals;
use crate::measure::{median, median_time, timed};
use crate::support::lab::plan;
use crate::support::{Lab, Ran, engine, wait_until};

const ROUNDS: usize = 21;
const SLOTS_IN_A_YEAR: usize = 365 * 24;

pub fn signature_to_first_step(goals: &mut Goals) {
    let lab = Lab::new();
    let _daemon = lab.up();
    let mut docker_run: Vec<&str> = HARDENED_RUN.split_whitespace().collect();
    docker_run.extend([engine::tools_image(), "true"]);
    let mut our_times = Vec::new();
    let mut docker_times = Vec::new();
    // The first round builds the image, and the median leaves it out.
    for round in 0..ROUNDS {
        lab.plan("a", &format!("touch /srv/{round}"));
        lab.approve(&["--trunk"]);
        let signed_at = modified_at(&lab.repo.join(".git/refs/heads/main"));
        let mark = lab.production.join(round.to_string());
        wait_until("it has begun", || mark.exists());
        our_times.push(modified_at(&mark).duration_since(signed_at).unwrap());
        // Its container is removed before the baseline is measured.
        thread::sleep(Duration::from_secs(1));
        docker_times.push(timed(|| engine::docker(&docker_run).ok()));
    }
    let ours = median(our_times);
    let docker = median(docker_times);
    println!("signature to first step: {ours:.0} ms; a hardened docker run --rm: {docker:.0} ms");
    goals.at_most("their ratio", ours / docker, 1.2, "x");
}

fn modified_at(path: &std::path::Path) -> SystemTime {
    fs::metadata(path).unwrap().modified().unwrap()
}

/// Both repos run one real slot. One then gets the two commits that each slot adds to the ledger.
pub fn after_a_year_of_slots(goals: &mut Goals) {
    let labs = [Lab::new(), Lab::new()];
    for lab in &labs {
        lab.commit(
            "plans/a.md",
            &plan("true").replacen("---\n", "---\nschedule: hourly\n", 1),
        );
        lab.sh("yes | GIT_COMMITTER_DATE=\"$(date -d '2 hours ago' +%s) +0000\" agentlab approve --trunk");
        lab.up_once();
        assert_eq!(lab.executions(), ["plans/a.md succeeded"]);
    }
    let [new, old] = &labs;
    let path = old.git(&[
        "ls-tree",
        "-r",
        "--name-only",
        "agentlab/ledger",
        "executions",
    ]);
    let record = old.git(&["show", &format!("agentlab/ledger:{path}")]);
    let mut stream =
        "reset refs/heads/agentlab/ledger\nfrom refs/heads/agentlab/ledger^0\n".to_owned();
    for number in 0..2 * SLOTS_IN_A_YEAR {
        // Each version differs, as those of real slots do.
        let spaces = format!("{number:b}").replace('0', " ").replace('1', "\t");
        let content = format!("{record}{spaces}");
        stream +=
            "commit refs/heads/agentlab/ledger\ncommitter a <a@example.com> 1800000000 +0000\n";
        stream += &format!(
            "data 4\nslot\nM 644 inline {path}\ndata {}\n{content}\n",
            content.len()
        );
    }
    Ran::of(old.command("git").args(["fast-import", "--quiet"]), &stream).ok();
    old.up_once();

    let status = |lab: &Lab| median_time(101, |_| lab.run(&["status"]).ok());
    let baseline = status(new);
    let ours = status(old);
    println!("status after a year of hourly slots: {ours:.1} ms; after one: {baseline:.1} ms");
    goals.at_most("their ratio", ours / baseline, 1.2, "x");
}
