//! Nothing that a run leaves or takes keeps the next one from running.

use indoc::{formatdoc, indoc};

use crate::support::engine::{self, inspect};
use crate::support::model::{Model, Reply};
use crate::support::{Lab, has, lacks};

/// A lab with these `workspace` limits and agent's settings. `SCRATCH` stands for a host folder.
fn lab_with_limits(limits: &str, agent: &str) -> Lab {
    let lab = Lab::empty().on_engine();
    lab.sh("mkdir -m 777 ../scratch");
    let agent = agent.replace("SCRATCH", &lab.beside("scratch").display().to_string());
    let image = engine::tools_image();
    lab.set_up(
        "",
        &format!(
            "workspace: {{image: {image}, {limits}}}\nagents: {{script: {{SCRIPTED, {agent}}}}}"
        ),
    )
}

#[test]
#[ignore = "needs a Docker engine"]
fn locked_folders_pipes_and_sockets_cost_no_work_and_jam_nothing() {
    let lab = Lab::with("agents: {script: {SCRIPTED}}\nretry: {times: 0}");
    let socket = r#"python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("d/socket")'"#;
    let deep = indoc! {r#"
        python3 -c '
        import os
        os.chdir("/tmp")
        for _ in range(30):
            os.mkdir("d" * 200)
            os.chdir("d" * 200)
        '
    "#};
    let cases = [
        (
            "read-only",
            "touch aside; git stash -qu -- aside; chmod -R a-w d",
        ),
        ("unreadable", "chmod 0 d/out d"),
        (
            "all-read-only",
            "chmod -R a-w /workspace/repo /workspace/.agentlab /workspace/kept",
        ),
        (
            "all-shut",
            indoc! {"
                git branch other $(git commit-tree -m Other HEAD^{tree})
                chmod 0 ../kept .git/* .git .
            "},
        ),
        (
            "shut-output",
            "cd $AGENTLAB_OUTPUT; mkdir a; touch a/b; chmod 0 a/b a .",
        ),
        (
            "pipes",
            "mkfifo d/.gitignore d/.gitattributes .gitmodules d/.git",
        ),
        (
            "linked-pipe",
            "mkfifo /tmp/pipe; ln -s /tmp/pipe d/.gitignore",
        ),
        (
            "git-pipes",
            indoc! {"
                cd .git
                rm HEAD config index info/attributes
                mkfifo HEAD config index info/attributes info/exclude packed-refs
            "},
        ),
        (
            "own-pipes",
            indoc! {"
                cd ../.agentlab
                rm state.json
                mkfifo state.json state.new packs/pack-1.idx
            "},
        ),
        ("socket", socket),
        ("deep", deep),
    ];
    for (id, script) in cases {
        lab.script(
            id,
            "",
            &format!("set -e; mkdir d; echo work >d/out; {script}"),
        );
    }
    lab.up_once();
    lab.script("next", "", "touch out");
    lacks(lab.up_once(), "the clone held changes");

    for (id, _) in cases {
        lab.expect(id, "review");
        assert_eq!(lab.changed(id), "d/out", "{id}");
        assert_eq!(lab.on_branch(id, "d/out"), "work");
    }
    assert_eq!(lab.json(&["review", "shut-output"])["output"][0], "a/b");
    has(
        lab.run(&["review", "socket"]).ok(),
        "d/socket: a named pipe or a socket",
    );
    has(lab.expect("next", "review"), "ready");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_run_that_passes_its_disk_is_stopped_with_its_work_kept_and_the_next_one_runs() {
    let lab = lab_with_limits("disk: 16m", "mounts: {scratch: 'SCRATCH'}");
    let fill = "head -c 24M /dev/zero";
    let cases = [
        ("a-clone", format!("{fill} >big; sleep 900")),
        ("b-home", format!("{fill} >/home/agent/big; sleep 900")),
        (
            "c-cache",
            formatdoc! {"
                mkdir -p $XDG_CACHE_HOME
                {fill} >$XDG_CACHE_HOME/big
                sleep 900
            "},
        ),
        ("d-scratch", format!("{fill} >/mnt/scratch/big; sleep 900")),
        (
            "e-removed",
            format!("exec 3>big; rm big; {fill} >&3; sleep 900"),
        ),
        (
            "f-shut",
            formatdoc! {"
                mkdir ~/shut
                exec 3>~/shut/big
                chmod 0 ~/shut
                {fill} >&3
                sleep 900
            "},
        ),
    ];
    for (id, script) in &cases {
        lab.script(id, "", &format!("echo work >out; {script}"));
    }
    lab.script(
        "modest",
        "",
        "head -c 4M /dev/zero >/mnt/scratch/small; touch out",
    );
    lab.up_once();
    for (id, _) in &cases {
        has(lab.expect(id, "failed"), "raise `workspace.disk` from 16m");
        assert_eq!(lab.history(id).len(), 1);
        assert_eq!(lab.changed(id), "out", "{id}");
    }
    lab.expect("modest", "review");
    has(
        lab.run(&["review", "a-clone"]).ok(),
        "big: too large to commit",
    );
    assert_eq!(lab.exec("script", "find /home/agent -name big").ok(), "");
    assert!(lab.beside("scratch/big").exists());
    let kept = "cd /workspace/kept; ls */big";
    has(lab.exec("script", kept).ok(), "a-clone");

    // A kept folder is removed to make room only once a person has decided about its task.
    lab.script(
        "undecided",
        "",
        &format!("echo work >out; {fill} >big; sleep 900"),
    );
    lacks(lab.up_once(), "to stay within");
    lab.run(&["cancel", "a-clone"]).ok();
    lab.script(
        "again",
        "",
        &format!("echo work >out; {fill} >big; {fill} >bigger; sleep 900"),
    );
    let log = lab.up_once();
    has(lab.exec("script", kept).ok(), "again");
    has(lab.exec("script", kept).ok(), "undecided");
    lacks(lab.exec("script", kept).ok(), "a-clone");
    has(log, "to stay within `workspace.disk`");
    lacks(lab.exec("script", "ls /workspace/kept").ok(), "a-clone");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_home_of_many_files_is_trimmed_after_the_next_run_whoever_filled_it() {
    let lab = lab_with_limits("disk: 16m", "");
    let _daemon = lab.up();
    let many_files = "touch out; mkdir /home/agent/many; cd /home/agent/many; touch $(seq 2000)";
    lab.script("first", "", many_files);
    lab.wait_for("first", "review");
    let fill = "mkdir -p /home/agent/.cache; head -c 24M /dev/zero >/home/agent/.cache/big";
    lab.exec("script", fill).ok();

    lab.script("second", "", "touch out");
    lab.wait_for("second", "review");
    assert_eq!(lab.exec("script", "find /home/agent -name big").ok(), "");
}

#[test]
#[ignore = "needs a Docker engine"]
fn settled_folders_go_whole_and_oldest_first_but_commits_and_undecided_work_stay() {
    let lab = lab_with_limits("disk: 16m", "");
    lab.commit(".gitignore", "dist/\n");
    let build = "mkdir dist; for n in $(seq 10); do head -c 500K /dev/zero >dist/$n.js; done";
    lab.script("a-undecided", "", &format!("{build}; touch out"));
    lab.script(
        "b-stashes",
        "",
        &format!("echo aside >aside; git stash -qu; {build}; touch out"),
    );
    lab.script(
        "c-done",
        "",
        &format!("{build}; agentlab propose More Please"),
    );
    lab.up_once();
    lab.expect("c-done", "done");
    lab.run(&["cancel", "b-stashes"]).ok();
    let builds_kept = || lab.exec("script", "cd /workspace/kept; ls -d */dist").ok();
    let items = |id: &str| lab.json(&["show", id])["left_out"][0]["items"].take();

    lab.script("d-next", "", &format!("{build}; touch out"));
    lab.up_once();
    lacks(builds_kept(), "b-stashes");
    has(builds_kept(), "c-done");
    has(
        lab.sh(items("b-stashes")[0]["command"].as_str().unwrap()),
        "+aside",
    );
    assert!(items("b-stashes")[1]["command"].is_null());

    for id in ["e-next", "f-next"] {
        lab.script(id, "", &format!("{build}; touch out"));
    }
    lab.up_once();
    lacks(lab.exec("script", "ls /workspace/kept").ok(), "c-done");
    let shown = lab.run(&["show", "c-done"]).ok();
    has(&shown, "dist/: ignored by git; since removed");
    lacks(&shown, "/workspace/kept");
    for id in ["a-undecided", "d-next", "e-next", "f-next"] {
        has(builds_kept(), id);
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_cache_that_modest_runs_fill_is_emptied_when_it_passes_the_disk() {
    let lab = lab_with_limits("disk: 16m", "");
    let fill = indoc! {"
        mkdir -p $XDG_CACHE_HOME
        ls $XDG_CACHE_HOME >out
        head -c 6M /dev/zero >$XDG_CACHE_HOME/$AGENTLAB_TASK
    "};
    for id in ["a", "b", "c", "d"] {
        lab.script(id, "", fill);
    }
    lab.up_once();
    assert_eq!(lab.on_branch("c", "out"), "a\nb");
    assert_eq!(lab.on_branch("d", "out"), "");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_workspace_has_the_cores_that_it_is_given_or_all_that_the_engine_has() {
    let lab = lab_with_limits("cpus: 0.5", "");
    let cores_of_a_run = |id: &str| {
        lab.script(id, "", "touch out");
        lab.up_once();
        lab.expect(id, "review");
        let container = inspect(&lab.container("script"));
        container["HostConfig"]["NanoCpus"].as_f64().unwrap() / 1e9
    };
    assert_eq!(cores_of_a_run("half"), 0.5);
    lab.reconfigure("cpus: 0.5", "cpus: 4096");
    assert_eq!(
        cores_of_a_run("all").to_string(),
        engine::docker(&["info", "--format", "{{.NCPU}}"]).ok()
    );

    lab.commit(
        ".agentlab/config.yaml",
        &lab.read(".agentlab/config.yaml").replace("4096", "0"),
    );
    let refusal = lab.run(&["check"]);
    has(
        refusal.stdout + &refusal.stderr,
        "`0` is not a number of cores of 0.1 or more",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn after_a_crash_the_work_is_collected_and_a_fetch_that_fails_costs_no_task_an_attempt() {
    let lab = Lab::new();
    lab.script("begun", "", "echo saved >work");
    assert_eq!(lab.up_until_crash("before import#1").code, None);
    let forge = Model::start(|_| Reply::json(503, &serde_json::json!({})));
    let url = &forge.url;
    lab.sh(&formatdoc! {"
        git config --file .gitmodules submodule.lib.path lib
        git config --file .gitmodules submodule.lib.url {url}/lib.git
        git update-index --add --cacheinfo 160000,$(echo absent | git hash-object --stdin),lib
        mkdir lib
        git add .gitmodules
        git commit -qm 'Add lib'
    "});
    lab.approve(&["--trunk"]);
    lab.script("next", "", "touch out");

    lab.up_once();

    assert_eq!(lab.on_branch("begun", "work"), "saved");
    has(lab.expect("next", "waiting"), "cannot be fetched");
    assert_eq!(lab.history("next"), Vec::<String>::new());
}
