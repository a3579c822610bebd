//! What is left of the earlier approvals once a lost key has been replaced.

use indoc::formatdoc;
use serde_json::json;

use super::{installed, lab_with, release, sign, target};
use crate::support::{Lab, array, has, lacks};

const STAGES: &str = "  staging: {MOUNTS, ON_CHANGE}
  production: {MOUNTS, ON_CHANGE, after: staging, promote: manual}";

/// Makes a root under a new key, as the manual says. Returns what `trust` prints.
fn replace_key(lab: &Lab, commit_flags: &str) -> String {
    let name = format!("key-{}", lab.head());
    let (key, line) = lab.key(&name, "ed25519");
    lab.write(".agentlab/allowed_signers", &line);
    lab.sh(&formatdoc! {"
        git config agentlab.signingkey {key}
        git -c gpg.format=ssh commit -q -a -S{key} -m 'Replace the key' {commit_flags}
        agentlab trust --yes HEAD
    "})
}

/// Production has the task `one`, and only staging has the later version. Returns that of production.
fn promote_one_of_two(lab: &Lab) -> String {
    release(lab, "first");
    lab.script("one", "", "touch app/one");
    lab.up_once();
    let promoted = lab.approve(&["one"]);
    lab.up_once();
    sign(lab, &["promote", "production"]).ok();
    release(lab, "unpromoted");
    lab.up_once();
    promoted
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_target_is_known_to_have_what_it_has_whether_or_not_the_root_continues_the_chain() {
    for continues in [true, false] {
        let lab = lab_with(STAGES);
        let promoted = promote_one_of_two(&lab);
        let trailer = format!("--trailer 'Continues: {}'", lab.head());
        if continues {
            lacks(replace_key(&lab, &trailer), "lose all");
        } else {
            has(replace_key(&lab, ""), &trailer);
        }
        assert_eq!(target(&lab, "production")["deployed"], json!(promoted));
        assert_eq!(target(&lab, "production")["behind"], 1);

        has(sign(&lab, &["undo", "one"]).ok(), "production may keep");
        lab.up_once();
        assert_eq!(installed(&lab, "production"), "first");
        has(sign(&lab, &["promote", "production"]).ok(), "+unpromoted");
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_root_that_continues_the_chain_keeps_the_audit_the_reports_and_the_projects() {
    let lab = Lab::new();
    let shop = lab.project("shop", "acme", "deliver: merge,");
    let add_task = |id: &str| {
        let script = format!("#!script\ntouch {id}; exit");
        lab.run(&["task", id, "--project", "shop", "-m", &script])
            .ok();
        lab.up_once();
        lab.approve(&[id]);
        lab.up_once();
    };
    add_task("earlier");
    lab.plan("waits", "echo ran >>/srv/log");
    lab.approve(&["--trunk"]);
    let approvals = array(&lab.json(&["audit"])["approvals"]).len();

    for _ in 0..2 {
        replace_key(&lab, &format!("--trailer 'Continues: {}'", lab.head()));
    }
    let audit = lab.json(&["audit"]);
    assert_eq!(array(&audit["approvals"]).len(), approvals + 2);
    assert_eq!(audit["root"], json!(lab.head()));
    lab.run(&["verify"]).ok();
    has(lab.run(&["report", "--client", "acme"]).ok(), "earlier");
    lab.expect("earlier", "done");

    add_task("later");
    has(shop.git("ls-tree origin/trunk"), "later");
    assert_eq!(lab.effects(), "");
}

#[test]
fn the_replaced_key_approves_nothing_more_and_a_root_continues_only_an_approval() {
    let lab = Lab::offline();
    let old_key = lab.git(&["config", "user.signingkey"]);
    let last = lab.head();
    lab.commit("unapproved", "");
    let unapproved = lab.head();
    replace_key(&lab, &format!("--trailer 'Continues: {last}'"));
    let root = lab.head();

    lab.sh(&formatdoc! {"
        git -c gpg.format=ssh commit -q --allow-empty -S{old_key} -m Approve \\
          --trailer Approves-Since:{last} --trailer Approves-Tree:$(git rev-parse HEAD^{{tree}})
    "});
    has(lab.run(&["verify"]).ok(), "is not an approval");
    assert_eq!(array(&lab.json(&["audit"])["approvals"]).len(), 2);

    let new_key = lab.git(&["config", "agentlab.signingkey"]);
    for value in [&unapproved, &root[..10], &"0".repeat(40)] {
        lab.sh(&formatdoc! {"
            git -c gpg.format=ssh commit -q --allow-empty -S{new_key} -m Root --trailer Continues:{value}
        "});
        has(
            lab.run(&["trust", "--yes", "HEAD"]).refused(),
            "names no approval in its history",
        );
    }
}

#[test]
fn with_a_quorum_the_next_approval_counts_and_a_change_that_waited_before_the_root_never_does() {
    let lab = Lab::offline();
    let (second_key, second) = lab.key("second", "ed25519");
    let signers = lab.read(".agentlab/allowed_signers") + &second;
    lab.commit(".agentlab/allowed_signers", &signers);
    lab.reconfigure("production: {", "production: {quorum: 2, ");
    let config = lab.read(".agentlab/config.yaml");
    lab.reconfigure("quorum: 2, ", "");
    let waiting = lab.head();
    lab.commit(".agentlab/config.yaml", &config);
    lab.commit("notes", "before");
    let last = lab.approve(&["--trunk"]);

    let sign_empty = format!("git -c gpg.format=ssh commit -q --allow-empty -S{second_key}");
    lab.sh(&formatdoc! {"
        {sign_empty} -m Root --trailer Continues:{last}
        rm -r $AGENTLAB_HOME; agentlab trust --yes HEAD
        {sign_empty} -m Endorse --trailer Endorses:{waiting}
    "});
    lab.commit("notes", "after");
    lab.approve(&["--trunk"]);
    let verified = lab.run(&["verify"]).ok();
    has(&verified, "main is approved");
    lacks(&verified, &waiting[..10]);
}
