//! A lab's remote, and the other machines that share it.

use std::fs;

use indoc::indoc;

use super::Lab;
use super::lab::Daemon;

impl Lab {
    /// Another machine with the same operator, and a clone of `url` whose trunk is the remote's.
    pub fn laptop(&self, url: &str) -> Self {
        let laptop = Self::empty();
        laptop.git(&["clone", "--quiet", url, "."]);
        let settings = self.git(&["config", "--local", "--get-regexp", "^(user|gpg|agentlab)"]);
        for setting in settings.lines() {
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

    /// As [`Self::up`], with `--standby`.
    pub fn stand_by(&self) -> Daemon {
        self.start(&["up", "--standby", "--listen", "127.0.0.1:0"])
    }

    /// Commits, pushes and approves a plan, on the remote's trunk.
    pub fn approve_plan_on_remote(&self, name: &str, code: &str) {
        self.git(&["pull", "--quiet", "origin", "main"]);
        self.plan(name, code);
        self.git(&["push", "--quiet", "origin", "main"]);
        self.approve(&["--trunk"]);
    }

    /// As [`Self::script`], on the remote's trunk.
    pub fn push_script(&self, id: &str, script: &str) {
        self.git(&["pull", "--quiet", "origin", "main"]);
        self.script(id, "", script);
        self.git(&["push", "--quiet", "origin", "main"]);
    }
}
