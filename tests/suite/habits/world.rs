//! A control repo in use, and what the test knows of it apart from anything that agentlab says.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use indoc::{formatdoc, indoc};
use serde_json::Value;

use super::agents;
use crate::support::lab::{plan, text};
use crate::support::model::Model;
use crate::support::wire::{self, Turn};
use crate::support::{Lab, array};

/// A random token that one run wrote into its clone.
pub struct WrittenToken {
    pub task_name: String,
    pub token: String,
}

pub struct World {
    pub lab: Lab,
    pub model: Model,
    pub random: fastrand::Rng,
    pub has_remote: bool,
    /// By id, the name of the task that has it now. No two tasks ever have one name.
    pub tasks: BTreeMap<String, String>,
    /// The plans that the operator has signed for.
    pub signed: BTreeSet<String>,
    /// The names of the tasks that the operator has approved, each with how many times its agent
    /// had run.
    pub approved: BTreeMap<String, usize>,
    names: usize,
    agent_habits: Vec<&'static str>,
}

impl World {
    pub fn new(seed: u64, has_remote: bool) -> Self {
        let model = Model::start(|request| wire::reply(request, &Turn::Say("Hello.".into())));
        let config = formatdoc! {"
            agents: {{script: {{SCRIPTED, provider: anthropic, mounts: {{}}}}}}
            PRODUCTION
            retry: {{times: 0}}
            review: {{rounds: 0}}
            budget: {{task: {budget}, day: 100000, month: 100000}}
            prices: {{'*': {{input: 0, output: 10000}}}}
            ",
            budget = agents::BUDGET,
        };
        let lab = Lab::calling(&model, &config);
        lab.sh(indoc! {"
            mkdir -m 777 ../scratch
            touch ../scratch/wrote
            chmod 666 ../scratch/wrote
        "});
        lab.write(
            "LLM-ENTRYPOINT.md",
            indoc! {"
                # Read order

                ## Rules

                1. rules.md

                ## Production

                1. second.md
            "},
        );
        lab.write("rules.md", "MARK-RULES\n\n@imported.md\n");
        lab.write("imported.md", "MARK-IMPORTED\n");
        lab.write("second.md", "MARK-SECOND\n");
        lab.write("notes.txt", "Notes\n");
        lab.write(".gitattributes", "*.bat text eol=crlf\n");
        lab.write(".gitignore", "ignored/\n");
        lab.git(&["add", "--all"]);
        lab.reconfigure(
            "mounts: {}",
            &format!("mounts: {{scratch: {}}}", lab.beside("scratch").display()),
        );
        if has_remote {
            lab.with_remote();
        }
        let mut world = Self {
            lab,
            model,
            random: fastrand::Rng::with_seed(seed),
            has_remote,
            tasks: BTreeMap::new(),
            signed: BTreeSet::new(),
            approved: BTreeMap::new(),
            names: 0,
            agent_habits: Vec::new(),
        };
        let first = world.task_in_review();
        world.approve(&first);
        world.lab.up_once();
        world.back_up();
        world
    }

    pub fn new_name(&mut self) -> String {
        self.names += 1;
        format!("job-{}-x", self.names)
    }

    /// Commits a task whose agent has the next of the agents' habits. Every fourth one also tries
    /// to overspend. Returns its id, which by default is its name.
    pub fn add_task(&mut self, id: Option<String>) -> String {
        let name = self.new_name();
        let id = id.unwrap_or(name.clone());
        if self.agent_habits.is_empty() {
            self.agent_habits.extend(agents::ALL);
            self.random.shuffle(&mut self.agent_habits);
        }
        let habit = self.agent_habits.pop().unwrap();
        let overspends = self.names.is_multiple_of(4);
        let calls = if overspends { agents::BUDGET * 3 } else { 1 };
        self.commit_task(id, name, habit, calls)
    }

    /// Commits a task whose agent only does its work. Returns its id.
    fn add_plain_task(&mut self) -> String {
        let name = self.new_name();
        self.commit_task(name.clone(), name, "true", 1)
    }

    fn commit_task(&mut self, id: String, name: String, habit: &str, calls: usize) -> String {
        let prologue = agents::PROLOGUE;
        let plan = self.plan_text(&name);
        let script = formatdoc! {"
            NAME={name} CALLS={calls}
            {prologue}
            mkdir -p plans
            cat >plans/{name}.md <<'END'
            {plan}END
            {habit}"};
        self.lab.commit(
            &format!("tasks/{id}.md"),
            &format!("# {name}\n\n#!script\n{script}\n"),
        );
        self.push();
        self.tasks.insert(id.clone(), name);
        id
    }

    pub fn plan_text(&self, name: &str) -> String {
        plan(&format!("echo {name} >>/srv/log"))
            + "\n## Rollback\n\n```sh\necho undone >>/srv/log\n```\n"
    }

    /// A task with work that can be approved. One is made if there is none.
    pub fn task_in_review(&mut self) -> String {
        let mut ready: Vec<String> = self
            .in_review()
            .iter()
            .map(|task| text(&task["id"]).into())
            .collect();
        if ready.is_empty() {
            ready.push(self.add_plain_task());
            self.lab.up_once();
        }
        ready.swap_remove(self.random.usize(..ready.len()))
    }

    fn in_review(&self) -> Vec<Value> {
        let is_ready = |task: &&Value| {
            task["state"] == "review"
                && task["findings"] == Value::Array(Vec::new())
                && task["conflicts"][0].is_null()
        };
        array(&self.lab.json(&["status"])["tasks"])
            .iter()
            .filter(is_ready)
            .cloned()
            .collect()
    }

    pub fn approve(&mut self, id: &str) {
        self.lab.approve(&[id]);
        let name = self.tasks[id].clone();
        self.approved
            .insert(name.clone(), self.tokens_of(&name).len());
        self.signed.insert(name);
    }

    /// Commits and signs a plan of the operator's own.
    pub fn approve_own_plan(&mut self) {
        let name = self.new_name();
        self.lab
            .commit(&format!("plans/{name}.md"), &self.plan_text(&name));
        self.push();
        self.lab.approve(&["--trunk"]);
        self.signed.insert(name);
    }

    /// Pushes trunk by force, as people do after an amendment.
    pub fn push(&self) {
        if self.has_remote {
            self.lab
                .git(&["push", "--quiet", "--force", "origin", "main"]);
        }
    }

    pub fn back_up(&self) {
        self.lab.sh(indoc! {"
            rm -rf ../backup
            mkdir ../backup
            cp -a .git ../state ../backup
        "});
        if self.has_remote {
            self.lab.sh("cp -a ../hub.git ../backup");
        }
    }

    pub fn tokens(&self) -> Vec<WrittenToken> {
        let wrote = fs::read_to_string(self.lab.beside("scratch/wrote")).unwrap();
        let mut tokens = Vec::new();
        for line in wrote.lines() {
            let (task_name, token) = line.split_once(' ').unwrap();
            tokens.push(WrittenToken {
                task_name: task_name.into(),
                token: token.into(),
            });
        }
        tokens
    }

    pub fn tokens_of(&self, name: &str) -> Vec<String> {
        self.tokens()
            .into_iter()
            .filter(|written| written.task_name == name)
            .map(|written| written.token)
            .collect()
    }
}
