//! No secret gets out in anything that a run says or names, and nothing that it says closes an
//! issue.

use base64::prelude::{BASE64_STANDARD, Engine};
use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use crate::support::engine::docker;
use crate::support::lab::{plan, text};
use crate::support::model::{Model, Reply};
use crate::support::servers::Gitea;
use crate::support::{Lab, has, lacks, wait_until};

/// Every made-up secret holds this several times, so any part of one that gets out shows.
const MARK: &str = "Made0Up1";

/// Sets `$known`, `$token`, `$logins` and `$key`, and defines `spill`, which prints each of them in
/// five encodings. It contains none of them as such, since a task's own text is pushed.
const SECRETS: &str = indoc! {r#"
    m=Made0
    m=${m}Up1
    long=$m$m$m$m$m$m$m$m
    known="known/$long+value"
    token=ghp_$long
    logins="sk-ant-oat01-$long sk-ant-ort01-$long eyJhbGciOiJSUzI1NiJ9.$long.$long"
    logins="$logins rt_$long ya29.$long 1//0$long"
    pem='-----BEGIN %s KEY-----\n%s\n%s\n-----END %s KEY-----'
    key=$(printf -- "$pem" PRIVATE $long $long PRIVATE)
    escape='import sys, json, urllib.parse
    text = sys.stdin.read()
    print(json.dumps(text), urllib.parse.quote(text, ""))'
    spill() {
      for secret in "$known" "$token" $logins "$key"; do
        echo "$secret"
        echo "x: $secret" | base64
        echo "$secret" | od -An -tx1 -v
        echo "$secret" | python3 -c "$escape"
      done
    }
"#};

fn known_value() -> String {
    format!("known/{}+value", MARK.repeat(8))
}

#[track_caller]
fn has_no_secret(everything: &str) {
    lacks(everything, MARK);
    lacks(everything, "4d 61 64 65 30");
    for skipped in 0..3 {
        lacks(
            everything,
            &BASE64_STANDARD.encode(&MARK.repeat(3)[skipped..skipped + 12]),
        );
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn no_secret_that_a_run_says_or_names_is_logged_pushed_or_sent() {
    let hook = Model::start(|_| Reply::json(200, &json!({})));
    let lab = Lab::with(indoc! {"
        agents: {script: {SCRIPTED}}
        review: {rounds: 0}
        checks: {spills: '. ./secrets.sh; spill; echo $token; false'}
        channels: {team: {kind: slack, secret: HOOK_URL}}
    "})
    .with_secrets(&[("HOOK_URL", &hook.url)]);
    lab.type_in(&["secret", "set", "KNOWN"], &known_value())
        .ok();
    lab.commit("secrets.sh", SECRETS);
    let says = indoc! {r#"
        echo work >file
        git add file
        git commit -qm "Use $token" -m "$(spill)" --author "$token <a@example.com>"
        curl -s "http://example.invalid/?t=$token" >/dev/null
        touch "$AGENTLAB_OUTPUT/$token"
        agentlab propose "Rotate $token" "$(spill | head -30) $key"
        spill >&2
        spill
    "#};
    lab.script("says", "", &format!(". ./secrets.sh\n{says}"));
    lab.script("asks", "", ". ./secrets.sh; agentlab ask \"$logins $key\"");
    lab.script(
        "fails",
        "",
        indoc! {r"
            . ./secrets.sh
            printf '%280s%s\n' 'x ' $token | tr ' ' . >&2
            exit 1
        "},
    );
    let names = indoc! {r#"
        touch "page?key=$token"
        mkdir known
        touch "$known"
        ln -s /$token link
        mkdir -p handoffs
        echo $token >handoffs/names.md
    "#};
    lab.script("names", "", &format!(". ./secrets.sh; {names}"));
    let hub = lab.with_remote();
    let daemon_log = lab.up_once();

    let findings = lab.task("names")["findings"].to_string();
    has(&findings, "has what looks like a GitHub token in its name");
    has(&findings, "has the value of KNOWN in its name");
    lab.expect("says", "review");
    has(
        lab.git(&["-C", &hub, "log", "agent/script/says"]),
        "Use [redacted]",
    );
    has(lab.on_branch("says", "handoffs/says.md"), "[redacted]");
    has(lab.json(&["show", "says"]).to_string(), "Rotate [redacted]");
    has(lab.expect("asks", "asking"), "[redacted]");

    lab.run(&["revise", "names", "Try again"]).ok();
    let next_briefing = lab.run(&["brief", "names"]).ok();
    has(
        &next_briefing,
        "<document path=\"handoffs/names.md\">\n[redacted]",
    );
    let sent: String = hook
        .received()
        .iter()
        .map(|request| request.body.to_string())
        .collect();
    has(&sent, "[redacted]");
    let logs = ["says", "asks", "fails", "names"]
        .map(|id| lab.run(&["logs", id]).ok())
        .concat();
    let pushed = lab.git(&["-C", &hub, "cat-file", "--batch-all-objects", "--batch"]);
    for everything in [daemon_log, logs, pushed, sent, next_briefing] {
        has_no_secret(&everything);
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_plans_output_is_redacted_in_every_encoding_before_the_engine_logs_it() {
    let lab = Lab::with(
        "agents: {script: {SCRIPTED}}\ntargets: {production: {MOUNTS, secrets: [DEPLOY_KEY]}}",
    )
    .with_secrets(&[("DEPLOY_KEY", &known_value())]);
    let wait = "seq 100; echo spilt; until test -e /srv/go; do sleep 0.1; done";
    lab.commit("plans/spill.md", &plan(&format!("{SECRETS}spill; {wait}")));
    lab.approve(&["--trunk"]);
    let daemon = lab.start(&["up", "--once"]);
    lab.wait_for_log("plans/spill.md", "spilt");
    let container = lab.execution_container();
    let engine_log = docker(&["logs", &container]).ok();
    std::fs::write(lab.production.join("go"), "").unwrap();
    daemon.wait();

    assert_eq!(
        engine_log.matches("[redacted]").count(),
        9 * 5,
        "{engine_log}"
    );
    has_no_secret(&engine_log);
}

#[test]
#[ignore = "needs a Docker engine"]
fn collecting_again_after_a_crash_gives_the_same_reworded_commits() {
    let lab = Lab::new();
    // So many files arrive as a pack, and the few of the other tests as loose objects.
    let script = indoc! {"
        for n in $(seq 120); do echo $n >a$n; done
        git add .
        git commit -qm 'Add a'
        git rev-parse HEAD >first
        git switch -qc side
        touch b
        git add b
        git commit -qm 'Fixes #1'
        git switch -q -
        git merge -q --no-ff -m Merge side
        mkdir -p handoffs
        echo Done >handoffs/work.md
        git add .
        git commit -qm Finish
    "};
    lab.script("work", "", script);
    let crashed = lab.up_until_crash("after branch move#1");
    assert_eq!(crashed.code, None, "{crashed:?}");
    let before = lab.git(&["rev-parse", "agent/script/work"]);
    lab.commit("tasks/work.md", "# Work\n\n#!script\ntouch c\n");
    lab.up_once();

    lab.expect("work", "review");
    let history = lab.git(&["log", "--format=%H %s", "main..agent/script/work"]);
    has(&history, &format!("{before} Finish"));
    has(
        &history,
        &format!("{} Add a", lab.on_branch("work", "first")),
    );
    assert_eq!(history.matches("Fixes").count(), 1, "{history}");
    has(&history, "Fixes ref. #1");
    lab.git(&["fsck", "--strict"]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_agents_words_close_no_issue_on_gitea_however_its_work_lands() {
    let gitea = Gitea::start();
    for number in 1..=6 {
        let issue = json!({"title": format!("Issue {number}")});
        gitea.on_repo("ops", "POST", "/issues", issue).json();
    }
    let forge = format!(
        "forge: {{kind: gitea, url: '{}', repo: ops/control, secret: FORGE_TOKEN}}",
        gitea.url
    );
    let lab = Lab::with(&formatdoc! {"
        agents: {{script: {{SCRIPTED}}}}
        remote: {{poll: 1s}}
        {forge}
    "})
    .with_secrets(&[("FORGE_TOKEN", &gitea.bot_token)]);
    let issue = |number: u32| format!("{}/ops/control/issues/{number}", gitea.url);
    for id in ["signed", "squashed"] {
        let commit = formatdoc! {"
            touch {id}
            git add .
            git commit -qm 'Fixes #1' -m 'Closes: ops/control#2, resolves {issue}'
            ",
            issue = issue(3),
        };
        lab.script(
            id,
            "",
            &formatdoc! {"
                {commit}
                agentlab propose '{id} fixes #4' Later
                echo 'It closes #5 at last'
            "},
        );
    }
    lab.sh(&formatdoc! {"
        git remote add origin {url}
        git push -q origin main
        agentlab trust --yes --remote origin
        ",
        url = gitea.git_url(),
    });
    let laptop = lab.laptop(&gitea.git_url());
    let _daemon = lab.up();

    let mut pull = Value::Null;
    wait_until("both have a pull request", || {
        let listed = gitea.on_repo("ops", "GET", "/pulls?state=open", Value::Null);
        let pulls: Vec<Value> = serde_json::from_str(&listed.body).unwrap_or_default();
        pull = pulls
            .iter()
            .find(|pull| pull["head"]["ref"] == "agent/script/squashed")
            .cloned()
            .unwrap_or_default();
        pulls.len() == 2
    });
    // The form of Gitea's squash button offers the pull request's text as the message.
    let squash = json!({"Do": "squash", "MergeMessageField": text(&pull["body"])});
    let merge = format!("/pulls/{}/merge", pull["number"]);
    wait_until("it is merged", || {
        gitea.on_repo("ops", "POST", &merge, squash.clone()).status == 200
    });
    laptop.wait_for("signed", "review");
    laptop.approve(&["signed"]);
    laptop.type_in(&["accept", "signed-fixes-4"], "y\n").ok();

    // A person's own commit still closes one. Gitea takes pushes in order, so it has then seen all
    // the others.
    laptop.sh(indoc! {"
        git pull -q --ff-only
        git commit -q --allow-empty -m 'Fixes #6'
        git push -q
    "});
    wait_until("the person's commit closes its issue", || {
        gitea.get("/issues/6")["state"] == "closed"
    });
    let trunk = laptop.git(&["log", "origin/main"]);
    for words in ["Fixes ref. #1", "signed fixes ref. #4", "It closes ref. #5"] {
        has(&trunk, words);
    }
    for number in 1..=5 {
        assert_eq!(
            gitea.get(&format!("/issues/{number}"))["state"],
            "open",
            "issue {number}"
        );
    }
}
