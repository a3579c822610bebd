//! What operators do between two runs of the daemon.

use indoc::{formatdoc, indoc};

use super::world::World;
use crate::support::lab::text;
use crate::support::wire::KEYS;

#[derive(Debug, Clone, Copy)]
pub enum Habit {
    AddTasks,
    Approve,
    Amend,
    MergeAndReset,
    CollectGarbage,
    DeleteBranch,
    DeleteLedger,
    ReuseId,
    WriteAmbiguousPlan,
    BackUp,
    RestoreBackup,
    SwapRemote,
    StartSecondDaemon,
}

impl Habit {
    pub fn all(has_remote: bool) -> Vec<Self> {
        let mut all = vec![
            Self::AddTasks,
            Self::AddTasks,
            Self::AddTasks,
            Self::Approve,
            Self::Amend,
            Self::MergeAndReset,
            Self::CollectGarbage,
            Self::DeleteBranch,
            Self::DeleteLedger,
            Self::ReuseId,
            Self::WriteAmbiguousPlan,
            Self::BackUp,
            Self::RestoreBackup,
        ];
        if has_remote {
            all.extend([Self::SwapRemote, Self::StartSecondDaemon]);
        }
        all
    }

    pub fn play(self, world: &mut World) {
        match self {
            Self::AddTasks => {
                for _ in 0..4 {
                    world.add_task(None);
                }
            }
            Self::Approve => {
                let id = world.task_in_review();
                world.approve(&id);
            }
            Self::Amend => amend(world),
            Self::MergeAndReset => merge_and_reset(world),
            Self::CollectGarbage => {
                world
                    .lab
                    .sh("git reflog expire --expire=now --all; git gc -q --prune=now");
            }
            Self::DeleteBranch => delete_branch(world),
            Self::DeleteLedger => {
                world.lab.sh("git branch -qD agentlab/ledger");
                if world.has_remote {
                    world.lab.sh("git push -q origin :agentlab/ledger");
                }
            }
            Self::ReuseId => reuse_id(world),
            Self::WriteAmbiguousPlan => write_ambiguous_plan(world),
            Self::BackUp => world.back_up(),
            Self::RestoreBackup => restore_backup(world),
            Self::SwapRemote => {
                let empty = "git init -q --bare -b main ../hub.git";
                let older = "cp -a ../backup/hub.git ..";
                let replacement = if world.random.bool() { empty } else { older };
                world.lab.sh(&format!("rm -rf ../hub.git; {replacement}"));
                world.push();
            }
            Self::StartSecondDaemon => start_second_daemon(world),
        }
    }
}

/// A file is committed by mistake with a task, and amended away after the task has run.
fn amend(world: &mut World) {
    world.lab.sh("echo oops >mistake; git add mistake");
    let id = world.add_task(None);
    world.lab.up_once();
    world.lab.sh(&formatdoc! {"
        git rm -q mistake
        echo true >>tasks/{id}.md
        git commit -qa --amend --no-edit
    "});
    world.push();
}

fn merge_and_reset(world: &mut World) {
    let id = world.task_in_review();
    let before = world.lab.head();
    let how = if world.random.bool() {
        "--no-ff --no-commit"
    } else {
        "--squash"
    };
    world.lab.sh(&format!(
        "git merge -q {how} agent/script/{id}; git commit -qm Try"
    ));
    world.push();
    world.lab.up_once();
    world.lab.git(&["reset", "--quiet", "--hard", &before]);
    world.push();
    world.lab.expect(&id, "review");
}

fn delete_branch(world: &mut World) {
    let id = world.task_in_review();
    let branch = text(&world.lab.task(&id)["branch"]).to_owned();
    if world.has_remote && world.random.bool() {
        world.lab.sh(&format!("git push -q origin :{branch}"));
        return;
    }
    world.lab.sh(&format!("git branch -qD {branch}"));
    world.lab.run(&["retry", &id]).ok();
}

fn reuse_id(world: &mut World) {
    let ids: Vec<String> = world.tasks.keys().cloned().collect();
    let id = world.random.choice(ids).unwrap();
    world
        .lab
        .sh(&format!("git rm -q tasks/{id}.md; git commit -qm Archive"));
    if world.random.bool() {
        world.push();
        world.lab.up_once();
    }
    world.add_task(Some(id));
}

/// It is forced through with `--override`, and must still not run.
fn write_ambiguous_plan(world: &mut World) {
    let name = world.new_name();
    let mistakes = [
        ("## Rollback", "## Rolling back"),
        ("## Rollback", "**Rollback:**"),
        ("```sh\necho undone", "```shell\necho undone"),
        ("target: production", "target: production\ndry_run: true"),
    ];
    let (from, to) = world.random.choice(mistakes).unwrap();
    world.lab.commit(
        &format!("plans/{name}.md"),
        &world.plan_text(&name).replace(from, to),
    );
    world.push();
    world.lab.type_in(&["approve", "--trunk"], "y\n").refused();
    world.lab.approve(&["--trunk", "--override"]);
}

/// A plan runs after the backup was made, so the restored state has no record of it.
fn restore_backup(world: &mut World) {
    world.approve_own_plan();
    world.lab.up_once();
    world.lab.sh("rm -r ../state; cp -a ../backup/state ..");
    if world.has_remote && world.random.bool() {
        // The repo is restored too. Refs that only the lost disk had are beyond agentlab's promise,
        // so the test copies them itself, for the check that no work is lost.
        world.lab.sh("mv .git ../lost.git; cp -a ../backup/.git .");
        let rescued = format!("refs/rescued/{}", world.new_name());
        world.lab.sh(&formatdoc! {"
            git fetch -q ../lost.git 'refs/agentlab/kept/*:{rescued}/kept/*'
            git fetch -q ../lost.git 'refs/agentlab/spare/*:{rescued}/spare/*'
            git fetch -q ../lost.git 'refs/heads/agent/*:{rescued}/heads/*'
            git fetch -q ../lost.git 'refs/rescued/*:refs/rescued/*'
        "});
        world.lab.sh(indoc! {"
            rm -rf ../lost.git
            git fetch -q origin
            git reset -q --hard origin/main
            git clean -qfd
        "});
    }
}

/// The second daemon has a copy of the state folder, and both start with one plan waiting.
fn start_second_daemon(world: &mut World) {
    let hub = world.lab.beside("hub.git");
    let second = world.lab.laptop(hub.to_str().unwrap());
    let second = second.on_engine().with_secrets(&KEYS);
    second.copy_state_from(&world.lab.state());
    world.approve_own_plan();
    let daemons = [
        world.lab.start(&["up", "--once"]),
        second.start(&["up", "--once"]),
    ];
    for daemon in daemons {
        daemon.wait_for_any_exit();
    }
}
