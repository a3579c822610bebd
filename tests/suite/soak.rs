//! The daemon is killed at random, while its engine restarts, containers vanish and the disk fills.
//! It needs root.
//!
//! `./bootstrap.sh soak` runs it for longer. The seed fixes what is done and when, but not the
//! machine's own timing.

use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use crate::support::second_engine::SecondEngine;
use crate::support::story::Story;
use crate::support::{Lab, Ran, engine};

/// What happens to the daemon just before it is killed.
#[derive(Clone, Copy)]
enum Mishap {
    Nothing,
    EngineRestarts,
    ContainersVanish,
    RepoDiskFills,
    StateDiskFills,
}

/// These are shuffled, so that each real mishap comes once in eight kills.
const MISHAPS: [Mishap; 8] = [
    Mishap::EngineRestarts,
    Mishap::ContainersVanish,
    Mishap::RepoDiskFills,
    Mishap::StateDiskFills,
    Mishap::Nothing,
    Mishap::Nothing,
    Mishap::Nothing,
    Mishap::Nothing,
];

pub fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |value| value.parse().unwrap())
}

pub fn pause(random: &mut fastrand::Rng, max_milliseconds: u64) {
    sleep(Duration::from_millis(random.u64(..max_milliseconds)));
}

/// Draws each of `all` once, in a random order, before it draws any again.
pub fn draw<T: Copy>(random: &mut fastrand::Rng, all: &[T], left: &mut Vec<T>) -> T {
    if left.is_empty() {
        left.extend(all);
        random.shuffle(left);
    }
    left.pop().unwrap()
}

/// A small file system of the test's own.
struct Disk(PathBuf);

impl Disk {
    fn at(folder: PathBuf) -> Self {
        std::fs::create_dir_all(&folder).unwrap();
        let mut mount = Command::new("mount");
        mount
            .args(["-t", "tmpfs", "-o", "size=96m", "soak"])
            .arg(&folder);
        Ran::of(&mut mount, "").ok();
        Self(folder)
    }

    fn while_full(&self, meanwhile: impl FnOnce()) {
        let ballast = self.0.join("ballast");
        let filled = std::io::copy(
            &mut std::io::repeat(0),
            &mut std::fs::File::create(&ballast).unwrap(),
        );
        assert_eq!(filled.unwrap_err().kind(), std::io::ErrorKind::StorageFull);
        meanwhile();
        std::fs::remove_file(ballast).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        Ran::of(Command::new("umount").arg("--lazy").arg(&self.0), "");
    }
}

#[test]
#[ignore = "needs a Docker engine"]
#[expect(
    clippy::print_stdout,
    reason = "the seed is how a failure is tried again"
)]
fn random_kills_lose_nothing_and_repeat_nothing() {
    let kills = setting("SOAK_KILLS", 8);
    let seed = setting("SOAK_SEED", 1);
    println!("{kills} kills, with the seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let mut lab = Lab::empty();
    let mut engine = SecondEngine::start(engine::tools_image());
    lab.env
        .insert("DOCKER_HOST".into(), engine.flag().replace("--host=", ""));
    let repo_disk = Disk::at(lab.repo.clone());
    let state_disk = Disk::at(lab.beside("state"));
    let mut story = Story::new(lab, 2);
    let mut mishaps = Vec::new();
    for kill in 1..=kills {
        // Tasks come faster than a daemon that lives for seconds can do them. Behind a long queue,
        // every kill would find it still starting.
        if kill % 10 == 0 {
            story.settle();
        }
        story.attend();
        story.add_task(["0", "0.3", "1"][random.usize(..3)]);
        let lab = &story.lab;
        let daemon = story.lab.up();
        pause(&mut random, 2500);
        match draw(&mut random, &MISHAPS, &mut mishaps) {
            Mishap::Nothing => {}
            Mishap::EngineRestarts => {
                engine.restart();
                pause(&mut random, 1500);
            }
            Mishap::ContainersVanish => {
                let label = lab.label();
                lab.sh(&format!(
                    "docker ps -aq --filter {label} | xargs -r docker rm -f || true"
                ));
                pause(&mut random, 1500);
            }
            Mishap::RepoDiskFills => {
                repo_disk.while_full(|| pause(&mut random, 2500));
                pause(&mut random, 500);
            }
            Mishap::StateDiskFills => {
                state_disk.while_full(|| pause(&mut random, 2500));
                pause(&mut random, 500);
            }
        }
        drop(daemon);
        story.wait_for_git();
    }
    story.finish();
    let executions = story.lab.executions();
    let succeeded = executions
        .iter()
        .filter(|execution| execution.ends_with("succeeded"))
        .count();
    println!(
        "{succeeded} of {} plans succeeded; the rest were cut off, reported, and not run again",
        executions.len()
    );
    assert!(succeeded * 2 > executions.len());
    // They are mounted inside the lab's folder, so they have to go first.
    drop(repo_disk);
    drop(state_disk);
}

#[test]
#[ignore = "needs a Docker engine, and root"]
fn a_run_is_stopped_before_it_fills_a_disk_that_is_smaller_than_its_limit() {
    let lab = Lab::empty().on_engine();
    let scratch = Disk::at(lab.beside("scratch"));
    let config = format!(
        "agents: {{script: {{SCRIPTED, mounts: {{scratch: '{}'}}}}}}",
        scratch.0.display()
    );
    let lab = lab.set_up(engine::tools_image(), &config);
    lab.script(
        "fills",
        "",
        "touch out; head -c 90M /dev/zero >/mnt/scratch/big; sleep 900",
    );
    lab.script("modest", "", "touch out /mnt/scratch/small");
    lab.up_once();
    crate::support::has(lab.expect("fills", "failed"), "the disk is nearly full");
    assert_eq!(lab.changed("fills"), "out");
    lab.expect("modest", "review");
    // It is mounted inside the lab's folder, so it has to go first.
    drop(scratch);
}
