//! One pass through many results, and one signature for them.

mod conflicts;
mod diffs;

use indoc::{formatdoc, indoc};

use crate::support::lab::{Daemon, plan_writer, text};
use crate::support::{Lab, array, has, lacks, rest_of_line, wait_until};

/// The tasks that get a comment on a line.
pub const COMMENTED: [&str; 2] = ["t07", "t08"];

/// A script that writes `ID` into `file`. Sent back for a conflict, it keeps both sides.
fn writer(file: &str) -> String {
    formatdoc! {r#"
        if grep -q '^# Your branch conflicts' /tmp/briefing; then
          git merge $(git rev-parse -q --verify main || echo trunk) || true
          sed -i '/^[<=>|]\{{7\}}/d' {file}; git commit -qam Merge
        elif grep -q '^## Revision' /tmp/briefing; then
          grep -A9 '^At .{file}:1.' /tmp/briefing | grep -q "^> $AGENTLAB_TASK" && echo revised >>{file}
        else
          echo $AGENTLAB_TASK >{file}
        fi
        exit
    "#}
}

/// Twenty tasks in review. Among the first six, each pair writes the same file. The last has a plan.
pub fn twenty_results() -> (Lab, Daemon) {
    let lab = Lab::with(indoc! {"
        agents: {script: {SCRIPTED, parallel: 2}}
        checks: {rules: test -s AGENTS.md}
        PRODUCTION
    "});
    for number in 1..=19_u32 {
        let file = match number {
            ..=6 => format!("pair{}.txt", number.div_ceil(2)),
            _ => format!("t{number:02}.txt"),
        };
        lab.script(&format!("t{number:02}"), "", &writer(&file));
    }
    lab.script("t20", "", &plan_writer("t20", "cat t1[01].txt >>/srv/log"));
    let daemon = lab.up();
    wait_for_reviews(&lab, 20);
    (lab, daemon)
}

fn count_in(lab: &Lab, state: &str) -> usize {
    let status = lab.json(&["status"]);
    let tasks = array(&status["tasks"]).iter();
    tasks.filter(|task| task["state"] == state).count()
}

fn wait_for_reviews(lab: &Lab, count: usize) {
    wait_until(&format!("{count} are in review"), || {
        count_in(lab, "review") == count
    });
}

fn approvals(lab: &Lab) -> usize {
    array(&lab.json(&["verify"])["approvals"]).len()
}

/// Asserts that one signature has landed fifteen, and waits for the other five to come back.
pub fn check_first_round(lab: &Lab, approvals_in_all: usize) {
    wait_until("fifteen are done", || count_in(lab, "done") == 15);
    assert_eq!(approvals(lab), approvals_in_all);
    assert_eq!(lab.effects(), "t10\nt11\n");
    wait_until("five have had a second run", || {
        let status = lab.json(&["status"]);
        let is_back = |task: &&serde_json::Value| {
            task["state"] == "review" && lab.history(text(&task["id"])).len() == 2
        };
        array(&status["tasks"]).iter().filter(is_back).count() == 5
    });
}

pub fn check_second_round(lab: &Lab, approvals_in_all: usize) {
    wait_until("all are done", || count_in(lab, "done") == 20);
    assert_eq!(approvals(lab), approvals_in_all);
    assert_eq!(lab.sh("sort pair*.txt | xargs"), "t01 t02 t03 t04 t05 t06");
    assert_eq!(lab.read("t07.txt"), "t07\nrevised\n");
    assert_eq!(lab.read("t08.txt"), "t08\nrevised\n");
    assert_eq!(lab.effects(), "t10\nt11\n");
}

/// Takes each of `count` results with one key, apart from those to comment on, and signs.
/// Returns all that the terminal showed.
fn pass_on_terminal(lab: &Lab, count: usize, to_comment_on: &[&str]) -> String {
    let mut terminal = lab.on_terminal("env PAGER=cat agentlab review");
    for position in 1..=count {
        let heading = format!("━━ {position} of {count}: ");
        terminal.wait_for_log(&heading);
        let id = rest_of_line(&terminal.log(), &heading)[..3].to_owned();
        let prompt = format!("{position} of {count}: {id} [t]ake");
        terminal.wait_for_log(&prompt);
        if !to_comment_on.contains(&&*id) {
            terminal.press("t");
            continue;
        }
        let shown_since_prompt = |terminal: &Daemon, words: &str| {
            wait_until(words, || {
                terminal
                    .log()
                    .split_once(&prompt)
                    .unwrap()
                    .1
                    .contains(words)
            });
        };
        terminal.press("c");
        shown_since_prompt(&terminal, "PATH:LINE");
        terminal.enter(&format!("{id}.txt:1"));
        shown_since_prompt(&terminal, "change there?");
        terminal.enter("Say more");
        shown_since_prompt(&terminal, &prompt);
        terminal.press("b");
        shown_since_prompt(&terminal, "Anything else?");
        terminal.enter("");
    }
    terminal.wait_for_log("[y/N]");
    terminal.enter("y");
    terminal.wait()
}

#[test]
#[ignore = "needs a Docker engine"]
fn twenty_results_land_from_a_terminal_with_one_signature_in_each_round() {
    let (lab, _daemon) = twenty_results();
    let first = pass_on_terminal(&lab, 20, &COMMENTED);
    has(&first, "1 of 20: t20 [touches production]");
    assert_eq!(first.matches("Left out: ").count(), 3, "{first}");
    assert_eq!(
        first.matches("+t10").count(),
        1,
        "a diff is shown once: {first}"
    );
    let (_, signing) = first.split_once("Left out: ").unwrap();
    has(signing, "cat t1[01].txt >>/srv/log");
    has(signing, "Checks on the 15 tasks together");
    check_first_round(&lab, 2);

    let second = pass_on_terminal(&lab, 5, &[]);
    has(&second, "+revised");
    lacks(&second, "+t07");
    check_second_round(&lab, 3);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_batch_with_one_bad_task_signs_nothing_and_names_it() {
    let lab = Lab::with(indoc! {"
        agents: {script: {SCRIPTED}}
        checks: {either: test ! -e left -o ! -e right}
        review: {rounds: 0}
    "});
    lab.script("left", "", "echo left | tee left >shared");
    lab.script("right", "", "touch right");
    lab.script("clash", "", "echo clash >shared");
    lab.script("rules", "", "echo more >>AGENTS.md");
    lab.script("plain", "", "touch plain");
    lab.up_once();
    let before = lab.head();
    let refusal = |ids: &[&str]| lab.type_in(&[&["approve"], ids].concat(), "y\n").refused();
    has(
        refusal(&["left", "clash"]),
        "clash conflicts with left in shared",
    );
    has(refusal(&["left", "rules"]), "policy finding, in rules");

    let head_of = |id: &str| lab.git(&["rev-parse", &format!("agent/script/{id}")]);
    let by_script = |ids: [&str; 2], heads: [&str; 2]| {
        lab.run(&[
            "approve", ids[0], ids[1], "--yes", "--head", heads[0], "--head", heads[1],
        ])
    };
    let left = head_of("left");
    has(
        by_script(["left", "plain"], [&left, &before]).refused(),
        "plain",
    );
    has(
        by_script(["left", "right"], [&left, &head_of("right")]).refused(),
        "together",
    );
    assert_eq!(lab.head(), before);

    by_script(["left", "plain"], [&left, &head_of("plain")]).ok();
    assert_eq!(lab.git(&["log", "-1", "--format=%P"]).split(' ').count(), 3);
    lab.up_once();
    lab.expect("left", "done");
    lab.expect("plain", "done");
    lab.type_in(&["undo", "plain"], "y\n").ok();
    assert_eq!(lab.git(&["ls-files", "left", "plain"]), "left");
}

#[test]
#[ignore = "needs a Docker engine"]
fn choices_are_kept_and_what_was_not_read_is_shown_before_the_signature() {
    let lab = Lab::new();
    lab.script("one", "", "echo first >one");
    lab.script("two", "", "date +second%N >>two; exit");
    lab.up_once();
    let before = lab.head();
    lab.type_in(&["review"], "t\nt\nn\n");
    assert_eq!(lab.head(), before);

    lab.run(&["revise", "two", "More"]).ok();
    lab.up_once();
    lab.commit("by-hand.txt", "nobody has read this\n");
    let pass = lab.type_in(&["review"], "k\ns\ny\n").ok();
    has(&pass, "1 of 1: two");
    has(&pass, "+nobody has read this");
    lacks(&pass, "+first");
    lab.expect("one", "done");
    lab.expect("two", "review");
}

#[test]
#[ignore = "needs a Docker engine"]
fn one_signature_delivers_to_two_clients() {
    let lab = Lab::new();
    let shop = lab.project("shop", "acme", "deliver: merge,");
    let site = lab.project("site", "bolt", "deliver: merge,");
    lab.script("in-shop", "project: shop", "echo basket >code.txt");
    lab.script("in-site", "project: site", "echo banner >code.txt");
    lab.up_once();
    let before = approvals(&lab);
    let pass = lab.type_in(&["review"], "t\nt\ny\n").ok();
    assert_eq!(pass.matches("+basket").count(), 1, "{pass}");
    lab.up_once();
    assert_eq!(approvals(&lab), before + 1);
    assert_eq!(shop.git("show origin/trunk:code.txt"), "basket");
    assert_eq!(site.git("show origin/trunk:code.txt"), "banner");
}

#[test]
#[ignore = "needs a Docker engine"]
fn what_a_rename_or_a_stack_hid_is_shown_before_it_is_signed() {
    let lab = Lab::new();
    lab.commit("pushed.sh", "echo nobody approved this\n");
    lab.script("moves", "", "git mv pushed.sh deploy.sh");
    lab.up_once();
    has(
        lab.type_in(&["review"], "t\ny\n").ok(),
        "+echo nobody approved this",
    );

    lab.script("low", "", "echo never read >low");
    lab.script("top", "after: [low]\nstack: true", "date +%N >top; exit");
    lab.up_once();
    lacks(
        lab.type_in(&["review"], "s\nb\nAgain\n")
            .ok()
            .split_once("2 of 2")
            .unwrap()
            .1,
        "never read",
    );
    lab.up_once();
    lab.sh("git rm -q tasks/low.md; git commit -qm Drop; git branch -qD agent/script/low");
    lab.sh("git update-ref -d refs/agentlab/spare/agent/script/low");
    let pass = lab.type_in(&["review"], "t\ny\n");
    has(&pass.stdout, "+never read");
}

#[test]
#[ignore = "needs a Docker engine"]
fn two_tasks_whose_code_conflicts_in_a_project_are_not_signed_together() {
    let lab = Lab::new();
    lab.project("shop", "acme", "");
    lab.script("one", "project: shop", "echo one >code.txt");
    lab.script("two", "project: shop", "echo two >code.txt");
    lab.up_once();
    has(
        lab.type_in(&["approve", "one", "two"], "y\n").refused(),
        "two conflicts with the other work for shop in code.txt",
    );
}
