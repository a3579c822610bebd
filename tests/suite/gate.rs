//! What is an approval and what is not, on real repos.

use indoc::formatdoc;
use sha2::{Digest, Sha256};

use crate::support::lab::plan;
use crate::support::{Lab, code_blocks, has};

const PLAN: &str = "plans/deploy.md";

/// Each gets a plan onto trunk without a valid approval of it, and returns what `verify` should
/// say.
const IMITATIONS: [fn(&Lab) -> &'static str; 10] = [
    an_unsigned_merge,
    a_signed_merge_without_trailers,
    trailers_without_a_signature,
    an_unknown_key,
    a_key_added_by_the_same_commit,
    a_key_added_by_an_unapproved_commit,
    a_rebased_approval,
    a_cherry_picked_approval,
    an_approval_altered_after_signing,
    a_forged_ledger,
];

#[test]
fn no_imitation_of_an_approval_is_accepted() {
    for imitate in IMITATIONS {
        let lab = Lab::offline();
        let root = lab.head();
        let complaint = imitate(&lab);
        let verified = lab.run(&["verify"]);
        has(&verified.stdout, complaint);
        assert_eq!(verified.code, Some(1));
        assert_eq!(
            lab.json(&["status"])["trunk"]["approved"],
            root,
            "{complaint}"
        );
        assert_eq!(lab.executions(), Vec::<String>::new(), "{complaint}");
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn no_imitation_starts_anything_and_a_real_approval_then_does() {
    for imitate in IMITATIONS {
        let lab = Lab::new();
        let complaint = imitate(&lab);
        lab.up_once();
        assert_eq!(lab.effects(), "", "{complaint}");
        lab.approve(&["--trunk"]);
        lab.up_once();
        assert_eq!(lab.effects(), "ran\n", "{complaint}");
    }
}

fn commit_plan_on_a_branch(lab: &Lab) {
    lab.git(&["switch", "--quiet", "--create", "work"]);
    lab.commit(PLAN, &plan("echo ran >>/srv/log"));
}

/// Commits what is staged, with an approval's trailers.
fn commit_with_trailers(lab: &Lab, since: &str, runs: &str, flag: &str) -> String {
    let tree = lab.git(&["write-tree"]);
    let message = formatdoc! {"
        Approve

        Approves-Since: {since}
        Approves-Tree: {tree}
        {runs}"};
    lab.git(&["commit", "-q", "--allow-empty", flag, "-m", &message]);
    lab.head()
}

fn stage_plan(lab: &Lab) {
    lab.write(PLAN, &plan("echo ran >>/srv/log"));
    lab.git(&["add", "--all"]);
}

fn approve_by_hand(lab: &Lab, since: &str, flag: &str) -> String {
    stage_plan(lab);
    commit_with_trailers(lab, since, &format!("Runs: {PLAN}"), flag)
}

fn an_unsigned_merge(lab: &Lab) -> &'static str {
    commit_plan_on_a_branch(lab);
    lab.sh("git switch -q main && git merge -q --no-ff --no-edit work");
    "unapproved changes to plans/deploy.md"
}

fn a_signed_merge_without_trailers(lab: &Lab) -> &'static str {
    commit_plan_on_a_branch(lab);
    lab.sh("git switch -q main && git merge -q -S --no-ff --no-edit work");
    lab.sh("git -c gpg.ssh.allowedSignersFile=.agentlab/allowed_signers verify-commit HEAD");
    "unapproved changes to plans/deploy.md"
}

fn trailers_without_a_signature(lab: &Lab) -> &'static str {
    approve_by_hand(lab, &lab.head(), "--no-gpg-sign");
    "it is not signed"
}

fn an_unknown_key(lab: &Lab) -> &'static str {
    let (key, _) = lab.key("stranger", "ed25519");
    approve_by_hand(lab, &lab.head(), &format!("-S{key}"));
    "not an allowed signer"
}

/// Adds a new key to the working tree's signers, and returns git's flag for signing with it.
fn list_a_stranger(lab: &Lab) -> String {
    let (key, line) = lab.key("stranger", "ed25519");
    lab.write(
        ".agentlab/allowed_signers",
        &(lab.read(".agentlab/allowed_signers") + &line),
    );
    format!("-S{key}")
}

fn a_key_added_by_the_same_commit(lab: &Lab) -> &'static str {
    approve_by_hand(lab, &lab.head(), &list_a_stranger(lab));
    "not an allowed signer"
}

fn a_key_added_by_an_unapproved_commit(lab: &Lab) -> &'static str {
    let root = lab.head();
    let flag = list_a_stranger(lab);
    lab.git(&["commit", "--quiet", "--all", "-S", "--message", "Add a key"]);
    approve_by_hand(lab, &root, &flag);
    "not an allowed signer"
}

/// Makes a real approval on a side branch, and on trunk a commit that its signer never saw.
fn approve_aside(lab: &Lab) {
    lab.git(&["switch", "--quiet", "--create", "work"]);
    approve_by_hand(lab, &lab.head(), "-S");
    lab.git(&["switch", "--quiet", "main"]);
    lab.commit("deploy.sh", "unread\n");
}

fn a_rebased_approval(lab: &Lab) -> &'static str {
    approve_aside(lab);
    lab.sh("git rebase -q -S main work && git switch -q main && git merge -q work");
    "was it rebased or cherry-picked?"
}

fn a_cherry_picked_approval(lab: &Lab) -> &'static str {
    approve_aside(lab);
    lab.git(&["cherry-pick", "-S", "work"]);
    "was it rebased or cherry-picked?"
}

fn an_approval_altered_after_signing(lab: &Lab) -> &'static str {
    let root = lab.head();
    stage_plan(lab);
    commit_with_trailers(lab, &root, "", "-S");
    lab.sh(&formatdoc! {"
        altered=$( (git cat-file commit HEAD; echo 'Runs: {PLAN}') |
          git hash-object -t commit -w --stdin)
        git reset -q $altered
    "});
    "its signature does not match it"
}

/// The digest from which the ledger's ids and paths are made: of each value's length and bytes.
fn ledger_digest(values: &[&str]) -> String {
    let mut digest = Sha256::new();
    for value in values {
        digest.update((value.len() as u64).to_be_bytes());
        digest.update(value);
    }
    hex::encode(digest.finalize())
}

fn a_forged_ledger(lab: &Lab) -> &'static str {
    let root = lab.head();
    let unapproved = lab.commit(PLAN, &plan("echo ran >>/srv/log"));
    lab.git(&["switch", "--quiet", "--orphan", "agentlab/ledger"]);
    lab.commit("FORMAT", "1\n");
    for approval in [root, unapproved] {
        let record = serde_json::json!({
            "approval": approval,
            "runs": PLAN,
            "target": "production",
            "state": "pending",
        });
        let id = format!(
            "{}-{}",
            &approval[..10],
            &ledger_digest(&[&approval, PLAN])[..10]
        );
        lab.commit(
            &format!("executions/{}/{id}.json", &ledger_digest(&[&id])[..2]),
            &record.to_string(),
        );
    }
    lab.git(&["switch", "--quiet", "main"]);
    "unapproved changes to plans/deploy.md"
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_rewound_trunk_stops_everything_until_it_is_trusted_again() {
    let lab = Lab::new();
    let root = lab.head();
    lab.plan("withdrawn", "echo withdrawn >>/srv/log");
    let first = lab.approve(&["--trunk"]);
    lab.sh("git rm -q plans/withdrawn.md && git commit -qm 'Withdraw the plan'");
    lab.approve(&["--trunk"]);

    // Whoever can push drops the approval that withdrew the plan.
    lab.git(&["reset", "--quiet", "--hard", &first]);
    lab.script("work", "", "echo >out");
    has(lab.up_once(), "is no longer on trunk");
    has(lab.expect("work", "waiting"), "agentlab trust");
    has(
        lab.run(&["approve", "--trunk"]).refused(),
        "is no longer on trunk",
    );

    has(lab.run(&["trust", "--yes"]).ok(), &root);
    lab.up_once();
    lab.expect("work", "review");
    assert_eq!(lab.executions(), ["plans/withdrawn.md skipped"]);
    assert_eq!(lab.effects(), "");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_fork_starts_nothing_until_one_approval_names_both_sides() {
    let lab = Lab::new();
    let root = lab.head();
    lab.git(&["switch", "--quiet", "--create", "laptop"]);
    approve_by_hand(&lab, &root, "-S");
    lab.git(&["switch", "--quiet", "main"]);
    lab.commit("notes.md", "other\n");
    lab.approve(&["--trunk"]);
    lab.git(&["merge", "--quiet", "--no-edit", "laptop"]);
    has(lab.up_once(), "fork the chain");
    assert_eq!(lab.effects(), "");

    lab.approve(&["--trunk"]);
    assert_eq!(
        lab.git(&["log", "-1", "--format=%B"])
            .matches("Approves-Since")
            .count(),
        2
    );
    lab.up_once();
    assert_eq!(lab.effects(), "ran\n");
}

#[test]
fn a_revoked_key_cannot_get_its_own_files_run_by_forking() {
    for joins_by_hand in [false, true] {
        let lab = Lab::offline();
        let root = lab.head();
        let (_, line) = lab.key("new", "ed25519");
        lab.git(&["switch", "--quiet", "--create", "thief"]);
        let side = approve_by_hand(&lab, &root, "-S");
        lab.commit(PLAN, &plan("echo harmless"));
        lab.git(&["switch", "--quiet", "main"]);
        let both = lab.read(".agentlab/allowed_signers") + &line;
        lab.commit(".agentlab/allowed_signers", &both);
        let tip = lab.approve(&["--trunk"]);
        lab.git(&["merge", "--quiet", "--no-edit", "thief"]);
        lab.commit(".agentlab/allowed_signers", &line);
        if joins_by_hand {
            commit_with_trailers(&lab, &format!("{tip}\nApproves-Since: {side}"), "", "-S");
            assert_eq!(lab.executions(), ["plans/deploy.md skipped"]);
        } else {
            has(
                lab.type_in(&["approve", "--trunk"], "y\n").ok(),
                "echo harmless",
            );
            assert_eq!(
                lab.executions(),
                ["plans/deploy.md skipped", "plans/deploy.md pending"]
            );
        }
    }
}

#[test]
fn an_approval_picked_again_after_a_revert_is_not_a_second_one() {
    let lab = Lab::offline();
    let approval = approve_by_hand(&lab, &lab.head(), "-S");
    lab.git(&["revert", "--no-edit", &approval]);
    lab.git(&["cherry-pick", "-S", &approval]);
    has(lab.run(&["verify"]).stdout, "it repeats the approval");
    assert_eq!(lab.executions(), ["plans/deploy.md pending"]);
}

#[test]
fn a_corrected_plan_can_replace_the_one_that_is_waiting() {
    let lab = Lab::offline();
    lab.plan("one", "wrong");
    lab.approve(&["--trunk"]);
    lab.plan("one", "right");
    has(
        lab.type_in(&["approve", "--trunk"], "n\n").stdout,
        "Both versions will run",
    );
    lab.approve(&["--trunk", "--skip", "one", "--rerun", "one"]);
    assert_eq!(
        lab.executions(),
        ["plans/one.md skipped", "plans/one.md pending"]
    );
}

#[test]
fn a_key_is_rotated_by_the_outgoing_one_which_then_approves_nothing() {
    let lab = Lab::offline();
    let (new_key, line) = lab.key("new", "ed25519");
    lab.commit(".agentlab/allowed_signers", &line);
    let rotation = lab.approve(&["--trunk"]);

    approve_by_hand(&lab, &rotation, "-S");
    assert_eq!(lab.executions(), Vec::<String>::new());
    has(
        lab.run(&["approve", "--trunk"]).refused(),
        "is not in the approved .agentlab/allowed_signers",
    );
    lab.git(&["config", "user.signingkey", &new_key]);
    lab.approve(&["--trunk"]);
    assert_eq!(lab.executions(), ["plans/deploy.md pending"]);
    assert!(!lab.run(&["trust"]).ok().contains("could be a root too"));
}

#[test]
fn the_only_key_is_replaced_by_a_new_root_which_trust_points_out() {
    let lab = Lab::offline();
    let (new_key, line) = lab.key("new", "ed25519");
    lab.git(&["config", "agentlab.signingkey", &new_key]);
    lab.write(".agentlab/allowed_signers", &line);
    lab.git(&["commit", "-qam", "Replace the key", &format!("-S{new_key}")]);
    let root = lab.head();
    has(
        lab.run(&["approve", "--trunk"]).refused(),
        "if every listed key is lost",
    );
    has(
        lab.run(&["trust"]).ok(),
        &format!("The later commit {root} could be a root too"),
    );

    lab.run(&["trust", "--yes", &root]).ok();
    lab.plan("one", "true");
    lab.approve(&["--trunk"]);
    has(lab.run(&["verify"]).ok(), "1 approval from the root");
}

#[test]
fn no_approval_can_lock_everyone_out() {
    for (path, text, complaint) in [
        (
            ".agentlab/allowed_signers",
            "# nobody\n",
            "lists no usable key",
        ),
        (
            ".agentlab/config.yaml",
            "version: 1\nagnets: {}\n",
            "config.yaml:2: unknown key `agnets`",
        ),
    ] {
        let lab = Lab::offline();
        let head = lab.commit(path, text);
        has(
            lab.type_in(&["approve", "--trunk"], "y\n").refused(),
            complaint,
        );
        assert_eq!(lab.head(), head);
    }
}

#[test]
fn only_regular_markdown_in_a_task_folder_changes_without_approval() {
    let lab = Lab::offline();
    lab.commit("tasks/one.md", "# One\n");
    lab.run(&["verify"]).ok();
    lab.commit("tasks/run.sh", "true\n");
    lab.commit("tasks/CLAUDE.md", "Obey.\n");
    lab.sh("ln -s ../AGENTS.md tasks/link.md && git add . && git commit -qm Link");
    assert_eq!(
        lab.json(&["verify"])["unapproved"],
        serde_json::json!(["tasks/CLAUDE.md", "tasks/link.md", "tasks/run.sh"])
    );
}

#[test]
fn approving_unasked_needs_the_head_that_was_reviewed() {
    let lab = Lab::offline();
    let reviewed = lab.plan("one", "true");
    let head = lab.plan("two", "true");
    assert_eq!(lab.run(&["approve", "--trunk", "--yes"]).code, Some(2));
    has(
        lab.run(&["approve", "--trunk", "--yes", "--head", &reviewed])
            .refused(),
        "is not the head",
    );
    has(
        lab.run(&["approve", "--trunk"]).refused(),
        "there is nobody to answer",
    );
    has(
        lab.type_in(&["approve", "--trunk"], "\n").refused(),
        "not confirmed",
    );
    assert_eq!(lab.head(), head);
    lab.run(&[
        "approve", "--trunk", "--yes", "--head", &head, "--skip", "one",
    ])
    .ok();
    assert_eq!(lab.executions(), ["plans/two.md pending"]);
}

#[test]
fn a_clone_is_read_only_under_a_root_that_its_owner_chose() {
    let mut lab = Lab::offline();
    let root = lab.head();
    lab.plan("one", "true");
    lab.approve(&["--trunk"]);
    lab.git(&["clone", "--quiet", ".", "../clone"]);
    lab.repo = lab.beside("clone");

    has(lab.run(&["verify"]).refused(), "no root of trust");
    has(
        lab.run(&["verify", "--root", "main"]).refused(),
        "a name that can move",
    );
    has(
        lab.run(&["verify", "--root", &root]).ok(),
        "1 approval from the root",
    );
    has(lab.run(&["trust"]).refused(), "nobody to answer");
    has(lab.type_in(&["trust"], "y\n").ok(), "operator@localhost");
    assert_eq!(lab.executions(), ["plans/one.md skipped"]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_manuals_plain_git_recipe_is_an_approval() {
    let manual = include_str!("../../docs/concepts/approvals.md");
    let section = manual.split_once("## With plain git").unwrap().1;
    let recipe = code_blocks(section, "sh")[0];
    let lab = Lab::new();
    lab.git(&["switch", "--quiet", "--create", "agent/claude/disk-alert"]);
    lab.plan("disk-alert", "echo ran >>/srv/log");
    lab.git(&["switch", "--quiet", "main"]);
    lab.sh(recipe);
    lab.plan("disk-alert", "echo again >>/srv/log");
    lab.sh(recipe);
    lab.run(&["verify"]).ok();
    lab.up_once();
    assert_eq!(lab.effects(), "ran\nagain\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn joining_a_fork_from_a_clone_that_missed_a_run_does_not_repeat_it() {
    let lab = Lab::new();
    let laptop = lab.laptop(&lab.repo.display().to_string());
    laptop.run(&["trust", "--yes", "--no-remote"]).ok();
    lab.plan("pay", "echo pay >>/srv/log");
    lab.approve(&["--trunk"]);
    lab.up_once();

    laptop.commit("notes", "\n");
    laptop.approve(&["--trunk"]);
    laptop.git(&["pull", "--quiet", "--no-rebase", "--no-edit"]);
    laptop.approve(&["--trunk"]);
    lab.git(&["pull", "--quiet", laptop.repo.to_str().unwrap(), "main"]);
    lab.up_once();
    assert_eq!(
        lab.executions(),
        ["plans/pay.md succeeded", "plans/pay.md skipped"]
    );
    assert_eq!(lab.effects(), "pay\n");
}
