//! Tasks on their way to production, with a remote and a channel, and what must hold however that
//! is disturbed.

use std::collections::BTreeSet;

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use super::lab::{plan, text};
use super::model::{Model, Reply};
use super::{Lab, engine, wait_until};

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
            channels: {{hook: {{kind: webhook, url: '{channel_url}', secret: HOOK_KEY, events: [review]}}}}
            ",
            channel_url = channel.url,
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
        story.add("never", "0");
        story.lab.up_once();
        story
    }

    pub fn add_task(&mut self, seconds: &str) {
        self.tasks += 1;
        self.add(&format!("job-{}", self.tasks), seconds);
    }

    /// Does what a person would about each thing that needs one. `false`: there was nothing.
    pub fn attend(&self) -> bool {
        let lab = &self.lab;
        let status = self.lab.json(&["status"]);
        let mut commands = Vec::new();
        for task in status["tasks"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|task| task["id"] != "never")
        {
            commands.extend(match text(&task["state"]) {
                "review" => Some(vec!["approve", text(&task["id"])]),
                "failed" => Some(vec!["retry", text(&task["id"])]),
                _ => None,
            });
        }
        let blocking = status["executions"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|execution| execution["reason"].to_string().contains("--skip"));
        commands.extend(
            blocking
                .map(|execution| vec!["approve", "--trunk", "--skip", text(&execution["runs"])]),
        );
        commands
            .iter()
            .for_each(|command| drop(lab.type_in(command, "y\n").ok()));
        self.check_production(&status);
        !commands.is_empty()
    }

    /// The git that a killed daemon had started may still be finishing a push.
    pub fn wait_for_git(&self) {
        wait_until("no process is left in the repo", || {
            self.lab
                .sh("for p in /proc/[0-9]*; do tr '\\0' ' ' <$p/cmdline; echo; \
                    done 2>/dev/null | grep -c \"^git -C $PWD \" || true")
                == "0"
        });
    }

    /// Lets the daemon work undisturbed until nothing needs a person. Returns its log.
    pub fn settle(&self) -> String {
        self.lab.run(&["resume"]).ok();
        (0..10)
            .map(|_| self.lab.up_once())
            .take_while(|_| self.attend())
            .collect()
    }

    /// Lets it all settle, and checks every promise.
    pub fn finish(&self) {
        let lab = &self.lab;
        let log = self.settle();
        let status = lab.json(&["status"]);
        let open = status["tasks"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|task| task["state"] != "done");
        assert_eq!(
            open.map(|task| format!("{} {}", task["id"], task["state"]))
                .collect::<Vec<_>>(),
            [r#""never" "review""#],
            "{status:#}\n{log}"
        );
        assert_eq!(status["tasks"].as_array().unwrap().len(), self.tasks + 1);
        self.check_production(&status);

        for container in lab
            .sh(&format!(
                "docker ps -a --filter {} --format '{{{{.Names}}}}'",
                lab.label()
            ))
            .lines()
        {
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
        // From the volumes, since a container that was removed may not have been needed again.
        let read = |kind: &str, files: &str| {
            lab.sh(&formatdoc! {"
                for volume in $(docker volume ls -q --filter {label} | grep -- -{kind}$); do
                  docker run --rm --network=none --user=0 --volume=$volume:/v {image} sh -c 'cat /v/{files} || true'
                done
                ",
                label = lab.label(),
                image = engine::tools_image(),
            })
        };
        let written = read("config", "wrote");
        let kept = lab.sh("git log --all --patch -- 'work-*'") + &read("clone", "kept/*/work-*");
        assert!(written.lines().count() > self.tasks, "{written}");
        assert_eq!(
            written
                .lines()
                .filter(|token| !kept.contains(token))
                .collect::<Vec<_>>(),
            [""; 0],
            "this work is lost"
        );
        assert_eq!(
            lab.sh(&format!(
                "docker volume ls -q --filter {} | grep -vc -- -script || true",
                lab.label()
            )),
            "0"
        );
        lab.sh(indoc! {"
            git fsck --strict --no-dangling
            git -C ../hub.git fsck --strict --no-dangling
            agentlab verify
        "});
        assert_eq!(
            lab.git(&["rev-parse", "agentlab/ledger"]),
            lab.git(&["-C", "../hub.git", "rev-parse", "agentlab/ledger"])
        );
        let told: BTreeSet<String> = self
            .channel
            .received()
            .iter()
            .map(|request| request.body["task"].to_string())
            .collect();
        assert!(told.len() > 1 && told.contains("\"never\""), "{told:?}");
    }

    /// How many tasks the channel has heard of, and in how many different messages.
    pub fn told(&self) -> (usize, usize) {
        let distinct = |field: &str| {
            self.channel
                .received()
                .iter()
                .map(|request| request.body[field].to_string())
                .collect::<BTreeSet<_>>()
                .len()
        };
        (distinct("task"), distinct("id"))
    }

    /// Each run leaves a token in the clone, and only then notes it on a volume that no run clears.
    fn add(&self, id: &str, seconds: &str) {
        let script = format!(
            "#!script\nread token </proc/sys/kernel/random/uuid; \
             echo $token >>work-{id} && echo $token >>/home/agent/wrote\n\
             setsid sleep 999 & sleep {seconds}; mkdir -p plans; cat >plans/{id}.md <<'END'\n\
             {}END",
            plan(&format!("sleep {seconds}; echo plans/{id}.md >>/srv/log"))
        );
        self.lab.run(&["task", id, "-m", &script]).ok();
    }

    fn check_production(&self, status: &Value) {
        let effects = self.lab.effects();
        let executions = status["executions"].as_array().unwrap();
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
        assert!(
            ran.iter().all(|plan| approved.contains(plan)) && !approved.contains("never"),
            "{effects}"
        );
        for execution in executions
            .iter()
            .filter(|execution| execution["state"] == "succeeded")
        {
            assert!(ran.contains(text(&execution["runs"])), "{execution}");
        }
    }
}
