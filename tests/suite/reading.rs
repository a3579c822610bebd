//! What people list or import is read, or is named as left out, and is protected like the file that
//! names it.

use indoc::{formatdoc, indoc};

use crate::support::lab::{SCRIPTED, text};
use crate::support::{Lab, array, has, lacks};

/// The paths in the receipt of a new task, apart from the task's own.
fn receipt(lab: &Lab) -> Vec<String> {
    lab.script("probe", "", "true");
    let brief = lab.json(&["brief", "probe"]);
    let paths = array(&brief["receipt"])
        .iter()
        .map(|document| text(&document["path"]).to_owned());
    paths.filter(|path| path != "tasks/probe.md").collect()
}

fn commit_all(lab: &Lab, files: &[(&str, &str)]) {
    for (path, content) in files {
        lab.write(path, content);
    }
    lab.sh("git add -A; git commit -qm Write");
}

fn unadopted_repo() -> Lab {
    let lab = Lab::empty();
    lab.sh(indoc! {"
        git init -qb main
        git config user.name Operator
        git config user.email operator@example.com
    "});
    lab
}

#[test]
fn every_list_and_import_is_in_the_receipt_or_is_named_as_left_out() {
    let lab = Lab::offline();
    let entrypoint = indoc! {"
        # Start

        ## Read order

        ### Rules

        1. AGENTS.md
        1. `agents/{agent}.md`

        ### Production

        | File | Why |
        |---|---|
        | ops/hosts.md | Where |

        Never open `notes.md`, `tasks/` or gone.md, but mind AGENTS.md.

        - linked/*.md
        - <https://example.com/wiki>

        ## History

        - old.md
    "};
    lab.sh("ln -s real linked");
    commit_all(
        &lab,
        &[
            ("LLM-ENTRYPOINT.md", entrypoint),
            (
                "AGENTS.md",
                indoc! {"
                    Ask @alice about @types/node.
                    @docs/style.md
                    @~/mine.md `@old.md` @tasks/README.md
                "},
            ),
            (
                "docs/style.md",
                "See @deep/names.md, @../AGENTS.md and @missing.md.\n",
            ),
            ("docs/deep/names.md", "Name things plainly.\n"),
            ("ops/hosts.md", "Hosts\n"),
            ("notes.md", "Private notes\n"),
            ("real/more.md", "More\n"),
            ("old.md", "Old\n"),
            ("app/CLAUDE.md", "Rules for the app\n"),
            (".cursor/rules/style.mdc", "Rules for an editor\n"),
        ],
    );
    let expected = [
        "LLM-ENTRYPOINT.md",
        "AGENTS.md",
        "docs/style.md",
        "docs/deep/names.md",
        "agents/script.md",
        "ops/hosts.md",
        "linked/more.md",
    ];
    assert_eq!(receipt(&lab), expected);

    let briefing = lab.run(&["brief", "probe"]).ok();
    has(&briefing, "Name things plainly.");
    lacks(&briefing, "Private notes");
    let check = lab.run(&["check"]).ok();
    for left_out in [
        "AGENTS.md:3: @~/mine.md is left out of the reading: it is outside the repo",
        "AGENTS.md:3: @tasks/README.md is left out of the reading: \
         a task folder changes without approval",
        "docs/style.md:1: @missing.md is left out of the reading: no such file is committed",
        "LLM-ENTRYPOINT.md:16: notes.md is left out of the reading: it is only mentioned",
        "LLM-ENTRYPOINT.md:16: tasks/ is left out of the reading: it is only mentioned",
        "https://example.com/wiki is left out",
        "old.md is left out of the reading: its list is not under the read order",
    ] {
        has(&check, left_out);
        has(&briefing, left_out);
    }
    has(&check, "app/CLAUDE.md: no agent is given these rules");
    has(
        &check,
        ".cursor/rules/style.mdc: no agent is given these rules",
    );
    assert_eq!(check.matches("warning:").count(), 9, "{check}");
}

#[test]
fn init_gives_every_agent_the_rules_that_a_repo_has_for_one() {
    let lab = unadopted_repo();
    commit_all(
        &lab,
        &[
            ("CLAUDE.md", "Never edit a migration. @docs/tests.md\n"),
            ("docs/tests.md", "Run the tests.\n"),
            (".claude/rules/api/errors.md", "Name the cause.\n"),
            ("web/AGENTS.md", "Rules for the site\n"),
            (".gitignore", ".claude/CLAUDE.md\n"),
        ],
    );
    lab.write("GEMINI.md", "Not yet committed\n");
    lab.write(".claude/CLAUDE.md", "Somebody's own\n");
    lab.write(
        ".agentlab/config.yaml",
        &format!("version: 1\nagents: {{script: {{{SCRIPTED}}}}}\n"),
    );
    has(
        lab.run(&["init", "--yes"]).ok(),
        "web/AGENTS.md: no agent is given these rules",
    );

    let expected = [
        "LLM-ENTRYPOINT.md",
        "AGENTS.md",
        "CLAUDE.md",
        "docs/tests.md",
        ".claude/rules/api/errors.md",
        "GEMINI.md",
    ];
    assert_eq!(receipt(&lab)[..6], expected);
    assert_eq!(lab.git(&["status", "--porcelain"]), "");
    lacks(lab.everything_stored(), "Somebody's own");
}

#[test]
fn a_rules_file_that_links_to_another_is_read_once() {
    let lab = unadopted_repo();
    lab.sh("ln -s AGENTS.md CLAUDE.md");
    commit_all(&lab, &[("AGENTS.md", "The one set of rules\n")]);
    let lab = lab.set_up("some-image", "agents: {script: {SCRIPTED}}");
    lacks(receipt(&lab).join(" "), "CLAUDE.md");
    lacks(lab.run(&["check"]).ok(), "warning");
}

#[test]
fn what_a_protected_file_links_to_or_imports_is_protected() {
    let lab = Lab::empty().set_up(
        "some-image",
        "agents: {script: {SCRIPTED, allow: [package.json]}}",
    );
    lab.sh(indoc! {"
        mkdir .claude
        ln -s ../shared/commands .claude/commands
        ln -s hop CLAUDE.md
        ln -s docs/rules.md hop
    "});
    commit_all(
        &lab,
        &[
            (
                "docs/rules.md",
                "@style.md @../package.json @later.md, and the code is in @src\n",
            ),
            ("docs/style.md", "Style\n"),
            ("package.json", "{}\n"),
            ("shared/commands/ship.md", "Ship\n"),
            ("src/main.c", "\n"),
            ("state/STATE.md", "@../docs/facts.md\n"),
        ],
    );
    lab.approve(&["--trunk"]);

    lab.git(&["switch", "-qc", "agent/script/work"]);
    lab.sh("ln -sf docs/other.md hop");
    let protected = [
        "docs/later.md",
        "docs/rules.md",
        "docs/style.md",
        "shared/commands/new.md",
    ];
    let free = [
        "docs/facts.md",
        "docs/other.md",
        "package.json",
        "src/main.c",
    ];
    let files: Vec<_> = protected
        .iter()
        .chain(&free)
        .map(|path| (*path, "Changed\n"))
        .collect();
    commit_all(&lab, &files);

    let report = lab.json(&["check"]);
    let findings = array(&report["problems"])
        .iter()
        .filter(|problem| problem["rule"] == "protected");
    let paths: Vec<&str> = findings.map(|finding| text(&finding["path"])).collect();
    assert_eq!(
        paths,
        [
            "docs/later.md",
            "docs/rules.md",
            "docs/style.md",
            "hop",
            "shared/commands/new.md"
        ]
    );
    has(
        report.to_string(),
        "since docs/rules.md links to it or imports it",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_run_is_told_of_an_imported_file_and_its_guard_denies_writing_it() {
    let lab = Lab::new();
    commit_all(
        &lab,
        &[
            ("AGENTS.md", "@docs/style.md\n"),
            ("docs/style.md", "Write plainly.\n"),
        ],
    );
    let call = r#"{"tool_name": "Write", "tool_input": {"file_path": "docs/style.md"}}"#;
    lab.script(
        "work",
        "",
        &formatdoc! {"
            cp /tmp/briefing briefing
            echo '{call}' | agentlab-guest guard >denial 2>&1
            exit 0
        "},
    );
    lab.up_once();
    has(lab.on_branch("work", "briefing"), "Write plainly.");
    has(
        lab.on_branch("work", "briefing"),
        "link to or import them: `docs/style.md`",
    );
    has(lab.on_branch("work", "denial"), "it is a protected path");
    has(
        lab.json(&["show", "work"])["history"][0]["receipt"].to_string(),
        "docs/style.md",
    );
}
