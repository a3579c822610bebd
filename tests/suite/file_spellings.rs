//! Files as people and their editors really save them give the clean file's result, or a message
//! that says why not.

use indoc::{formatdoc, indoc};
use serde_json::json;

use crate::support::{Lab, array, has};

/// What Windows and its editors do to any file.
const WAYS_OF_SAVING: [fn(&str) -> String; 5] = [
    |text| text.replace('\n', "\r\n"),
    |text| format!("\u{feff}{text}"),
    |text| format!("\u{feff}\r\n \r\n{}", text.replace('\n', " \r\n")),
    |text| format!("\n\n{}", text.trim_end()),
    |text| text.replace('\n', "\r"),
];

#[test]
fn a_draft_never_runs_however_it_is_spelt() {
    let lab = Lab::offline();
    let clean = "---\nstatus: draft\n---\n# Work\n";
    let spellings = [
        "Status: Draft",
        "STATUS : 'DRAFT'",
        "status:draft",
        "  status: draft",
        "status: draft # for now",
        "status: \u{201c}draft\u{201d}",
        "status:\u{a0}draft",
    ];
    let mut held = Vec::from(WAYS_OF_SAVING.map(|save| save(clean)));
    held.extend(spellings.map(|line| clean.replace("status: draft", line)));
    let unclear = [
        "status: draft\n\n# Work\n",
        "---\nstatus: draft\n# Work\n",
        "+++\nstatus = 'draft'\n+++\nWork\n",
        "---\nstaus: draft\n---\nWork\n",
        "---\nstate: draft\n---\nWork\n",
        "---\ndraft: true\n---\nWork\n",
        "---\nstatus: draft\nStatus: open\n---\nWork\n",
        "---\nstatus: [draft]\n---\nWork\n",
        "# Work\n\n---\nstatus: draft\n---\nMore\n",
        "<!-- Mine -->\n---\nowner: me\nstatus: draft\n---\nWork\n",
        "----\nstatus: draft\n----\nWork\n",
        "\u{2014}\nstatus: draft\n\u{2014}\nWork\n",
        "# Work\nStatus: Draft\n",
    ];
    let mut files: Vec<_> = held.into_iter().map(|text| ("waiting", text)).collect();
    files.extend(unclear.map(|text| ("invalid", text.into())));
    for (number, (_, text)) in files.iter().enumerate() {
        lab.write(&format!("tasks/{number:02}.md"), text);
    }
    lab.write(
        "tasks/quoting.md",
        indoc! {"
            # Drafts

            Explain this:

            ```yaml
            ---
            status: draft
            ---
            ```
        "},
    );
    lab.sh("git add . && git commit -qm Tasks");
    for (task, (state, text)) in array(&lab.json(&["status"])["tasks"]).iter().zip(&files) {
        assert_eq!(task["state"], *state, "{text:?}: {}", task["reason"]);
    }
    lab.expect("quoting", "queued");
}

#[test]
fn a_task_reads_the_same_in_every_spelling_and_under_any_name() {
    let lab = Lab::empty().set_up("some-image", "agents: {script: {SCRIPTED, timeout: 2h}}");
    let clean = indoc! {"
        ---
        title: 'Fix: disk #1'
        agent: [script]
        not_before: 2999-01-31T08:00Z
        timeout: 90m
        budget: 1.5
        ---
        Work.
    "};
    let spellings = [
        ("'Fix: disk #1'", "Fix: disk #1"),
        ("agent: [script]", "Assignee: @Script"),
        (
            "not_before: 2999-01-31T08:00Z",
            "Not-Before: 2999-01-31 08:00",
        ),
        ("08:00Z", "09:00:00+01:00"),
        ("90m", "1 hour 30 minutes"),
        ("1.5\n", "$1.50\n"),
    ];
    let names = [
        "Disk alert",
        "Überprüfung",
        "磁盘警报",
        "تنبيه",
        "a (1)",
        "UPPER",
    ];
    let mut texts = Vec::from(WAYS_OF_SAVING.map(|save| save(clean)));
    texts.extend(spellings.map(|(from, to)| clean.replace(from, to)));
    for (number, text) in texts.iter().enumerate() {
        let name = names[number % names.len()];
        let extension = ["md", "MD"][number % 2];
        lab.write(&format!("tasks/{name} {number}.{extension}"), text);
    }
    lab.sh("git add . && git commit -qm Tasks");
    let status = lab.json(&["status"]);
    let tasks = array(&status["tasks"]);
    assert_eq!(tasks.len(), 11);
    for task in tasks {
        assert_eq!(task["title"], "Fix: disk #1", "{task}");
        assert_eq!(task["agent"], "script", "{task}");
        assert_eq!(task["wakes_at"], "2999-01-31T08:00:00Z", "{task}");
        assert_eq!(task["warnings"], json!([]), "{task}");
    }
    lab.commit(
        "tasks/when.md",
        &clean.replace("2999-01-31T08:00Z", "01/02/2999"),
    );
    has(
        lab.expect("when", "invalid"),
        "tasks/when.md:4: `01/02/2999` is not a date that reads only one way",
    );
}

#[test]
fn a_plan_runs_against_its_own_target_or_not_at_all() {
    let lab = Lab::empty().set_up(
        "some-image",
        "agents: {script: {SCRIPTED}}\ntargets: {staging: {}, production: {}}",
    );
    let clean = "---\ntarget: production\n---\n```sh\nls\n```\n";
    let spellings = [
        "Target: Production",
        "target:production",
        "target: \"production\" # not staging",
        "target: [production]",
    ];
    let mut good = Vec::from(WAYS_OF_SAVING.map(|save| save(clean)));
    good.extend(spellings.map(|line| clean.replace("target: production", line)));
    let unclear = [
        "targets: production",
        "target: staging\nTarget: production",
        "target: [staging, production]",
        "target: staging, production",
        "target:",
    ];
    for (number, text) in good.iter().enumerate() {
        lab.write(&format!("plans/план {number}.md"), text);
    }
    for (number, line) in unclear.iter().enumerate() {
        lab.write(
            &format!("plans/bad-{number}.md"),
            &clean.replace("target: production", line),
        );
    }
    lab.sh("git add . && git commit -qm Plans");
    has(
        lab.run(&["approve", "--trunk"]).refused(),
        &format!("{} policy findings", unclear.len()),
    );
    lab.approve(&["--trunk", "--override"]);
    let audit = lab.json(&["audit"]);
    let executions = array(&audit["approvals"][1]["executions"]);
    assert_eq!(executions.len(), good.len());
    for execution in executions {
        let code = execution["steps"][0]["code"].as_str().unwrap();
        assert_eq!(execution["target"], "production", "{execution}");
        assert_eq!(code.replace(' ', ""), "ls\n", "{execution}");
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_config_signers_entrypoint_devcontainer_and_env_file_can_be_saved_on_windows() {
    let agents = indoc! {"
        Agents:
          Script: {SCRIPTED, Lane: out, Timeout: 2 Minutes}
        Targets:
          Production: {Secrets: DEPLOY_KEY, MOUNTS}"};
    let lab = Lab::empty().on_engine().set_up("", agents);
    let image = crate::support::engine::tools_image();
    let devcontainer = formatdoc! {r#"
        // Ours
        {{
          "image": "{image}", /* here */
          "containerEnv": {{"WORD": "é",}},
        }}
    "#};
    let env_file = "# Keys\nexport DEPLOY_KEY = 'made-up key'\n";
    let mut files = vec![
        (".devcontainer/devcontainer.json", devcontainer),
        ("../env", env_file.into()),
    ];
    for path in [
        ".agentlab/config.yaml",
        ".agentlab/allowed_signers",
        "LLM-ENTRYPOINT.md",
    ] {
        files.push((path, lab.read(path)));
    }
    for (number, save) in WAYS_OF_SAVING[..4].iter().enumerate() {
        for (path, text) in files.iter() {
            lab.write(path, &save(text));
        }
        lab.sh("git add .");
        lab.plan(
            &format!("p{number}"),
            "echo \"$WORD ${#DEPLOY_KEY}\" >>/srv/log",
        );
        lab.approve(&["--trunk"]);
        lab.script(
            &format!("t{number}"),
            "",
            "grep -c '^<document' /tmp/briefing >out",
        );
        lab.run(&["up", "--once", "--env-file", "../env"]).ok();
        assert_eq!(lab.on_branch(&format!("t{number}"), "out"), "7");
        assert_eq!(lab.effects(), "é 11\n".repeat(number + 1));
    }
}
