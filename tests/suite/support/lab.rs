//! A scratch control repo, with a home folder and an environment of its own. It inherits no
//! settings from whoever runs the tests.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use indoc::formatdoc;
use serde_json::Value;
use tempfile::TempDir;

pub use super::background::Daemon;
use super::model::Model;
use super::wire::KEYS;
use super::{Ran, array, engine, wait_until};

/// An agent that runs its task's text, from the line `#!script` on, as a shell script.
pub const SCRIPTED: &str = concat!(
    "kind: command, command: [sh, -c, '",
    r#"tee /tmp/briefing | sed -n "/^#!script/,\$p" | sed "\$d" >/tmp/script; "#,
    ". /tmp/script']",
);

/// The file that has the log of the last `up --once`.
const LAST_UP_ONCE: &str = "last-up-once.log";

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
        let root = scratch.path().canonicalize().unwrap();
        let path = |name: &str| root.join(name);
        for name in ["lab", "home", "production"] {
            fs::create_dir(path(name)).unwrap();
        }
        let path_text = |name| path(name).display().to_string();
        let programs = Path::new(env!("CARGO_BIN_EXE_agentlab")).parent().unwrap();
        let search_path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
        let no_engine = format!("unix://{}", path_text("no-engine.sock"));
        let env = BTreeMap::from([
            ("PATH".into(), search_path),
            ("HOME".into(), path_text("home")),
            ("AGENTLAB_HOME".into(), path_text("state")),
            ("DOCKER_HOST".into(), no_engine),
            ("GIT_CONFIG_NOSYSTEM".into(), "1".into()),
            ("USER".into(), "operator".into()),
            ("TZ".into(), "UTC".into()),
        ]);
        Self {
            repo: path("lab"),
            production: path("production"),
            env,
            scratch,
            is_on_engine: false,
        }
    }

    /// Lets it reach the engine that the docker CLI uses.
    pub fn on_engine(mut self) -> Self {
        let format = "--format={{.Endpoints.docker.Host}}";
        let host = engine::docker(&["context", "inspect", format]).ok();
        self.env.insert("DOCKER_HOST".into(), host);
        self.is_on_engine = true;
        self
    }

    pub fn with_secrets(mut self, secrets: &[(&str, &str)]) -> Self {
        for &(name, value) in secrets {
            self.env.insert(name.into(), value.into());
        }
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

    /// Set up on the engine with `config`, as [`Self::set_up`] reads it.
    pub fn with(config: &str) -> Self {
        Self::empty()
            .on_engine()
            .set_up(engine::tools_image(), config)
    }

    /// With made-up keys, and with every vendor's calls going to `model`.
    pub fn calling(model: &Model, config: &str) -> Self {
        Self::with(&(model.providers() + config)).with_secrets(&KEYS)
    }

    /// Writes the config and runs `init`. With an empty `image`, `config` may set `workspace`.
    ///
    /// In `config`, `SCRIPTED` stands for the scripted agent's settings, `MOUNTS` for the mount of
    /// [`Self::production`], and `PRODUCTION` for `targets` with only that target.
    pub fn set_up(self, image: &str, config: &str) -> Self {
        let mounts = format!("mounts: ['{}:/srv']", self.production.display());
        let config = config
            .replace("SCRIPTED", SCRIPTED)
            .replace("PRODUCTION", "targets: {production: {MOUNTS}}")
            .replace("MOUNTS", &mounts);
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

    /// Replaces this machine's state with a copy of another's, as moving it to a new server would.
    pub fn copy_state_from(&self, other: &Path) {
        let own = self.state();
        let own = own.display();
        self.sh(&format!("rm -r {own}; cp -a {} {own}", other.display()));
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

    /// Runs agentlab.
    pub fn run(&self, arguments: &[&str]) -> Ran {
        self.type_in(arguments, "")
    }

    /// Runs agentlab, with `input` on its standard input.
    pub fn type_in(&self, arguments: &[&str], input: &str) -> Ran {
        Ran::of(self.command("agentlab").args(arguments), input)
    }

    /// Runs agentlab with `--json`, and parses what it prints, whatever its exit code.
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

    /// Writes and commits one file. Returns the commit.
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

    /// Runs `agentlab approve` and answers yes. Returns the new head.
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

    /// Runs the daemon until it has nothing left to do, and returns its log.
    #[track_caller]
    pub fn up_once(&self) -> String {
        let log = self.start(&["up", "--once"]).wait();
        fs::write(self.beside(LAST_UP_ONCE), &log).unwrap();
        log
    }

    /// Runs the daemon until a fail point kills it, such as "after import#1" for the first import.
    /// It has an exit code only if it never came to that point.
    pub fn up_until_crash(&self, fail_point: &str) -> Ran {
        let mut daemon = self.command("agentlab");
        daemon.args(["up", "--once"]);
        daemon.env("AGENTLAB_CRASH_AT", fail_point);
        Ran::of(&mut daemon, "")
    }

    /// Starts the daemon on a free port.
    pub fn up(&self) -> Daemon {
        self.start(&["up", "--listen", "127.0.0.1:0"])
    }

    /// Starts agentlab in the background.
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

    pub fn in_background(&self, command: &mut Command) -> Daemon {
        let log = tempfile::NamedTempFile::new_in(self.scratch.path()).unwrap();
        Daemon::spawn(command, log)
    }

    /// The task's entry in `status --json`.
    #[track_caller]
    pub fn task(&self, id: &str) -> Value {
        let status = self.json(&["status"]);
        let Some(task) = array(&status["tasks"]).iter().find(|task| task["id"] == id) else {
            panic!("no task {id} in {status:#}");
        };
        task.clone()
    }

    /// Asserts that the task is in `state`, and returns the reason that `status` gives.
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
            // A daemon that keeps up with a remote may have yet to fetch the task.
            let status = self.json(&["status"]);
            let mut tasks = array(&status["tasks"]).iter();
            tasks.any(|task| task["id"] == id && task["state"] == state)
        });
    }

    /// Waits until `agentlab logs` of a task or a plan has these words.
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
        array(&status["executions"]).iter().map(describe).collect()
    }

    /// A file as the task's branch has it.
    #[track_caller]
    pub fn on_branch(&self, id: &str, path: &str) -> String {
        let task = self.task(id);
        self.git(&["show", &format!("{}:{path}", text(&task["branch"]))])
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
        array(&self.json(&["show", id])["history"])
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

    /// The name that this repo's containers, volumes and images carry.
    pub fn repo_name(&self) -> String {
        self.state().file_name().unwrap().display().to_string()
    }

    /// The docker filter that selects this repo's containers and volumes.
    pub fn label(&self) -> String {
        format!("label=agentlab.repo={}", self.repo_name())
    }

    /// The name of an agent's first workspace.
    pub fn container(&self, agent: &str) -> String {
        format!("agentlab-{}-{agent}", self.repo_name())
    }

    /// The id of the container in which a plan is running.
    #[track_caller]
    pub fn execution_container(&self) -> String {
        let role = "--filter=label=agentlab.role=execution";
        engine::docker(&["ps", "-q", "--filter", &self.label(), role]).ok()
    }

    /// Runs a script in an agent's workspace, without agentlab.
    pub fn exec(&self, agent: &str, script: &str) -> Ran {
        engine::docker(&["exec", &self.container(agent), "sh", "-c", script])
    }

    /// Every object in the repo, and every file of agentlab's state.
    pub fn everything_stored(&self) -> String {
        let mut find = self.command("find");
        find.arg(self.state());
        find.args(["-type", "f", "-exec", "cat", "{}", "+"]);
        let state_files = Ran::of(&mut find, "").ok();
        let objects = self.git(&["cat-file", "--batch-all-objects", "--batch"]);
        objects + &state_files
    }

    /// Makes a key, and returns its path and its line for `allowed_signers`.
    pub fn key(&self, name: &str, kind: &str) -> (String, String) {
        let path = self.beside(name).display().to_string();
        self.sh(&format!("ssh-keygen -q -t {kind} -N '' -f {path}"));
        let public = fs::read_to_string(format!("{path}.pub")).unwrap();
        (path, format!("{name}@example.com {public}"))
    }

    #[expect(clippy::print_stderr, reason = "a failed test shows how things stood")]
    fn print_how_things_stand(&self) {
        if let Ok(log) = fs::read_to_string(self.beside(LAST_UP_ONCE)) {
            eprintln!("the last `up --once` logged:\n{log}");
        }
        // A second panic would end every test, and the repo may be gone.
        if let Ok(status) = self.command("agentlab").arg("status").output() {
            eprintln!("{}", String::from_utf8_lossy(&status.stdout));
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_how_things_stand();
        }
        if !self.is_on_engine || !Path::new(&self.env["AGENTLAB_HOME"]).exists() {
            return;
        }
        let label = self.label();
        let containers = engine::docker(&["container", "ls", "-aq", "--filter", &label]);
        run_docker_on(&["container", "rm", "--force"], &containers.stdout);
        let volumes = engine::docker(&["volume", "ls", "-q", "--filter", &label]);
        run_docker_on(&["volume", "rm"], &volumes.stdout);
        engine::untag(&format!("agentlab-{}*", self.repo_name()));
    }
}

/// Runs a docker command with each line of `names` as an argument, if there are any.
fn run_docker_on(command: &[&str], names: &str) {
    if names.is_empty() {
        return;
    }
    let mut arguments = command.to_vec();
    arguments.extend(names.lines());
    engine::docker(&arguments);
}

/// The text of a plan that runs `code` against `production`.
pub fn plan(code: &str) -> String {
    formatdoc! {"
        ---
        target: production
        ---
        # A plan

        ```sh
        {code}
        ```
    "}
}

/// A script for an agent, which writes `plans/NAME.md` as a plan that runs `code`.
pub fn plan_writer(name: &str, code: &str) -> String {
    let plan = plan(code);
    formatdoc! {"
        mkdir -p plans
        cat >plans/{name}.md <<'END'
        {plan}END
    "}
}

/// The text of a JSON string.
#[track_caller]
pub fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is not text"))
}
