//! A simulated power cut: the disks that hold the repo and the state lose all that was not synced.
//! These tests need root.

use std::path::PathBuf;
use std::process::Command;

use indoc::indoc;

use crate::support::story::Story;
use crate::support::{Lab, Ran, engine};

/// An ext4 file system for the repo and one for the state, each on a file in the lab's scratch
/// folder.
struct Disks(PathBuf);

impl Disks {
    fn under(lab: &Lab) -> Self {
        let disks = Self(lab.beside(""));
        disks.each(indoc! {"
            mkdir -p $d
            truncate -s 64M $d.img
            mkfs.ext4 -q $d.img
            mount -o loop $d.img $d
            rmdir $d/lost+found
        "});
        disks
    }

    fn sync(&self) {
        self.each("sync --file-system $d");
    }

    /// Syncs an unrelated file, as any other program might. That puts the names of new files on the
    /// device, but not their contents.
    fn sync_names(&self) {
        self.each("date >$d/other; sync $d/other; rm $d/other");
    }

    fn cut_power(&self) {
        self.each("xfs_io -x -c shutdown $d");
        self.each(indoc! {"
            cp $d.img cut
            umount --lazy $d
            mv cut $d.img
            mount -o loop $d.img $d
        "});
    }

    /// Runs `script` once for each disk, with its folder in `$d`.
    fn each(&self, script: &str) {
        let script = format!("for d in lab state; do\n{script}\ndone");
        let mut shell = Command::new("sh");
        shell.args(["-ec", &script]).current_dir(&self.0);
        Ran::of(&mut shell, "").ok();
    }
}

impl Drop for Disks {
    /// The lab is dropped first, while the disks are mounted, so it cannot remove its own folder.
    fn drop(&mut self) {
        let mut unmount = Command::new("umount");
        unmount
            .args(["--lazy", "lab", "state"])
            .current_dir(&self.0);
        Ran::of(&mut unmount, "");
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_cut_in_mid_work_loses_nothing_and_repeats_nothing() {
    let lab = Lab::empty().on_engine();
    let disks = Disks::under(&lab);
    let mut story = Story::new(lab, 1);
    story.add_task("0");
    story.lab.up_once();
    disks.sync();
    let effects = [
        "import#1",
        "journal write#1",
        "wipe#1",
        "plan start#1",
        "ledger write#3",
    ];
    for (round, effect) in effects.into_iter().enumerate() {
        story.attend();
        story.add_task("0");
        let lab = &story.lab;
        let point = format!("after {effect}");
        let ran = lab.up_until_crash(&point);
        assert_eq!(ran.code, None, "{point} was not reached: {ran:?}");
        story.wait_for_git();
        let branches = lab.git(&["for-each-ref", "refs/heads"]);
        if round % 2 == 0 {
            disks.sync_names();
        }
        disks.cut_power();
        assert_eq!(
            lab.git(&["for-each-ref", "refs/heads"]),
            branches,
            "{point}"
        );
        lab.git(&["fsck", "--no-dangling"]);
        lab.up_once();
    }
    story.finish();
}

#[test]
#[ignore = "needs a Docker engine"]
fn what_a_command_has_reported_outlasts_a_cut() {
    let lab = Lab::empty().on_engine();
    let disks = Disks::under(&lab);
    let lab = lab.set_up(engine::tools_image(), "agents: {script: {SCRIPTED}}");
    lab.script(
        "report",
        "",
        "touch out; echo figures >$AGENTLAB_OUTPUT/report.txt",
    );
    disks.sync();
    lab.up_once();
    disks.sync_names();
    disks.cut_power();
    assert_eq!(
        lab.sh("cat ../state/*/output/report/run-1/report.txt"),
        "figures"
    );

    lab.approve(&["report"]);
    let before = lab.json(&["status"]);
    disks.cut_power();
    assert_eq!(lab.json(&["status"])["trunk"], before["trunk"]);
    assert_eq!(lab.sh("find .git -name '*.lock'"), "");

    lab.run(&["pause"]).ok();
    disks.cut_power();
    assert!(lab.run(&["status"]).ok().contains("paused"));
}
