//! What is wrong is named, with its fix, before anything is spent.

use crate::support::{Lab, has};

#[test]
fn a_malformed_task_is_invalid_and_the_others_go_on() {
    let lab = Lab::offline();
    lab.commit(
        "tasks/broken.md",
        "---\ntitle: Broken\ntimeout: soon\n---\nWork.\n",
    );
    lab.commit("tasks/Twin.md", "One.\n");
    lab.commit("tasks/twin .md", "Two.\n");
    lab.commit("tasks/huge.md", &"word ".repeat(200_000));
    lab.commit(
        "tasks/fine.md",
        "\u{feff}\r\n---\r\nAgent: '@Script'\r\n---\r\n# Fine\r\n",
    );
    lab.commit("tasks/Gemini.md", "Try Gemini.\n");
    has(lab.expect("gemini", "invalid"), "rename it");
    has(
        lab.expect("broken", "invalid"),
        "tasks/broken.md:3: `soon` is not a length of time",
    );
    has(lab.expect("twin", "invalid"), "has the id `twin` too");
    has(lab.expect("huge", "invalid"), "over the limit of 512 KiB");
    lab.expect("fine", "queued");
}

#[test]
fn missing_reading_holds_a_task_before_it_costs_anything() {
    let lab = Lab::offline();
    lab.run(&["task", "Work"]).ok();
    lab.sh("git rm -q state/PLAN.md && git commit -qm Remove");
    has(
        lab.expect("work", "waiting"),
        "LLM-ENTRYPOINT.md:10 requires state/PLAN.md, which is not on main",
    );
    lab.commit("state/PLAN.md", &"word ".repeat(200_000));
    has(lab.expect("work", "waiting"), "over the limit");
    lab.commit("LLM-ENTRYPOINT.md", "Read whatever you like.\n");
    has(lab.expect("work", "waiting"), "has no read order");
}

#[test]
fn repos_that_cannot_be_read_whole_are_refused_by_name() {
    let lab = Lab::offline();
    lab.commit("second", "\n");
    lab.git(&["config", "uploadpack.allowFilter", "true"]);
    let origin = format!("file://{}", lab.repo.display());
    // A git before 2.45 cannot make a reftable, and only the setting is read.
    let reftable = "git init -q $1 && git -C $1 config core.repositoryformatversion 1 \
        && git -C $1 config extensions.refstorage reftable";
    let cases = [
        ("SHA-256", "git init -q --object-format=sha256 $1".into()),
        (
            "reftable",
            format!("git init -q --ref-format=reftable $1 || {{ {reftable}; }}"),
        ),
        ("shallow", format!("git clone -q --depth 1 {origin} $1")),
        (
            "partial",
            format!("git clone -q --filter=blob:none {origin} $1"),
        ),
    ];
    for (index, (name, make)) in cases.into_iter().enumerate() {
        // The error may quote the folder, so its name must not be the one that is looked for.
        let folder = format!("../repo-{index}");
        lab.sh(&make.replace("$1", &folder));
        for command in ["init", "status", "up"] {
            let error = lab.run(&["-C", &folder, command]).refused();
            has(&error, name);
            has(&error, "\nhint: ");
        }
    }
}

#[test]
fn a_missing_engine_is_one_line_and_the_fix() {
    let error = Lab::offline().run(&["up"]).refused();
    let [fact, hint] = error.lines().collect::<Vec<_>>()[..] else {
        panic!("{error}")
    };
    has(fact, "no Docker engine answers at unix://");
    has(hint, "start Docker");
}

#[test]
fn a_ledger_from_a_later_version_is_refused_by_name() {
    let lab = Lab::offline();
    lab.git(&["switch", "--quiet", "--orphan", "agentlab/ledger"]);
    lab.commit("FORMAT", "3\n");
    has(lab.run(&["status"]).refused(), "the ledger is in format 3");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_missing_key_or_image_holds_only_the_tasks_that_need_it() {
    let lab = Lab::with("agents: {claude: {kind: claude}, script: {SCRIPTED}}");
    lab.run(&["task", "Paid"]).ok();
    lab.commit("tasks/broken.md", "---\nmode: chat\n---\nWork.\n");
    lab.script("free", "agent: script", "touch out");
    lab.up_once();
    has(
        lab.expect("paid", "waiting"),
        "ANTHROPIC_API_KEY is not set; export it",
    );
    lab.expect("free", "review");

    // Nothing listens on this loopback port, so no registry is asked.
    lab.reconfigure("agentlab-test-tools", "'127.0.0.1:1/absent'");
    lab.script("later", "agent: script", "touch out");
    lab.up_once();
    has(
        lab.expect("later", "waiting"),
        "the image 127.0.0.1:1/absent is not on the engine and cannot be pulled",
    );
    assert_eq!(lab.task("paid")["runs"], 0);
    assert_eq!(lab.task("later")["runs"], 0);
    assert_eq!(lab.json(&["doctor"])["ok"], false);
}
