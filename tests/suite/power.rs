//! The disk that holds the repo and the state loses all that was not yet written to it. It needs root.

use std::path::PathBuf;
use std::process::Command;

use crate::support::story::Story;
use crate::support::{Lab, Ran};

/// A folder on an ext4 file system of its own, whose device is a file beside it.
struct Disk(PathBuf);

impl Disk {
    fn at(folder: PathBuf) -> Self {
        let disk = Self(folder);
        disk.sh("mkdir -p $0; truncate -s 64M $0.img; mkfs.ext4 -q $0.img; mount -o loop $0.img $0; rmdir $0/lost+found").ok();
        disk
    }

    /// At the worst moment: some other file's sync has put the names of new files on the device, and not their bytes.
    fn cut_power(&self) {
        self.sh("date >$0/other; sync $0/other; xfs_io -x -c shutdown $0; cp $0.img $0.cut; umount --lazy $0
                 mv $0.cut $0.img; mount -o loop $0.img $0; rm $0/other")
            .ok();
    }

    fn sh(&self, script: &str) -> Ran {
        Ran::of(Command::new("sh").args(["-ec", script]).arg(&self.0), "")
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.sh("umount --lazy $0");
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_power_cut_loses_nothing_and_repeats_nothing() {
    let lab = Lab::empty().on_engine();
    let (disks, mut story) = ([lab.repo.clone(), lab.beside("state")].map(Disk::at), Story::new(lab, 1));
    story.add_task("0");
    story.lab.up_once();
    disks.iter().for_each(|disk| drop(disk.sh("sync --file-system $0").ok()));
    for point in ["after import#1", "after wipe#1", "after plan start#1", "after ledger write#3"] {
        story.attend();
        story.add_task("0");
        let lab = &story.lab;
        let ran = Ran::of(lab.command("agentlab").args(["up", "--once"]).env("AGENTLAB_CRASH_AT", point), "");
        assert_eq!(ran.code, None, "{point} was not reached: {ran:?}");
        let branches = lab.git(&["for-each-ref", "refs/heads"]);
        disks.iter().for_each(Disk::cut_power);
        assert_eq!(lab.git(&["for-each-ref", "refs/heads"]), branches, "{point}");
        lab.git(&["fsck", "--no-dangling"]);
        lab.up_once();
    }
    story.finish();
}
