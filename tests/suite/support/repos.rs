//! What a project's repo holds before agentlab comes to it: files, submodules and LFS content.

use indoc::{formatdoc, indoc};

use super::{Lab, has};

/// Each file's path and text.
pub type Files<'a> = &'a [(&'a str, &'a str)];

/// Commits the files, and any that the folder already has, as the whole of a new repo.
pub fn commit_project(lab: &Lab, files: Files<'_>) {
    lab.sh(indoc! {"
        git init -q -b main
        git config user.name Operator
        git config user.email operator@example.com
    "});
    for (path, text) in files {
        lab.write(path, text);
    }
    lab.sh("git add -A; git commit -qm Project");
}

/// Makes `lib`, which has the submodule `deep`, and adds it as `vendor/lib`. All URLs are relative,
/// and the repo has no remote, so only the operator's own clone has them.
pub fn add_submodule(lab: &Lab) {
    lab.sh(indoc! {"
        git config --global user.name Author
        git config --global user.email author@example.com
        git init -q -b main ../deep
        git init -q -b main ../lib
        cd ../deep
        echo deep >file
        git add . && git commit -qm Deep
        cd ../lib
        echo one >file
        echo '*.o' >.gitignore
        git -c protocol.file.allow=always submodule -q add ../deep
        git add . && git commit -qm One && git tag -a v1 -m One
        echo two >file
        git commit -qam Two && git tag -a v2 -m Two
        cd ../lab
        git -c protocol.file.allow=always submodule -q add ../lib vendor/lib
        git -c protocol.file.allow=always submodule -q update --init --recursive
        git commit -qm 'Add lib'
    "});
}

/// Commits `model.bin` and `assets/large.bin` to LFS, in the repo at `folder`. The second is larger
/// than one packet of git's filter protocol.
pub fn add_lfs_files(lab: &Lab, folder: &str) {
    let committed = lab.sh(&formatdoc! {"
        cd {folder}
        git lfs install --local --skip-repo
        git lfs track '*.bin'
        mkdir assets
        echo weights >model.bin
        seq 100000 >assets/large.bin
        git add .
        git commit -qm 'Add large files'
        git show HEAD:model.bin
    "});
    has(committed, "oid sha256:");
}

/// Asserts that a running daemon holds the task `work` and the plan `go`, and has begun neither.
/// Returns the task's reason.
#[track_caller]
pub fn expect_work_and_plan_held(lab: &Lab) -> String {
    lab.wait_for("work", "waiting");
    assert_eq!(lab.history("work"), Vec::<String>::new());
    assert_eq!(lab.executions(), ["plans/go.md pending"]);
    lab.expect("work", "waiting")
}
