//! The scenario of the crash, power and soak tests: tasks on their way to production, with a remote
//! and a channel. It checks what must hold however the daemon is interrupted.

use std::collections::BTreeSet;

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use super::lab::{plan, text};
use super::model::{Model, Reply};
use super::{Lab, array, engine, wait_until};

/// The task that stays in review, so its plan must never run.
const UNAPPROVED_TASK: &str = "never";

pub struct Story {
    pub lab: Lab,
    channel: Model,
    tasks: usize,
}

impl Story {
    pub fn new(lab: Lab, parallel: usize) -> Self {
        let channel = Model::start(|_| Reply::json(200, &json!({})));
        let config = formatdoc! {"
            agents: {{script: {{SCRIPTED, parallel: {parallel}}}}}
            retry: {{times: 0}}
            checks: {{some: 'true'}}
            PRODUCTION
            channels:
              hook: {{kind: webhook, url: '{url}', secret: HOOK_KEY, events: [review]}}
            ",
            url = channel.url,
        };
        let lab = lab
            .with_secrets(&[("HOOK_KEY", "made-up-secret")])
            .set_up(engine::tools_image(), &config);
        lab.with_remote();
        let story = Self {
            lab,
            channel,
            tasks: 0,
        };
        story.add(UNAPPROVED_TASK, "0");
        story.lab.up_once();
        story
    }

    /// Adds a task whose run and whose plan each take this many seconds.
    pub fn add_task(&mut self, seconds: &str) {
        self.tasks += 1;
        self.add(&format!("job-{}", self.tasks), seconds);
    }

    /// Approves, retries or skips whatever waits for a person. Returns whether there was anything.
    pub fn attend(&self) -> bool {
        let status = self.lab.json(&["status"]);
        let commands = commands_for(&status);
        for command in &commands {
            self.lab.type_in(command, "y\n").ok();
        }
        self.check_production(&status);
        !commands.is_empty()
    }

    /// Waits for any git that a killed daemon had started, which may still be finishing a push.
    pub fn wait_for_git(&self) {
        let count_gits = indoc! {r#"
            for process in /proc/[0-9]*; do
              tr '\0' ' ' <$process/cmdline
              echo
            done 2>/dev/null | grep -c "^git -C $PWD " || true
        "#};
        wait_until("no process is left in the repo", || {
            self.lab.sh(count_gits) == "0"
        });
    }

    /// Lets the daemon work undisturbed until nothing needs a person. Returns its log.
    pub fn settle(&self) -> String {
        self.lab.run(&["resume"]).ok();
        let mut log = String::new();
        for _ in 0..10 {
            log += &self.lab.up_once();
            if !self.attend() {
                break;
            }
        }
        log
    }

    /// Lets it all settle, and checks every promise.
    pub fn finish(&self) {
        let lab = &self.lab;
        let log = self.settle();
        let status = lab.json(&["status"]);
        let tasks = array(&status["tasks"]);
        let open: Vec<String> = tasks
            .iter()
            .filter(|task| task["state"] != "done")
            .map(|task| format!("{} {}", text(&task["id"]), text(&task["state"])))
            .collect();
        assert_eq!(
            open,
            [format!("{UNAPPROVED_TASK} review")],
            "{status:#}\n{log}"
        );
        assert_eq!(tasks.len(), self.tasks + 1);
        self.check_production(&status);
        self.check_nothing_is_left_over();
        self.check_no_work_is_lost();
        lab.sh(indoc! {"
            git fsck --strict --no-dangling
            git -C ../hub.git fsck --strict --no-dangling
            agentlab verify
        "});
        assert_eq!(
            lab.git(&["rev-parse", "agentlab/ledger"]),
            lab.git(&["-C", "../hub.git", "rev-parse", "agentlab/ledger"])
        );
        let notified_tasks = self.notified("task");
        assert!(notified_tasks.len() > 1, "{notified_tasks:?}");
        assert!(
            notified_tasks.contains(UNAPPROVED_TASK),
            "{notified_tasks:?}"
        );
    }

    /// The distinct values of one field, over all the messages that the channel has received.
    pub fn notified(&self, field: &str) -> BTreeSet<String> {
        let messages = self.channel.received();
        messages
            .iter()
            .map(|message| text(&message.body[field]).to_owned())
            .collect()
    }

    /// Only the agent's own containers and volumes remain, and only the guest runs in them.
    fn check_nothing_is_left_over(&self) {
        let lab = &self.lab;
        let label = lab.label();
        let containers = lab.sh(&format!(
            "docker ps -a --filter {label} --format '{{{{.Names}}}}'"
        ));
        for container in containers.lines() {
            assert!(container.contains("-script"), "{container} is left over");
            let processes = lab.sh(&format!(
                "docker start {container} >&2 && docker exec {container} ps -eo args="
            ));
            let is_ours = |line: &str| line.contains("agentlab-guest") || line.starts_with("ps ");
            assert!(
                processes.lines().all(is_ours),
                "in {container}:\n{processes}"
            );
        }
        for volume in lab
            .sh(&format!("docker volume ls -q --filter {label}"))
            .lines()
        {
            assert!(volume.contains("-script"), "{volume} is left over");
        }
    }

    /// Every token that a run wrote is on a branch or in a kept clone.
    fn check_no_work_is_lost(&self) {
        let written = self.read_volumes("config", "wrote");
        let committed = self.lab.sh("git log --all --patch -- 'work-*'");
        let kept = self.read_volumes("clone", "kept/*/work-*");
        assert!(written.lines().count() > self.tasks, "{written}");
        for token in written.lines() {
            assert!(
                committed.contains(token) || kept.contains(token),
                "the work {token} is lost"
            );
        }
    }

    /// Reads files from each volume of one kind. It mounts the volumes itself, since a workspace
    /// that was removed may not have been made again.
    fn read_volumes(&self, kind: &str, files: &str) -> String {
        let label = self.lab.label();
        let image = engine::tools_image();
        self.lab.sh(&formatdoc! {"
            run='docker run --rm --network=none --user=0'
            for volume in $(docker volume ls -q --filter {label} | grep -- -{kind}$); do
              $run --volume=$volume:/v {image} sh -c 'cat /v/{files} || true'
            done
        "})
    }

    /// Each run leaves a token in the clone, and only then notes it on a volume that no run clears.
    fn add(&self, id: &str, seconds: &str) {
        let plan = plan(&format!("sleep {seconds}; echo plans/{id}.md >>/srv/log"));
        let script = formatdoc! {"
            #!script
            read token </proc/sys/kernel/random/uuid
            echo $token >>work-{id} && echo $token >>/home/agent/wrote
            setsid sleep 999 &
            sleep {seconds}
            mkdir -p plans
            cat >plans/{id}.md <<'END'
            {plan}END
        "};
        self.lab.run(&["task", id, "-m", &script]).ok();
    }

    /// No plan has run twice or without an approval, and each that succeeded has had its effect.
    fn check_production(&self, status: &Value) {
        let effects = self.lab.effects();
        let ran: BTreeSet<&str> = effects.lines().collect();
        assert_eq!(
            ran.len(),
            effects.lines().count(),
            "a plan has run twice:\n{effects}"
        );
        let approved = self.lab.git(&[
            "log",
            "--format=%(trailers:key=Runs,valueonly)",
            "origin/main",
        ]);
        assert!(ran.iter().all(|plan| approved.contains(plan)), "{effects}");
        assert!(!approved.contains(UNAPPROVED_TASK), "{approved}");
        for execution in array(&status["executions"]) {
            if execution["state"] == "succeeded" {
                assert!(ran.contains(text(&execution["runs"])), "{execution}");
            }
        }
    }
}

/// The commands that approve, retry or skip whatever waits for a person.
pub fn commands_for(status: &Value) -> Vec<Vec<&str>> {
    let mut commands = Vec::new();
    for task in array(&status["tasks"]) {
        let id = text(&task["id"]);
        if id == UNAPPROVED_TASK {
            continue;
        }
        match text(&task["state"]) {
            "review" => commands.push(vec!["approve", id]),
            "failed" => commands.push(vec!["retry", id]),
            _ => {}
        }
    }
    for execution in array(&status["executions"]) {
        let holds_its_target = execution["reason"].to_string().contains("--skip");
        if holds_its_target {
            let line = text(&execution["runs"]);
            commands.push(vec!["approve", "--trunk", "--skip", line]);
        }
    }
    commands
}
