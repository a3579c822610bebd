//! A scratch control repo, with an operator of its own who inherits nothing from whoever runs the
//! tests.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use indoc::indoc;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::model::Model;
use super::wire::KEYS;
use super::{Ran, engine, wait_until};

/// An agent that runs its task's text, from the line `#!script` on, as a shell script.
pub const SCRIPTED: &str = r#"kind: command, command: [sh, -c, 'tee /tmp/briefing | sed -n "/^#!script/,\$p" | sed "\$d" >/tmp/script; . /tmp/script']"#;

const KEY_PAUSE: std::time::Duration = std::time::Duration::from_millis(700);

pub struct Lab {
    scratch: TempDir,
    pub repo: PathBuf,
    /// Mounted at `/srv` in the target `production`.
    pub production: PathBuf,
    pub env: BTreeMap<String, String>,
    is_on_engine: bool,
}

impl Lab {
    /// A folder that is not yet a repo. It can reach no engine.
    pub fn empty() -> Self {
        let scratch = tempfile::Builder::new()
            .prefix("agentlab-test-")
            .tempdir()
            .unwrap();
        let path = |name: &str| scratch.path().canonicalize().unwrap().join(name);
        ["lab", "home", "production"]
            .iter()
            .for_each(|name| fs::create_dir(path(name)).unwrap());
        let text = |name| path(name).display().to_string();
        let programs = Path::new(env!("CARGO_BIN_EXE_agentlab")).parent().unwrap();
        let env = [
            (
                "PATH",
                format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()),
            ),
            ("HOME", text("home")),
            ("AGENTLAB_HOME", text("state")),
            ("DOCKER_HOST", format!("unix://{}", text("no-engine.sock"))),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
            ("USER", "operator".into()),
            ("TZ", "UTC".into()),
        ];
        let env = env
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect();
        Self {
            repo: path("lab"),
            production: path("production"),
            env,
            scratch,
            is_on_engine: false,
        }
    }

    pub fn on_engine(mut self) -> Self {
        let host = engine::docker(&[
            "context",
            "inspect",
            "--format",
            "{{.Endpoints.docker.Host}}",
        ])
        .ok();
        self.env.insert("DOCKER_HOST".into(), host);
        self.is_on_engine = true;
        self
    }

    pub fn with_secrets(mut self, secrets: &[(&str, &str)]) -> Self {
        self.env.extend(
            secrets
                .iter()
                .map(|(name, value)| ((*name).into(), (*value).into())),
        );
        self
    }

    /// Set up with one scripted agent, `script`, and the target `production`, but with no engine.
    pub fn offline() -> Self {
        Self::empty().set_up("some-image", "agents: {script: {SCRIPTED}}\nPRODUCTION")
    }

    /// As [`Self::offline`], on the engine.
    pub fn new() -> Self {
        Self::with("agents: {script: {SCRIPTED}}\nPRODUCTION")
    }

    pub fn with(config: &str) -> Self {
        Self::empty()
            .on_engine()
            .set_up(engine::tools_image(), config)
    }

    /// With made-up keys, and with every vendor's calls going to `model`.
    pub fn calling(model: &Model, config: &str) -> Self {
        let mut lab = Self::with(&(model.providers() + config));
        lab.env
            .extend(KEYS.map(|(name, key)| (name.into(), key.into())));
        lab
    }

    /// In `config`, SCRIPTED stands for that agent's settings, and PRODUCTION for the usual
    /// `targets`.
    pub fn set_up(self, image: &str, config: &str) -> Self {
        let config = config
            .replace("SCRIPTED", SCRIPTED)
            .replace("PRODUCTION", "targets: {production: {MOUNTS}}")
            .replace(
                "MOUNTS",
                &format!("mounts: ['{}:/srv']", self.production.display()),
            );
        let workspace = if image.is_empty() {
            String::new()
        } else {
            format!("workspace: {{image: {image}}}")
        };
        self.write(
            ".agentlab/config.yaml",
            &format!("version: 1\n{workspace}\n{config}\n"),
        );
        self.run(&["init", "--yes"]).ok();
        self
    }

    /// Another machine with the same operator, and a clone of `url` whose trunk is the remote's.
    pub fn laptop(&self, url: &str) -> Self {
        let laptop = Self::empty();
        laptop.git(&["clone", "--quiet", url, "."]);
        for setting in self
            .git(&["config", "--local", "--get-regexp", "^(user|gpg|agentlab)"])
            .lines()
        {
            laptop.sh(&format!("git config {setting}"));
        }
        laptop.run(&["trust", "--yes", "--remote", "origin"]).ok();
        laptop
    }

    /// Pushes trunk to a new bare repo and pins that as the remote. Returns its path.
    pub fn with_remote(&self) -> String {
        self.sh(indoc! {"
            git clone -q --bare . ../hub.git
            git remote add origin $PWD/../hub.git
            agentlab trust --yes --remote origin
        "});
        self.beside("hub.git").display().to_string()
    }

    /// Has the remote of [`Self::with_remote`] run a shell line before it takes each push.
    pub fn hook_on_remote(&self, line: &str) {
        fs::write(self.beside("hook"), format!("#!/bin/sh\n{line}\n")).unwrap();
        self.sh("chmod +x ../hook; mv ../hook ../hub.git/hooks/pre-receive");
    }

    /// Replaces this machine's state with a copy of another's, as moving it to a new server would.
    pub fn copy_state_from(&self, other: &Path) {
        let own = self.state();
        self.sh(&format!(
            "rm -r {own}; cp -a {} {own}",
            other.display(),
            own = own.display()
        ));
    }

    /// A path outside the repo.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.repo.with_file_name(name)
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.repo).env_clear().envs(&self.env);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        self.type_in(arguments, "")
    }

    pub fn type_in(&self, arguments: &[&str], input: &str) -> Ran {
        Ran::of(self.command("agentlab").args(arguments), input)
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        let ran = Ran::of(self.command("agentlab").args(arguments).arg("--json"), "");
        serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"))
    }

    #[track_caller]
    pub fn git(&self, arguments: &[&str]) -> String {
        Ran::of(self.command("git").args(arguments), "").ok()
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        Ran::of(self.command("sh").args(["-ec", script]), "").ok()
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.repo.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.repo.join(path)).unwrap()
    }

    #[track_caller]
    pub fn commit(&self, path: &str, text: &str) -> String {
        self.write(path, text);
        self.git(&["add", "--", path]);
        self.git(&["commit", "--quiet", "--message", &format!("Write {path}")]);
        self.head()
    }

    pub fn head(&self) -> String {
        self.git(&["rev-parse", "HEAD"])
    }

    /// Commits a task for a scripted agent.
    pub fn script(&self, id: &str, front_matter: &str, script: &str) {
        let text = format!("---\n{front_matter}\n---\n# Task {id}\n\n#!script\n{script}\n");
        self.commit(&format!("tasks/{id}.md"), &text);
    }

    /// Commits, unapproved, a plan that runs `code` against `production`.
    pub fn plan(&self, name: &str, code: &str) -> String {
        self.commit(&format!("plans/{name}.md"), &plan(code))
    }

    #[track_caller]
    pub fn approve(&self, arguments: &[&str]) -> String {
        self.type_in(&[&["approve"], arguments].concat(), "y\n")
            .ok();
        self.head()
    }

    /// Edits the config, and approves that.
    #[track_caller]
    pub fn reconfigure(&self, from: &str, to: &str) {
        let config = self.read(".agentlab/config.yaml");
        super::has(&config, from);
        self.commit(".agentlab/config.yaml", &config.replacen(from, to, 1));
        self.approve(&["--trunk"]);
    }

    /// Returns the daemon's log.
    #[track_caller]
    pub fn up_once(&self) -> String {
        self.start(&["up", "--once"]).wait()
    }

    pub fn up(&self) -> Daemon {
        self.start(&["up", "--listen", "127.0.0.1:0"])
    }

    pub fn start(&self, arguments: &[&str]) -> Daemon {
        self.in_background(
            self.command("agentlab")
                .args(arguments)
                .stdin(Stdio::null()),
        )
    }

    /// Runs a shell line on a terminal of its own.
    pub fn on_terminal(&self, line: &str) -> Daemon {
        let arguments = [
            "-qefc",
            &format!("stty rows 50 cols 500; exec {line}"),
            "/dev/null",
        ];
        self.in_background(
            self.command("script")
                .args(arguments)
                .env("TERM", "xterm")
                .stdin(Stdio::piped()),
        )
    }

    fn in_background(&self, command: &mut Command) -> Daemon {
        let log = tempfile::NamedTempFile::new_in(self.scratch.path()).unwrap();
        let output = || log.as_file().try_clone().unwrap();
        Daemon {
            child: command.stdout(output()).stderr(output()).spawn().unwrap(),
            log,
        }
    }

    /// The task's entry in `status --json`.
    #[track_caller]
    pub fn task(&self, id: &str) -> Value {
        let status = self.json(&["status"]);
        let task = status["tasks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|task| task["id"] == id);
        task.unwrap_or_else(|| panic!("no task {id} in {status:#}"))
            .clone()
    }

    /// Returns its reason.
    #[track_caller]
    pub fn expect(&self, id: &str, state: &str) -> String {
        let task = self.task(id);
        assert_eq!(
            task["state"],
            state,
            "{task:#}\n{}",
            self.run(&["logs", id]).stdout
        );
        task["reason"].as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub fn wait_for(&self, id: &str, state: &str) {
        wait_until(&format!("{id} is {state}"), || {
            self.task(id)["state"] == state
        });
    }

    #[track_caller]
    pub fn wait_for_log(&self, what: &str, words: &str) {
        wait_until(&format!("{what} logs {words:?}"), || {
            self.run(&["logs", what]).stdout.contains(words)
        });
    }

    /// Each execution, as "plans/a.md succeeded".
    pub fn executions(&self) -> Vec<String> {
        let status = self.json(&["status"]);
        let describe =
            |entry: &Value| format!("{} {}", text(&entry["runs"]), text(&entry["state"]));
        status["executions"]
            .as_array()
            .unwrap()
            .iter()
            .map(describe)
            .collect()
    }

    /// A file as the task's branch has it.
    #[track_caller]
    pub fn on_branch(&self, id: &str, path: &str) -> String {
        self.git(&[
            "show",
            &format!("{}:{path}", text(&self.task(id)["branch"])),
        ])
    }

    /// What the task's branch changes, apart from its handoff.
    #[track_caller]
    pub fn changed(&self, id: &str) -> String {
        let range = format!("main...{}", text(&self.task(id)["branch"]));
        self.git(&["diff", "--name-only", &range, "--", ":!handoffs"])
    }

    /// Each of the task's runs, as "claude request: finished".
    #[track_caller]
    pub fn history(&self, id: &str) -> Vec<String> {
        let describe = |run: &Value| {
            format!(
                "{} {}: {}",
                text(&run["agent"]),
                text(&run["cause"]),
                run["end"]["outcome"].as_str().unwrap_or("open")
            )
        };
        self.json(&["show", id])["history"]
            .as_array()
            .unwrap()
            .iter()
            .map(describe)
            .collect()
    }

    /// What plans have written to `/srv/log`.
    pub fn effects(&self) -> String {
        fs::read_to_string(self.production.join("log")).unwrap_or_default()
    }

    /// This repo's folder under `AGENTLAB_HOME`.
    pub fn state(&self) -> PathBuf {
        fs::read_dir(&self.env["AGENTLAB_HOME"])
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .find(|path| path.is_dir())
            .unwrap()
    }

    pub fn label(&self) -> String {
        format!(
            "label=agentlab.repo={}",
            self.state().file_name().unwrap().display()
        )
    }

    pub fn container(&self, agent: &str) -> String {
        format!(
            "agentlab-{}-{agent}",
            self.state().file_name().unwrap().display()
        )
    }

    pub fn exec(&self, agent: &str, script: &str) -> Ran {
        engine::docker(&["exec", &self.container(agent), "sh", "-c", script])
    }

    /// Every object in the repo, and every file of agentlab's state.
    pub fn everything_stored(&self) -> String {
        let state = Ran::of(
            self.command("find")
                .arg(self.state())
                .args("-type f -exec cat {} +".split(' ')),
            "",
        );
        self.git(&["cat-file", "--batch-all-objects", "--batch"]) + &state.ok()
    }

    /// Makes a key, and returns its path and its line for `allowed_signers`.
    pub fn key(&self, name: &str, kind: &str) -> (String, String) {
        let path = self.beside(name).display().to_string();
        self.sh(&format!("ssh-keygen -q -t {kind} -N '' -f {path}"));
        let public = fs::read_to_string(Path::new(&format!("{path}.pub"))).unwrap();
        (path, format!("{name}@example.com {public}"))
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if !self.is_on_engine || !Path::new(&self.env["AGENTLAB_HOME"]).exists() {
            return;
        }
        let label = self.label();
        for (list, remove) in [
            (
                ["container", "ls", "-aq"],
                &["container", "rm", "--force"][..],
            ),
            (["volume", "ls", "-q"], &["volume", "rm"]),
        ] {
            let names = engine::docker(&[&list[..], &["--filter", &label]].concat()).stdout;
            if !names.is_empty() {
                engine::docker(&[remove, &names.lines().collect::<Vec<_>>()].concat());
            }
        }
        engine::untag(&format!(
            "agentlab-{}*",
            self.state().file_name().unwrap().display()
        ));
    }
}

/// A command in the background. It is killed when this is dropped.
pub struct Daemon {
    child: Child,
    log: tempfile::NamedTempFile,
}

impl Daemon {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        anstream::adapter::strip_str(&String::from_utf8_lossy(
            &fs::read(self.log.path()).unwrap(),
        ))
        .to_string()
    }

    #[track_caller]
    pub fn wait_for_log(&self, words: &str) {
        wait_until(&format!("the daemon logs {words:?}"), || {
            self.log().contains(words)
        });
    }

    /// Types a line that is not shown.
    pub fn enter(&mut self, line: &str) {
        self.press(line);
        self.press("\r");
    }

    /// Types a line, and Enter once it is shown. A full-screen program that reads both at once
    /// takes them for a paste.
    #[track_caller]
    pub fn say(&mut self, line: &str) {
        let shown = |terminal: &Self| {
            terminal
                .log()
                .replace(' ', "")
                .matches(&line.replace(' ', ""))
                .count()
        };
        let before = shown(self);
        self.press(line);
        wait_until(&format!("{line:?} is shown"), || shown(self) > before);
        std::thread::sleep(KEY_PAUSE);
        self.press("\r");
    }

    fn press(&mut self, keys: &str) {
        std::io::Write::write_all(self.child.stdin.as_mut().unwrap(), keys.as_bytes()).unwrap();
        std::thread::sleep(KEY_PAUSE);
    }

    /// Where it serves HTTP.
    pub fn url(&self) -> String {
        self.wait_for_log("/metrics on ");
        format!(
            "http://{}",
            self.log()
                .split_once("/metrics on ")
                .unwrap()
                .1
                .split(['\n', '"'])
                .next()
                .unwrap()
        )
    }

    pub fn interrupt(&self) {
        kill_process(Pid::from_child(&self.child), Signal::INT).unwrap();
    }

    /// Returns its log.
    #[track_caller]
    pub fn wait_for_any_exit(mut self) -> String {
        wait_until("the command exits", || {
            self.child.try_wait().unwrap().is_some()
        });
        self.log()
    }

    /// Waits for it to exit with 0, and returns its log.
    #[track_caller]
    pub fn wait(mut self) -> String {
        wait_until("the command exits", || {
            self.child.try_wait().unwrap().is_some()
        });
        assert!(self.child.wait().unwrap().success(), "{}", self.log());
        self.log()
    }
}

impl Drop for Daemon {
    #[expect(
        clippy::print_stderr,
        reason = "a failed test shows what the daemon said"
    )]
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}

pub fn plan(code: &str) -> String {
    format!("---\ntarget: production\n---\n# A plan\n\n```sh\n{code}\n```\n")
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is not text"))
}
