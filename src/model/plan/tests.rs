use super::*;

const START: &str = "---\ntarget: production\n---\n# Deploy\n\n```sh\ndeploy\n```\n\n";
/// The line on which text that follows [`START`] begins.
const NEXT_LINE: usize = 10;
const UNDO: &str = "```sh\nundo\n```\n";

fn code(blocks: &[Block]) -> Vec<&str> {
    blocks.iter().map(|block| block.code.as_str()).collect()
}

#[track_caller]
fn accepted(text: &str) -> Plan {
    Plan::parse(text.as_bytes())
        .unwrap_or_else(|fault| panic!("{fault:?} in:\n{text}"))
        .unwrap()
}

#[track_caller]
fn refused(text: &str) -> Fault {
    Plan::parse(text.as_bytes()).expect_err(text)
}

#[test]
fn steps_and_rollback_are_kept_apart_and_illustrations_do_not_run() {
    let text = "---\r\nTarget: Prod\r\ntitle: CLI: v2\r\n---\r\n# Roll back v2\r\n```sh\r\none\r\n\
                ```\r\n```yaml\r\nno\r\n```\r\n\r\n\
                <!--\r\n```sh\r\nno\r\n```\r\n-->\r\n\r\n## Check\r\n1. Then:\r\n   \
                ```python\r\n   two\r\n   ```\r\n\
                For example:\r\n```example sh\r\nno\r\n```\r\n````bash\r\ncat <<END\r\n```\r\n\
                END\r\n````\r\n\
                ## Rollback (on failure)\r\n### Restore the file\r\n~~~Bash\r\nundo\r\n~~~\r\n";
    let plan = accepted(text);
    assert_eq!(&*plan.target, "prod");
    assert_eq!(
        code(&plan.steps),
        ["one\n", "two\n", "cat <<END\n```\nEND\n"]
    );
    assert_eq!(code(&plan.rollback), ["undo\n"]);
}

#[test]
fn code_without_a_target_is_an_error_and_prose_is_no_plan() {
    assert_eq!(
        Plan::parse(b"# Roadmap\n\n```sql\nselect 1\n```\n"),
        Ok(None)
    );
    assert!(refused("```shell\nx\n```").message.contains("no target"));
    assert!(refused("```sh\nx\n```").message.contains("no target"));
    assert!(
        refused("---\ntraget: a\n---\n")
            .message
            .contains("did you mean `target`")
    );
    assert!(
        refused("---\ntarget: a\n---\nOnly words.")
            .message
            .contains("nothing to run")
    );
    refused("---\ntarget: [a, b]\n---\n```sh\nx\n```");
}

#[test]
fn a_rollback_is_read_under_each_plain_heading() {
    for heading in [
        "# Rollback",
        "## 3. Roll back",
        "### ROLLBACK PLAN",
        "## Rollback (if necessary)",
        "## Rollback strategy",
        "## ⚠️ Roll-back: if the reload fails",
    ] {
        let plan = accepted(&format!(
            "{START}{heading}\n\nThe old file is always kept. If it fails, restore it and clean \
             up:\n\n{UNDO}"
        ));
        assert_eq!(code(&plan.rollback), ["undo\n"], "{heading}");
    }
}

#[test]
fn words_that_set_a_step_apart_are_refused_with_their_line_unless_it_is_marked_as_a_step() {
    let phrases = [
        "Rolling back",
        "Emergency rollback",
        "Step 3: Rollback",
        "On failure",
        "To undo",
        "Reverting",
        "Back-out plan",
        "If it goes wrong",
        "If the disk is full",
        "Restore",
        "Troubleshooting",
        "Optional",
        "Example",
        "Alternatively",
        "Run by hand",
        "When the deploy fails",
        "Downgrade",
        "Switch back to the old version",
        "Retour arrière",
        "回滚方案",
    ];
    let shapes = [
        "## {}",
        "# {}",
        "{}\n---",
        "**{}:**",
        "{}:",
        "- *{}*",
        "<details><summary>{}</summary>",
    ];
    for phrase in phrases {
        for shape in shapes {
            let label = shape.replace("{}", phrase);
            assert_eq!(
                refused(&format!("{START}{label}\n\n{UNDO}")).line,
                NEXT_LINE,
                "{label}"
            );
            let plan = accepted(&format!("{START}{label}\n\n```sh step\nundo\n```\n"));
            assert_eq!(code(&plan.steps), ["deploy\n", "undo\n"], "{label}");
        }
    }
    for words in [
        "That is all there is to the deploy. To roll it back, run the following from the same \
         folder:",
        "**Rollback.** This puts the old file back in its place, and then reloads the server.",
        "**Rollback**\n\nThis puts the old file back in its place, and then reloads the server.",
        "Run this only if the deploy fails.",
        "You can roll back with the command below.",
        "In the event that the migration fails, run:",
        "If the plan stops here, run:",
        "If the check fails, roll back with the following. It takes about a minute.",
        "To roll back, run the following on the server:\n\n> Note: it needs root.",
        "If the health check does not pass within a minute:\n\n1. Stop the service.\n2. Then run \
         this.",
        "Rollback procedure (takes a minute, needs the backup from step 1)",
        "Here is an example of how to call it.",
        "That is all. The next block puts the old record back.",
        "The old way, which we no longer use:",
        "- [x] Disable the account",
        "## Oh no",
        "## Uninstall",
        "## On RHEL",
        "## Next week, once the client has signed off",
        "## Wiederherstellung",
        "## Undoing it\n\n### The database",
    ] {
        assert_eq!(
            refused(&format!("{START}{words}\n\n{UNDO}")).line,
            NEXT_LINE,
            "{words}"
        );
    }
}

#[test]
fn ordinary_runbooks_are_accepted() {
    for words in [
        "## 2. Migrate",
        "## Verify",
        "## Verification",
        "## Post-deploy checks",
        "## Backup",
        "## 3. Oh no",
        "## Steps\n\n### The database",
        "Take a backup so we can roll back:",
        "Then reload the server:",
        "## Configure the reverse proxy",
        "Renew the certificate for example.com:",
        "Upgrade to Postgres 15 or later:",
        "Do not run this as root.",
        "- Schedule: nightly at 02:00\n- `max_connections = 200`",
        "Take a dump first, so that we can roll back:",
        "If this fails, the plan stops here.",
        "## Check the error log",
        "The old file is copied first, so that the rollback below can restore it when it has to.",
        "## Reload\n\n- `rules.yml`\n- It takes about $5 and ten minutes.",
    ] {
        assert_eq!(
            accepted(&format!("{START}{words}\n\n```sh\nmore\n```\n"))
                .steps
                .len(),
            2,
            "{words}"
        );
    }
}

#[test]
fn a_plans_reasons_may_speak_of_reverting_and_of_failures() {
    let reasons = "This reverts Friday's change, which fails when the disk is full. If it goes \
                   wrong, nobody will notice.";
    assert_eq!(
        accepted(&format!(
            "---\ntarget: a\n---\n# Revert it\n\n{reasons}\n\n{UNDO}"
        ))
        .steps
        .len(),
        1
    );
}

#[test]
fn code_that_would_not_run_as_it_looks_is_refused_with_its_line() {
    let fences = [
        "",
        "shell",
        "console",
        "zsh",
        "py",
        "python3",
        "sql",
        "{.sh}",
        "sh example",
        "sh rollback",
    ];
    let fenced = fences.map(|info| format!("```{info}\nbackup\n```\n"));
    let others = [
        "    backup\n",
        "`pg_dump app`\n",
        "$ pg_dump app\n",
        "> ```sh\n> backup\n> ```\n",
        "<details>\n```sh\nbackup\n```\n</details>\n",
        "<pre>backup</pre>\n",
        "<!-- never closed\n\n```sh\nbackup\n```\n",
        "```sh\nbackup\n",
        "```sh\nbackup\n\n## Rollback\n\n```sh\nundo\n```\n",
        "```text\nshown\n\n```sh\nbackup\n```\n",
        "```sh\n$ backup\n```\n",
        "```sh\n#!/usr/bin/env python3\nbackup()\n```\n",
        "```sh\nmigrate\n# Rollback:\nundo\n```\n",
        "## Rollback point: take a snapshot\n\n```sh\nsnapshot\n```\n",
        "## Roll back the bad migration\n\n```sh\nundo\n```\n",
        "```sh\nmigrate\n# If it fails, roll back:\nundo\n```\n",
        "```sh\n# rollback: only if the above went wrong\nundo\n```\n",
        "```sh\nuseradd <username>\n```\n",
        "1. Back up first: `cp -a db db.bak`\n",
        "Run this on Saturday after 22:00.\n",
        "Only run the block above if the deploy broke something.\n",
        "Only run the above if the deploy fails.\n",
        "**Not before:** 1 June\n",
        "Do not run this until Monday.\n",
    ];
    for text in fenced.iter().map(String::as_str).chain(others) {
        assert_eq!(refused(&format!("{START}{text}")).line, NEXT_LINE, "{text}");
    }
}

#[test]
fn code_in_or_after_the_rollback_that_may_belong_elsewhere_is_refused() {
    for (rest, cause) in [
        ("## Verify\n```sh\nx\n```\n", "comes after the rollback"),
        ("## Rollback\n```sh\nx\n```\n", "second rollback"),
        (
            "\n**On success:**\n```sh\nx\n```\n",
            "exactly when a step has failed",
        ),
        (
            "\n**Post-deployment**\n```sh\nx\n```\n",
            "exactly when a step has failed",
        ),
        ("```sh step\nx\n```\n", "would run in the rollback"),
    ] {
        let fault = refused(&format!("{START}## Rollback\n{UNDO}{rest}"));
        assert!(fault.message.contains(cause), "{fault:?}");
    }
}

#[test]
fn a_key_that_would_change_nothing_is_refused_with_its_line() {
    for key in [
        "run_at: 2099-06-01",
        "dry_run: true",
        "'status': draft",
        "env:\n  A: b",
        "Targets: [a]",
    ] {
        assert_eq!(
            refused(&format!("\n---\ntarget: a\n{key}\n---\n{UNDO}")).line,
            4,
            "{key}"
        );
    }
}
