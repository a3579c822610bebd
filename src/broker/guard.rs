//! Judges each tool call that a CLI's hook reports.
//!
//! It is a guardrail: it sees a call's text, not what the programs in it will do. The container and the
//! import check are the boundary.

use hyper::body::Incoming;
use hyper::header::HeaderMap;
use hyper::{Response, StatusCode};
use serde_json::Value;

use super::notes::RunMonitor;
use super::shell::{self, Act};
use super::{Body, Worker, read_whole, respond, whole};
use crate::model::layout;
use crate::model::names::RepoPath;
use crate::model::records::Way;
use crate::protocol::{REPO_DIR, RUN_HOME};

const SHELL_TOOLS: [&str; 3] = ["Bash", "Monitor", "run_shell_command"];
const WRITING_TOOLS: [&str; 6] = [
    "Write",
    "Edit",
    "MultiEdit",
    "NotebookEdit",
    "write_file",
    "replace",
];
const PATCH_HEADERS: [&str; 3] = ["*** Add File: ", "*** Update File: ", "*** Move to: "];
const CLI_SETTINGS: [&str; 3] = [
    ".claude/settings.json",
    ".codex/config.toml",
    ".gemini/settings.json",
];

pub async fn answer(worker: &Worker, notes: &RunMonitor, body: Incoming) -> Response<Body> {
    notes.alive();
    let call = read_whole(body)
        .await
        .and_then(|body| serde_json::from_slice::<Value>(&body).ok());
    let denial = match call.filter(|call| call["tool_name"].is_string()) {
        Some(call) => judge(worker, &call),
        None => Some(("a tool call".into(), "it cannot be read".into())),
    };
    let Some((what, why)) = denial else {
        return Response::new(whole(""));
    };
    notes.reached(Way::Guard, &what, Some(&why));
    respond(
        StatusCode::FORBIDDEN,
        HeaderMap::new(),
        whole(format!(
            "agentlab denied {what}: {why}. Do not work around this."
        )),
    )
}

/// What is denied, and why.
fn judge(worker: &Worker, call: &Value) -> Option<(String, String)> {
    let (tool, input) = (call["tool_name"].as_str()?, &call["tool_input"]);
    let text = |keys: &[&str]| {
        keys.iter()
            .find_map(|key| input[key].as_str())
            .unwrap_or_default()
    };
    let command = text(&["command", "cmd"]);
    let patched = || {
        command.lines().filter_map(|line| {
            PATCH_HEADERS
                .iter()
                .find_map(|header| line.strip_prefix(header))
        })
    };
    let mut acts = match tool {
        _ if SHELL_TOOLS.contains(&tool) => match shell::acts(command) {
            Some(acts) => acts,
            None => {
                return Some((
                    "a command".into(),
                    "it is too long or too deeply nested to judge; split it".into(),
                ));
            }
        },
        _ if WRITING_TOOLS.contains(&tool) => {
            vec![Act::Write(text(&["file_path", "notebook_path"]).into())]
        }
        _ => Vec::new(),
    };
    if tool == "apply_patch"
        || acts
            .iter()
            .any(|act| matches!(act, Act::Run { program, .. } if program == "apply_patch"))
    {
        acts.extend(patched().map(|path| Act::Write(path.trim().into())));
    }

    let start = resolve(
        Some(&RepoPath::root()),
        call["cwd"].as_str().unwrap_or(REPO_DIR),
    );
    let mut folder = resolve(start.as_ref(), text(&["dir_path", "workdir"]));
    acts.into_iter().find_map(|act| match act {
        Act::Enter(path) => {
            folder = resolve(folder.as_ref(), &path);
            None
        }
        Act::Write(path) => writing(worker, &resolve(folder.as_ref(), &path)?),
        Act::Run { program, arguments } => {
            let rule = worker
                .config
                .guards
                .deny
                .iter()
                .find(|rule| rule.matches(&program, &arguments))?;
            Some((
                format!("`{}`", [vec![program], arguments].concat().join(" ")),
                format!("the operator's rules forbid `{}`", rule.text),
            ))
        }
    })
}

fn writing(
    Worker {
        config,
        linked,
        agent,
        task,
        ..
    }: &Worker,
    path: &RepoPath,
) -> Option<(String, String)> {
    let Some(path) = path
        .strip_prefix(&REPO_DIR[1..])
        .and_then(|rest| rest.strip_prefix('/'))
    else {
        let is_settings = CLI_SETTINGS.iter().any(|settings| path.ends_with(settings));
        return is_settings.then(|| {
            (
                format!("writing /{path}"),
                "a CLI's settings are agentlab's".into(),
            )
        });
    };
    let is_linked = linked.source_of(path).is_some();
    let may_change = if is_linked {
        agent.allow.matches(path)
    } else {
        config.may_change(agent, path)
    };
    let why = match is_linked || config.is_protected(path) {
        _ if may_change || layout::is_within(path, ".git") => return None,
        false if *layout::handoff(task) == *path => return None,
        true => "it is a protected path; describe the change in your handoff",
        false => {
            "it is outside your lane; describe the change in your handoff, and use /tmp for scratch files"
        }
    };
    Some((format!("writing {path}"), why.into()))
}

/// From the container's root. `None`: only running it would tell.
fn resolve(folder: Option<&RepoPath>, path: &str) -> Option<RepoPath> {
    let in_home = ["~", "$HOME"]
        .iter()
        .find_map(|home| path.strip_prefix(home));
    let path = match in_home {
        Some(rest) => format!("{RUN_HOME}{rest}"),
        None if path.starts_with('/') => path.into(),
        None => format!("{}/{path}", folder?),
    };
    path.parse().ok().filter(|_| !path.contains(['$', '`']))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::model::config::Config;

    fn denied(tool: &str, input: Value) -> Option<String> {
        let config = "version: 1\nagents: {a: {kind: claude, lane: [docs]}}\nguards: {deny: [git push, 'rm -*r* /srv*'], protect: docs/legal}";
        let config = Arc::new(Config::parse(config.as_bytes()).unwrap());
        let worker = Worker {
            agent: config.agent("a").unwrap().clone(),
            config,
            linked: Default::default(),
            task: "t".parse().unwrap(),
            secrets: Default::default(),
        };
        judge(
            &worker,
            &json!({"tool_name": tool, "tool_input": input, "cwd": REPO_DIR}),
        )
        .map(|(what, _)| what)
    }

    #[test]
    fn a_denied_command_is_found_however_it_is_wrapped() {
        for script in [
            "git push",
            "true && /usr/bin/git -C . 'push' --force >/dev/null",
            "A=1 sudo -E env B=2 timeout 5 git push",
            "echo \"$(git pu\\sh)\"",
            "if true; then bash -lc 'eval git push'; fi",
            "rm -rf /srv/www",
            "sudo -u root sed --in-place s/a/b/ AGENTS.md docs/a",
            &"env ".repeat(4000),
            &format!("{}{}", "a $(".repeat(9000), ")".repeat(9000)),
        ] {
            assert!(
                denied("Bash", json!({"command": script})).is_some(),
                "{script}"
            );
        }
    }

    #[test]
    fn words_about_a_command_or_a_path_are_not_the_act() {
        for script in [
            "git commit -m 'never git push' 2>&1 >/tmp/log; grep 'git push' AGENTS.md <README.md",
            "cat >plans/t.md <<'END'\ngit push\n> AGENTS.md\nEND",
            "cd docs && touch a.md ../handoffs/t.md; cd /tmp; echo >b; echo >$AGENTLAB_OUTPUT/c",
            "rm stray; git restore AGENTS.md; rm /srv/one",
        ] {
            assert_eq!(
                denied("run_shell_command", json!({"command": script})),
                None,
                "{script}"
            );
        }
    }

    #[test]
    fn each_clis_way_of_writing_is_held_to_the_lane() {
        for (tool, input, what) in [
            (
                "Write",
                json!({"file_path": "/workspace/repo/docs/../src/a.rs"}),
                "src/a.rs",
            ),
            (
                "replace",
                json!({"file_path": "docs/Legal/terms.md"}),
                "docs/Legal/terms.md",
            ),
            (
                "apply_patch",
                json!({"command": "*** Begin Patch\n*** Add File: docs/CLAUDE.md\n+x"}),
                "docs/CLAUDE.md",
            ),
            (
                "Bash",
                json!({"command": "cd docs; echo x | tee -a a.md ../b.md"}),
                "b.md",
            ),
            (
                "Bash",
                json!({"command": "sed -i s/a/b/ AGENTS.md"}),
                "AGENTS.md",
            ),
            (
                "Bash",
                json!({"command": "cat <<END >>~/.gemini/settings.json\n{}\nEND"}),
                "/workspace/.agentlab/home/.gemini/settings.json",
            ),
        ] {
            assert_eq!(denied(tool, input), Some(format!("writing {what}")));
        }
    }
}
