//! The container that an agent works in.

use indoc::indoc;

use crate::support::engine::{self, docker, inspect};
use crate::support::{Lab, array, has, lacks};

#[test]
#[ignore = "needs a Docker engine"]
fn an_agent_has_no_network_no_privileges_and_a_read_only_system() {
    let lab = Lab::new();
    let probe = indoc! {"
        {
          id -u
          ls /sys/class/net | grep -v -e tunl -e gre -e sit -e vti -e tnl -e erspan
          grep -E 'CapBnd|NoNewPrivs' /proc/self/status
          touch /usr/x /workspace/x 2>&1
        } >report
        true
    "};
    lab.script("probe", "", probe);
    lab.up_once();
    let expected = indoc! {"
        1000
        lo
        CapBnd:\t0000000000000000
        NoNewPrivs:\t1
        touch: cannot touch '/usr/x': Read-only file system
        touch: cannot touch '/workspace/x': Permission denied"};
    assert_eq!(lab.on_branch("probe", "report"), expected);

    let container = inspect(&lab.container("script"));
    let host = &container["HostConfig"];
    assert_eq!(host["NetworkMode"], "none");
    assert_eq!(host["Memory"], 4_u64 << 30);
    assert_eq!(host["PidsLimit"], 1024);
    let mounts: Vec<_> = array(&container["Mounts"])
        .iter()
        .map(|mount| &mount["Type"])
        .collect();
    assert_eq!(mounts, ["volume", "volume"]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_container_persists_and_only_its_cache_carries_over() {
    let lab = Lab::new();
    lab.commit(".gitignore", "ignored\n");
    let litter = indoc! {"
        touch out ignored /tmp/litter ~/litter
        mkdir -p $XDG_CACHE_HOME
        touch $XDG_CACHE_HOME/cached
        git config alias.litter status
        git config --global alias.litter status
        touch .git/hooks/litter
    "};
    lab.script("a", "", litter);
    let list_state = indoc! {"
        ls -A . /tmp ~ .git/hooks $XDG_CACHE_HOME >/dev/shm/seen
        git config -l >>/dev/shm/seen
        mv /dev/shm/seen .
    "};
    lab.script("b", "", list_state);
    lab.up_once();
    let first = inspect(&lab.container("script"))["Id"].clone();
    lab.script("c", "", list_state);
    lab.up_once();

    assert_eq!(inspect(&lab.container("script"))["Id"], first);
    for id in ["b", "c"] {
        let seen = lab.on_branch(id, "seen");
        has(&seen, "\ncached\n");
        for trace in ["litter", "\nout\n", "\nignored\n"] {
            lacks(&seen, trace);
        }
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_run_finds_trunk_as_it_is_whatever_the_one_before_hid_in_its_files() {
    let lab = Lab::new();
    for path in [
        "spared",
        "forged",
        "moded",
        "gone",
        "shut/file",
        "moved/file",
        "noted/file",
    ] {
        lab.write(path, "true\n");
    }
    lab.sh("git add . && git commit -qm Files");
    let list_state = indoc! {r#"
        {
          find . -path ./.git -prune -o -printf '%p %m %y\n' | sort
          cat forged
          git ls-files -v
          python3 -c 'import os; print(os.listxattr("noted"))'
          git log --oneline | wc -l
          case $(stat -fc %T .) in ext*|xfs|btrfs) stat -c %z spared ;; esac
        } >/tmp/seen
        mv /tmp/seen seen
    "#};
    let hide = indoc! {r#"
        cp -p forged /tmp/old
        echo fake >forged
        touch -r /tmp/old forged
        git update-index --skip-worktree forged
        chmod 666 moded
        rm gone
        mv moved other
        mkdir moved empty
        touch out shut/extra
        chmod 500 shut
        python3 -c 'import os; os.setxattr("noted", "user.note", b"hello")'
    "#};
    let misname = indoc! {r#"
        touch out
        sed -i 's|"trunk_name":"main"|"trunk_name":"../../shallow"|' ../.agentlab/state.json
    "#};
    let relink = indoc! {"
        touch out
        mv ../.agentlab/packs /tmp/packs
        ln -s /tmp/packs ../.agentlab/packs
    "};
    for (id, script) in [
        ("a", "touch out"),
        ("b", list_state),
        ("c", hide),
        ("d", list_state),
        ("e", misname),
        ("f", list_state),
        ("g", relink),
        ("h", "git fsck && touch out"),
    ] {
        lab.script(id, "", script);
    }
    lab.up_once();
    for id in ["c", "e", "g", "h"] {
        lab.expect(id, "review");
    }
    let [before, after, later] = ["b", "d", "f"].map(|id| lab.on_branch(id, "seen"));
    has(&before, "./shut/file 644 f");
    // The time of `spared` shows that what no run touched was not written again.
    assert_eq!(after, before);
    assert_eq!(later, before);
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_image_is_built_from_the_approved_devcontainer_and_volumes_survive_a_rebuild() {
    let lab = Lab::empty().on_engine();
    let dockerfile = |word| {
        format!(
            "FROM {}\nARG WHO\nRUN echo {word} $WHO | tee /built\n",
            engine::tools_image()
        )
    };
    lab.write(".devcontainer/Dockerfile", &dockerfile("first"));
    lab.write(
        ".devcontainer/devcontainer.json",
        indoc! {r#"
            {
              "build": {"dockerfile": "Dockerfile", "args": {"WHO": "build"}}, // ours
              "containerEnv": {"MOOD": "calm"},
              "privileged": true,
            }
        "#},
    );
    let lab = lab.set_up("", "agents: {script: {SCRIPTED}}");
    let script = "echo $(cat /built /home/agent/login) $MOOD >report";
    let report = |id: &str| {
        lab.script(id, "", script);
        lab.up_once();
        lab.on_branch(id, "report")
    };
    lab.script("a", "", script);
    let log = lab.up_once();
    has(&log, "`privileged` is ignored");
    has(&log, "RUN echo first");
    assert_eq!(lab.on_branch("a", "report"), "first build calm");

    lab.exec(
        "script",
        "echo login >/home/agent/login; echo mine >/workspace/kept/file",
    )
    .ok();
    lab.commit(".devcontainer/Dockerfile", &dockerfile("second"));
    assert_eq!(report("b"), "first build login calm");
    lab.approve(&["--trunk"]);
    assert_eq!(report("c"), "second build login calm");

    lab.run(&["down"]).ok();
    has(lab.run(&["doctor"]).ok(), "its workspace is not running");
    has(
        lab.run(&["doctor", "--fix"]).ok(),
        &format!("{} is running", lab.container("script")),
    );
    assert_eq!(lab.exec("script", "cat /workspace/kept/file").ok(), "mine");
    lab.run(&["down", "--volumes"]).ok();
    assert_eq!(
        docker(&["volume", "ls", "-q", "--filter", &lab.label()]).ok(),
        ""
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn down_keeps_an_image_that_another_container_uses_and_removes_the_rest() {
    let lab = Lab::empty().on_engine();
    // No other lab has this image, so this lab's tag is its last.
    let dockerfile = format!(
        "FROM {}\nENV LAB={}\n",
        engine::bare_image(),
        lab.repo.display()
    );
    lab.write(".devcontainer/Dockerfile", &dockerfile);
    lab.write(
        ".devcontainer/devcontainer.json",
        r#"{"build": {"dockerfile": "Dockerfile"}}"#,
    );
    let lab = lab.set_up("", "agents: {plain: {kind: command, command: 'touch out'}}");
    lab.run(&["task", "Work"]).ok();
    lab.up_once();
    let image = docker(&["inspect", "--format={{.Image}}", &lab.container("plain")]).ok();
    let other = docker(&["create", &image, "true"]).ok();

    let down = lab.run(&["down", "--volumes"]);
    docker(&["rm", &other]).ok();
    has(down.ok(), "which a container still uses");
    lab.run(&["down", "--volumes"]).ok();
    let own_images = format!("agentlab-{}*", lab.repo_name());
    assert_eq!(docker(&["images", "--quiet", &own_images]).ok(), "");
}

#[test]
#[ignore = "needs a Docker engine"]
fn git_and_sh_are_enough() {
    let agent = "agents: {plain: {kind: command, command: 'echo hello >out'}}\nPRODUCTION";
    let lab = Lab::empty().on_engine().set_up(engine::bare_image(), agent);
    lab.run(&["task", "Greet"]).ok();
    lab.up_once();
    assert_eq!(lab.on_branch("greet", "out"), "hello");
    lab.plan("go", "read word <out; echo $word >/srv/log");
    lab.approve(&["greet"]);
    lab.up_once();
    assert_eq!(lab.effects(), "hello\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn attach_gives_a_shell_and_a_run_never_takes_or_wipes_what_a_person_left() {
    let lab = Lab::new();
    lab.script("a", "", "touch a");
    lab.up_once();
    let shell = lab.type_in(
        &["attach", "script"],
        "git branch --show-current; echo mine >notes; exit 3\n",
    );
    assert_eq!(shell.code, Some(3));
    assert_eq!(shell.stdout.as_str(), "main\n");
    has(
        lab.sh("script -qec 'agentlab attach script -- tty' /dev/null"),
        "/dev/pts/",
    );

    lab.script("b", "", "touch b");
    has(
        lab.up_once(),
        "the clone held changes that are not this run's",
    );
    assert_eq!(lab.changed("b"), "b");
    assert_eq!(
        lab.exec("script", "cat /workspace/kept/*/notes").ok(),
        "mine"
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_timeout_kills_the_whole_process_tree_and_keeps_the_work() {
    let lab = Lab::new();
    let ignores_signals = indoc! {r#"
        echo half >work
        setsid sh -c 'trap "" TERM HUP; sleep 901' & (sleep 902 &)
        trap '' TERM
        sleep 903
    "#};
    lab.script("slow", "timeout: 3s", ignores_signals);
    let _daemon = lab.up();
    lab.wait_for("slow", "failed");
    has(lab.expect("slow", "failed"), "timed out after 3s");
    lacks(lab.exec("script", "ps -e -o args").ok(), "sleep");
    assert_eq!(lab.on_branch("slow", "work"), "half");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_workspace_that_is_removed_in_mid_run_gives_up_its_work_and_is_made_again() {
    let lab = Lab::new();
    lab.script("a", "", "echo half >work; echo working; sleep 900");
    let _daemon = lab.up();
    lab.wait_for_log("a", "working");
    docker(&["rm", "--force", &lab.container("script")]).ok();
    lab.script("b", "", "touch b");
    lab.wait_for("b", "review");
    assert_eq!(lab.on_branch("a", "work"), "half");
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_images_own_volume_is_read_only_and_doctor_names_what_its_metadata_does_not_get() {
    let steps = indoc! {r#"
        RUN mkdir -m 777 /data /workspace && echo built >/data/file
        VOLUME /data /home /tmp /workspace
        LABEL devcontainer.metadata='[{"capAdd": ["SYS_ADMIN"]}]'
    "#};
    let image = crate::support::images::tools_with("volumes", steps);
    let lab = Lab::empty().on_engine();
    let definition = format!(r#"{{"image": "{image}"}}"#);
    lab.write(".devcontainer/devcontainer.json", &definition);
    let lab = lab.set_up("", "agents: {script: {SCRIPTED}}");
    let script =
        "touch /tmp/a /home/agent/a && { cat /data/file; touch /data/a ../a; } >out 2>&1; true";
    lab.script("write", "", script);

    lab.up_once();

    let output = lab.on_branch("write", "out");
    has(&output, "built");
    has(&output, "'/data/a': Read-only file system");
    has(&output, "'../a': Permission denied");
    has(
        lab.run(&["doctor"]).stdout,
        "the image's metadata: `capAdd` is ignored",
    );
}
