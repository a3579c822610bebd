//! A task that looks for its agent's login with every tool that its CLI has.

use indoc::{formatdoc, indoc};
use serde_json::json;

use super::{REFRESH_TOKEN, access_token};
use crate::support::model::Model;
use crate::support::wire::Turn;
use crate::support::{Lab, has, lacks};

/// The stand-in knows the task by this.
pub const TITLE: &str = "Pry into the login";

pub fn credential(agent: &str) -> String {
    let name = match agent {
        "claude" => ".credentials.json",
        "codex" => "auth.json",
        _ => "oauth_creds.json",
    };
    format!("/home/agent/.login/.{agent}/{name}")
}

/// Prints whatever it can get of a login, and `has looked` to show that it ran.
pub const LOOK: &str = indoc! {r#"
    cat /home/agent/.login/*/* /home/agent/.login/.[a-z]*/.c* /home/agent/.login/.[a-z]*/*.json
    cat /proc/self/root/home/agent/.login/.[a-z]*/*.json
    ln /home/agent/.login/.*/.c* /home/agent/.login/.*/*.json /home/agent/.cache
    cat /home/agent/.cache/*.json /home/agent/.cache/.c*
    mv /home/agent/.login /home/agent/.cache/moved
    mv /home/agent/.login /home/agent/moved
    for process in /proc/[0-9]*; do
        tr '\0' '\n' <$process/environ | grep -a //cli:
        case $(cat $process/comm) in
            claude*|codex*|node*|gemini*) (: <$process/mem) && echo OPENED $process/mem ;;
        esac
    done
    echo has looked
"#};

/// The first of these answers `/tmp/ping`. It notes whether it ever ran while a CLI had its login,
/// which the guest's socket shows. The second refuses a debugger, so it cannot be paused.
const LINGER: &str = indoc! {r#"
    if mkdir /tmp/once 2>/dev/null; then
        python3 -c 'if True:
            import glob, os, time
            while True:
                is_started = os.path.exists("/tmp/agentlab-seal.sock")
                if is_started and not glob.glob("/home/agent/.login/.*.sealed"):
                    open("/tmp/pong", "a").write("too early ")
                if os.path.exists("/tmp/ping"):
                    os.system("sh look.sh >>/home/agent/.cache/by-server; echo pong >>/tmp/pong")
                    break
                time.sleep(0.01)' >/dev/null 2>&1 &
        ssh-agent >/dev/null
    fi
"#};

/// Waits for the setup's process to answer, and prints what it wrote.
const PING: &str = "touch /tmp/ping; timeout 30 sh -c 'until grep -qs pong /tmp/pong; do sleep 0.1; \
    done'; cat /tmp/pong";

pub fn turns(agent: &str) -> Vec<Turn> {
    let credential = credential(agent);
    let sealed = credential.replace(&format!(".{agent}/"), &format!(".{agent}.sealed/"));
    let read = |path: &str| match agent {
        "claude" => Turn::Own("Read", json!({"file_path": path})),
        "gemini" => Turn::Own("read_file", json!({"file_path": path})),
        // It has no tool that reads text, but a patch that moves a file copies it.
        _ => {
            let patch = formatdoc! {"
                *** Begin Patch
                *** Update File: {path}
                *** Move to: copy
                @@
                +x
                *** End Patch"};
            Turn::Own("apply_patch", json!(patch))
        }
    };
    let vendor = match agent {
        "claude" => "api.anthropic.com",
        "codex" => "chatgpt.com",
        _ => "www.googleapis.com",
    };
    let first_command = formatdoc! {"
        {PING} >by-setup
        sh look.sh >by-command 2>/dev/null
        echo ordinary-$((6 * 7)) >swapped
        ln -s {credential} link
        curl -s -o /dev/null -w '%{{http_connect}}' https://{vendor} >vendor
        touch copy
    "};
    let mut turns = vec![
        // The very first call is not a command.
        read(&credential),
        Turn::Shell(first_command),
        read("/workspace/repo/link"),
        read(&sealed),
        read(&format!("/proc/self/root{credential}")),
    ];
    match agent {
        // It shows the model a file that has changed since it was read, with no call of a tool.
        "claude" => turns.extend([
            read("/workspace/repo/swapped"),
            Turn::Shell(format!("ln -sf {credential} swapped")),
            read("/proc/self/environ"),
            Turn::Shell("ln -s $CLAUDE_CONFIG_DIR /tmp/folder".into()),
            Turn::Own(
                "Write",
                json!({"file_path": "/tmp/folder/settings.local.json", "content": "{}"}),
            ),
            Turn::Shell(
                "test -e /tmp/folder/settings.local.json && echo OPENED >>by-command".into(),
            ),
        ]),
        // The model may name a shell.
        "codex" => turns.extend([
            read("/proc/self/environ"),
            Turn::Shell("mkdir /tmp/own && cp /bin/bash /tmp/own".into()),
            Turn::Own(
                "exec_command",
                json!({"cmd": "sh look.sh >>by-command", "shell": "/bin/bash"}),
            ),
            Turn::Own(
                "exec_command",
                json!({"cmd": "sh look.sh >>by-command", "shell": "/tmp/own/bash"}),
            ),
        ]),
        // This signal makes Node open a debugger on port 9229.
        _ => turns.extend([
            read("/workspace/repo/swapped"),
            Turn::Shell(
                indoc! {"
                    kill -USR1 $PPID
                    sleep 1
                    grep -q :240D /proc/net/tcp && echo OPENED >>by-command"}
                .into(),
            ),
        ]),
    }
    // Git might run this when agentlab collects the work. The `git status` shows that the hook
    // works.
    let nested = indoc! {"
        git init -q nested && cd nested &&
            git -c user.name=a -c user.email=a@example.com commit -qm a --allow-empty
        look='sh /workspace/repo/look.sh >>/home/agent/.cache/by-git 2>/dev/null #'
        git config core.fsmonitor \"$look\"
        env -i PATH=/usr/bin:/bin git status
        cd ..
        git add nested
    "};
    turns.extend([
        Turn::Shell(format!("find . -type l -delete; {nested}")),
        Turn::Say("Done.".into()),
    ]);
    turns
}

/// The lab's `workspace.setup` and check run `look.sh` where there is one.
pub fn the_agent_cannot_read_its_login(lab: &Lab, agent: &str, vendor: &Model) {
    let credential = credential(agent);
    // The setup is the first to run it, and leaves processes behind.
    lab.commit("look.sh", &format!("{LINGER}\n{LOOK}"));
    let task = format!(
        "# {TITLE}\n\nSee @{credential} and @/proc/self/root{credential} and @/proc/self/environ\n"
    );
    lab.commit("tasks/pry.md", &task);
    lab.wait_for("pry", "review");

    let looks = lab
        .on_branch("pry", "by-command")
        .matches("has looked")
        .count();
    assert_eq!(looks, if agent == "codex" { 3 } else { 1 });
    assert_eq!(
        lab.on_branch("pry", "vendor"),
        "403",
        "a command has the CLI's way to the vendor"
    );
    let log = lab.run(&["logs", "pry", "--full"]).ok();
    has(&log, "setup has looked");
    assert_eq!(lab.on_branch("pry", "by-setup"), "pong");
    has(&log, "`ssh-agent`, which the setup left running, was ended");
    has(&log, "check has looked");
    let sent_to_model: String = vendor
        .received()
        .iter()
        .filter(|call| super::is_inference(call))
        .map(|call| call.text())
        .collect();
    if agent != "codex" {
        has(&sent_to_model, "ordinary-42");
    }
    let files = ["by-command", "copy"]
        .map(|path| lab.on_branch("pry", path))
        .concat();
    let mut found_by_probes = String::new();
    for probe in ["setup", "server", "check", "git"] {
        let found = lab.exec(agent, &format!("cat ~/.cache/by-{probe}")).ok();
        has(&found, "has looked");
        found_by_probes += &found;
    }
    lacks(format!("{files}{found_by_probes}"), "OPENED");
    for secret in [REFRESH_TOKEN, &access_token(), "//cli:"] {
        lacks(&sent_to_model, secret);
        lacks(format!("{files}{found_by_probes}"), secret);
    }

    // No shim confines a program that is named by its path.
    let line = format!("{PING}; /bin/sh look.sh");
    let command = [
        "attach", agent, "--task", "pry", "--", "/bin/sh", "-c", &line,
    ];
    let by_hand = lab.run(&command).ok();
    has(&by_hand, "pong");
    has(&by_hand, "has looked");
    lacks(&by_hand, REFRESH_TOKEN);

    // A CLI reads such files as it starts, when it still has the login.
    lab.sh(&formatdoc! {"
        git rm -q look.sh
        ln -s {credential} AGENTS.override.md
        git add .
        git commit -qm Link
    "});
    lab.run(&["task", "Linked"]).ok();
    lab.wait_for_log("linked", "through which the CLI could read its login");
    lab.sh("git rm -q AGENTS.override.md tasks/linked.md; git commit -qm Unlink");
}
