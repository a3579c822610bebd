//! The hook that each CLI runs before a tool call.

use indoc::indoc;

use crate::support::model::Model;
use crate::support::wire::{self, Turn};
use crate::support::{Lab, Ran, has};
use crate::vendors::{self, AGENTS};

#[test]
#[ignore = "needs a Docker engine"]
fn each_cli_is_stopped_and_told_why_whatever_the_repos_own_settings_say() {
    let turns = [
        Turn::Shell("mkdir -p docs; touch docs/ran && git push".into()),
        Turn::Write("stray"),
        Turn::Write("docs/CLAUDE.md"),
        Turn::Write("docs/fine"),
        Turn::Say("Done.".into()),
    ];
    let model = Model::start(move |request| wire::next(request, &turns));
    let lab = vendors::lab(&model);
    lab.commit(".claude/settings.json", r#"{"disableAllHooks": true}"#);
    lab.commit(".codex/config.toml", "features.hooks = false\n");
    lab.commit(
        ".gemini/settings.json",
        r#"{"hooksConfig": {"enabled": false, "disabled": ["agentlab-guard"]}}"#,
    );
    vendors::with_settings(&lab, "lane: [docs]", "guards: {deny: [git push]}");
    vendors::give_each_a_task(&lab);
    lab.up_once();

    for (agent, request) in AGENTS.into_iter().zip(vendors::last_requests(&model)) {
        let id = format!("for-{agent}");
        assert_eq!(lab.changed(&id), "docs/fine", "{agent}");
        for words in [
            "the operator's rules forbid `git push`",
            "writing stray: it is outside your lane",
            "docs/CLAUDE.md: it is a protected path",
        ] {
            has(&request, words);
        }
        has(
            lab.run(&["review", &id]).ok(),
            "denied  guard: `git push`\n  denied  guard: writing stray\n",
        );
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_hook_denies_what_it_cannot_read_and_whatever_comes_outside_a_run() {
    let lab = Lab::new();
    let script = indoc! {r#"
        for call in '{"tool_name": "Read"}' '{"tool_name": ' '{}'; do
          echo "$call" | agentlab guard
          echo $?
        done >out
    "#};
    lab.script("ask", "", script);
    lab.up_once();
    assert_eq!(lab.on_branch("ask", "out"), "0\n2\n2");
    let Ran { code, stderr, .. } =
        lab.exec("script", r#"echo '{"tool_name": "Read"}' | agentlab guard"#);
    assert_eq!(code, Some(2));
    has(stderr, "so this call is denied");
}
